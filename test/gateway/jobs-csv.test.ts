import { once } from 'node:events';
import { describe, expect, test } from 'vitest';
import { createClient } from '../../src/client/client.js';
import { gatesIn, jobsOf, problem } from '../support/jobs.js';
import { newJournal } from '../support/journal.js';
import { createDatabase } from '../support/postgres.js';
import { copies, eventually, serve } from '../support/service.js';

const MB = 1024 * 1024;
const CSV = { headers: { accept: 'text/csv' } };

let database: ReturnType<typeof createDatabase> | undefined;

async function setUpWith(document: object) {
  const db = await (database ??= createDatabase(
    "create type mood as enum ('=sad'); create table t (id int)",
  ));
  const api = await serve({ connections: copies(3, db.dsn), ...document });
  const jobs = jobsOf(api);
  const csvOf = (id: string, query = '') => api.call('GET', `/v1/jobs/${id}/results${query}`, undefined, CSV);
  const csv = async (body: object) => csvOf(await jobs.finish(body));
  return { db, ...api, ...jobs, csvOf, csv, memory: api.service.gateway.answerMemory };
}

const refusal = (detail: string) => ({
  status: 502,
  body: { code: 'incomplete_table', detail: expect.stringContaining(detail) },
});

const rows = (count: number, width = 1000) =>
  `select repeat('x', ${width}) from generate_series(1, ${count})`;

