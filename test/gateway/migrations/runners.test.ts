import { expect, onTestFinished, test } from 'vitest';
import { jobsOf } from '../../support/jobs.js';
import { PGBOUNCER, startPgBouncer } from '../../support/pgbouncer.js';
import { createDatabase, type TestDatabase } from '../../support/postgres.js';
import { serveProcess } from '../../support/process.js';
import { eventsOf } from '../../support/api.js';
import { eventually, serve } from '../../support/service.js';
import { holdDeadline } from '../../support/held-deadline.js';
import { hold, migrationsOf, migratorOf, setUp, tablesOf } from './support.js';

const GATE = 'select pg_advisory_xact_lock(1)';

const untilWaiting = (db: TestDatabase) =>
  eventually(async () => {
    const rows = await db.query(
      "select pid from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'",
    );
    expect(rows).toHaveLength(1);
    return rows[0].pid;
  });

test('two runners apply each file once, on the schemas of one database and beside concurrent builds', async () => {
  const db = await createDatabase('create schema a; create schema b; create schema c; create schema gone');
  const discover = { kind: 'schemas', sql: "values ('a'), ('b'), ('c'), ('gone')", searchPath: ['public'] };
  const connections = [{ name: 'db', dsn: db.dsn, discover }];
  const runners = await Promise.all([serve({ connections }), serve({ connections })]);
  for (const { query } of runners)
    await eventually(async () => expect((await query({ sql: '' })).results).toHaveLength(4));
  const migrations = migrationsOf([
    'create extension if not exists citext schema public; select pg_sleep(0.05); create table t as select generate_series(1, 1000) n',
    'reset all; create index concurrently t_n on t (n); set search_path = public',
    'insert into t values (0)',
    'create unique index concurrently on t (n)',
  ]);
  await runners[0].query({ sql: 'drop schema gone', targets: 'db.gone' });
  const [gone] = (await runners[0].query({ migrations, targets: 'db.gone' })).results;
  expect(gone).toMatchObject({ error: { code: '3F000' }, sent: false });
  const answers = await Promise.all(runners.map(({ query }) => query({ migrations, exclude: 'db.gone' })));
  const results = answers.flatMap(({ results }) => results);
  expect(results).toMatchObject(Array(6).fill({ status: 'ok', migration: { version: '4' } }));
  expect(results.flatMap(({ migration }) => migration.applied)).toHaveLength(12);
  expect(await tablesOf(db)).toEqual(['a.t', 'b.t', 'c.t']);
});

test("a file that is running is no problem to status, and a waiting runner's deadline holds", async () => {
  const { migrate, db } = await setUp('create table t (n int)', { pool: { max: 3 } });
  const release = await hold(db, 'insert into t values (1)');
  const files = ['create index concurrently t_n on t (n)'];
  const first = migrate(files, { lockTimeoutMs: 1, lockRetries: 0 });
  await untilWaiting(db);
  expect(await migrate(files, { action: 'status' })).toMatchObject({
    status: 'ok',
    pending: ['1'],
    problems: [],
  });

  const deadline = holdDeadline();
  const late = migrate(files, {}, { targetTimeoutMs: deadline.ms });
  const asking = `select from pg_stat_activity where datname = current_database() and query ~ '^SELECT.*pg_try_advisory_lock'`;
  await eventually(async () => expect(await db.query(asking)).toHaveLength(1));
  deadline.expire();
  expect(await late).toMatchObject({ status: 'timeout', safeToRetry: true, problems: [] });

  const second = migrate(files);
  await release();
  expect(await first).toMatchObject({ status: 'ok', applied: ['1'] });
  expect(await second).toMatchObject({ status: 'ok', applied: [], version: '1' });
});

test.each([
  ['a transaction', 'insert into log values (1);\nalter table t add n int', true],
  [
    'one statement',
    '-- migrate:up transaction:false\ninsert into log values (1); alter table t add n int',
    false,
  ],
  [
    "a file's own transaction",
    'select 1; begin; insert into log values (1);\nalter table t add n int; commit; select 2',
    false,
  ],
])('a lock timeout repeats %s', async (_, sql, isAtomic) => {
  const { migrate, db, openStream } = await setUp('create table t (); create table log (n int)');
  const release = await hold(db, 'table t');
  expect(await migrate([sql], { lockTimeoutMs: 10, lockRetries: 0 })).toMatchObject({
    error: { code: '55P03' },
    failed: { line: 2 },
    safeToRetry: isAtomic,
  });
  await migrate([sql], { action: 'repair' });
  await db.query('delete from log');
  let result;
  for await (const event of eventsOf(
    await openStream({ migrations: migrationsOf([sql]), migrate: { lockTimeoutMs: 10 } }),
  )) {
    if (event.type === 'notice') await release();
    if (event.type === 'result') result = event;
  }
  expect(result).toMatchObject({ status: 'ok', migration: { version: '1' } });
  expect(await db.query('table log')).toEqual([{ n: 1 }]);
});

