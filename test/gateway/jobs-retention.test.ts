import { expect, test } from 'vitest';
import { gatesIn, jobsOf, problem } from '../support/jobs.js';
import { eventually, serveDatabase } from '../support/service.js';

async function setUp(jobs: object) {
  const api = await serveDatabase(undefined, { pool: { max: 2 } }, { jobs });
  const resultsOf = (id: string) => api.call('GET', `/v1/jobs/${id}/results`);
  return { ...api, ...jobsOf(api), resultsOf };
}

const bytes = (count: number) => ({ sql: `select repeat('x', ${count})` });

test('keepMs evicts a finished job and its key, ends a wait for it, and spares a running one', async () => {
  const { db, call, get, submit, wait, metric } = await setUp({ keepMs: 100 });
  const gates = await gatesIn(db);
  const options = { headers: { 'idempotency-key': 'k' } };
  const running = await submit({ sql: gates.sql() });
  const id = await submit(bytes(10), options);
  expect(await wait([id, running], 'all', 60_000)).toEqual({ done: [], pending: [running], gone: [id] });
  const answer = await call('GET', `/v1/jobs/${id}/results`);
  expect(answer).toMatchObject(problem(404, 'job_evicted'));
  expect(answer.body.detail).toContain('jobs.keepMs');
  expect((await get(running)).status).toMatch(/queued|running/);
  expect(await submit(bytes(10), options)).not.toBe(id);

  await gates.open();
  await eventually(async () => expect(await metric('pgfan_jobs')).toBe(0));
  expect(await metric('pgfan_jobs_kept_bytes')).toBe(0);
});

test('past keepBytes the oldest results go and say so, and their statuses stay', async () => {
  const { call, get, finish, wait, resultsOf, metric } = await setUp({ keepBytes: 100_000 });
  const ids = [await finish(bytes(40_000)), await finish(bytes(40_000)), await finish(bytes(40_000))];
  expect(await resultsOf(ids[0]!)).toMatchObject(problem(404, 'results_evicted'));
  expect(await call('GET', `/v1/jobs/${ids[0]}/notices`)).toMatchObject(problem(404, 'results_evicted'));
  expect(await get(ids[0]!)).toMatchObject({
    status: 'ok',
    resultsEvicted: true,
    targets: [{ status: 'ok' }],
  });
  expect((await wait(ids)).done).toEqual(ids);
  for (const id of ids.slice(1))
    expect((await resultsOf(id)).body.results[0].rows[0][0]).toHaveLength(40_000);
  expect(await metric('pgfan_jobs_kept_bytes')).toBeLessThanOrEqual(100_000);
});

test('a result or a request that cannot fit alone pushes no other job out', async () => {
  const { call, finish, resultsOf } = await setUp({ keepBytes: 100_000 });
  const small = await finish(bytes(10));
  expect(await resultsOf(await finish(bytes(200_000)))).toMatchObject(problem(404, 'results_evicted'));
  const wordy = await finish({ sql: `select 1 -- ${'x'.repeat(200_000)}` });
  expect(await call('GET', `/v1/jobs/${wordy}`)).toMatchObject(problem(404, 'job_evicted'));
  expect((await resultsOf(small)).status).toBe(200);
});

test('old statuses never take all the room from new results', async () => {
  const { call, finish, resultsOf, metric } = await setUp({ keepBytes: 40_000 });
  const ids: string[] = [];
  while (ids.length < 60) ids.push(await finish(bytes(1000)));
  for (const id of ids.slice(-8)) expect((await resultsOf(id)).status).toBe(200);
  expect(await call('GET', `/v1/jobs/${ids[0]}`)).toMatchObject(problem(404, 'job_evicted'));
  expect(await metric('pgfan_jobs_kept_bytes')).toBeLessThanOrEqual(40_000);
});
