// What requests, their plans and the pages of jobs are charged, and who gives way.
import { get, type IncomingMessage } from 'node:http';
import { expect, test } from 'vitest';
import { gatesIn, jobsOf, openSession } from '../support/jobs.js';
import { createDatabase } from '../support/postgres.js';
import { copies, eventually, serve } from '../support/service.js';

const db = await createDatabase();
const MB = 1024 * 1024;
const comment = (kB: number) => `/*${'x'.repeat(kB * 1024)}*/`;

async function serveWithin(totalRequestBytes: number) {
  const pgfan = await serve({ connections: copies(4, db.dsn), limits: { totalRequestBytes } });
  const memory = pgfan.service.gateway.dispatcher.requestMemory;
  return { ...pgfan, memory, jobs: jobsOf(pgfan), gate: await gatesIn(db) };
}

test.each([{}, { queue: { name: 'q', concurrency: 4 } }])(
  'plans wait rather than pass the bound, with %j',
  async (more) => {
    const { jobs, gate, memory } = await serveWithin(MB);
    const sql = gate.sql() + comment(190);
    const ids = [];
    for (const targets of ['t2', 't3', 't4']) ids.push(await jobs.submit({ targets, sql, ...more }));
    await gate.reached(2);
    expect((await jobs.wait(ids, 'all', 300)).pending).toEqual(ids);
    expect(memory.used).toBeGreaterThan(0.9 * MB);
    expect(memory.used).toBeLessThanOrEqual(MB);
    await gate.open();
    for (const id of ids) expect((await jobs.results(id))[0].status).toBe('ok');
    await eventually(() => expect(memory.used).toBe(0));
  },
);

test('a plan over the bound runs alone, and beside other work fails with nothing sent', async () => {
  const { jobs, gate, run } = await serveWithin(100_000);
  const runScript = () => run('select;'.repeat(3000), { targets: 't2', transaction: false });
  expect((await runScript()).status).toBe('ok');
  await jobs.submit({ targets: 't1', sql: gate.sql() });
  await gate.reached();
  expect(await runScript()).toMatchObject({
    sent: false,
    safeToRetry: true,
    error: { message: expect.stringContaining('limits.totalRequestBytes') },
  });
  await gate.open();
});

test('plans count when a request is admitted, but a session can still commit', async () => {
  const pgfan = await serveWithin(100_000);
  const { jobs, gate, call } = pgfan;
  const session = await openSession(pgfan, { targets: 't2' });
  await session.run('begin');
  await jobs.submit({ targets: 't1', sql: gate.sql() + comment(60) });
  await gate.reached();
  expect((await call('POST', '/v1/query', { targets: 't3', sql: '' })).status).toBe(429);
  expect((await call('POST', '/v1/query', { session: session.id, sql: comment(10) })).status).toBe(429);
  expect((await session.run('commit')).status).toBe('ok');
  await gate.open();
});

test("a page of a job's results is charged once for all its readers, until the last has left", async () => {
  const pgfan = await serve({ connections: copies(1, db.dsn) });
  const memory = pgfan.service.gateway.answerMemory;
  const id = await jobsOf(pgfan).finish({ sql: `select repeat('x', ${MB}) from generate_series(1, 24)` });
  const open = () =>
    new Promise<IncomingMessage>((resolve) => get(`${pgfan.url}/v1/jobs/${id}/results`, resolve));
  const [first, second] = [await open(), await open()];
  await pgfan.call('DELETE', `/v1/jobs/${id}`);
  const charged = memory.used;
  expect(charged).toBeGreaterThan(24 * MB);
  expect(charged).toBeLessThan(48 * MB);
  first.destroy();
  await eventually(() => expect(memory.answers.size).toBe(1));
  expect(memory.used).toBe(charged);
  second.resume();
  await eventually(() => expect(memory.used).toBe(0));
});
