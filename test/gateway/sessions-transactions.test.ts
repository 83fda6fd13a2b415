// What SQL and a request's options do inside a session, in each state of its transaction.
import { describe, expect, onTestFinished, test } from 'vitest';
import { startFaultProxy } from '../support/fault-proxy.js';
import { gatesIn, jobsOf, openSession } from '../support/jobs.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';
import { eventually, serve } from '../support/service.js';
import { holdDeadline } from '../support/held-deadline.js';

const ENTER = {
  idle: 'select 1',
  open: 'begin; insert into t values (0)',
  failed: 'begin; insert into t values (0); savepoint sound; select 1/0',
};
const IN_FAILED_TRANSACTION = { status: 'error', transaction: 'failed', error: { code: '25P02' } };

async function setUp(state: keyof typeof ENTER = 'idle') {
  const db = await createDatabase('create table t (id int primary key)');
  const proxy = await startFaultProxy(sharedPostgres());
  onTestFinished(() => proxy.close());
  const api = await serve({ connections: [{ name: 'db', dsn: proxy.dsn(db.name) }] });
  const session = await openSession(api);
  expect((await session.run(ENTER[state])).transaction).toBe(state);
  const ids = async () => (await session.run('select id from t order by id')).rows.flat();
  const show = async (name: string, more?: object) => (await session.run(`show ${name}`, more)).rows[0][0];
  return { db, proxy, api, ids, show, ...session };
}

test('a transaction spans requests, unseen by others until it commits', async () => {
  const { db, run } = await setUp('open');
  expect(await run('insert into t values ($1)', { params: [1] })).toMatchObject({ transaction: 'open' });
  expect(await db.query('table t')).toEqual([]);
  expect(await run('commit')).toMatchObject({ status: 'ok', command: 'COMMIT', transaction: 'idle' });
  expect(await db.query('table t')).toHaveLength(2);
});

test('cursors fetch to a short last batch, and temporary tables last', async () => {
  const { run } = await setUp();
  await run("create type mood as enum ('ok'); create temp table mine as select generate_series(1, 7) n");
  await run("begin; declare c cursor for select n, '{ok}'::mood[] from mine");
  const batches = [];
  for (let count = 0; count < 4; count++) batches.push((await run('fetch 3 from c')).rows);
  expect(batches.map((rows) => rows.length)).toEqual([3, 3, 1, 0]);
  expect(batches[2]).toEqual([[7, ['ok']]]);
});

describe('a failed transaction', () => {
  test.each([
    ['rollback', 'idle', []],
    [['rollback', 'insert into t values (1)'], 'idle', [1]],
    ['rollback to sound', 'open', [0]],
  ])('is recovered by %j', async (sql, transaction, left) => {
    const { run, ids } = await setUp('failed');
    expect(await run('select 1')).toMatchObject(IN_FAILED_TRANSACTION);
    expect(await run(sql)).toMatchObject({ status: 'ok', transaction });
    expect(await ids()).toEqual(left);
  });

  test.each([['commit'], [['end']]])('makes %j an error', async (sql) => {
    const { run, ids } = await setUp('failed');
    expect(await run(sql)).toMatchObject({ status: 'error', error: { code: '40000' }, transaction: 'idle' });
    expect(await ids()).toEqual([]);
  });

  test('refuses every kind of request and stays as it is, yet a ROLLBACK may carry settings', async () => {
    const { run, ids } = await setUp('failed');
    const settings = { work_mem: '9MB' };
    for (const more of [
      { readOnly: true },
      { dryRun: true },
      { settings },
      { notices: { client: 'debug' } },
    ]) {
      expect(await run('select 1', more)).toMatchObject(IN_FAILED_TRANSACTION);
    }
    expect(await run(['select 1', 'select 2'])).toMatchObject(IN_FAILED_TRANSACTION);
    expect(await run('rollback; select 1', { settings })).toMatchObject(IN_FAILED_TRANSACTION);
    expect(await run('rollback to sound', { settings })).toMatchObject({ status: 'ok', transaction: 'open' });
    expect(await ids()).toEqual([0]);
  });
});

