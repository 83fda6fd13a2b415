// Commands through pgfan that concern its other backends.
import { afterAll, expect, test } from 'vitest';
import { directly, nothingHeld, proxyTo } from '../faults/support.js';
import { createDatabase, queryOnce, startPostgres } from '../support/postgres.js';
import { eventually, serve } from '../support/service.js';
import { WireClient } from '../support/wire-client.js';

const cluster = await startPostgres({ settings: { max_prepared_transactions: '2', timezone: 'UTC' } });
afterAll(() => cluster.destroy());
const admin = (sql: string) => queryOnce(cluster.dsn(), sql);
const proxied = async (database: string) => (await proxyTo(cluster)).dsn(database);

let count = 0;

/** A new database and role: `db` logs in as that role, and `admin` to another database as another. */
async function start(more: object[] = []) {
  const name = `shop${++count}`;
  const role = `clerk${++count}`;
  await admin(`create database "${name}"`);
  await admin(`create role ${role} login`);
  const dsn = cluster.dsn(name).replace('postgres@', `${role}@`);
  const pgfan = await serve({
    connections: [{ name: 'admin', dsn: cluster.dsn() }, { name: 'db', dsn, pool: { max: 2 } }, ...more],
    wire: { port: 0, auth: 'trust', users: [{ name: 'postgres' }] },
  });
  const on = (targets: string, sql: unknown, more = {}) => pgfan.run(sql, { targets, ...more });
  const zone = async (targets = 'db') => (await on(targets, 'show timezone')).rows[0][0];
  const open = async (targets: string) => (await pgfan.call('POST', '/v1/sessions', { targets })).body.id;
  return { ...pgfan, name, role, on, zone, open };
}

test('every form of ALTER ... SET and RESET reaches the next request and the next login', async () => {
  const { on, zone, name, role, service } = await start();
  const told = async () => (await WireClient.login(service.wirePort!, 'db')).parameters.TimeZone;
  for (const [sql, expected] of [
    [`alter database ${name} set timezone = 'Asia/Tokyo'`, 'Asia/Tokyo'],
    [`ALTER /* it */ USER ${role.toUpperCase()} SET timezone TO 'Asia/Seoul'`, 'Asia/Seoul'],
    [`alter role "${role}" in database "${name}" set time zone 'Asia/Dubai'`, 'Asia/Dubai'],
    [`alter role ${role} in database ${name} reset all`, 'Asia/Seoul'],
    [`do $$ begin execute format('alter role %I reset timezone', '${role}'); end $$`, 'Asia/Tokyo'],
    [[`alter database ${name} reset timezone`, 'select 1'], 'UTC'],
    [`alter role all in database ${name} set timezone = 'Asia/Baku'`, 'Asia/Baku'],
  ]) {
    await told();
    expect((await on('admin', sql)).status).toBe('ok');
    expect([await told(), await zone()], String(sql)).toEqual([expected, expected]);
  }
  await on('db', `alter role current_user set timezone = 'Asia/Aden'`);
  await on('db', `alter role ${role} in database ${name} set timezone = 'Asia/Amman'`);
  expect([await told(), await zone()]).toEqual(['Asia/Amman', 'Asia/Amman']);
});

test('a backend that is busy during the change is not used again', async () => {
  const { on, zone, name, open, call, run } = await start();
  const holder = await directly(cluster.dsn(name));
  await holder.query('select pg_advisory_lock(1)');
  const session = await open('db');
  const busy = on('db', 'select pg_advisory_xact_lock(1)');
  await eventually(async () => expect(await admin(`select from pg_locks where not granted`)).toHaveLength(1));
  await on('admin', `alter database ${name} set timezone = 'Asia/Tokyo'`);
  await holder.query('select pg_advisory_unlock(1)');
  expect((await busy).status).toBe('ok');
  expect((await run('show timezone', { session })).rows).toEqual([['UTC']]);
  await call('DELETE', `/v1/sessions/${session}`);
  expect(await Promise.all([zone(), zone(), zone()])).toEqual(Array(3).fill('Asia/Tokyo'));
});

