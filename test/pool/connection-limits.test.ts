import { afterAll, beforeEach, expect, test } from 'vitest';
import { directly, nothingHeld, notSent, proxyTo, statusesOf } from '../faults/support.js';
import { queryOnce, startPostgres } from '../support/postgres.js';
import { copies, eventually, serve } from '../support/service.js';
import { WireClient } from '../support/wire-client.js';
import { shortLimitWait } from './support.js';

const settings = { max_connections: '14', superuser_reserved_connections: '3', autovacuum: 'off' };
const cluster = await startPostgres({ settings });
afterAll(() => cluster.destroy());
const admin = (sql: string) => queryOnce(cluster.dsn(), sql);
const TENANTS = [1, 2, 3, 4, 5, 6].map((n) => `tenant${n}`);
await admin('create role app login; create role other login');
for (const name of TENANTS) await admin(`create database ${name}`);

const dsnOf = (database = 'postgres', user = 'app') => cluster.dsn(database).replace('postgres@', `${user}@`);
const limitRole = (limit: number) => admin(`alter role app connection limit ${limit}`);
const roomy = [{ host: cluster.host, port: cluster.port, maxConnections: 50 }];
const SLEEP = 'select pg_sleep(0.05)';

beforeEach(async () => {
  await admin('alter role app connection limit -1; alter database tenant1 connection limit -1');
  await eventually(async () =>
    expect(await admin(`select from pg_stat_activity where usename <> 'postgres'`)).toEqual([]),
  );
});

test.each([1, 6])(
  "idle backends make room within a role's limit, with concurrency %i",
  async (concurrency) => {
    await limitRole(4);
    const discover = { sql: `select datname from pg_database where datname like 'tenant%'` };
    const pgfan = await serve({
      connections: [
        { name: 'all', dsn: dsnOf(), discover },
        { name: 'other', dsn: dsnOf('postgres', 'other') },
      ],
    });
    await pgfan.service.gateway.fleet.whenReady();
    const { pid } = await pgfan.run('select 1', { targets: 'other' });
    for (let round = 0; round < 2; round++) {
      const answer = await pgfan.query({ targets: 'all.*', sql: 'select 1', concurrency });
      expect(statusesOf(answer)).toEqual(TENANTS.map(() => 'ok'));
    }
    expect((await pgfan.run('select 1', { targets: 'other' })).pid).toBe(pid);
    await nothingHeld(pgfan);
  },
);

test("a database's limit is shared between roles, by queries, jobs, reduce and pooler clients", async () => {
  await admin('alter database tenant1 connection limit 1');
  const pgfan = await serve({
    connections: [
      { name: 'a', dsn: dsnOf('tenant1') },
      { name: 'b', dsn: dsnOf('tenant1', 'other') },
    ],
    wire: { port: 0, auth: 'trust', users: [{ name: 'postgres' }] },
  });
  const viaPooler = async (name: string) =>
    (await WireClient.login(pgfan.service.wirePort!, name)).value('select 1 from pg_sleep(0.05)');
  const job = (await pgfan.call('POST', '/v1/jobs', { targets: '*', sql: SLEEP })).body;
  expect(
    await Promise.all([
      viaPooler('a'),
      viaPooler('b'),
      pgfan.query({ sql: SLEEP }),
      pgfan.query({ sql: 'select 1', reduce: { on: 'a', sql: 'table results' } }),
    ]),
  ).toMatchObject(['1', '1', { status: 'ok' }, { status: 'ok' }]);
  await eventually(async () =>
    expect((await pgfan.call('GET', `/v1/jobs/${job.id}`)).body.status).toBe('ok'),
  );
  await nothingHeld(pgfan);
});

