// A session's life: opening, losing backends, notifications, expiry and shutdown.
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { expect, test } from 'vitest';
import { apiAt } from '../support/api.js';
import { gatesIn, jobsOf, LONG_WAIT_MS, openSession, problem } from '../support/jobs.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';
import { copies, eventually, serve } from '../support/service.js';

async function setUp(targets = 1, document: object = {}, pool: object = {}) {
  const db = await createDatabase('create table t (id int)');
  const api = await serve({
    connections: copies(targets, db.dsn, { pool: { max: 1, ...pool } }),
    ...document,
  });
  const waiting = (count: number) =>
    eventually(async () => expect(await api.metric('pgfan_pool_waiting')).toBe(count));
  return { db, waiting, ...api, session: (body?: object) => openSession(api, body) };
}

const budget = (maxConnections: number) => {
  const { host, port } = sharedPostgres();
  return { servers: [{ host, port, maxConnections }] };
};

test('a session pins one backend for each target, and a query may use some of them', async () => {
  const { call, query, session } = await setUp(3);
  const { id, opened, close } = await session({ targets: ['t2', 't1'] });
  expect(opened.targets).toEqual(['t2', 't1']);
  const { results } = await query({ session: id, sql: 'select pg_backend_pid()' });
  expect(results).toMatchObject(opened.backends.map(({ target, pid }: any) => ({ target, rows: [[pid]] })));
  expect((await query({ session: id, targets: 't1', sql: '' })).results).toHaveLength(1);
  const post = (more: object) => call('POST', '/v1/query', { session: id, sql: '', ...more });
  expect(await post({ targets: 't3' })).toMatchObject(problem(404, 'unknown_target'));
  for (const more of [{ once: 'k' }, { queue: { name: 'q', concurrency: 1 } }]) {
    expect(await post(more)).toMatchObject(problem(400, 'invalid_request'));
  }
  expect((await call('GET', '/v1/sessions')).body.sessions).toMatchObject([{ id, busy: false }]);
  expect((await close()).status).toBe(204);
  expect(await post({})).toMatchObject(problem(404, 'unknown_session'));
});

test('closing rolls back and leaves no state, even in a pool that does not reset', async () => {
  const { db, run, session } = await setUp(1, {}, { reset: 'none' });
  const pinned = await session();
  await pinned.run(
    "create temp table mine (); listen news; set work_mem = '77MB'; select pg_advisory_lock(1)",
  );
  const { pid } = await pinned.run('begin; insert into t values (1); lock t');
  await pinned.close();
  expect(await db.query('begin; lock t nowait; select pg_try_advisory_lock(1) as free')).toEqual([
    { free: true },
  ]);
  const left = `select to_regclass('mine'), current_setting('work_mem'),
    exists (select from pg_listening_channels()), exists (table t)`;
  expect(await run(left)).toMatchObject({ pid, rows: [[null, '4MB', false, false]] });
});

test('a backend that lives on does not keep its past sessions in memory', async () => {
  const { session, run, service } = await setUp();
  const caller = { name: 'anonymous', access: 'admin', targets: ['*'] } as const;
  const pinned = await session();
  const reference = new WeakRef(service.gateway.sessions.get(caller, pinned.id));
  await pinned.close();
  setFlagsFromString('--expose-gc');
  const collectGarbage = runInNewContext('gc');
  await eventually(() => {
    collectGarbage();
    expect(reference.deref() === undefined).toBe(true);
  });
  expect((await run('select 1')).pid).toBe(pinned.opened.backends[0].pid);
});

test('a busy session refuses a second query, and its job can be canceled', async () => {
  const api = await setUp();
  const [gates, pinned, jobs] = [await gatesIn(api.db), await api.session(), jobsOf(api)];
  const id = await jobs.submit({ session: pinned.id, sql: gates.sql() });
  await gates.reached();
  expect((await pinned.view()).busy).toBe(true);
  for (const path of ['/v1/query', '/v1/jobs']) {
    const refused = await api.call('POST', path, { session: pinned.id, sql: 'select 1' });
    expect(refused).toMatchObject(problem(409, 'session_busy'));
  }
  await api.call('POST', `/v1/jobs/${id}/cancel`);
  const { pid } = pinned.opened.backends[0];
  expect(await jobs.results(id)).toMatchObject([{ status: 'canceled', transaction: 'idle', pid }]);
  await gates.open();
  const retry = await api.call('POST', `/v1/jobs/${id}/retry`);
  expect(await jobs.results(retry.body.id)).toMatchObject([{ status: 'ok', pid }]);
});

test('closing a busy session cancels its job', async () => {
  const api = await setUp();
  const [gates, pinned, jobs] = [await gatesIn(api.db), await api.session(), jobsOf(api)];
  const id = await jobs.submit({
    session: pinned.id,
    sql: `begin; insert into t values (1); ${gates.sql()}`,
  });
  await gates.reached();
  await pinned.close();
  expect((await jobs.get(id)).status).toBe('canceled');
  expect(await api.run('table t')).toMatchObject({ status: 'ok', rows: [] });
});

