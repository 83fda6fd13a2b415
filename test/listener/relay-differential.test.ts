// Clients that share backends must get the answers that a connection of their own would give them.
import { setImmediate as nextTurn } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { servePooler } from '../support/pooler.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';
import { fieldsOf, send, WireClient, type Reply } from '../support/wire-client.js';

const SETUP = `create table sink (n int); grant all on sink to public;
  create function noisy() returns int language plpgsql as $$ begin raise notice 'hello'; return 1; end $$`;

/** Postgres 18 itself goes on to fail with an internal error. */
const TAKES_QUERY_IN_BATCH = parseInt(sharedPostgres().version) < 18;

const RUNS = Number(process.env.PGFAN_TEST_RUNS ?? 150);
const SEED = Number(process.env.PGFAN_TEST_SEED ?? 8);

/** Messages, with the client's number in place of WHO so that another client's statement would show. */
type Step = [keyof typeof send, ...unknown[]][];

const ROWS = ['select WHO', 'select WHO + g from generate_series(1, 3) g', 'select 7', 'select noisy()'];
const OTHERS = [
  '',
  'begin',
  'commit',
  'rollback',
  'select 1 / (WHO - WHO)',
  'select * from missing',
  'nonsense',
];
const DROPS = ['deallocate all', 'discard all', 'deallocate a', 'deallocate b'];
const RESETS = [
  'reset all',
  'reset timezone',
  'reset search_path',
  'reset role',
  'reset session authorization',
  'set local search_path to default',
  'set local time zone default',
  'set local search_path = south',
  "set local timezone = 'America/Lima'",
];
const SETS = [
  "set timezone = 'Etc/GMT+WHO'",
  "set time zone interval '-03:30' hour to minute",
  'set time zone local',
  `set search_path = "S WHO", 'a,b', public`,
  "set search_path = ''",
  "set schema 'sWHO'",
  'set search_path from current',
  "set application_name = 'nWHO'",
  'set application_name to default',
  'set role pg_read_all_stats',
  'set role none',
  'set local role pg_signal_backend',
  'set session authorization pg_read_all_settings',
  'set session authorization default',
  "set datestyle = 'German'",
  "set datestyle = 'YMD'",
  "set names 'LATIN1'",
  "set work_mem = '1WHOMB'",
  "set work_mem = 'much'",
  'set no_such_setting = 1',
  // Only a superuser may set this. It is out of range for the client with a startup role, which it would pin.
  'set log_parameter_max_length = WHO000000000',
  "set statement_timeout = '10WHOs'",
  'set session characteristics as transaction isolation level serializable',
  'set session characteristics as transaction read only',
  'set transaction_read_only = on',
  "set app.tenant = 'WHO'",
  "set local app.tenant = 'local'",
  'reset app.tenant',
  "select set_config('app.tenant', 'cWHO', false)",
  "select set_config('work_mem', null, false)",
  "select set_config('DateStyle', 'SQL', 1 = 1)",
];
const BLOCKS = ['begin', 'begin', 'commit', 'savepoint s', 'rollback to s', 'release s', 'commit and chain'];
const SHOWN =
  `timezone search_path application_name role datestyle client_encoding work_mem log_parameter_max_length
  statement_timeout default_transaction_isolation default_transaction_read_only`.split(/\s+/);
const SHOW = `select current_user, session_user, coalesce(current_setting('app.tenant', true), ''),
  ${SHOWN.map((setting) => `current_setting('${setting}')`).join()}`;
const TOLD = [
  'TimeZone',
  'application_name',
  'DateStyle',
  'client_encoding',
  'is_superuser',
  'session_authorization',
];
const STARTUPS: Record<string, string>[] = [
  { application_name: 'plain' },
  { application_name: 'plain' },
  {
    application_name: 'far',
    TimeZone: 'Asia/Tokyo',
    options: '-c search_path=north,public -c role=pg_monitor',
  },
];