test('a server that others have nearly filled takes a large fan-out, with few refused logins', async () => {
  for (let count = 0; count < 8; count++) await directly(dsnOf('postgres', 'other'));
  const proxy = await proxyTo(cluster);
  const dsn = `${proxy.dsn().replace('postgres@', 'app@')}?sslmode=disable`;
  const pgfan = await serve({ connections: copies(60, dsn) });
  const startedAt = performance.now();
  expect(statusesOf(await pgfan.query({ sql: 'select 1' }))).toEqual(Array(60).fill('ok'));
  expect(proxy.totalConnections).toBeLessThan(60 + 25 + (performance.now() - startedAt) / 200);
  await nothingHeld(pgfan);
});

test('callers wait past connectTimeoutMs for a busy backend, and then share it', async () => {
  await limitRole(1);
  const pgfan = await serve({ connections: [{ name: 'db', dsn: dsnOf(), pool: shortLimitWait(100) }] });
  const { pid } = await pgfan.run('select 1');
  await nothingHeld(pgfan);
  const locker = await directly(cluster.dsn());
  await locker.query('select pg_advisory_lock(1)');
  const long = pgfan.run('select pg_advisory_xact_lock(1)');
  await eventually(async () => expect(await pgfan.metric('pgfan_pool_idle_backends')).toBe(0));
  const waiting = [pgfan.run(SLEEP), pgfan.run(SLEEP)];
  await eventually(async () => expect(await pgfan.metric('pgfan_pool_waiting')).toBe(2));
  // This caller's deadline comes after the others' limit on waiting.
  expect(await pgfan.run('select 1', { timeoutMs: 250 })).toMatchObject({ status: 'timeout', sent: false });
  await locker.query('select pg_advisory_unlock(1)');
  expect(await Promise.all([long, ...waiting])).toMatchObject(Array(3).fill({ status: 'ok', pid }));
  await nothingHeld(pgfan);
});

test("a session's backend is not waited for, and all who wait fail together after few logins", async () => {
  await limitRole(1);
  const proxy = await proxyTo(cluster);
  const dsn = `${proxy.dsn().replace('postgres@', 'app@')}?sslmode=disable`;
  const pgfan = await serve({ connections: copies(100, dsn, { pool: shortLimitWait(700) }) });
  const session = (await pgfan.call('POST', '/v1/sessions', { targets: 't1' })).body.id;
  const { results } = await pgfan.query({ sql: 'select 1' });
  expect(results).toMatchObject(Array(100).fill(notSent('53300')));
  expect(results[0].error).toMatchObject({
    message: expect.stringContaining('role "app"'),
    hint: expect.stringContaining('connectTimeoutMs'),
  });
  expect(proxy.totalConnections).toBeLessThan(30);
  expect(await pgfan.metric('pgfan_servers_down')).toBe(0);

  await pgfan.call('DELETE', `/v1/sessions/${session}`);
  expect((await pgfan.run('select 1', { targets: 't2' })).status).toBe('ok');
  const tooLarge = await pgfan.call('POST', '/v1/sessions', { targets: ['t1', 't2'] });
  expect(tooLarge.body.detail).toContain('too many connections');
  await nothingHeld(pgfan);
});

test('a login gets through when another program leaves', async () => {
  await limitRole(1);
  const outsider = await directly(dsnOf());
  const pgfan = await serve({ connections: copies(3, dsnOf()), servers: roomy });
  const answer = pgfan.query({ sql: 'select 1' });
  await eventually(async () => expect(await pgfan.metric('pgfan_pool_waiting')).toBe(3));
  await outsider.end();
  expect((await answer).status).toBe('ok');
});

test("a reduce that needs a backend beside its session's fails, and does not wait for itself", async () => {
  await limitRole(1);
  const pgfan = await serve({ connections: [{ name: 'db', dsn: dsnOf(), pool: shortLimitWait(100) }] });
  const session = (await pgfan.call('POST', '/v1/sessions', { targets: 'db' })).body.id;
  const answer = await pgfan.query({ session, sql: 'select 1', reduce: { on: 'db', sql: 'table results' } });
  expect(answer.reduced).toMatchObject(notSent('53300'));
});