test('opening is all or nothing', async () => {
  const db = await createDatabase();
  const api = await serve({
    connections: [
      { name: 'a', dsn: db.dsn, pool: { max: 1 } },
      { name: 'busy', dsn: db.dsn, pool: { max: 1 } },
      { name: 'missing', dsn: `${db.dsn}_missing` },
      { name: 'pooled', dsn: db.dsn, pooler: 'transaction' },
    ],
  });
  await openSession(api, { targets: 'busy' });
  for (const [other, refusal, more] of [
    ['missing', problem(503, 'target_unavailable'), {}],
    ['busy', problem(503, 'target_unavailable'), { timeoutMs: 2000 }],
    ['pooled', problem(400, 'invalid_request'), {}],
  ] as const) {
    const answer = await api.call('POST', '/v1/sessions', { targets: ['a', other], ...more });
    expect(answer).toMatchObject(refusal);
    expect(answer.body.detail).toContain(other);
    expect(await api.run('select 1', { targets: 'a' })).toMatchObject({ status: 'ok' });
  }
  expect(await api.metric('pgfan_sessions')).toBe(1);
  expect(api.service.gateway.servers.all[0]!.reservedForSessions).toBe(1);
});

test('a caller that hangs up while opening holds nothing', async () => {
  const { open, run, session, waiting, metric } = await setUp(2);
  await session({ targets: 't2' });
  const hangUp = new AbortController();
  const opening = open('POST', '/v1/sessions', { targets: '*', timeoutMs: 60_000 }, hangUp);
  await waiting(1);
  hangUp.abort();
  await expect(opening).rejects.toThrow();
  expect(await run('select 1', { targets: 't1' })).toMatchObject({ status: 'ok' });
  expect(await metric('pgfan_sessions')).toBe(1);
});

test('sessions that want the same targets in opposite orders take turns', async () => {
  const { session, waiting } = await setUp(2);
  const holder = await session();
  const orders = [0, 1, 2, 3].map((index) => (index % 2 ? ['t1', 't2'] : ['t2', 't1']));
  const turns = orders.map(async (targets) => (await session({ targets, timeoutMs: LONG_WAIT_MS })).close());
  await waiting(4);
  await holder.close();
  expect(await Promise.all(turns)).toMatchObject(Array(4).fill({ status: 204 }));
});

test("two sessions cannot each hold half of a server's budget", async () => {
  const { call, session } = await setUp(6, budget(5));
  const halves = [
    ['t1', 't2', 't3'],
    ['t4', 't5', 't6'],
  ];
  const answers = await Promise.all(halves.map((targets) => call('POST', '/v1/sessions', { targets })));
  expect(answers.map(({ status }) => status).sort()).toEqual([201, 429]);
  await call('DELETE', answers.find(({ status }) => status === 201)!.headers.location!);
  await session({ exclude: ['t1', 't2'] });
});

test('a lost backend is reported, never replaced, and gives its place back', async () => {
  const { db, query, run, session } = await setUp(2);
  const pinned = await session();
  const { pid } = await pinned.run('begin');
  const news = pinned.notifications(60_000);
  await db.query('select pg_terminate_backend($1)', [pid]);
  expect(await news).toEqual({ notifications: [], dropped: 0, lost: ['t1'] });
  for (const sql of ['insert into t values (1)', 'commit']) {
    expect((await query({ session: pinned.id, sql })).results).toMatchObject([
      { status: 'error', sent: false, transaction: 'lost', error: { code: '08006' } },
      { status: 'ok' },
    ]);
  }
  expect(await run('table t', { targets: 't1' })).toMatchObject({ rows: [[1]] });
  expect((await pinned.close()).status).toBe(204);
});

test('a backend lost during a statement is unknown', async () => {
  const pinned = await (await setUp()).session();
  expect(await pinned.run('select pg_terminate_backend(pg_backend_pid())')).toMatchObject({
    status: 'unknown',
    safeToRetry: false,
    transaction: 'lost',
  });
});

test("notifications arrive once, in order, with the sender's pid", async () => {
  const { db, open, session, service } = await setUp();
  const pinned = await session();
  await pinned.run('listen news');
  expect((await pinned.notifications(0)).notifications).toEqual([]);

  const { news }: any = service.gateway.sessions.list({ name: 'anonymous', access: 'admin', targets: [] })[0];
  const hangUp = new AbortController();
  const abandoned = open('GET', `${pinned.path}/notifications?waitMs=60000`, undefined, hangUp);
  await eventually(() => expect(news.waiters).toBe(1));
  hangUp.abort();
  await expect(abandoned).rejects.toThrow();
  await eventually(() => expect(news.waiters).toBe(0));

  const first = pinned.notifications();
  const [{ pid }] = await db.query(
    "select pg_backend_pid() as pid, pg_notify('news', 'é' || n) from generate_series(0, 499) n",
  );
  const received = (await first).notifications;
  while (received.length < 500) received.push(...(await pinned.notifications()).notifications);
  expect(received).toEqual(
    Array.from({ length: 500 }, (_, n) => ({ target: 't1', channel: 'news', payload: `é${n}`, pid })),
  );
  expect((await pinned.notifications(20)).notifications).toEqual([]);
});

