// Order is read from a table that the SQL writes to, never from a clock.
import { expect, test } from 'vitest';
import { gatesIn, jobsOf, problem } from '../support/jobs.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';
import { copies, eventually, serve } from '../support/service.js';

const note = (who: string) => `insert into turns (who) values ('${who}')`;

async function setUp(targets: number, { max = 1, maxConnections = 20, limits = {} } = {}) {
  const db = await createDatabase('create table turns (turn serial, who text)');
  const { host, port } = sharedPostgres();
  const api = await serve({
    connections: copies(targets, db.dsn, { pool: { max } }),
    servers: [{ host, port, maxConnections }],
    limits,
  });
  return {
    ...api,
    ...jobsOf(api),
    gates: await gatesIn(db),
    turns: async () => (await db.query('select who from turns order by turn')).map(({ who }) => who),
    queued: (count: number) =>
      eventually(async () => expect(await api.metric('pgfan_queued_targets')).toBe(count)),
  };
}

test.each([
  ['a pool', 1, {}],
  ['a named queue', 5, { queue: { name: 'q', concurrency: 1 } }],
])('%s serves by priority, and equals in order of arrival', async (_name, max, more) => {
  const { submit, get, wait, gates, turns } = await setUp(1, { max });
  const ids = [await submit({ sql: gates.sql(), ...more })];
  await gates.reached();
  for (const [who, priority] of Object.entries({ low: -1, first: 0, high: 9, second: 0, raised: 1 })) {
    ids.push(await submit({ sql: note(who), priority, ...more }));
  }
  expect(await get(ids[1]!)).toMatchObject({ status: 'queued', targets: [{ status: 'queued' }] });
  await gates.open();
  await wait(ids);
  expect(await turns()).toEqual(['high', 'raised', 'first', 'second', 'low']);
});

test.each([
  ['concurrency', 2, {}, { concurrency: 2 }],
  ["the jobs' share of a server", 4, { maxConnections: 5 }, {}],
])('%s limits a job, and a query still runs beside it', async (_name, running, settings, more) => {
  const { submit, results, run, gates, queued } = await setUp(6, settings);
  const id = await submit({ sql: gates.sql(), ...more });
  await gates.reached(running);
  expect(await run('select 1', { targets: 't6' })).toMatchObject({ status: 'ok' });
  await queued(6 - running);
  await gates.open();
  expect(await results(id)).toMatchObject(Array(6).fill({ status: 'ok' }));
});

test('a named queue is shared by jobs and queries, at the lowest concurrency still asked for', async () => {
  const { call, submit, query, run, wait, gates, queued, metric } = await setUp(3, { max: 5 });
  const inQueue = (concurrency: number, name = 'q') => ({ sql: gates.sql(), queue: { name, concurrency } });
  const strict = await submit({ ...inQueue(1), targets: 't1' });
  const lax = await submit(inQueue(4));
  const answer = query(inQueue(5));
  await queued(6);
  await gates.reached(1);
  expect(await run('select 1', { queue: { name: 'other', concurrency: 1 } })).toMatchObject({ status: 'ok' });

  await call('POST', `/v1/jobs/${strict}/cancel`);
  await gates.reached(4);
  await queued(2);
  await gates.open();
  expect((await answer).status).toBe('ok');
  await wait([lax]);
  expect(await metric('pgfan_named_queues')).toBe(0);
});

test('a small query and a small job pass a job of 10,000 targets', async () => {
  const { call, submit, run, results, gates, queued, turns } = await setUp(10_000, { maxConnections: 1 });
  const huge = await submit({ sql: `${gates.sql()}; ${note('huge')}` });
  await gates.reached();
  const answer = run(note('query'), { targets: 't9000' });
  const small = await submit({ sql: note('job'), targets: 't9999' });
  await queued(10_001);
  await gates.open();
  expect([await answer, ...(await results(small))]).toMatchObject([{ status: 'ok' }, { status: 'ok' }]);
  await call('DELETE', `/v1/jobs/${huge}`);
  expect((await turns()).slice(0, 8)).toEqual(expect.arrayContaining(['query', 'job']));
  await queued(0);
});

test('a small query passes 2,000 small jobs, which all run exactly once', { timeout: 90_000 }, async () => {
  const { submit, run, wait, gates, queued, turns } = await setUp(1);
  const ids = [await submit({ sql: gates.sql() })];
  await gates.reached();
  const names = Array.from({ length: 2000 }, (_, index) => `job ${index}`);
  for (let at = 0; at < names.length; at += 20) {
    ids.push(...(await Promise.all(names.slice(at, at + 20).map((name) => submit({ sql: note(name) })))));
  }
  const answer = run(note('query'));
  await queued(2001);
  await gates.open();
  await answer;
  expect((await wait(ids, 'all', 80_000)).done).toEqual(ids);
  const order = await turns();
  expect(order.indexOf('query')).toBeLessThan(2);
  expect(order.toSorted()).toEqual([...names, 'query'].sort());
});

test('past limits.queuedTargets comes a 429 with Retry-After, until there is room again', async () => {
  const { call, submit, gates, queued } = await setUp(2, { limits: { queuedTargets: 3 } });
  await submit({ sql: gates.sql() });
  await gates.reached(2);
  const waiting = await submit({ sql: 'select 1' });
  for (const path of ['/v1/jobs', '/v1/query']) {
    const refused = await call('POST', path, { targets: '*', sql: 'select 1' });
    expect(refused).toMatchObject({ ...problem(429, 'queue_full'), headers: { 'retry-after': '1' } });
    expect(refused.body.detail).toContain('limits.queuedTargets');
  }
  await call('POST', `/v1/jobs/${waiting}/cancel`);
  await queued(0);
  await submit({ sql: 'select 1' });
});

test("timeoutMs counts a job's time in the queue", async () => {
  const { submit, results, gates } = await setUp(1);
  await submit({ sql: gates.sql() });
  await gates.reached();
  const id = await submit({ sql: 'select 1', timeoutMs: 50 });
  expect(await results(id)).toMatchObject([{ status: 'timeout', sent: false, safeToRetry: true }]);
});
