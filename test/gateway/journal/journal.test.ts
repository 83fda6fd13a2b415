import { expect, test } from 'vitest';
import { countJobs } from '../../../src/gateway/journal/job-counts.js';
import { createGateway } from '../../../src/embed.js';
import { apiAt } from '../../support/api.js';
import { jobsOf, LONG_WAIT_MS, problem } from '../../support/jobs.js';
import { newJournal, queryJournal, serveReplica } from '../../support/journal.js';
import { createDatabase } from '../../support/postgres.js';
import { copies, eventually, serve } from '../../support/service.js';
import { each, twoReplicas } from './pair.js';

const SLOW = { journal: { takeoverMs: '1min' } };

test('replicas that start at once create one journal, and a newer format is refused untouched', async () => {
  const journal = await newJournal({ schema: `Odd "name" ${Date.now()}` });
  const connections = copies(1, journal.dsn);
  const replicas = await Promise.all([1, 2, 3, 4].map(() => serve({ journal, connections })));
  for (const { metric } of replicas) expect(await metric('pgfan_journal_outages_total')).toBe(0);
  await eventually(async () => expect(await replicas[0]!.metric('pgfan_replicas')).toBe(4));

  const newer = await newJournal();
  await queryJournal(newer, `create schema ${newer.schema}; create table format as select 2 as version`);
  await expect(serve({ journal: newer, connections })).rejects.toThrow(/has format 2, from a newer pgfan/);
  expect(
    await queryJournal(newer, `select tablename::text from pg_tables where schemaname = '${newer.schema}'`),
  ).toEqual([{ tablename: 'format' }]);
});

test('any replica answers for a job: its results, notices, activity, wait, cancel and retry', async () => {
  const { a, b, gates } = await twoReplicas(2, SLOW);
  const id = await a.submit({
    ...each('select $1::numeric::text', `do $$ begin raise notice 'here'; end $$; ${gates.sql()}`),
    label: 'both',
  });
  await gates.reached();
  expect(await b.get(`${id}/notices?waitMs=${LONG_WAIT_MS}`)).toMatchObject({
    notices: [{ message: 'here' }],
  });
  await b.get(`${id}/results`);
  const [{ pid }] = (await a.call('GET', '/v1/activity')).body.activity[0].running;
  expect((await b.call('GET', '/v1/activity?blockers=true')).body.activity).toMatchObject([
    {
      id,
      kind: 'job',
      label: 'both',
      counts: { error: 1, running: 1 },
      running: [{ target: 't2', pid, blockedBy: [{}] }],
    },
  ]);
  const waiting = b.wait([id]);
  expect((await b.call('POST', `/v1/activity/${id}/cancel`)).status).toBe(204);
  expect(await waiting).toMatchObject({ done: [id] });
  expect(await b.get(id)).toMatchObject({ status: 'canceled' });

  const retries = await Promise.all(
    [a, b].map(({ call }) => call('POST', `/v1/jobs/${id}/retry`, { targets: 't2' })),
  );
  expect(retries[0]!.body.id).toBe(retries[1]!.body.id);
  await gates.reached();
  for (const { call } of [a, b]) await call('DELETE', `/v1/jobs/${retries[0]!.body.id}`);
  await gates.reached(0);
  expect((await b.call('GET', '/v1/jobs')).body).toMatchObject({ jobs: [{ id }], total: 1 });
});

test('a key holds across replicas, and a stored request keeps every digit', async () => {
  const { a, b, db } = await twoReplicas(1, SLOW);
  const body =
    '{"targets": "*", "sql": "insert into later values ($1)", "params": [123456789012345678901234567890.000000001]}';
  const options = { headers: { 'idempotency-key': 'k' } };
  const answers = await Promise.all(
    [a, b, a, b, a, b].map(({ call }) => call('POST', '/v1/jobs', body, options)),
  );
  const [id, ...others] = new Set(answers.map((answer) => answer.body.id));
  expect(others).toEqual([]);
  await b.wait([id]);
  await db.query('create table later (n numeric)');
  await a.wait([(await b.call('POST', `/v1/jobs/${id}/retry`)).body.id]);
  expect(await db.query('table later')).toEqual([{ n: '123456789012345678901234567890.000000001' }]);
});

test('while the journal is down, queries run, jobs are refused, and a running job starts no more targets', async () => {
  const { a, b, gates, stored } = await twoReplicas(2, SLOW);
  await b.close();
  const id = await a.submit({
    ...each(`insert into t ${gates.sql()}`, 'insert into t values (2)'),
    concurrency: 1,
  });
  await gates.reached();
  await a.link.close();
  await eventually(async () => expect(await a.metric('pgfan_journal_up')).toBe(0));
  for (const method of ['POST', 'GET']) {
    const body = method === 'POST' ? { targets: '*', sql: 'insert into t values (3)' } : undefined;
    expect(await a.call(method, '/v1/jobs', body)).toMatchObject(problem(503, 'journal_unavailable'));
  }
  await gates.open();
  await eventually(async () => expect(await stored()).toEqual([1]));
  expect(await a.run('select 1')).toMatchObject({ status: 'ok' });
  expect((await a.call('GET', '/readyz')).status).toBe(200);
  await eventually(async () =>
    expect((await a.call('GET', '/v1/activity')).body).toMatchObject({
      activity: [{ id, counts: { ok: 1, queued: 1 } }],
      journalError: expect.stringContaining('journal'),
    }),
  );

  await a.link.listen();
  await eventually(async () => expect(await a.metric('pgfan_journal_up')).toBe(1));
  expect(await a.results(id)).toMatchObject([{ status: 'ok', rowCount: 1 }, { status: 'ok' }]);
  expect(await stored()).toEqual([1, 2]);
});

