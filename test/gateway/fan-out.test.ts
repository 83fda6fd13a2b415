import { describe, expect, test } from 'vitest';
import { gatesIn } from '../support/jobs.js';
import { createDatabase } from '../support/postgres.js';
import { activeQueries, copies, eventually, serve, serveDatabase, serveForFile } from '../support/service.js';

const db = await createDatabase('create table spans (started timestamptz, ended timestamptz)');
const { dsn } = db;
const { query, call } = await serveForFile({
  connections: [
    { name: 'eu2', dsn, groups: ['shards', 'eu'] },
    { name: 'eu1', dsn, groups: ['shards', 'eu'] },
    { name: 'us.1', dsn, groups: ['shards'] },
    { name: 'params', dsn },
  ],
});

const names = async (body: object) => (await query({ sql: '', ...body })).results.map(({ target }) => target);
const statuses = (answer) => answer.results.map(({ status }) => status);

describe('targets', () => {
  test("run once each, in the request's order and then the configuration's", async () => {
    expect(await names({ targets: ['us.1', 'eu', 'eu1', '*'] })).toEqual(['us.1', 'eu2', 'eu1', 'params']);
    expect(await names({ targets: '*1' })).toEqual(['eu1', 'us.1']);
    expect(await names({ targets: 'eu?' })).toEqual(['eu2', 'eu1']);
    expect(await names({ exclude: ['eu', 'zz*'] })).toEqual(['us.1', 'params']);
  });

  test('perTarget gives other SQL or values, and selects only when targets is absent', async () => {
    const perTarget = { params: { params: [2] }, eu1: { sql: 'select -$1::int' } };
    const body = { sql: 'select $1::int', params: [1], perTarget };
    const rows = async (more) =>
      (await query({ ...body, ...more })).results.map(({ target, rows }) => [target, rows[0][0]]);
    expect(await rows({})).toEqual([
      ['params', 2],
      ['eu1', -1],
    ]);
    expect(await rows({ targets: 'eu' })).toEqual([
      ['eu2', 1],
      ['eu1', -1],
    ]);
  });
});

test('the status is ok, partial or error', async () => {
  const bad = { sql: 'select 1 / 0' };
  expect((await query({ sql: 'select 1' })).status).toBe('ok');
  expect((await query({ targets: 'eu', sql: 'select 1', perTarget: { eu1: bad } })).status).toBe('partial');
  expect((await query(bad)).status).toBe('error');
});

test('all targets run at once', async () => {
  const gates = await gatesIn(db);
  const answer = query({ sql: gates.sql() });
  await gates.reached(4);
  await gates.open();
  expect((await answer).status).toBe('ok');
});

test('concurrency caps the targets running at once', async () => {
  const gates = await gatesIn(db);
  const answer = query({
    sql: `${gates.sql()}; insert into spans select now(), clock_timestamp() from pg_sleep(0.2)`,
    concurrency: 2,
  });
  await gates.reached(2);
  await gates.open();
  await answer;
  const overlap =
    'select max((select count(*) from spans b where a.started between b.started and b.ended))::int from spans a';
  expect(await db.query(overlap)).toEqual([{ max: 2 }]);
});

test('onError: stop starts no more targets, and lets running ones finish', async () => {
  const gates = await gatesIn(db);
  const perTarget = { eu2: { sql: gates.sql(1) }, eu1: { sql: `${gates.sql(2)}; select 1 / 0` } };
  const running = query({ targets: '*', sql: 'select 1', perTarget, concurrency: 2, onError: 'stop' });
  await gates.reached(2);
  await gates.open(2);
  await eventually(async () =>
    expect((await call('GET', '/v1/activity')).body.activity).toMatchObject([{ counts: { error: 1 } }]),
  );
  await gates.open(1);
  const answer = await running;
  expect(statuses(answer)).toEqual(['ok', 'error', 'skipped', 'skipped']);
  expect(answer.results[2]).toMatchObject({
    sent: false,
    safeToRetry: true,
    error: { message: expect.stringContaining('eu1') },
  });
});

test('a higher priority gets the free backend first', async () => {
  const { run, db, service } = await serveDatabase('create sequence turn');
  const blocker = run('select pg_sleep(60)');
  await eventually(async () => expect(await activeQueries(db)).toHaveLength(1));
  const waiting = [-1, 0, 5].map((priority) => run(`select nextval('turn')::int`, { priority }));
  await eventually(() => expect(service.gateway.fleet.targets[0].pool.stats.waiting).toBe(3));
  await db.query(
    `select pg_cancel_backend(pid) from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()`,
  );
  await blocker;
  expect((await Promise.all(waiting)).map(({ rows }) => rows[0][0])).toEqual([3, 2, 1]);
});

describe('limits', () => {
  const big = `select repeat('x', 1000) from generate_series(1, 3000)`;
  const overLimit = { status: 'error', rows: [], error: { code: '54000' } };

  test('past responseBytes the large target fails, naming NDJSON, and the small ones keep their rows', async () => {
    const { query, stream } = await serve({ connections: copies(3, dsn), limits: { responseBytes: '1MB' } });
    const endless = `select repeat('x', 1000), generate_series(1, 1000000000)`;
    const answer = await query({
      targets: '*',
      sql: 'select 1 from pg_sleep(0.05)',
      perTarget: { t2: { sql: endless } },
    });
    expect(answer.results).toMatchObject([
      { rows: [[1]] },
      { ...overLimit, safeToRetry: true },
      { rows: [[1]] },
    ]);
    expect(answer.results[1].error.message).toContain('NDJSON');
    expect((await stream({ sql: big })).at(-1).status).toBe('ok');
  });

  test('a write past responseBytes is ok and truncated if it committed, and failed if it did not', async () => {
    const { run, db } = await serveDatabase(
      'create table t (s text)',
      {},
      { limits: { responseBytes: '64kB' } },
    );
    const insert = `insert into t select repeat('x', 1000) from generate_series(1, 66) returning s`;
    expect(await run(`${insert}; select pg_sleep(20)`, { maxRows: 1, timeoutMs: 300 })).toMatchObject({
      status: 'timeout',
    });
    expect(await run(insert)).toMatchObject({ status: 'ok', truncated: true, rowCount: 66 });
    expect(await run(`${insert}; ${insert}; select pg_sleep(20)`)).toMatchObject({
      ...overLimit,
      safeToRetry: true,
    });
    expect(await db.query('select count(*)::int from t')).toEqual([{ count: 66 }]);
  });

  test('a row over messageBytes fails its target, unless maxRows leaves it out', async () => {
    const { run } = await serveDatabase(undefined, {}, { limits: { messageBytes: '64kB' } });
    const sql = `values ('small'), (repeat('x', 5000000))`;
    expect(await run(sql)).toMatchObject({
      ...overLimit,
      error: { message: expect.stringContaining('messageBytes') },
    });
    expect(await run(sql, { maxRows: 1 })).toMatchObject({
      status: 'ok',
      rows: [['small']],
      rowCount: 2,
      truncated: true,
    });
  });
});
