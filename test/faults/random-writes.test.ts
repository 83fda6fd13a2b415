import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { createDatabase } from '../support/postgres.js';
import { eventually, serve } from '../support/service.js';
import { directly, nothingHeld, proxyTo } from './support.js';

const db = await createDatabase(`
  create table t (id int, part int, slot int unique deferrable initially deferred);
  insert into t (slot) values (0);
  create procedure both_parts(id int, divisor int) language plpgsql as $$ begin
    insert into t values (id, 1);
    commit;
    perform pg_sleep(0.01);
    insert into t values (id, 2 / divisor);
  end $$`);

const first = (id: number) => `insert into t values (${id}, 1)`;
const second = (id: number, divisor: number) =>
  `insert into t select ${id}, 2 / ${divisor} from pg_sleep(0.01)`;

/** Each writes parts 1 and 2 of `id`, or with a `divisor` of 0 fails after part 1. */
const WRITES: Record<string, (id: number, divisor: number) => object> = {
  script: (id, divisor) => ({ sql: `${first(id)}; ${second(id, divisor)}` }),
  commits: (id, divisor) => ({ sql: `begin; ${first(id)}; commit; ${second(id, divisor)}` }),
  list: (id, divisor) => ({ sql: [first(id), second(id, divisor)] }),
  params: (id, divisor) => ({
    sql: 'insert into t select $1, part / $2 from unnest($3::int[]) part, pg_sleep(0.01)',
    params: [id, divisor, [1, 2]],
  }),
  rounds: (id, divisor) => ({
    sql: [first(id), { sql: 'insert into t select $1, unnest($2::int[]) / $3', params: [id, [2], divisor] }],
  }),
  deferred: (id, divisor) => ({
    sql: 'insert into t values ($1, 1, null), ($1, 2, nullif($2, 1))',
    params: [id, divisor],
  }),
  oneByOne: (id, divisor) => ({ sql: [first(id), second(id, divisor)], transaction: false }),
  procedure: (id, divisor) => ({ sql: `call both_parts(${id}, ${divisor})` }),
  procedureWithParams: (id, divisor) => ({ sql: 'call both_parts($1, $2)', params: [id, divisor] }),
  once: (id, divisor) => ({ sql: [first(id), second(id, divisor)], once: `key ${id}` }),
  settings: (id, divisor) => ({ sql: [first(id), second(id, divisor)], settings: { lock_timeout: '9s' } }),
};

const trial = fc.record({
  write: fc.constantFrom(...Object.keys(WRITES)),
  divisor: fc.constantFrom(1, 1, 1, 0),
  fault: fc.constantFrom('none', 'toServer', 'toClient', 'reset', 'kill', 'timeoutMs', 'targetTimeoutMs'),
  bytes: fc.nat(200),
  afterMs: fc.integer({ min: 1, max: 20 }),
});

test('under random faults, ok is committed and safeToRetry is not', async () => {
  const proxy = await proxyTo();
  const admin = await directly(db.dsn);
  const pgfan = await serve({
    connections: [
      {
        name: 'faulty',
        dsn: `${proxy.dsn(db.name)}?sslmode=disable&application_name=faulty`,
        pool: { max: 1 },
      },
      { name: 'healthy', dsn: db.dsn },
    ],
  });
  const faulty = `from pg_stat_activity where application_name = 'faulty' and datname = current_database()`;

  const outcomes = [];
  for (const [id, each] of fc.sample(trial, { seed: 11, numRuns: 250, unbiased: true }).entries()) {
    const { write, divisor, fault, bytes, afterMs } = each;
    // Most faults should meet a write, and not a login.
    if (id % 8 !== 0) await pgfan.run('select', { targets: 'faulty' });
    if (fault === 'toServer' || fault === 'toClient') proxy.cutAfter(bytes, fault);
    const deadline = fault.endsWith('Ms') ? { [fault]: afterMs } : {};
    const [result, healthy] = await Promise.all([
      pgfan.run(undefined, { targets: 'faulty', ...WRITES[write]!(id, divisor), ...deadline }),
      pgfan.run('select 1', { targets: 'healthy' }),
      fault === 'reset' && sleep(afterMs).then(() => proxy.cut({ reset: true })),
      fault === 'kill' &&
        sleep(afterMs).then(() => admin.query(`select pg_terminate_backend(pid) ${faulty}`)),
    ]);
    proxy.heal();
    expect(healthy.status).toBe('ok');
    outcomes.push({ id, ...each, ...result });
  }

  await nothingHeld(pgfan);
  // A backend whose connection was cut may still be about to commit.
  await eventually(async () => expect(await db.query(`select ${faulty} and state <> 'idle'`)).toEqual([]));
  const rows = await db.query('select id, array_agg(part order by part) as parts from t group by id');
  const written = new Map(rows.map(({ id, parts }) => [id, parts]));
  for (const outcome of outcomes) {
    const parts = written.get(outcome.id) ?? [];
    const story = JSON.stringify(outcome);
    if (outcome.status === 'ok') expect(parts, story).toEqual([1, 2]);
    else if (outcome.safeToRetry || !outcome.sent) expect(parts, story).toEqual([]);
    else expect([[], [1], [1, 2]], story).toContainEqual(parts);
  }
  const kinds = outcomes.map(({ status, safeToRetry }) => `${status} ${safeToRetry}`);
  expect(kinds).toEqual(
    expect.arrayContaining(['ok undefined', 'error true', 'error false', 'timeout true', 'unknown false']),
  );
}, 180_000);
