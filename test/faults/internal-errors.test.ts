// A bug in pgfan is simulated by making one of its own methods throw.
import { afterEach, expect, test, vi } from 'vitest';
import { JobNotices } from '../../src/gateway/jobs/job-notices.js';
import { CollectedOutput, CollectedResult } from '../../src/gateway/output/collected.js';
import { EventStream } from '../../src/gateway/output/event-stream.js';
import { FlowControl } from '../../src/gateway/run/result-router.js';
import { SessionBackend } from '../../src/gateway/sessions/session-backend.js';
import { eventually, serveDatabase } from '../support/service.js';
import { nothingHeld } from './support.js';

afterEach(() => vi.restoreAllMocks());

const INSERT = 'insert into t values (1)';
const internal = { code: 'XX000', message: expect.stringContaining('a bug') };
const start = () => serveDatabase('create table t (n int)');

function breakOnce(prototype: any, method: string) {
  vi.spyOn(prototype, method).mockImplementationOnce(() => {
    throw new Error('a bug');
  });
}

test.each([
  ['settling the output', CollectedResult.prototype, 'settle', { status: 'ok' }],
  [
    'ending the execution',
    FlowControl.prototype,
    'end',
    { status: 'unknown', safeToRetry: false, error: internal },
  ],
  [
    'writing the result',
    CollectedResult.prototype,
    'finish',
    { status: 'error', safeToRetry: false, error: internal },
  ],
])('an exception in %s does not make a committed write safe to retry', async (_, owner, method, result) => {
  const pgfan = await start();
  breakOnce(owner, method);
  expect(await pgfan.run(INSERT)).toMatchObject({ sent: true, ...result });
  expect((await pgfan.run('table t')).rows).toEqual([[1]]);
  await nothingHeld(pgfan);
});

test('an exception before the SQL is sent gives the backend back', async () => {
  const pgfan = await start();
  const { gateway } = pgfan.service;
  const query = gateway.query.bind(gateway);
  const running = () => {
    throw new Error('a bug');
  };
  vi.spyOn(gateway, 'query').mockImplementationOnce((order, output) =>
    query(order, {
      open: (producer) => Object.assign(output.open(producer), { running }),
      openReduced: (...args) => output.openReduced(...args),
    }),
  );
  expect(await pgfan.run(INSERT)).toMatchObject({ sent: false, safeToRetry: true, error: internal });
  expect((await pgfan.run('table t')).rows).toEqual([]);
  await nothingHeld(pgfan);
});

test.each([
  ['groups', { compare: true }],
  ['openReduced', { reduce: { on: 'db', sql: 'table results' } }],
])('a fan-out ends, and is not ok, when %s throws after its last target', async (method, more) => {
  const pgfan = await start();
  breakOnce(CollectedOutput.prototype, method);
  expect(await pgfan.query({ sql: 'select 1', ...more })).toMatchObject({ status: 'partial' });
  expect(pgfan.service.gateway.dispatcher.reduceDisk.used).toBe(0);
  await nothingHeld(pgfan);
});

test('a fan-out that cannot begin keeps no place in the queues', async () => {
  const pgfan = await start();
  breakOnce(EventStream.prototype, 'begin');
  const response = await pgfan.openStream({ sql: 'select 1', queue: { name: 'q', concurrency: 1 } });
  expect(response.resume().statusCode).toBe(500);
  expect(await pgfan.metric('pgfan_named_queues')).toBe(0);
  await nothingHeld(pgfan);
});

test('a deadline still ends a fan-out when the cancel throws', async () => {
  const pgfan = await start();
  breakOnce(FlowControl.prototype, 'beginCancel');
  expect(await pgfan.run('select pg_sleep(60)', { timeoutMs: 500 })).toMatchObject({ status: 'timeout' });
  await nothingHeld(pgfan);
});

test('an observer that throws is logged, and the others are still told', async () => {
  const pgfan = await start();
  const { observers, log } = pgfan.service.gateway;
  const logged = vi.spyOn(log, 'error');
  observers.unshift(() => {
    throw new Error('a bug');
  });
  await pgfan.run('select 1');
  await eventually(async () => expect(await pgfan.metric('pgfan_fanouts_total')).toBe(1));
  expect(logged.mock.calls).toMatchObject([[{ err: { message: 'a bug' } }, expect.any(String)]]);
});

test('a job whose results cannot be kept still ends, with its statuses', async () => {
  const pgfan = await start();
  breakOnce(JobNotices.prototype, 'finish');
  const { id } = (await pgfan.call('POST', '/v1/jobs', { targets: 'db', sql: INSERT })).body;
  await eventually(async () =>
    expect((await pgfan.call('GET', `/v1/jobs/${id}`)).body).toMatchObject({
      resultsEvicted: true,
      targets: [{ status: 'ok' }],
    }),
  );
  await nothingHeld(pgfan);
});

test('a session whose expiry throws does not stop the process or its shutdown', async () => {
  const pgfan = await start();
  const release = SessionBackend.prototype.close;
  vi.spyOn(SessionBackend.prototype, 'close').mockImplementationOnce(async function (this: SessionBackend) {
    await release.call(this);
    throw new Error('a bug');
  });
  await pgfan.call('POST', '/v1/sessions', { targets: 'db', idleTimeoutMs: 1000 });
  expect((await pgfan.run('select 1')).status).toBe('ok');
  await pgfan.service.gateway.sessions.drain();
});
