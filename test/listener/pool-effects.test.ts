// What the SQL of the pooler's clients means for the pool.
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, expect, test } from 'vitest';
import { directly, nothingHeld, notSent } from '../faults/support.js';
import { shortLimitWait } from '../pool/support.js';
import { queryOnce, startPostgres } from '../support/postgres.js';
import { eventually, serve } from '../support/service.js';
import { errorOf, send, WireClient } from '../support/wire-client.js';
import { connectPg, valueOf } from './login-support.js';

const hba = `local all all trust
host all ann 127.0.0.1/32 scram-sha-256
host all all 127.0.0.1/32 trust
`;
const cluster = await startPostgres({
  hba,
  settings: { timezone: 'UTC', password_encryption: 'scram-sha-256' },
});
afterAll(() => cluster.destroy());
const admin = (sql: string) => queryOnce(cluster.dsn(), sql);

async function start(
  name: string,
  pool: object = { max: 1 },
  wire: object = { auth: 'trust', users: [{ name: 'postgres' }] },
) {
  await admin(`create role ${name} login`);
  await admin(`create database ${name}`);
  const pgfan = await serve({
    connections: [
      { name: 'db', dsn: cluster.dsn(name).replace('postgres@', `${name}@`), pool },
      { name: 'admin', dsn: cluster.dsn() },
    ],
    wire: { port: 0, ...wire },
  });
  const port = pgfan.service.wirePort!;
  const login = (database = 'db', parameters = {}) => WireClient.login(port, database, parameters);
  return { ...pgfan, port, login, run: (sql: string) => pgfan.run(sql, { targets: 'db' }) };
}

test("a client's change of a default reaches new clients and requests once it commits", async () => {
  const { login, run } = await start('zones');
  const zones = async () => {
    const client = await login();
    return [
      client.parameters.TimeZone,
      await client.value('show timezone'),
      (await run('show timezone')).rows[0][0],
    ];
  };
  const owner = await login('admin');
  await owner.rows(`begin; alter database zones set timezone = 'Asia/Tokyo'`);
  expect(await zones()).toEqual(Array(3).fill('UTC'));
  await owner.rows('commit');
  expect(await zones()).toEqual(Array(3).fill('Asia/Tokyo'));

  const own = await login();
  await own.ask(send.parse('s', `alter role zones set timezone = 'Asia/Seoul'`), send.sync);
  expect(errorOf(await own.ask(send.bind('s'), send.execute(), send.sync))).toBeUndefined();
  expect(await zones()).toEqual(Array(3).fill('Asia/Seoul'));
});

test('a client can copy and drop a database on which pgfan has idle backends', async () => {
  const { login, run } = await start('model');
  const owner = await login('admin');
  await (await login()).rows('select 1');
  await owner.rows('create database copied template model');
  await run('select 1');
  await owner.rows('drop database model');
  expect(await admin(`select datname from pg_database where datname in ('model', 'copied')`)).toEqual([
    { datname: 'copied' },
  ]);
});

test("a client's custom settings and temporary tables do not reach later callers", async () => {
  const pgfan = await start('leftovers');
  const { login, run } = pgfan;
  const WHO = `select current_setting('app.who', true)`;
  await (await login('db', { options: '-c app.who=me' })).rows('select 1');
  expect((await run(WHO)).rows).toEqual([[null]]);
  await (await login()).rows(`begin; set local app.who = 'me'; commit`);
  expect((await run(WHO)).rows).toEqual([[null]]);

  const first = await login();
  await first.rows(`create temp table t as select 1; set app.who = 'me'`);
  first.write(send.terminate);
  const next = await login();
  expect(await next.value(WHO)).toBeNull();
  expect(await next.value(`set temp_buffers = '32MB'; show temp_buffers`)).toBe('32MB');
});

test("a client's DISCARD ALL does not take the default role from other clients", async () => {
  await admin('create role owner');
  const { login } = await start('member');
  await admin('grant owner to member; alter role member set role owner');
  await (await login()).rows('discard all');
  expect(await (await login()).value('select current_user')).toBe('owner');
});

test("a login at a connection limit does not wait for a pinned client's backend", async () => {
  const pgfan = await start('limited', { max: 2, ...shortLimitWait(100) });
  await admin('alter role limited connection limit 1');
  const client = await pgfan.login();
  await client.rows('listen news');
  expect(await pgfan.run('select 1')).toMatchObject(notSent('53300'));
  client.write(send.terminate);
  await nothingHeld(pgfan);
  expect((await pgfan.run('select 1')).status).toBe('ok');
});

test("a passthrough user logs in while pgfan's own backends fill the user's limit", async () => {
  await admin(`create role ann login password 'pw' connection limit 1`);
  const { port, metric } = await start('passing', {}, { auth: 'passthrough', recheckMs: 0 });
  const as = (database: string, password = 'pw') => connectPg(port, { user: 'ann', database, password });
  for (const database of ['db', 'admin', 'db'])
    expect(await valueOf(as(database), 'select session_user')).toBe('ann');
  await expect(as('db', 'wrong')).rejects.toMatchObject({ code: '28P01' });
  await eventually(async () => expect(await metric('pgfan_pool_idle_backends')).toBe(1));
});

test.each([
  ['pinned in a transaction', 'held1', [send.query('begin; set work_mem = 999')], 'Z'],
  ['idle in a transaction', 'held2', [send.query('begin; select 1')], 'Z'],
  ['idle in a failed transaction', 'held3', [send.query('begin; select 1 / 0')], 'Z'],
  ['idle before its Sync', 'held4', [send.parse('', 'select'), send.bind(), send.execute(), send.flush], 'C'],
])('a login at a connection limit does not wait for a client that is %s', async (_, role, messages, last) => {
  const pgfan = await start(role, { max: 2, ...shortLimitWait(100) });
  await admin(`alter role ${role} connection limit 1`);
  const client = await pgfan.login();
  client.write(...messages);
  await client.until(last);
  expect(await pgfan.run('select 1')).toMatchObject(notSent('53300'));
});

test('a login at a connection limit waits for a client whose statement is running', async () => {
  const pgfan = await start('busy', { max: 2, ...shortLimitWait(100) });
  await admin('alter role busy connection limit 1');
  const client = await pgfan.login();
  const locker = await directly(cluster.dsn('busy'));
  await locker.query('select pg_advisory_lock(1)');
  client.write(send.query('select pg_advisory_xact_lock(1)'));
  await eventually(async () => expect(await pgfan.metric('pgfan_wire_leases_total')).toBe(1));
  const answer = pgfan.run('select 1');
  await eventually(async () => expect(await pgfan.metric('pgfan_pool_waiting')).toBe(1));
  // The statement outlasts the login's limit on waiting.
  await sleep(250);
  await locker.query('select pg_advisory_unlock(1)');
  expect((await answer).status).toBe('ok');
});
