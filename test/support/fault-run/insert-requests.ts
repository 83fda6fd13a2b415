// The forms of job that the workload of inserts sends.
import type { Random } from '../soak/random.js';

/** The table has no unique key, so that a job which is applied twice shows. Its trigger lets faults meet a COMMIT under way. */
export const schemaOf = (target: string) => `
  drop table if exists writes;
  create table writes (id serial, job int, at float8 default extract(epoch from clock_timestamp()));
  create or replace function target() returns text language sql as $$ select '${target}' $$;
  create or replace function slow_commit() returns trigger language plpgsql as $$ begin
    perform pg_sleep(new.id % 2 * 0.1);
    return null;
  end $$;
  create constraint trigger slow_commit after insert on writes initially deferred
    for each row execute function slow_commit()`;

export interface InsertRequest {
  body: Record<string, any>;
  /** The rows that it inserts on each target, if not one. */
  inserts?: number;
  /** The target on which its SQL fails. */
  failsOn?: string;
}

interface RequestContext {
  /** The job's number, which its rows hold. */
  job: number;
  targets: string[];
  random: Random;
}

function insert({ job, random }: RequestContext, value = String(job), returning = 'id') {
  return `insert into writes (job) select ${value} from pg_sleep(${random.between(0, 80) / 1000}) returning ${returning}`;
}

const wavesOf = ({ targets }: RequestContext) =>
  [targets.slice(0, 1), targets.slice(1, 3), targets.slice(3)].filter(({ length }) => length > 0);

export const INSERT_REQUESTS: Record<string, (context: RequestContext) => InsertRequest> = {
  statement: (context) => ({ body: { sql: insert(context) } }),
  parameters: (context) => ({ body: { sql: insert(context, '$1::int'), params: [context.job] } }),
  script: (context) => ({ body: { sql: `${insert(context)}; ${insert(context)}` }, inserts: 2 }),
  ownCommit: (context) => ({
    body: { sql: `begin isolation level repeatable read; ${insert(context)}; commit` },
  }),
  list: (context) => ({
    body: { sql: [insert(context), { sql: insert(context, '$1::int'), params: [context.job] }] },
    inserts: 2,
  }),
  waves: (context) => ({ body: { sql: insert(context), waves: wavesOf(context) } }),
  failingWaves(context) {
    const failsOn = context.random.pick(context.targets);
    const sql = `select 1 / (target() <> '${failsOn}')::int; ${insert(context)}`;
    return { body: { sql, waves: wavesOf(context) }, failsOn };
  },
  reduce: (context) => ({
    body: {
      sql: insert(context),
      reduce: {
        on: context.targets[0],
        sql: 'select pgfan_target, id from results order by 1',
        allowPartial: context.random.oneIn(2),
      },
    },
  }),
  compare: (context) => ({ body: { sql: insert(context, undefined, 'id % 3'), compare: true } }),
};
