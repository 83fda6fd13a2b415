// What DISCARD ALL does not clear.
import { afterAll, describe, expect, test } from 'vitest';
import { nothingHeld } from '../faults/support.js';
import { servePooler } from '../support/pooler.js';
import { createDatabase, queryOnce, sharedPostgres, startPostgres } from '../support/postgres.js';
import { eventually, serve, serveDatabase } from '../support/service.js';

const { port } = sharedPostgres();
const REMOTE = `'host=127.0.0.1 port=${port} user=postgres dbname=postgres'`;
const SETUP = `create extension dblink;
  create function open_named() returns text language sql as $$ select dblink_connect('mine', ${REMOTE}) $$;
  create function open_unnamed() returns text language sql as $$ select dblink_connect(${REMOTE}) $$;
  create function use_temp() returns void language plpgsql as $$ begin create temp table scratch as select 1; end $$`;
const SET_BUFFERS = `set temp_buffers = '32MB'`;
const WHO = `select current_setting('app.who', true)`;
const LOADED = `select count(*)::int from pg_settings where name like 'auto_explain.%'`;

/** What one caller runs, and SQL whose outcome on a new connection the next caller must get. */
const CASES: [string, string][] = [
  [`select dblink_connect('mine', ${REMOTE})`, `select dblink_connect('mine', ${REMOTE})`],
  [`select dblink_connect(${REMOTE})`, `select dblink_exec('set work_mem = 1000')`],
  [`do $$ begin perform dblink_connect('mine', ${REMOTE}); end $$`, 'select dblink_get_connections()'],
  ['select open_named()', 'select open_named()'],
  ['select open_unnamed()', `select dblink_exec('set work_mem = 1000')`],
  ['create temp table t as select 1', SET_BUFFERS],
  ['select use_temp()', SET_BUFFERS],
  ['select use_temp()', `select set_config('temp_buffers', '32MB', false)`],
  ['select use_temp()', `do $$ begin ${SET_BUFFERS}; end $$`],
  [`load 'auto_explain'`, LOADED],
  [`do $$ begin load 'auto_explain'; end $$`, LOADED],
  [`set app.who = 'me'`, WHO],
  [`begin; set local "App"."Who" = 'me'; rollback`, WHO],
  [`select set_config('app.' || 'who', 'me', true)`, WHO],
  [`do $$ begin perform set_config('app.who', 'me', true); end $$`, WHO],
  [
    `set app.who = 'me'`,
    `select set_config('app.who', coalesce(current_setting('app.who', true), 'none'), true)`,
  ],
];

const db = await createDatabase(SETUP);
const pgfan = { connections: [{ name: 'db', dsn: db.dsn, pool: { max: 1 } }] };

const outcomeOf = ({ error, rows }: any) => error?.code ?? rows;
const directly = (sql: string) =>
  db.query(sql).then(
    (rows) => rows.map(Object.values),
    (error) => error.code,
  );

test.each(['request', 'job', 'session'])("a %s's state does not reach the next caller", async (door) => {
  const { run, call } = await serve(pgfan);
  for (const [make, probe] of CASES) {
    if (door === 'job') {
      const { id } = (await call('POST', '/v1/jobs', { targets: 'db', sql: make })).body;
      await eventually(async () => expect((await call('GET', `/v1/jobs/${id}`)).body.status).toBe('ok'));
    } else {
      const session =
        door === 'session' ? (await call('POST', '/v1/sessions', { targets: 'db' })).body.id : undefined;
      expect((await run(make, session && { session })).status, make).toBe('ok');
      if (session) await call('DELETE', `/v1/sessions/${session}`);
    }
    expect(outcomeOf(await run(probe)), make).toEqual(await directly(probe));
  }
});

test.each(['select setseed(0.5)', 'set seed = 0.5', 'do $$ begin perform setseed(0.5); end $$'])(
  "`%s` does not decide the next caller's random numbers",
  async (sql) => {
    const { run } = await serve(pgfan);
    const seeded = await directly(`${sql}; select random()`);
    await run(sql);
    expect((await run('select random()')).rows).not.toEqual(seeded);
  },
);