test('a change counts once it is committed, and only for the pools that it concerns', async () => {
  const elsewhere = await createDatabase();
  const pgfan = await start([{ name: 'elsewhere', dsn: elsewhere.dsn, pool: { max: 1 } }]);
  const { on, zone, name, role, open, run } = pgfan;
  // A request that meets a slow reset would open a second backend.
  const runAndReset = async (...request: Parameters<typeof on>) => {
    const result = await on(...request);
    await nothingHeld(pgfan);
    return result;
  };
  const pidOf = async (target: string) => (await runAndReset(target, 'select 1')).pid;
  const pids = async () => [await pidOf('admin'), await pidOf('db'), await pidOf('elsewhere')];
  const before = await pids();
  const alter = `alter database ${name} set timezone = 'Asia/Tokyo'`;
  await runAndReset('admin', alter, { dryRun: true });
  await runAndReset('admin', `${alter}; select 1 / 0`);
  await runAndReset('admin', `alter role ${role} connection limit 9; select '${alter.replaceAll("'", '')}'`);
  expect(await pids()).toEqual(before);
  await runAndReset('admin', `alter role postgres in database ${name} set work_mem = 999`);
  expect(await pids()).toEqual(before);
  await on('admin', `do $$ begin ${alter}; reset all; alter database ${name} reset all; end $$`);
  expect((await pids())[2]).toBe(before[2]);

  const session = await open('admin');
  await run(`begin; ${alter}; savepoint s; rollback to s`, { session });
  expect(await zone()).toBe('UTC');
  await run('commit', { session });
  expect(await zone()).toBe('Asia/Tokyo');

  await on('admin', `begin; alter database ${name} reset all; prepare transaction 'later'`);
  expect(await zone()).toBe('Asia/Tokyo');
  await on('admin', `commit prepared 'later'`);
  expect(await zone()).toBe('UTC');

  await on('admin', `do $$ begin ${alter}; commit; raise 'too late'; end $$`);
  expect(await zone()).toBe('Asia/Tokyo');
});

test.each([
  ['drop database if exists %', 'Shop "A"'],
  ['drop database %', 'läden'],
  ['create database copy1 with template = %', 'Model'],
  [`create database copy2 template 'plain'`, 'plain'],
  ['alter database % rename to renamed', 'old'],
  ['alter database % set tablespace pg_default', 'moved'],
])('`%s` works while pgfan has idle and resetting backends on %s', async (text, name) => {
  const path = encodeURIComponent(name);
  const others = [
    { name: 'socket', dsn: `postgres://postgres@/${path}?host=${cluster.socketDir}&port=${cluster.port}` },
    { name: 'proxied', dsn: await proxied(path) },
  ];
  const quoted = name.replaceAll('"', '""');
  await admin(`create database "${quoted}"`);
  const pgfan = await serve({
    connections: [{ name: 'admin', dsn: cluster.dsn() }, { name: 'db', dsn: cluster.dsn(name) }, ...others],
  });
  for (let round = 0; round < 2; round++) expect((await pgfan.query({ sql: 'select 1' })).status).toBe('ok');
  const result = await pgfan.run(text.replace('%', `"${quoted}"`), { targets: 'admin' });
  expect(result.error).toBeUndefined();
  await nothingHeld(pgfan);
});

test('a template can be copied from a job and a session, under traffic, and is pooled again afterwards', async () => {
  const pgfan = await start([{ name: 'template', dsn: cluster.dsn('template1') }]);
  const { on, name, open, run, call } = pgfan;
  await on('template', 'select 1');
  const { id } = (await call('POST', '/v1/jobs', { targets: 'admin', sql: 'create database by_job' })).body;
  await eventually(async () => expect((await call('GET', `/v1/jobs/${id}`)).body.status).toBe('ok'));

  const session = await open('admin');
  let copying = true;
  const traffic = (async () => {
    while (copying) expect((await on('db', 'select pg_sleep(0.02)')).status).toBe('ok');
  })();
  await on('db', 'select 1');
  expect((await run(`create database by_session template ${name}`, { session })).error).toBeUndefined();
  copying = false;
  await traffic;
  // With no reset under way, each request gets the backend that was used last.
  await call('DELETE', `/v1/sessions/${session}`);
  await nothingHeld(pgfan);
  const { pid } = await on('db', 'select 1');
  await nothingHeld(pgfan);
  expect((await on('db', 'select 1')).pid).toBe(pid);
});