const name = fc.constantFrom('', '', 'a', 'b');
const portal = fc.constantFrom('', '', 'p');
const sql = fc.oneof(
  { weight: 5, arbitrary: fc.constantFrom(...ROWS, 'show timezone', 'copy (select WHO) to stdout') },
  { weight: 3, arbitrary: fc.constantFrom(...OTHERS) },
  { weight: 1, arbitrary: fc.constantFrom(...DROPS) },
  { weight: 2, arbitrary: fc.constantFrom(...RESETS) },
  { weight: 2, arbitrary: fc.constant(SHOW) },
);
const settingSql = fc.oneof(
  { weight: 6, arbitrary: fc.constantFrom(...SETS) },
  { weight: 3, arbitrary: fc.constantFrom(...BLOCKS) },
  { weight: 1, arbitrary: fc.constantFrom(...RESETS, 'discard all') },
  { weight: 4, arbitrary: sql },
);
const copyRest = fc
  .tuple(fc.constantFrom('1\n', '2\n3\n', 'bad\n'), fc.constantFrom('copyDone', 'copyFail'))
  .map(([data, end]): Step => [['copyData', data], [end]]);
const COPY = 'copy sink from stdin';

const stepOf = (sql: fc.Arbitrary<string>): fc.Arbitrary<Step> =>
  fc.oneof(
    fc.tuple(name, sql).map(([n, text]): Step => [
      ['parse', n, text],
      ['describe', 'S', n],
    ]),
    fc.tuple(name, sql).map(([n, text]): Step => [['parse', n, text], ['flush'], ['sync']]),
    fc.tuple(name, sql).map(([n, text]): Step => [['parse', n, text], ['bind', n], ['execute'], ['sync']]),
    name.map((n): Step => [['bind', n], ['execute']]),
    name.map((n): Step => [['bind', n], ['describe', 'P'], ['execute'], ['sync']]),
    fc.tuple(name, portal).map(([n, p]): Step => [['bind', n, [], p]]),
    fc.tuple(portal, fc.nat(2)).map(([p, rows]): Step => [['execute', p, rows]]),
    fc.oneof(
      name.map((n): Step => [['close', 'S', n]]),
      portal.map((p): Step => [['close', 'P', p]]),
    ),
    fc.constantFrom<Step>([['sync']], [['sync']], [['flush']], [['copyDone']], [['copyData', 'stray']]),
    sql.map((text): Step => [['query', text]]),
    fc.tuple(sql, sql).map((texts): Step => [['query', texts.join(';')]]),
    fc.oneof(
      copyRest.map((rest): Step => [['query', COPY], ...rest]),
      copyRest.map((rest): Step => [
        ['parse', 'copy', COPY],
        ['bind', 'copy'],
        ['execute'],
        ...rest,
        ['close', 'S', 'copy'],
      ]),
    ),
  );

const boundSetConfig = fc
  .tuple(
    fc.constantFrom(
      ['App.Tenant', 'bWHO'],
      ['timezone', 'Etc/GMT-WHO'],
      ['role', 'pg_monitor'],
      ['work_mem', 'much'],
    ),
    fc.constantFrom('f', 'f', 't'),
  )
  .map(([setting, isLocal]): Step => [
    ['close', 'S', 'config'],
    ['parse', 'config', 'select set_config($1, $2, $3)'],
    ['bind', 'config', [...setting, isLocal]],
    ['execute'],
  ]);
const settingStep = fc.oneof(
  { weight: 5, arbitrary: stepOf(settingSql) },
  { weight: 3, arbitrary: settingSql.map((text): Step => [['query', text]]) },
  { weight: 1, arbitrary: boundSetConfig },
);

/** What a client sends before it waits for the answers, and the sizes of the writes that it takes. */
interface Turn {
  steps: Step[];
  cuts: number[];
}
const turnOf = (step: fc.Arbitrary<Step>): fc.Arbitrary<Turn> =>
  fc.record({
    steps: fc.array(step, { maxLength: 8 }),
    cuts: fc.array(fc.integer({ min: 1, max: 60 }), { maxLength: 6 }),
  });