test.each([
  { sent: 10_050, padding: 0, kept: 10_000 },
  { sent: 1300, padding: 7000, kept: Math.floor((8 << 20) / 7009) },
])('of $sent unread notifications the oldest are dropped and counted', async ({ sent, padding, kept }) => {
  const { session, metric } = await setUp();
  const pinned = await session();
  await pinned.run('listen news');
  await pinned.run(`select count(pg_notify('news', lpad(n::text, 5) || repeat('x', ${padding})))
    from generate_series(1, ${sent}) n`);
  await eventually(async () => expect(await metric('pgfan_notifications_dropped_total')).toBe(sent - kept));
  const { notifications, dropped } = await pinned.notifications();
  expect([notifications.length, dropped, parseInt(notifications[0].payload)]).toEqual([
    kept,
    sent - kept,
    sent - kept + 1,
  ]);
  expect((await pinned.notifications(0)).dropped).toBe(0);
});

test('an idle session is rolled back, but not while a query or a long poll is under way', async () => {
  const { call, run, session } = await setUp();
  const pinned = await session({ idleTimeoutMs: 1000 });
  expect(await pinned.run('begin; insert into t select 1 from pg_sleep(1.1)')).toMatchObject({
    status: 'ok',
  });
  await pinned.notifications(1100);
  expect(await pinned.run('table t')).toMatchObject({ rows: [[1]], transaction: 'open' });
  // This waits for the pool's only backend.
  expect(await run('table t')).toMatchObject({ status: 'ok', rows: [] });
  const late = await call('POST', '/v1/query', { session: pinned.id, sql: 'commit' });
  expect(late).toMatchObject(problem(404, 'session_expired'));
});

test("a session is its token's alone, and a read token's is one read-only transaction", async () => {
  const tokens = ['read', 'admin'].map((access) => ({ name: access, token: access.repeat(8), access }));
  const { db, url } = await setUp(1, { auth: { tokens } });
  const [reader, admin] = tokens.map(({ token }) => apiAt(url, { authorization: `Bearer ${token}` }));
  const { id, path, opened, run, close } = await openSession(reader!);
  expect(opened).toMatchObject({ readOnly: true, backends: [{ transaction: 'open' }] });
  for (const answer of [
    await admin!.call('POST', '/v1/query', { session: id, sql: '' }),
    await admin!.call('GET', `${path}/notifications`),
    await admin!.call('DELETE', path),
  ]) {
    expect(answer).toMatchObject(problem(404, 'unknown_session'));
  }

  await run('declare c cursor for select generate_series(1, 3)');
  expect((await run('fetch 2 from c')).rows).toEqual([[1], [2]]);
  for (const sql of [
    'insert into t values (1)',
    'commit',
    'rollback',
    'set transaction read write',
    'select 1/0',
  ]) {
    expect(await run(sql, { readOnly: false }), sql).toMatchObject({ status: 'error', transaction: 'open' });
  }
  expect((await run('show work_mem', { settings: { work_mem: '9MB' } })).rows).toEqual([['9MB']]);
  expect((await run('show work_mem')).rows).toEqual([['4MB']]);
  expect((await run('fetch 2 from c')).rows).toEqual([[3]]);
  await run('reset transaction_read_only; insert into t values (1)');
  await close();
  expect(await db.query('table t')).toEqual([]);
});

test('a drain closes idle sessions, opens none, and lets an open transaction commit', async () => {
  const { db, call, session, service } = await setUp(2);
  const [idle, working] = [await session({ targets: 't1' }), await session({ targets: 't2' })];
  await working.run('begin; insert into t values (1)');
  const closed = service.close(60_000);
  expect((await call('GET', idle.path)).status).toBe(404);
  expect(await call('POST', '/v1/sessions', { targets: 't1' })).toMatchObject(problem(503, 'shutting_down'));
  expect(await working.run('commit')).toMatchObject({ status: 'ok' });
  await closed;
  expect(await db.query('table t')).toEqual([{ id: 1 }]);
});

test.each(['drainMs runs out', 'its backend is lost'])(
  'an open transaction ends a drain when %s',
  async (cause) => {
    const { db, session, service } = await setUp();
    const { pid } = await (await session()).run('begin; insert into t values (1)');
    const closed = service.close(cause === 'drainMs runs out' ? 100 : 60_000);
    if (cause === 'its backend is lost') await db.query('select pg_terminate_backend($1)', [pid]);
    await closed;
    expect(await db.query('begin; lock t; table t')).toEqual([]);
  },
);
