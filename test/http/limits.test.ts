import { once } from 'node:events';
import { request, type IncomingMessage } from 'node:http';
import { expect, onTestFinished, test } from 'vitest';
import { gatesIn } from '../support/jobs.js';
import { createDatabase } from '../support/postgres.js';
import { activeQueries, copies, eventually, serve } from '../support/service.js';

const db = await createDatabase();
const serveWith = (limits: object) => serve({ connections: copies(2, db.dsn, { pool: { max: 1 } }), limits });
const padded = (sql: string, kB: number) => ({ targets: 't1', sql: sql + ' '.repeat(kB * 1024) });
const overLimit = (limit: string) => ({ code: '54000', message: expect.stringContaining(limit) });
const tryLater = (limit: string) => ({
  status: 429,
  headers: { 'retry-after': '1' },
  body: { code: 'queue_full', detail: expect.stringContaining(limit) },
});

/** A request that sends so much of its body, and never the end. */
function unfinished(url: string, kB: number, headers = {}) {
  const sending = request(`${url}/v1/query`, { method: 'POST', headers }).on('error', () => {});
  onTestFinished(() => void sending.destroy());
  sending.write(' '.repeat(kB * 1024));
  const answer = once(sending, 'response').then(
    ([response]: IncomingMessage[]) => response.statusCode,
    () => 'cut',
  );
  return { answer, hangUp: () => sending.destroy() };
}

test('requestBytes refuses a body before its end, announced or not', async () => {
  const { url, call } = await serveWith({ requestBytes: '10kB' });
  expect(await unfinished(url, 1, { 'content-length': 2 ** 30 }).answer).toBe(413);
  expect(await unfinished(url, 11).answer).toBe(413);
  const exact = JSON.stringify({ targets: 't1', sql: '' }).padEnd(10 * 1024);
  expect((await call('POST', '/v1/query', exact)).status).toBe(200);
  expect((await call('POST', '/v1/query', `${exact} `)).status).toBe(413);
});

test('totalRequestBytes counts the bytes that have arrived, until their sender leaves', async () => {
  const { url, call } = await serveWith({ totalRequestBytes: '3MB' });
  const senders = [unfinished(url, 2000), unfinished(url, 2000)];
  expect(await Promise.race(senders.map(({ answer }) => answer))).toBe(429);
  expect((await call('POST', '/v1/query', padded('', 1))).status).toBe(200);

  for (const { hangUp } of senders) hangUp();
  unfinished(url, 1, { 'content-length': 3_000_000 });
  await eventually(async () => expect((await call('POST', '/v1/query', padded('', 2000))).status).toBe(200));
});

test('totalRequestBytes counts unfinished work', async () => {
  const { call, query } = await serveWith({ totalRequestBytes: '50kB' });
  const gate = await gatesIn(db);
  const running = query(padded(gate.sql(), 30));
  await gate.reached();
  expect(await call('POST', '/v1/jobs', padded('', 30))).toMatchObject(tryLater('limits.totalRequestBytes'));
  await gate.open();
  await running;
  expect((await query(padded('', 30))).status).toBe('ok');
});

test('queuedTargets refuses what would not fit, and counts only targets that wait', async () => {
  const { call, query } = await serveWith({ queuedTargets: 3 });
  const gate = await gatesIn(db);
  const running = query({ sql: gate.sql() });
  await gate.reached(2);
  const submit = (targets: string) => call('POST', '/v1/jobs', { targets, sql: '' });
  expect((await submit('*')).status).toBe(202);
  expect(await submit('*')).toMatchObject(tryLater('limits.queuedTargets'));
  expect((await submit('t1')).status).toBe(202);
  await gate.open();
  await running;
  await eventually(async () => expect((await submit('*')).status).toBe(202));
});

test('a request with more targets than queuedTargets is told that a retry will not help', async () => {
  const { call } = await serveWith({ queuedTargets: 1 });
  expect(await call('POST', '/v1/query', { targets: '*', sql: '' })).toMatchObject(
    tryLater('2 targets can never fit limits.queuedTargets (1)'),
  );
});

const ENDLESS = `select repeat('x', 1000), generate_series(1, 1e12::int8)`;

test.each([
  ['responseBytes', ENDLESS],
  ['totalResponseBytes', ENDLESS],
  ['messageBytes', `select repeat('x', 2000000)`],
])('%s fails the target that is over it, and stops its statement', async (limit, sql) => {
  const { run, metric } = await serveWith({ [limit]: '1MB' });
  expect((await run(sql, { targets: 't1' })).error).toMatchObject(overLimit(`limits.${limit}`));
  expect(await activeQueries(db)).toEqual([]);
  expect((await run(`select repeat('x', 500000)`, { targets: 't1' })).status).toBe('ok');
  await eventually(async () => expect(await metric('pgfan_answer_bytes')).toBe(0));
});