function encode(steps: Step[], who: number): Buffer[] {
  const ownArgument = (arg: unknown): unknown =>
    Array.isArray(arg)
      ? arg.map(ownArgument)
      : typeof arg === 'string'
        ? arg.replaceAll('WHO', String(who))
        : arg;
  return steps.flat().map(([kind, ...args]) => {
    const maker = send[kind] as Buffer | ((...args: unknown[]) => Buffer);
    const own = args.map(ownArgument);
    const bytes = Buffer.isBuffer(maker) ? maker : maker(...own);
    return kind === 'query' && !TAKES_QUERY_IN_BATCH ? Buffer.concat([send.sync, bytes]) : bytes;
  });
}

function summary(reply: Reply): string {
  if ('EN'.includes(reply.type)) return `${reply.type} ${fieldsOf(reply).C} at ${fieldsOf(reply).P}`;
  const body = reply.body.toString('latin1');
  // A table's oid differs between databases.
  return `${reply.type} ${reply.type === 'T' ? body.replace(/(?<=^..v\0).{4}/s, '') : body}`;
}

function summaries(replies: Reply[]): string[] {
  // Postgres describes the parameters before it finds a statement stale.
  const isVoid = (at: number) => replies[at]!.type === 't' && replies[at + 1]?.type === 'E';
  return replies.filter(({ type }, at) => type !== 'S' && !isVoid(at)).map(summary);
}

async function play(client: WireClient, turns: Turn[], who: number): Promise<string[]> {
  const seen: string[] = [];
  for (const { steps, cuts } of turns) {
    let bytes = Buffer.concat([
      ...encode(steps, who),
      send.sync,
      send.query('rollback'),
      send.query(SHOW),
      send.query("select 'end of turn'"),
    ]);
    for (const cut of cuts) {
      client.write(bytes.subarray(0, cut));
      bytes = bytes.subarray(cut);
      await nextTurn();
    }
    client.write(bytes);
    for (let over = false; !over && !client.closed;) {
      const replies = await client.until();
      over = replies.some(({ type, body }) => type === 'D' && body.includes('end of turn'));
      seen.push(...summaries(replies));
    }
    seen.push(`told ${TOLD.map((parameter) => client.parameters[parameter]).join(' ')}`);
  }
  return seen;
}

test.each([
  [1, 'pin'],
  [2, 'pin'],
  [1, 'follow'],
  [2, 'follow'],
])(
  'random messages on a pool of %i with pool.settings: %s get the answers of a direct connection',
  async (max, settings) => {
    const { db, login, metric } = await servePooler(SETUP, { pool: { max, settings } });
    const turn = turnOf(settings === 'follow' ? settingStep : stepOf(sql));
    const directs = await Promise.all(
      STARTUPS.map((own) => WireClient.login(sharedPostgres().port, db.name, own)),
    );
    const scripts = fc.tuple(...STARTUPS.map(() => fc.array(turn, { maxLength: 5 })));

    await fc.assert(
      fc.asyncProperty(scripts, async (all) => {
        await Promise.all(
          all.map(async (turns, who) => {
            const direct = directs[who]!;
            const pooled = await login(STARTUPS[who]);
            await direct.rows('discard all');
            const [expected, actual] = await Promise.all([
              play(direct, turns, who),
              play(pooled, turns, who).finally(() => pooled.socket.end(send.terminate)),
            ]);
            expect(actual).toEqual(expected);
          }),
        );
      }),
      {
        seed: SEED + max,
        numRuns: settings === 'follow' ? Math.ceil(RUNS / 2) : RUNS,
        includeErrorInReport: true,
      },
    );
    for (const reason of ['"set"', '"set_config"'])
      expect(await metric('pgfan_wire_pins_total', reason)).toBe(0);
  },
  RUNS * 800,
);

const SCHEMAS = `create schema north; create schema south;
  create table public.t (v int); create table north.t (v oid); create table south.t (v real);
  grant usage on schema north, south to public; grant all on public.t, north.t, south.t to public`;
const TABLES = { public: 'int', north: 'oid', south: 'real' };
const alter = (schema: string, type: string) => `alter table ${schema}.t alter v type ${type} using 7`;
const RENEW = Object.entries(TABLES)
  .map(
    ([schema, type]) =>
      `delete from ${schema}.t; ${alter(schema, type)}; insert into ${schema}.t values (250)`,
  )
  .join(';');