test('after kill -9, a rerun applies no file twice, and finds the mark of one outside a transaction', async () => {
  const { db, migrate } = await setUp('create table log (n int)');
  const insert = (n: number) => `insert into log values (${n}); select pg_advisory_xact_lock(${n})`;
  const files = [insert(1), insert(2), `${insert(3)}; vacuum log`];
  const killAt = async (n: number) => {
    const release = await hold(db, `select pg_advisory_xact_lock(${n})`);
    const doomed = await serveProcess({ connections: [{ name: 'db', dsn: db.dsn }] });
    const lost = migratorOf(doomed)(files, { lockTimeoutMs: 0 }).catch(() => undefined);
    await untilWaiting(db);
    doomed.child.kill('SIGKILL');
    await lost;
    await release();
  };
  await killAt(2);
  expect(await migrate(files, { to: '2' })).toMatchObject({ status: 'ok', applied: ['2'] });
  await killAt(3);
  expect(await migrate(files)).toMatchObject({
    status: 'error',
    problems: [expect.stringContaining('half-applied')],
  });
  expect(await migrate(files, { action: 'adopt', at: '3' })).toMatchObject({ version: '3', problems: [] });
  expect(await db.query('select array_agg(n order by n) ns from log')).toEqual([{ ns: [1, 2, 3] }]);
});

test('a canceled job and a lost backend each report the file that was running', async () => {
  const api = await setUp();
  const { db, migrate, call } = api;
  await hold(db, GATE);
  const files = ['create table a ()', `create table b ();\n${GATE}`];
  const job = await call('POST', '/v1/jobs', {
    targets: '*',
    migrations: migrationsOf(files),
    migrate: { lockTimeoutMs: 0 },
  });
  await untilWaiting(db);
  await call('POST', `/v1/jobs/${job.body.id}/cancel`);
  expect((await call('GET', `/v1/jobs/${job.body.id}/results`)).body.results).toMatchObject([
    {
      status: 'canceled',
      safeToRetry: false,
      migration: { version: '1', failed: { version: '2', line: 2 } },
    },
  ]);
  const running = migrate(files, { lockTimeoutMs: 0 });
  await db.query(`select pg_terminate_backend(${await untilWaiting(db)})`);
  expect(await running).toMatchObject({ status: 'unknown', failed: { version: '2' } });
  expect(await tablesOf(db)).toEqual(['a']);
});

test("a job's retry takes a target that failed after it had applied a file", async () => {
  const api = await setUp();
  const { finish, results } = jobsOf(api);
  const id = await finish({
    migrations: migrationsOf(['create table a ()', 'create table b as table later']),
  });
  await api.db.query('create table later ()');
  const retry = await api.call('POST', `/v1/jobs/${id}/retry`);
  expect(await results(retry.body.id)).toMatchObject([{ status: 'ok', migration: { version: '2' } }]);
});

test.skipIf(!PGBOUNCER).each(['transaction', 'session'])(
  'behind a %s pooler it is right, or refuses',
  async (mode) => {
    const db = await createDatabase('create schema app');
    const bouncer = await startPgBouncer({ mode, poolSize: 3, more: 'ignore_startup_parameters = options' });
    onTestFinished(bouncer.stop);
    const dsn = `${bouncer.dsn(db.name)}?options=-c%20search_path%3Dapp`;
    const migrate = migratorOf(
      await serve({ connections: [{ name: 'db', dsn, ...(mode === 'transaction' && { pooler: mode }) }] }),
    );
    const files = ['create table a (); set search_path = public', 'create table b ()'];
    expect(await migrate(files, { action: 'status' })).toMatchObject({ status: 'ok', pending: ['1', '2'] });
    expect(await migrate(files)).toMatchObject(
      mode === 'session' ? { status: 'ok' } : { error: { code: '0A000' }, sent: false },
    );
    expect(await tablesOf(db)).toEqual(mode === 'session' ? ['app.a', 'app.b'] : []);
  },
);