test('rows past resultBytes are left out and marked, while the SQL runs on and errors are kept', async () => {
  const { a, stored } = await twoReplicas(3, { journal: { takeoverMs: '1min', resultBytes: 1000 } });
  const many = 'insert into t select generate_series(1, 5000) returning n';
  const id = await a.submit({ ...each("select 'small'", many, 'select 1/0'), concurrency: 1 });
  expect(await a.results(id)).toMatchObject([
    { status: 'ok', rows: [['small']] },
    { status: 'ok', rows: [], rowCount: 5000, rowsOmitted: true, truncated: true },
    { status: 'error', error: { code: '22012' } },
  ]);
  expect(await stored()).toHaveLength(5000);
});

test('finished jobs are pruned whole after keepMs, however many there are, and running ones never', async () => {
  const { a, gates, journal } = await twoReplicas(1, { journal: { takeoverMs: '2s', keepMs: '2s' } });
  const running = await a.submit({ sql: gates.sql() });
  await queryJournal(
    journal,
    `insert into jobs (id, caller, status, finished_at, dry_run, sql_head, target_count, scope)
    select 'old-' || n, 'anonymous', 'ok', now() - interval '1 day', false, '""', 500, '' from generate_series(1, 450) n;
    ${countJobs("jobs where id like 'old-%'", 1)}`,
  );
  const id = await a.submit({ sql: "do $$ begin raise notice 'x'; end $$" });
  await a.wait([id]);
  await eventually(async () =>
    expect(await a.call('GET', `/v1/jobs/${id}`)).toMatchObject(problem(404, 'job_evicted')),
  );
  expect((await a.call('GET', '/v1/jobs')).body).toMatchObject({ jobs: [{ id: running }], total: 1 });
  const rows =
    'select job from job_targets union select job from job_notices union select job from job_requests';
  expect(await queryJournal(journal, rows)).toEqual([{ job: running }]);
  await eventually(async () => expect(await queryJournal(journal, 'table job_counts')).toEqual([]));
});

test("an admin's `all` reaches only the jobs within its targets", async () => {
  const token = (name: string, more: object) => ({ name, token: name.repeat(8), ...more });
  const tokens = [token('user', { access: 'write' }), token('part', { access: 'admin', targets: ['t1'] })];
  const { a, b } = await twoReplicas(2, { ...SLOW, auth: { tokens } });
  const user = jobsOf(apiAt(a.url, { authorization: `Bearer ${tokens[0]!.token}` }));
  const admin = apiAt(b.url, { authorization: `Bearer ${tokens[1]!.token}` });
  const within = await user.finish({ targets: 't1', sql: 'select 1' });
  const beyond = [
    await user.finish({ sql: 'select 1' }),
    await user.finish({ targets: 't1', sql: 'select 1', reduce: { on: 't2', sql: 'table results' } }),
  ];
  const own = await jobsOf(admin).finish({ sql: 'select 1' });
  expect((await admin.call('GET', '/v1/jobs?all=true')).body).toMatchObject({
    jobs: [{ id: own }, { id: within, caller: 'user' }],
    total: 2,
  });
  for (const id of beyond) expect((await admin.call('GET', `/v1/jobs/${id}?all=true`)).status).toBe(404);
  expect(
    (await admin.call('POST', '/v1/jobs/wait?all=true', { ids: [within, ...beyond] })).body,
  ).toMatchObject({
    done: [within],
    gone: beyond,
  });
});

test('an embedded gateway records its jobs, but is no replica and takes over none', async () => {
  const db = await createDatabase();
  const [journal, connections] = [await newJournal({ takeoverMs: 500 }), copies(1, db.dsn)];
  const replica = await serveReplica(journal, { connections });
  const gateway = await createGateway({ journal, connections, log: { level: 'silent' } });
  const own = await gateway.jobs.submit({ targets: '*', sql: 'select 7' });
  expect(await replica.results(own.id)).toMatchObject([{ rows: [[7]] }]);
  expect(await replica.metric('pgfan_replicas')).toBe(1);

  const left = await replica.submit({ sql: 'select pg_sleep(60)' });
  await replica.close();
  const beat = async () => (await queryJournal(journal, 'select max(expires_at)::text from replicas'))[0].max;
  for (let beats = 0; beats < 3; beats++) {
    const last = await beat();
    await eventually(async () => expect(await beat()).not.toBe(last));
  }
  expect(await queryJournal(journal, `select replica from jobs where id = '${left}'`)).toEqual([
    { replica: null },
  ]);
  await gateway.close();
});

test('a page of notices starts after those that were dropped before the journal had them', async () => {
  const { a, journal } = await twoReplicas(1, { journal: { takeoverMs: '1min' } });
  const id = await a.finish({ sql: 'select' });
  await queryJournal(
    journal,
    `update jobs set notice_count = 6;
    insert into job_notices select '${id}', n, 1, n, convert_to(format(E'{"message":"%s"}\\n', n), 'utf8')
    from unnest(array[0, 1, 4, 5]) n`,
  );
  expect(await a.get(`${id}/notices?after=1`)).toMatchObject({
    notices: [{ message: '4' }, { message: '5' }],
    omitted: 3,
    next: 6,
  });
});
