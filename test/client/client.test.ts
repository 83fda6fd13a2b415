// The same behaviour through both doors: a service over TCP, and a gateway in memory.
import { afterAll, describe, expect, test } from 'vitest';
import { createClient, createGateway, type Client } from '../../src/index.js';
import { createDatabase } from '../support/postgres.js';
import { activeQueries, copies, eventually, serveForFile } from '../support/service.js';

const db = await createDatabase('create table marks (who text); create sequence progress');
const connections = copies(2, db.dsn, { groups: ['both'] });
const service = await serveForFile({ connections });
const gateway = await createGateway({
  connections,
  log: { level: 'silent' },
  notices: { sinks: [{ type: 'file', path: '/dev/null' }] },
});
afterAll(() => gateway.close({ drainMs: 0 }));

const SLEEP = 'select pg_sleep(60)';
const sleeping = (count: number) =>
  eventually(async () => expect(await activeQueries(db)).toHaveLength(count));

async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const list = [];
  for await (const item of items) list.push(item);
  return list;
}

describe.each<[string, Client]>([
  ['a client', createClient({ url: service.url })],
  ['an embedded gateway', gateway],
])('%s', (_, pgfan) => {
  const row = async (sql: string, params?: any[], more = {}) => {
    const [result] = (await pgfan.query({ targets: 't1', sql, params, ...more })).results;
    expect(result.error).toBeUndefined();
    return result.rows[0];
  };

  test('answers with every target, failed ones too', async () => {
    const answer = await pgfan.query({
      targets: 'both',
      sql: 'select 6 / $1::int as n',
      perTarget: { t1: { params: [2] }, t2: { params: [0] } },
      rowFormat: 'object',
    });
    expect(answer.status).toBe('partial');
    expect(answer.results).toMatchObject([{ rows: [{ n: 3 }] }, { error: { code: '22012' } }]);
  });

  test("gives a reduce's total, and empty rows for its targets", async () => {
    const reduce = { on: 't1', sql: 'select sum(n)::int from results' };
    const answer = await pgfan.query({ targets: 'both', sql: 'select 2 as n', reduce });
    expect(answer).toMatchObject({ reduced: { rows: [[4]] }, results: [{ rows: [] }, { rows: [] }] });
  });

  test('throws a problem with its status, code and detail', async () => {
    const problem = {
      name: 'PgfanError',
      status: 404,
      code: 'unknown_target',
      detail: expect.stringMatching(/nope/),
    };
    const request = { targets: 'nope', sql: 'select 1' };
    await expect(pgfan.query(request)).rejects.toMatchObject(problem);
    await expect(all(pgfan.stream(request))).rejects.toMatchObject(problem);
    await expect(all(pgfan.csv(request))).rejects.toMatchObject(problem);
    await expect(pgfan.query({ ...request, timeoutMs: NaN })).rejects.toMatchObject({ status: 400 });
  });

  test('sends what JSON has no form for', async () => {
    const bytes = new Uint8Array([9, 0, 255, 9]).subarray(1, 3);
    const sql = 'select $1::int8, $2::bytea, $3::float8[]::text, $4::jsonb::text, $5::bytea[]';
    expect(
      await row(sql, [2n ** 63n - 1n, bytes, [NaN, -Infinity, -0], { id: 2n ** 70n }, [Buffer.from('a')]]),
    ).toEqual([
      '9223372036854775807',
      '\\x00ff',
      '{NaN,-Infinity,-0}',
      '{"id": 1180591620717411303424}',
      ['\\x61'],
    ]);
    for (const iso of ['2031-07-09T04:05:06.007Z', '+012345-01-01', '0000-06-01', '-000043-03-15']) {
      const date = new Date(iso);
      const [ms] = await row('select round(extract(epoch from $1::timestamptz) * 1000)::float8', [date]);
      expect(ms).toBe(date.getTime());
    }
    await expect(row('select $1', [undefined])).rejects.toThrow('params[0] is undefined');
  });

  test('keeps every digit, and the raw text on request', async () => {
    const sql = `select 9007199254740993, 12.50, 1e23::float8, '{"n": 0.12345678901234567890}'::json`;
    expect(await row(sql, undefined, { bigNumbers: 'number' })).toEqual([
      '9007199254740993',
      12.5,
      1e23,
      { n: '0.12345678901234567890' },
    ]);
    const request = { targets: 't1', sql, bigNumbers: 'number' } as const;
    const answer = await pgfan.query(request, { raw: true });
    expect(answer.raw).toContain('[[9007199254740993,12.50,');
    expect(Object.keys(answer)).not.toContain('raw');
    const events = await all(pgfan.stream(request, { raw: true }));
    expect(events[2].raw).toMatch(/^\{"type":"row","target":"t1","row":\[9007199254740993,12\.50,.*\}$/);
  });

  test('streams lines that span chunks, with characters split between them', async () => {
    const sql = `select repeat('é😀', 40000 + n) from generate_series(1, 5) n`;
    const events = await all(pgfan.stream({ targets: 't1', sql }));
    expect(events.map(({ type }) => type).join(' ')).toBe('start columns row row row row row result end');
    expect(events[6]).toEqual({ type: 'row', target: 't1', row: ['é😀'.repeat(40005)] });
  });

  test('a slow loop holds the server back, and leaving it cancels the query', async () => {
    await db.query(`select setval('progress', 1)`);
    const sql = `select nextval('progress'), repeat('x', 100000) from generate_series(1, 20000)`;
    let progress;
    for await (const event of pgfan.stream({ targets: 't1', sql })) {
      if (event.type !== 'row') continue;
      let last: unknown;
      progress = await eventually(async () => {
        const before = last;
        [{ last_value: last }] = await db.query('select last_value from progress, pg_sleep(0.2)');
        expect(last).toBe(before);
        return Number(last);
      });
      await sleeping(1);
      break;
    }
    expect(progress).toBeLessThan(2000);
    await sleeping(0);
  });

  test('a signal cancels on the servers, and its reason is thrown', async () => {
    const request = { targets: 't1', sql: SLEEP };
    const reason = new Error('enough');
    const controller = new AbortController();
    const { signal } = controller;
    const calls = Promise.allSettled([
      pgfan.query(request, { signal }),
      all(pgfan.stream(request, { signal })),
      all(pgfan.csv(request, { signal })),
      all(pgfan.notices({}, { signal })),
    ]);
    await sleeping(3);
    controller.abort(reason);
    expect(await calls).toEqual(Array(4).fill({ status: 'rejected', reason }));
    await sleeping(0);
    await expect(pgfan.jobs.submit(request, { signal })).rejects.toBe(reason);
  });

  test('cancel leaves the stream open to tell what committed', async () => {
    const perTarget = { t1: { sql: `insert into marks values ('cancel')` }, t2: { sql: SLEEP } };
    const outcomes = [];
    let id = '';
    for await (const event of pgfan.stream({ perTarget })) {
      if (event.type === 'start') id = event.id;
      if (event.type === 'result' || event.type === 'end') outcomes.push(event.status);
      if (event.type === 'result' && event.target === 't1') {
        await sleeping(1);
        await pgfan.cancel(id);
      }
    }
    expect(outcomes).toEqual(['ok', 'canceled', 'partial']);
    await expect(pgfan.cancel(id)).rejects.toMatchObject({ status: 404, code: 'unknown_query' });
  });

  test('gives CSV, and throws if a target fails after it began', async () => {
    const table = await all(pgfan.csv({ targets: 't1', sql: `select 'a,b' as v` }));
    expect(Buffer.concat(table).toString()).toBe('pgfan_target,v\r\nt1,"a,b"\r\n');
    const sql = `select repeat('x', 1000), 1 / (20000 - n) from generate_series(1, 20000) n`;
    await expect(all(pgfan.csv({ targets: 't1', sql }))).rejects.toMatchObject({ name: 'PgfanError' });
  });

  test('follows a job to its end, and retries what failed', async () => {
    const { jobs } = pgfan;
    const request = {
      targets: 'both',
      concurrency: 1,
      sql: `do $$ begin raise notice 'one'; perform pg_sleep(0.05); raise notice 'two'; end $$`,
      perTarget: { t2: { sql: 'select 1 / 0' } },
    };
    const { id } = await jobs.submit(request, { idempotencyKey: 'k' });
    const [results, notices] = await Promise.all([all(jobs.followResults(id)), all(jobs.followNotices(id))]);
    expect(results.map(({ target, status }) => `${target} ${status}`)).toEqual(['t1 ok', 't2 error']);
    expect(notices).toMatchObject([{ type: 'notice', target: 't1', message: 'one' }, { message: 'two' }]);
    expect((await jobs.submit(request, { idempotencyKey: 'k' })).id).toBe(id);
    expect(await jobs.results(id, { after: 1 })).toMatchObject({ results: [{ target: 't2' }], next: 2 });
    expect(await jobs.list({ status: 'partial', limit: 1 })).toMatchObject({ jobs: [{ id }] });

    const retry = await jobs.retry(id);
    expect(await jobs.wait([id, retry.id], { mode: 'all' })).toMatchObject({ done: [id, retry.id] });
    expect((await jobs.get(retry.id)).targets).toMatchObject([{ target: 't2' }]);
    await jobs.delete(id);
    expect(await jobs.wait(id)).toMatchObject({ gone: [id] });
  });

  test('tells of the notices that a job no longer has', async () => {
    const sql = `do $$ begin for n in 1..3000 loop raise notice '%', repeat('x', 1000); end loop; end $$`;
    const { id } = await pgfan.jobs.submit({ targets: 't1', sql, notices: { log: 'off' } });
    await pgfan.jobs.wait(id);
    const [gap, ...kept] = await all(pgfan.jobs.followNotices(id));
    expect(gap).toEqual({ type: 'gap', omitted: 3000 - kept.length });
  });

  test('waits no longer than asked, and cancels a job', async () => {
    const { id } = await pgfan.jobs.submit({ targets: 't1', sql: SLEEP });
    expect(await pgfan.jobs.wait(id, { waitMs: 1 })).toEqual({ done: [], pending: [id], gone: [] });
    expect(await pgfan.jobs.cancel(id)).toMatchObject({ status: 'canceled' });
  });

  test('a session keeps its transaction and hears notifications', async () => {
    const session = await pgfan.sessions.open({ targets: 't1' });
    await session.query({ sql: 'listen news' });
    await db.query(`notify news, 'hello'`);
    expect((await session.notifications({ waitMs: 15_000 })).notifications).toMatchObject([
      { payload: 'hello' },
    ]);
    await session.query({ sql: `begin; insert into marks values ('session')` });
    const sql = `select count(*)::int from marks where who = 'session'`;
    expect(await all(session.stream({ sql }))).toContainEqual({ type: 'row', target: 't1', row: [1] });
    expect(await pgfan.sessions.list()).toEqual({ sessions: [await session.state()] });
    await session.close();
    await session.close();
    expect(await row(sql)).toEqual([0]);
  });

  test("a signal aborts a session's calls, and cancels its query on the server", async () => {
    const session = await pgfan.sessions.open({ targets: 't1' });
    const reason = new Error('enough');
    const controller = new AbortController();
    const { signal } = controller;
    const calls = Promise.allSettled([
      session.query({ sql: SLEEP }, { signal }),
      session.notifications({ waitMs: 25_000, signal }),
    ]);
    await sleeping(1);
    controller.abort(reason);
    expect(await calls).toEqual(Array(2).fill({ status: 'rejected', reason }));
    await sleeping(0);
    await expect(session.state({ signal })).rejects.toBe(reason);
    await expect(session.close({ signal })).rejects.toBe(reason);
    await session.close();
  });

  test('changes connections', async () => {
    const { connections } = pgfan;
    await connections.put('extra', { dsn: db.dsn, groups: ['new'] });
    await connections.setNotices('extra', { client: 'warning' });
    expect(await connections.get('extra')).toMatchObject({ groups: ['new'], notices: { client: 'warning' } });
    await connections.delete('extra');
    expect((await connections.list()).connections.map(({ name }) => name)).toEqual(['t1', 't2']);
    await expect(connections.get('t1/../t2?x')).rejects.toMatchObject({ code: 'unknown_target' });
  });

  test('follows the live log', async () => {
    const sql = `do $$ begin raise notice 'quiet'; raise warning 'loud'; end $$`;
    let query;
    const onOpen = () => void (query = pgfan.query({ targets: 'both', sql, concurrency: 1 }));
    const tail = pgfan.notices({ targets: ['t2'], min: 'warning' }, { onOpen })[Symbol.asyncIterator]();
    expect((await tail.next()).value).toMatchObject({ target: 't2', severity: 'WARNING', msg: 'loud' });
    await Promise.all([tail.return!(), query]);
  });
});