test('temp_buffers can be set in settings, a session or a pooler client after temporary tables', async () => {
  const { run, call, query, login } = await servePooler(SETUP);
  await run('select use_temp()');
  expect((await run('show temp_buffers', { settings: { temp_buffers: '32MB' } })).rows).toEqual([['32MB']]);

  await run('select use_temp()');
  const session = (await call('POST', '/v1/sessions', { targets: 'db' })).body.id;
  expect((await run(SET_BUFFERS, { session })).status).toBe('ok');
  await call('DELETE', `/v1/sessions/${session}`);

  expect((await query({ sql: 'select 1', reduce: { on: 'db', sql: 'table results' } })).status).toBe('ok');
  expect(await (await login()).value(`${SET_BUFFERS}; show temp_buffers`)).toBe('32MB');
});

test('callers that cannot meet what is left keep sharing one backend', async () => {
  const { run, query } = await serve(pgfan);
  const results = [
    await run('create temp table t as select 1'),
    await run(`select * from dblink(${REMOTE}, 'select 1') as t (n int)`),
    (await query({ sql: 'select 1', reduce: { on: 'db', sql: 'table results' } })).reduced,
    await run(WHO, { settings: { 'app.who': 'a' } }),
    await run(WHO, { settings: { 'app.who': 'b' } }),
    await run(`begin; set local app.who = 'c'; ${WHO}; commit`),
    await run([{ sql: `select set_config('app.who', $1, true)`, params: ['d'] }, WHO]),
  ];
  expect(results).toMatchObject(results.map(() => ({ status: 'ok', pid: results[0].pid })));
});

test('dblink is noticed as soon as it is installed', async () => {
  const { run } = await serveDatabase();
  await run('select 1');
  await run(SETUP);
  await run('select open_named()');
  expect((await run('select open_named()')).status).toBe('ok');
});

const hasFdwDisconnect = Number((await db.query('show server_version_num'))[0].server_version_num) >= 140000;

test.skipIf(!hasFdwDisconnect)("postgres_fdw's connections end with the request", async () => {
  const { run } = await serveDatabase(`create extension postgres_fdw;
    create server there foreign data wrapper postgres_fdw options (host '127.0.0.1', port '${port}', dbname 'postgres');
    create user mapping for postgres server there;
    create foreign table remote (amname name) server there options (schema_name 'pg_catalog', table_name 'pg_am')`);
  const { pid, status } = await run('table remote');
  expect(status).toBe('ok');
  expect(await run('select from postgres_fdw_get_connections()')).toMatchObject({ pid, rows: [] });
});

describe('on a server that counts its statements', async () => {
  const cluster = await startPostgres({ settings: { shared_preload_libraries: 'pg_stat_statements' } });
  afterAll(() => cluster.destroy());
  const admin = (sql: string) => queryOnce(cluster.dsn(), sql);
  await admin(`create extension pg_stat_statements; create role owner; create role member login in role owner;
    alter role member set role owner`);

  test('the usual reset is DISCARD ALL alone', async () => {
    const served = await serve({ connections: [{ name: 'db', dsn: cluster.dsn(), pool: { max: 1 } }] });
    await served.run('select 1');
    await nothingHeld(served);
    await admin('select pg_stat_statements_reset()');
    await served.run('select 1');
    await nothingHeld(served);
    const rows = await admin(`select query from pg_stat_statements where query !~ 'pg_stat_statements'`);
    expect(rows.map(({ query }) => query).sort()).toEqual(['DISCARD ALL', 'select $1']);
  });

  // Up to 16.5 and its siblings, DISCARD ALL returns to the role that logged in.
  test.each([
    ['ALTER ROLE', 'member@', ''],
    ['the DSN', 'postgres@', '?options=-crole%3Downer'],
  ])('a role that %s sets is in force after every reset', async (_, user, options) => {
    const dsn = cluster.dsn().replace('postgres@', user) + options;
    const { run, call } = await serve({ connections: [{ name: 'db', dsn, pool: { max: 1 } }] });
    const { pid } = await run('select 1');
    for (let count = 0; count < 3; count++) {
      expect(await run('select current_user')).toMatchObject({ pid, rows: [['owner']] });
      await call('DELETE', `/v1/sessions/${(await call('POST', '/v1/sessions', { targets: 'db' })).body.id}`);
    }
  });
});