describe.each(['idle', 'open'] as const)('while %s', (state) => {
  const before = state === 'open' ? [0] : [];
  const afterFailure = state === 'open' ? 'failed' : 'idle';

  test('readOnly and dryRun keep nothing, and leave the transaction as it was', async () => {
    const { run, ids } = await setUp(state);
    const insert = 'insert into t values (1)';
    for (const [sql, more, expected] of [
      ['select count(*)::int from t', { readOnly: true }, { rows: [[before.length]] }],
      [insert, { readOnly: true }, { error: { code: '25006' } }],
      [insert, { dryRun: true }, { status: 'ok', rowCount: 1 }],
      [[insert, insert], { dryRun: true }, { error: { code: '23505' } }],
      ['commit', { dryRun: true }, { error: { code: '2D000' } }],
    ] as const) {
      expect(await run(sql, more)).toMatchObject({ ...expected, transaction: state });
    }
    await run('insert into t values (2)');
    expect(await ids()).toEqual([...before, 2]);
  });

  test('a list is one transaction, or a part of the open one', async () => {
    const { db, run } = await setUp(state);
    const list = [
      'insert into t values (1)',
      { sql: 'insert into t select unnest($1::int[])', params: [[2]] },
    ];
    expect(await run(list)).toMatchObject({ status: 'ok', transaction: state });
    expect(await run(['insert into t values (3)', 'select 1/0'])).toMatchObject({
      error: { statement: 1 },
      transaction: afterFailure,
    });
    expect(await db.query('table t')).toHaveLength(state === 'idle' ? 2 : 0);
  });

  test("settings last for one request, and the session's own come back", async () => {
    const { run, show } = await setUp(state);
    const more = { settings: { work_mem: '9MB', 'app.tenant': "o'x" } };
    await run("set work_mem = '5MB'");
    expect(await show('work_mem', more)).toBe('9MB');
    expect(await show('work_mem', { ...more, readOnly: true })).toBe('9MB');
    expect([await show('work_mem'), await show('app.tenant')]).toEqual(['5MB', '']);
    await run('commit', more);
    expect(await show('work_mem')).toBe('5MB');
  });

  test('a bad setting runs nothing', async () => {
    const { run } = await setUp(state);
    expect(await run('insert into t values (1)', { settings: { work_mem: 'lots' } })).toMatchObject({
      sent: false,
      error: { code: '22023' },
      transaction: afterFailure,
    });
  });

  test("each request's notice levels hold, across a rollback too", async () => {
    const { run } = await setUp(state);
    const raise = "do $$ begin raise debug 'd'; raise notice 'n' using hint = 'h'; end $$";
    const heard = async (notices?: object) =>
      (await run(raise, { notices })).notices.map(({ message, hint = '' }: any) => message + hint);
    expect(await heard({ client: 'debug', verbosity: 'terse' })).toEqual(['d', 'n']);
    await run('rollback', { notices: { client: 'debug' } });
    expect(await heard({ client: 'debug' })).toEqual(['d', 'nh']);
    expect(await heard({ client: 'off', log: 'off' })).toEqual([]);
    expect(await heard()).toEqual(['nh']);
  });

  test('a timeout interrupts the statement and keeps the backend', async () => {
    const { db, run, opened } = await setUp(state);
    const { pid } = opened.backends[0];
    const [gates, deadline] = [await gatesIn(db), holdDeadline()];
    const timeOut = async (more: object) => {
      const answer = run(gates.sql(), { targetTimeoutMs: deadline.ms, ...more });
      await gates.reached();
      deadline.expire();
      return answer;
    };
    expect(await timeOut({ readOnly: true })).toMatchObject({ status: 'timeout', transaction: state });
    expect(await timeOut({})).toMatchObject({ status: 'timeout', transaction: afterFailure });
    expect(await run('rollback')).toMatchObject({ status: 'ok', transaction: 'idle', pid });
  });
});

test.each([
  ['begin', 'commit'],
  ['begin', 'rollback'],
  ['begin; select 1/0', 'rollback'],
])('settings sent with "%s" are gone after %s', async (start, end) => {
  const { run, show } = await setUp();
  await run(start, { settings: { work_mem: '9MB' } });
  await run(end);
  expect(await show('work_mem')).toBe('4MB');
});

test("settings sent with BEGIN keep its isolation level, and yield to the session's own SET", async () => {
  const { run, show } = await setUp();
  await run('begin isolation level serializable; savepoint early', { settings: { work_mem: '9MB' } });
  await run('rollback to early');
  expect([await show('transaction_isolation'), await show('work_mem')]).toEqual(['serializable', '4MB']);
  await run("set work_mem = '5MB'");
  await run('commit');
  expect(await show('work_mem')).toBe('5MB');
});

test('a setting of the transaction itself, which cannot be put back, does not cost the backend', async () => {
  const { run } = await setUp('open');
  const settings = { transaction_read_only: true };
  expect(await run('select 1', { settings })).toMatchObject({ status: 'ok', transaction: 'open' });
});

test('a caller that hangs up cancels its statement, and keeps its session', async () => {
  const { db, api, id, run, view } = await setUp('open');
  const gates = await gatesIn(db);
  const hangUp = new AbortController();
  const answer = api.query({ session: id, sql: gates.sql() }, hangUp);
  await gates.reached();
  hangUp.abort();
  await expect(answer).rejects.toThrow();
  await eventually(async () =>
    expect(await view()).toMatchObject({ busy: false, backends: [{ transaction: 'failed' }] }),
  );
  expect((await run('rollback')).status).toBe('ok');
});

describe('a cancel that is late for its statement', () => {
  async function cancelLate() {
    const session = await setUp('open');
    const { db, api, proxy, id } = session;
    const [gates, jobs] = [await gatesIn(db), jobsOf(api)];
    const job = await jobs.submit({ session: id, sql: gates.sql() });
    await gates.reached();
    proxy.swallowCancels();
    const canceled = api.call('POST', `/v1/jobs/${job}/cancel`);
    await eventually(() => expect(proxy.cancelRequests).toBe(1));
    await gates.open();
    return { ...session, result: canceled.then(() => jobs.results(job)) };
  }

  test('keeps the session busy until it has landed, and cannot hit the next one', async () => {
    const { db, proxy, run, view, result, opened } = await cancelLate();
    const state = () =>
      db.query('select state from pg_stat_activity where pid = $1', [opened.backends[0].pid]);
    await eventually(async () => expect(await state()).toEqual([{ state: 'idle in transaction' }]));
    expect((await view()).busy).toBe(true);
    proxy.releaseCancels();
    expect(await result).toMatchObject([{ status: 'ok', transaction: 'open' }]);
    expect(await run('select pg_sleep(0.3); commit')).toMatchObject({ status: 'ok' });
  });

  test('costs the backend if it never lands', async () => {
    const { run, result } = await cancelLate();
    expect(await result).toMatchObject([{ transaction: 'lost' }]);
    expect(await run('commit')).toMatchObject({ status: 'error', sent: false, error: { code: '08006' } });
  });
});