describe.each(['memory', 'a journal'])('the CSV of a job in %s', (store) => {
  const setUp = async (document: object = {}) =>
    setUpWith({
      ...(store !== 'memory' && { journal: await newJournal({ resultBytes: '64MB' }) }),
      ...document,
    });

  test("is the query's, byte for byte, and so is its refusal", async () => {
    const { call, csv } = await setUp();
    const values = `select 1.50 as "=n", '' as empty, null as nothing, e'a,"b"\\n' as text, '=sad'::mood, true as yes,
      array[1, null], '2026-03-01 06:00+02'::timestamptz, '{"a":  1}'::json, '\\x00'::bytea, 'é'`;
    const reduce = { on: 't2', sql: 'select pgfan_target, sum(n) from results group by 1 order by 1' };
    const each = (t1: string, t2: string) => ({
      perTarget: { t1: { sql: t1 }, t2: { sql: t2 } },
      concurrency: 1,
    });
    const cases: [number, object][] = [
      [200, { sql: values }],
      [200, { sql: values, rowFormat: 'object', csv: { escapeFormulas: false, bom: true } }],
      [200, { sql: 'select 1 as n; insert into t values (1); select 2 as n' }],
      [200, { sql: 'select 1 as n where false' }],
      [200, { sql: 'delete from t' }],
      [200, { targets: 't1', sql: 'copy (select 1, null) to stdout' }],
      [200, { targets: 't1', sql: `select repeat('"', ${3 * MB}) from generate_series(1, 2)` }],
      [200, { targets: 't1', sql: 'select n, md5(n::text) from generate_series(1, 60000) n' }],
      [
        200,
        { perTarget: { t1: { sql: 'select 1 as n from pg_sleep(0.05)' }, t2: { sql: 'select 2 as n' } } },
      ],
      [200, { sql: 'select 1 as n', reduce }],
      [200, { ...each('select 1 as n', 'select 1 / 0'), reduce: { ...reduce, allowPartial: true } }],
      [502, { ...each('select 1 as n', 'select 1 / 0'), reduce }],
      [502, each('select 1', 'select 1 / 0')],
      [502, each('select 1 as a', 'select 1 as b')],
      [502, { sql: rows(3), maxRows: 2 }],
      [400, { sql: 'select 1', compare: true }],
      [400, { migrations: [], migrate: { action: 'status' } }],
    ];
    const essence = ({ status, text, headers }: Awaited<ReturnType<typeof call>>) => ({
      status,
      text,
      headers: ['content-type', 'pgfan-missing-targets', 'pgfan-truncated-targets'].map(
        (name) => headers[name],
      ),
    });
    for (const [status, body] of cases) {
      const asQuery = await call(
        'POST',
        '/v1/query',
        { ...(!('perTarget' in body) && { targets: '*' }), ...body },
        CSV,
      );
      expect(asQuery.status, JSON.stringify(body)).toBe(status);
      expect(essence(await csv(body)), JSON.stringify(body)).toEqual(essence(asQuery));
    }
  });

  test('is refused before its first byte, however late the fault lies', async () => {
    const { csv } = await setUp();
    const after = (sql: string) => ({ perTarget: { t1: { sql: rows(2000) }, t2: { sql } }, maxRows: 2000 });
    expect(await csv(after('select 1'))).toMatchObject(refusal('t2 (column 1 is'));
    expect(await csv(after(rows(2001)))).toMatchObject(refusal('t2 (truncated by maxRows)'));
  });

  test('has no rows for a target that had the once key', async () => {
    const { csv } = await setUp();
    const body = { targets: 't1', sql: 'select 1 as n', once: store };
    expect((await csv(body)).text).toBe('pgfan_target,n\r\nt1,1\r\n');
    expect(await csv(body)).toMatchObject({ status: 200, text: 'pgfan_target\r\n' });
  });

  test("waits for the job's end, and has no pages", async () => {
    const { db, url, submit, csvOf } = await setUp();
    const gates = await gatesIn(db);
    const id = await submit({ perTarget: { t1: { sql: 'select 2' }, t2: { sql: gates.sql() } } });
    await gates.reached();
    expect(await csvOf(id, '?waitMs=20')).toMatchObject(problem(409, 'job_running'));
    expect(await csvOf(id, '?after=1')).toMatchObject(problem(400, 'invalid_request'));
    const waiting = csvOf(id);
    const fromClient = (async () => {
      let text = '';
      for await (const chunk of createClient({ url }).jobs.csv(id)) text += chunk;
      return text;
    })();
    await gates.open();
    const table = 'pgfan_target,?column?\r\nt1,2\r\nt2,1\r\n';
    expect([(await waiting).text, await fromClient]).toEqual([table, table]);
  });

  test('must be asked for by name', async () => {
    const { call, finish } = await setUp();
    const id = await finish({ sql: 'select 1' });
    const typeFor = async (accept: string) =>
      (await call('GET', `/v1/jobs/${id}/results`, undefined, { headers: { accept } })).headers[
        'content-type'
      ];
    const others = ['*/*', 'text/*', 'text/html', 'application/x-ndjson', 'application/json, text/csv'];
    for (const accept of [...others, 'text/csv;q=0', 'text/csv;q=0.1, */*', ';,'])
      expect(await typeFor(accept), accept).toMatch(/^application\/json/);
    expect(await typeFor('Text/CSV; header=present, */*;q=0.1')).toMatch(/^text\/csv/);
  });

  test('waits for a slow reader, is cut if the job goes meanwhile, and gives its memory back', async () => {
    const { call, open, finish, memory, db } = await setUp({
      connections: copies(30, (await database!).dsn),
    });
    const id = await finish({ sql: rows(1000) });
    const stalled = async () => {
      const response = await open('GET', `/v1/jobs/${id}/results`, undefined, CSV);
      await eventually(() => expect([...memory.answers].some(({ reader }) => reader?.jammed)).toBe(true));
      await db.query('select');
      expect(memory.used).toBeLessThan(4 * MB);
      return response;
    };
    const whole = Buffer.concat(await (await stalled()).toArray());
    expect(whole.toString().split('\r\n')).toHaveLength(30_002);
    (await stalled()).destroy();
    await eventually(() => expect(memory.used).toBe(0));

    const response = await stalled();
    await call('DELETE', `/v1/jobs/${id}`);
    let tail = '';
    await once(
      response.on('data', (chunk) => (tail = (tail + chunk).slice(-100))),
      'error',
    );
    expect(tail).toMatch(/\r\n"pgfan: this table is incomplete$/);
    await eventually(() => expect(memory.used).toBe(0));
  });
});

test('a job in memory that fills limits.responseBytes still fits, with its table', async () => {
  const { csv } = await setUpWith({ limits: { responseBytes: MB } });
  const { text } = await csv({ targets: 't1', sql: 'select 1 from generate_series(1, 250000)' });
  expect(text.split('\r\n')).toHaveLength(250_002);
});

test("a running job's recordings count in the shared memory, and give way to any result", async () => {
  const limits = { responseBytes: 4 * MB, totalResponseBytes: 4 * MB };
  const { db, submit, results, csvOf, run, metric, memory } = await setUpWith({ limits });
  const gates = await gatesIn(db);
  const id = await submit({ perTarget: { t1: { sql: rows(1500) }, t2: { sql: gates.sql() } } });
  await eventually(async () => expect(await metric('pgfan_answer_bytes')).toBeGreaterThan(3_000_000));
  expect((await run(rows(2000), { targets: 't3' })).rows).toHaveLength(2000);
  expect(memory.recordingBytes).toBe(0);
  await gates.open();
  expect((await results(id))[0].rows).toHaveLength(1500);
  expect(await csvOf(id)).toMatchObject(refusal('limits.totalResponseBytes'));
});

test("past jobs.keepBytes the oldest recordings go, before any job's results", async () => {
  const { finish, get, csvOf, metric } = await setUpWith({ jobs: { keepBytes: 100_000 } });
  const job = (bytes: number) => finish({ targets: 't1', sql: rows(1, bytes) });
  const ids = [await job(20_000), await job(20_000)];
  expect(await metric('pgfan_jobs_kept_bytes')).toBeGreaterThan(80_000);
  ids.push(await job(10_000));
  expect(await csvOf(ids[0]!)).toMatchObject(refusal('jobs.keepBytes'));
  for (const id of ids.slice(1)) expect((await csvOf(id)).status).toBe(200);
  ids.push(await job(30_000));
  for (const id of ids) expect(await get(`${id}/results`)).toMatchObject({ results: [{ rowCount: 1 }] });
  expect(await metric('pgfan_jobs_kept_bytes')).toBeLessThanOrEqual(100_000);
  await job(30_000);
  expect(await csvOf(ids[0]!)).toMatchObject(problem(404, 'results_evicted'));
});

test('rows that the journal did not keep are blamed on the limit that was the cause', async () => {
  const small = await setUpWith({ journal: await newJournal({ resultBytes: 50_000 }) });
  const reduce = { on: 't1', sql: 'select * from results' };
  for (const more of [{}, { reduce }])
    expect(await small.csv({ sql: rows(100), ...more })).toMatchObject(refusal('journal.resultBytes'));

  const limits = { responseBytes: MB, totalResponseBytes: MB };
  const { finish, results, csvOf } = await setUpWith({ journal: await newJournal(), limits });
  const id = await finish({ targets: 't1', sql: rows(3000) });
  const [result] = await results(id);
  expect([result.truncated, result.rowsOmitted]).toEqual([true, undefined]);
  expect(await csvOf(id)).toMatchObject(refusal('t1 (truncated: it completed, but its rows were given up)'));
});
