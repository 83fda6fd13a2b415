import { expect, onTestFinished, test } from 'vitest';
import { startFaultProxy } from '../support/fault-proxy.js';
import { gatesIn } from '../support/jobs.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';
import { activeQueries, copies, eventually, serve, serveDatabase } from '../support/service.js';
import { holdDeadline } from '../support/held-deadline.js';

const SLOW_WRITE = 'insert into t select 1 from pg_sleep(60)';

async function serveThroughProxy() {
  const db = await createDatabase('create table t (id int)');
  const proxy = await startFaultProxy(sharedPostgres());
  onTestFinished(() => proxy.close());
  const service = await serve({ connections: [{ name: 'db', dsn: proxy.dsn(db.name), pool: { max: 1 } }] });
  await service.run('select 1');
  return { db, proxy, ...service };
}

test('timeoutMs cancels what runs, never starts what is queued, and keeps what finished', async () => {
  const db = await createDatabase('create table t (id int)');
  const { query } = await serve({ connections: copies(3, db.dsn) });
  const deadline = holdDeadline();
  const answer = query({
    targets: '*',
    sql: SLOW_WRITE,
    perTarget: { t1: { sql: 'select 1' } },
    concurrency: 1,
    timeoutMs: deadline.ms,
  });
  await eventually(async () => expect(await activeQueries(db)).toEqual([SLOW_WRITE]));
  deadline.expire();
  expect((await answer).results).toMatchObject([
    { status: 'ok', rows: [[1]] },
    {
      status: 'timeout',
      sent: true,
      safeToRetry: true,
      error: { code: '57014', message: expect.stringContaining('timeoutMs') },
    },
    { status: 'timeout', sent: false, safeToRetry: true },
  ]);
  expect(await activeQueries(db)).toEqual([]);
});

test('targetTimeoutMs counts from when each target gets its backend', async () => {
  const db = await createDatabase('create table t (id int)');
  const { query } = await serve({ connections: copies(2, db.dsn) });
  const answer = await query({
    targets: '*',
    sql: SLOW_WRITE,
    perTarget: { t2: { sql: 'select pg_sleep(0.05)' } },
    concurrency: 1,
    targetTimeoutMs: 800,
  });
  expect(answer.results).toMatchObject([{ status: 'timeout', sent: true }, { status: 'ok' }]);
  expect(answer.results[1].timing.queueMs).toBeGreaterThan(700);
});

test('a timeout between committed statements is not safe to retry', async () => {
  const { run, db } = await serveDatabase('create table t (id int)');
  const [gates, deadline] = [await gatesIn(db), holdDeadline()];
  const sql = `insert into t values (0); insert into t ${gates.sql()}`;
  const answer = run(sql, { transaction: false, targetTimeoutMs: deadline.ms });
  await gates.reached();
  deadline.expire();
  expect(await answer).toMatchObject({
    status: 'timeout',
    safeToRetry: false,
    error: { statement: 1 },
  });
});

test('a deadline ends a login that hangs', async () => {
  const proxy = await startFaultProxy(sharedPostgres());
  onTestFinished(() => proxy.close());
  proxy.stall();
  const { run } = await serve({ connections: [{ name: 'db', dsn: proxy.dsn() }] });
  expect(await run('select 1', { timeoutMs: 200 })).toMatchObject({
    status: 'timeout',
    sent: false,
    safeToRetry: true,
  });
  await eventually(() => expect(proxy.openConnections).toBe(0));
});

test.each(['application/json', 'application/x-ndjson'])(
  'a caller that hangs up cancels its query: %s',
  async (accept) => {
    const { call, db, run } = await serveDatabase('create table t (id int)');
    const hangUp = new AbortController();
    const answer = call(
      'POST',
      '/v1/query',
      { targets: 'db', sql: SLOW_WRITE },
      { signal: hangUp.signal, headers: { accept } },
    );
    await eventually(async () => expect(await activeQueries(db)).toEqual([SLOW_WRITE]));
    hangUp.abort();
    await expect(answer).rejects.toThrow();
    expect((await run('table t')).rows).toEqual([]);
    expect(await activeQueries(db)).toEqual([]);
  },
);

test('a cancel that goes unconfirmed is unknown, unless nothing could commit', async () => {
  const { run, proxy } = await serveThroughProxy();
  proxy.swallowCancels();
  expect(await run(SLOW_WRITE, { targetTimeoutMs: 50 })).toMatchObject({
    status: 'unknown',
    sent: true,
    safeToRetry: false,
    error: { code: '08006' },
  });
  expect(await run(SLOW_WRITE, { targetTimeoutMs: 50, dryRun: true })).toMatchObject({
    status: 'timeout',
    safeToRetry: true,
  });
});

test('a statement that finishes before its cancel is ok, and the late cancel hits no one else', async () => {
  const { run, proxy, db } = await serveThroughProxy();
  proxy.swallowCancels();
  const [gates, deadline] = [await gatesIn(db), holdDeadline()];
  const first = run(`insert into t ${gates.sql(1)}`, { targetTimeoutMs: deadline.ms });
  await gates.reached();
  deadline.expire();
  await eventually(() => expect(proxy.cancelRequests).toBe(1));
  await gates.open(1);
  expect([(await first).status, proxy.cancelRequests]).toEqual(['ok', 1]);

  const next = run(`${gates.sql(2)}; select pg_sleep(0.3)`);
  await gates.reached();
  proxy.releaseCancels();
  await gates.open(2);
  expect(await next).toMatchObject({ status: 'ok' });
  expect((await next).pid).not.toBe((await first).pid);
  expect(await db.query('table t')).toHaveLength(1);
});

test('a cancel that the server ignores is sent again', async () => {
  const { run } = await serveDatabase();
  const sql =
    'do $$ begin begin perform pg_sleep(60); exception when query_canceled then null; end; perform pg_sleep(60); end $$';
  expect(await run(sql, { targetTimeoutMs: 300 })).toMatchObject({ status: 'timeout', safeToRetry: false });
});
