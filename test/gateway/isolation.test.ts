import { expect, onTestFinished, test } from 'vitest';
import { gatesIn } from '../support/jobs.js';
import { createDatabase } from '../support/postgres.js';
import { frames, send, startScriptedBackend, waitFor } from '../support/scripted-backend.js';
import { copies, eventually, serve, serveDatabase } from '../support/service.js';

const backends = (db) =>
  db.query(
    `select pid from pg_stat_activity where datname = current_database() and application_name = 'pgfan'`,
  );

test("one caller's role, search_path and formats are gone for the next, on the same backend", async () => {
  const { run } = await serveDatabase(
    `create schema other; create table other.t as select 'other' as origin; create table public.t as select 'public' as origin`,
  );
  const { pid } = await run(
    `set search_path = other; set datestyle = 'SQL, DMY'; set intervalstyle = 'iso_8601'; set extra_float_digits = -10; set role pg_monitor`,
  );
  expect(
    await run(
      `select current_user = session_user, (select origin from t), date '2024-03-04', interval '90 minutes', pi()`,
    ),
  ).toMatchObject({
    pid,
    rows: [[true, 'public', '2024-03-04', '01:30:00', Math.PI]],
  });
});

test('temporary tables, prepared statements, held cursors and locks do not outlive a request', async () => {
  const { run } = await serveDatabase();
  await run(
    'create temp table scratch as select 1; prepare mine as select 1; declare held cursor with hold for select 1; select pg_advisory_lock(1)',
  );
  expect((await run('select * from scratch')).error.code).toBe('42P01');
  expect((await run('execute mine')).error.code).toBe('26000');
  expect((await run('fetch held')).error.code).toBe('34000');
  expect(
    (await run(`select from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()`)).rows,
  ).toEqual([]);
});

test.each(['discard', 'none'])('settings hold for their request alone, with reset: %s', async (reset) => {
  const { run } = await serveDatabase('create table t (id int)', { pool: { max: 1, reset } });
  const sql = `select current_setting('lock_timeout'), current_setting('app.who', true)`;
  expect((await run(sql, { settings: { lock_timeout: '2s', 'app.who': `o'k; --` } })).rows).toEqual([
    ['2s', `o'k; --`],
  ]);
  expect((await run(sql)).rows).toEqual([['0', reset === 'none' ? '' : null]]);

  const refused = await run('insert into t values (1)', { settings: { lock_timeout: 'soon' } });
  expect(refused).toMatchObject({
    status: 'error',
    sent: false,
    safeToRetry: true,
    error: { code: '22023' },
  });
  expect((await run('table t')).rows).toEqual([]);
});

test('reset: none keeps session state, but no open transaction and no unreadable format', async () => {
  const { run } = await serveDatabase(undefined, { pool: { max: 1, reset: 'none' } });
  await run(`create temp table kept (id int); set datestyle = german; set client_min_messages = error`);
  await run('begin; insert into kept values (1)');
  expect(
    await run(`do $$ begin raise notice 'heard'; end $$; select count(*)::int, date '2024-03-04' from kept`),
  ).toMatchObject({
    rows: [[0, '2024-03-04']],
    notices: [{ message: 'heard' }],
  });
});

test.each([
  "select set_config('client_min_messages', 'error', false)",
  'do $$ begin set client_min_messages = error; end $$',
])("reset: none does not let `%s` silence the next request's notices", async (sql) => {
  const { run } = await serveDatabase(undefined, { pool: { max: 1, reset: 'none' } });
  await run(sql);
  expect((await run(`do $$ begin raise notice 'heard'; end $$`)).notices).toMatchObject([
    { message: 'heard' },
  ]);
});

test('the answer does not wait for the reset, and a backend whose reset hangs is replaced', async () => {
  const answer = send(frames.commandComplete('SET'), frames.readyForQuery());
  const server = await startScriptedBackend([waitFor('Q'), answer]);
  onTestFinished(() => server.close());
  const { run } = await serve({
    connections: [{ name: 'db', dsn: server.dsn, pool: { max: 1, connectTimeoutMs: 1000 } }],
  });

  expect(await run('set x.y = 1')).toMatchObject({ status: 'ok', pid: 1000 });
  await eventually(() => expect(server.peers[0].received[1].body.toString()).toBe('DISCARD ALL\0'));
  expect(server.openConnections).toBe(1);
  expect(await run('set x.y = 1')).toMatchObject({ status: 'ok', pid: 1001 });
});

test('backends are opened when needed, reused, and closed when idle', async () => {
  const { run, db, metric } = await serveDatabase(undefined, { pool: { max: 3, idleMs: 700 } });
  expect(await backends(db)).toEqual([]);
  const gates = await gatesIn(db);
  const answers = Array.from({ length: 9 }, () => run(gates.sql()));
  await gates.reached(3);
  await eventually(async () => expect(await metric('pgfan_pool_waiting')).toBe(6));
  await gates.open();
  const results = await Promise.all(answers);
  expect(new Set(results.map(({ pid }) => pid)).size).toBe(3);
  expect(results.filter(({ timing }) => timing.connectMs > 0)).toHaveLength(3);
  await eventually(async () => expect(await backends(db)).toEqual([]));
});

test('a backend killed while idle is replaced without a failure', async () => {
  const { run, db } = await serveDatabase();
  const { pid } = await run('select 1');
  await db.query('select pg_terminate_backend($1)', [pid]);
  await eventually(async () => expect(await backends(db)).toEqual([]));
  expect(await run('select 1')).toMatchObject({ status: 'ok' });
});

test("a finished target's session lock is freed while the fan-out's other targets still wait for it", async () => {
  const { dsn } = await createDatabase();
  const { query } = await serve({ connections: copies(3, dsn) });
  expect((await query({ sql: 'select pg_advisory_lock(1)', timeoutMs: 20_000 })).status).toBe('ok');
});