/** Each takes one parameter, so that any Bind fits any of them. */
const typedSql = fc.constantFrom(
  'insert into t values ($1)',
  'insert into t values ($1) returning v',
  'select v from t where v <> $1 order by 1',
  'select count(*) from t where v <> $1',
);
/** Valid for every type here, and another value in each. */
const BINARY = Buffer.from('7777');
const use = (n: string, binary: boolean, binaryResults: boolean): Step => [
  ['bind', n, [binary ? BINARY : '7'], '', { binaryResults }],
  ['execute'],
];
const typedUse = fc.tuple(name, fc.boolean(), fc.boolean()).map((choices) => use(...choices));
const typedStep: fc.Arbitrary<Step> = fc.oneof(
  fc.tuple(name, typedSql).map(([n, text]): Step => [['close', 'S', n], ['parse', n, text], ['sync']]),
  fc.tuple(name, typedSql).map(([n, text]): Step => [['parse', n, text], ...use(n, true, true)]),
  { weight: 3, arbitrary: typedUse.map((steps): Step => [...steps, ['sync']]) },
  typedUse,
  name.map((n): Step => [['describe', 'S', n], ['sync']]),
  fc
    .constantFrom(
      'begin; set local search_path = south',
      'set search_path = south',
      'commit',
      'reset search_path',
      'discard all',
      // In a failed transaction, DEALLOCATE would pin the one backend, and the next client's turn would never come.
      'rollback|deallocate a',
    )
    .map((texts): Step => [['sync'], ...texts.split('|').map((text): Step[number] => ['query', text])]),
  fc
    .tuple(fc.constantFrom(...Object.keys(TABLES)), fc.constantFrom('int', 'real', 'oid', 'text'))
    .map((change): Step => [['sync'], ['query', alter(...change)]]),
);

/** Ends a turn without a simple query, which would destroy the unnamed statement. */
async function playTyped(client: WireClient, steps: Step[]): Promise<string[]> {
  const ending = ['rollback', "select 'end of turn'"].flatMap((text): Step => [
    ['close', 'S', 'last'],
    ['parse', 'last', text],
    ['bind', 'last'],
    ['execute'],
    ['sync'],
  ]);
  client.write(...encode([...steps, [['sync']], ending], 0));
  const replies: Reply[] = [];
  while (!client.closed && !replies.some(({ body }) => body.includes('end of turn')))
    replies.push(...(await client.until()));
  return summaries(replies);
}

test(
  'clients that prepare the same texts, with DDL between their turns, get the answers of direct connections',
  async () => {
    const pooler = await servePooler(SCHEMAS, { pool: { max: 1, settings: 'follow' } });
    const twin = await createDatabase(SCHEMAS);
    const who = fc.nat(STARTUPS.length - 1);
    const turns = fc.array(fc.tuple(who, fc.array(typedStep, { maxLength: 4 })), {
      minLength: 6,
      maxLength: 14,
    });
    const directs = await Promise.all(
      STARTUPS.map((own) => WireClient.login(sharedPostgres().port, twin.name, own)),
    );

    await fc.assert(
      fc.asyncProperty(fc.tuple(typedSql, typedSql), turns, async ([a, b], script) => {
        const pooled = await Promise.all(STARTUPS.map((own) => pooler.login(own)));
        const run = async (clients: WireClient[]) => {
          await clients[0]!.rows(RENEW);
          for (const client of clients) {
            await client.rows('discard all');
            await client.ask(send.parse('a', a), send.parse('b', b), send.parse('', a), send.sync);
          }
          const seen: string[][] = [];
          for (const [index, steps] of script) seen.push(await playTyped(clients[index]!, steps));
          return [seen, await clients[0]!.rows('select v::text from t order by 1')];
        };
        const [expected, actual] = await Promise.all([run(directs), run(pooled)]);
        for (const client of pooled) client.socket.end(send.terminate);
        expect(actual).toEqual(expected);
      }),
      { seed: SEED, numRuns: Math.ceil(RUNS / 3), includeErrorInReport: true },
    );
  },
  RUNS * 800,
);
