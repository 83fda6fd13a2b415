import { expect, test } from 'vitest';
import { nothingHeld, notSent, proxyTo } from '../faults/support.js';
import { servePooler } from '../support/pooler.js';
import { createDatabase } from '../support/postgres.js';
import { eventually, serve } from '../support/service.js';
import { newAcquireContext } from '../../src/pool/acquire-context.js';
import { SqlError } from '../../src/errors.js';
import { Target } from '../../src/gateway/targets/target.js';

const db = await createDatabase();

async function behindProxy(pool: object) {
  const proxy = await proxyTo();
  const connections = [{ name: 'db', dsn: `${proxy.dsn(db.name)}?sslmode=disable`, pool }];
  const pgfan = await serve({ connections });
  proxy.stall();
  const untilDown = (count: number) =>
    eventually(async () => expect(await pgfan.metric('pgfan_servers_down')).toBe(count));
  return { proxy, pgfan, untilDown };
}

test("a silent server is marked down although every caller's deadline is shorter than the login's", async () => {
  const { pgfan, untilDown } = await behindProxy({ connectTimeoutMs: 500 });
  expect(await pgfan.run('select 1', { timeoutMs: 50 })).toMatchObject({ status: 'timeout', sent: false });
  await untilDown(1);
  await nothingHeld(pgfan);
});

test('a login that outlasts its caller warms the pool, within pool.max', async () => {
  const { proxy, pgfan } = await behindProxy({ max: 1 });
  for (let count = 0; count < 3; count++)
    expect(await pgfan.run('select 1', { timeoutMs: 50 })).toMatchObject({ status: 'timeout' });
  proxy.resume();
  await eventually(async () => expect(await pgfan.metric('pgfan_pool_idle_backends')).toBe(1));
  expect(await pgfan.run('select 1')).toMatchObject({ status: 'ok', timing: { connectMs: 0 } });
  expect(proxy.totalConnections).toBe(1);
});

test('closing a pool ends a login that no caller waits for', async () => {
  const { proxy, pgfan } = await behindProxy({ connectTimeoutMs: 60_000 });
  await pgfan.run('select 1', { timeoutMs: 50 });
  await pgfan.service.gateway.fleet.close();
  await eventually(() => expect(proxy.openConnections).toBe(0));
});

test("a client's cancel during a login is no answer from the server", async () => {
  const { proxy, pgfan, untilDown } = await behindProxy({ connectTimeoutMs: 700 });
  const { pool } = pgfan.service.gateway.fleet.targets[0]!;
  const context = newAcquireContext({});
  const canceled = pool.acquire(context).catch((error) => error.code);
  const waiting = pgfan.run('select 1');
  await eventually(() => expect(proxy.totalConnections).toBe(2));
  context.interrupt.trigger(new SqlError('57014', 'canceling statement due to user request'));
  expect(await canceled).toBe('57014');
  expect(await waiting).toMatchObject(notSent('08001'));
  await untilDown(1);
});

test('a server that is back stops counting as down without any caller', async () => {
  const { proxy, pgfan, untilDown } = await behindProxy({ connectTimeoutMs: 200 });
  await pgfan.run('select 1');
  await untilDown(1);
  proxy.resume();
  await untilDown(0);
});

test('a server stops counting as down when the DSN that failed is replaced', async () => {
  const { proxy, pgfan, untilDown } = await behindProxy({ connectTimeoutMs: 200 });
  await pgfan.run('select 1');
  await untilDown(1);
  const { gateway } = pgfan.service;
  const dsn = `${proxy.dsn(db.name)}?sslmode=prefer`;
  gateway.reconfigure({ ...gateway.config, connections: [{ ...gateway.config.connections[0]!, dsn }] });
  expect(await pgfan.metric('pgfan_servers_down')).toBe(0);
});

test("the gauges count pools that are no target's, as a passthrough user's are", async () => {
  const pgfan = await servePooler();
  const shared = pgfan.service.gateway.fleet.targets[0]!;
  const { pool } = new Target('db', shared.config, shared.conninfo, shared.services);
  const lease = await pool.acquire(newAcquireContext({}));
  const next = pool.acquire(newAcquireContext({}));
  expect(await pgfan.metric('pgfan_pool_waiting')).toBe(1);
  lease.release({ reset: 'skip' });
  (await next).release({ reset: 'skip' });
  expect(await pgfan.metric('pgfan_pool_idle_backends')).toBe(1);
  await pool.close();
  expect(await pgfan.metric('pgfan_pool_idle_backends')).toBe(0);
});
