import { expect, test, vi } from 'vitest';
import { nothingHeld } from '../faults/support.js';
import { gatesIn, jobsOf, openSession, problem } from '../support/jobs.js';
import { servePooler } from '../support/pooler.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';
import { copies, eventually, serve } from '../support/service.js';
import { errorOf, send, WireClient } from '../support/wire-client.js';
import { callerAt, token } from './tokens.js';

async function setUp(maxConnections = 20) {
  const db = await createDatabase('create table t (n int)');
  const { host, port } = sharedPostgres();
  const pgfan = await serve({
    connections: copies(2, db.dsn),
    servers: [{ host, port, maxConnections }],
    auth: {
      tokens: [
        token('admin', 'admin'),
        token('t1admin', 'admin', ['t1']),
        token('app', 'write'),
        token('report', 'read'),
      ],
    },
  });
  const [admin, t1admin, app, report] = ['admin', 't1admin', 'app', 'report'].map((name) => {
    const api = callerAt(pgfan.url, name);
    return {
      ...api,
      jobs: jobsOf(api),
      activity: async (query = '') => (await api.call('GET', `/v1/activity${query}`)).body.activity,
    };
  });
  const info = vi.spyOn(pgfan.service.log, 'info');
  const logged = () => info.mock.calls.map(([fields, msg]) => ({ ...(fields as object), msg }) as any);
  return { db, pgfan, admin, t1admin, app, report, logged, gates: await gatesIn(db) };
}

test("a caller sees its own work, and an admin everyone's within its targets", async () => {
  const { admin, t1admin, app, report, gates } = await setUp();
  const sql = `${gates.sql()} where $1::text <> '' -- ${'x'.repeat(500)}`;
  const job = await app.jobs.submit({ sql, params: ['a secret'], label: 'nightly', concurrency: 1 });
  await gates.reached(1);
  const query = report.query({ targets: 't1', sql: gates.sql() });
  await gates.reached(2);

  const [entry] = await app.activity();
  expect(entry).toEqual({
    id: job,
    kind: 'job',
    caller: 'app',
    label: 'nightly',
    sql: `${sql.slice(0, 200)}...`,
    startedAt: expect.stringMatching(/Z$/),
    counts: { running: 1, queued: 1 },
    running: [{ target: 't1', pid: expect.any(Number), runMs: expect.any(Number) }],
  });
  expect(await admin.activity()).toEqual([]);
  expect(await admin.activity('?all=true')).toMatchObject([{ id: job }, { kind: 'query', caller: 'report' }]);
  expect(await admin.activity(`?all=true&id=${job}`)).toHaveLength(1);
  expect(await t1admin.activity('?all=true')).toMatchObject([{ caller: 'report' }]);
  expect(await app.call('GET', '/v1/activity?all=true')).toMatchObject(problem(403, 'forbidden'));
  await gates.open();
  await query;
});

test.each([
  `alter role x password 'hunter2'`,
  `select dblink('host=h password=hunter2', '')`,
  `select dblink('postgres://u:hunter2@h/db', '')`,
  `create user mapping for x server s options (user 'u', "password" $p$hunter2$p$)`,
])('a password is left out of: %s', async (secret) => {
  const { app, gates } = await setUp();
  await app.jobs.submit({ targets: 't1', sql: [gates.sql(), secret] });
  const [{ sql }] = await app.activity();
  expect(sql).toContain(secret.slice(0, 12));
  expect(sql).not.toContain('hunter');
});

test('blockers are found although the budget is full, and only an admin gets their SQL', async () => {
  const { admin, app, gates } = await setUp(1);
  await app.jobs.submit({ targets: 't1', sql: gates.sql() });
  await gates.reached(1);
  const blocker = { pid: expect.any(Number), user: 'postgres', applicationName: '', state: 'idle' };
  const [own] = await app.activity('?blockers=true');
  expect(own.running[0]).toMatchObject({ waitEvent: 'Lock:advisory' });
  expect(own.running[0].blockedBy).toEqual([blocker]);
  const [seen] = await admin.activity('?all=true&blockers=true');
  expect(seen.running[0].blockedBy).toEqual([{ ...blocker, query: expect.stringContaining('pg_locks') }]);
});

test("an admin cancels another's query and closes another's session, and is audited", async () => {
  const { pgfan, admin, t1admin, app, gates, logged, db } = await setUp();
  const query = app.query({ sql: gates.sql(), concurrency: 1 });
  await gates.reached(1);
  const session = await openSession(app, { targets: 't2' });
  await session.run('begin; insert into t values (1)');
  const [{ id }, ofSession] = await admin.activity('?all=true');
  expect(ofSession).toMatchObject({
    id: session.id,
    kind: 'session',
    counts: { open: 1 },
    sql: 'begin; insert into t values (1)',
  });

  const path = `/v1/activity/${id}/cancel`;
  expect((await admin.call('POST', path)).body.detail).toContain("another token's");
  expect(await t1admin.call('POST', `${path}?all=true`)).toMatchObject(problem(404, 'unknown_query'));
  expect((await admin.call('POST', `${path}?all=true`)).status).toBe(204);
  expect((await query).results).toMatchObject([
    { status: 'canceled', sent: true, error: { message: expect.stringContaining('by an admin') } },
    { status: 'canceled', sent: false },
  ]);
  await admin.call('POST', `/v1/activity/${session.id}/cancel?all=true`);
  expect(await db.query('begin; lock t nowait; table t')).toEqual([]);
  expect(logged().filter(({ audit }) => audit === 'admin')).toMatchObject([
    { caller: 'admin', action: 'canceled', kind: 'query', id, owner: 'app' },
    { kind: 'session', id: session.id },
  ]);
  await nothingHeld(pgfan);
});

test("all=true reaches another's job on every job route, for admins alone", async () => {
  const { admin, t1admin, app, report, gates, logged } = await setUp();
  const id = await app.jobs.submit({ sql: gates.sql(), label: 'l' });
  expect(logged()).toEqual([{ queryId: id, caller: 'app', label: 'l', targetCount: 2, msg: 'job started' }]);
  await gates.reached(2);
  expect((await admin.call('GET', '/v1/jobs?all=true&summary=true')).body).toEqual({
    jobs: [
      {
        id,
        status: 'running',
        caller: 'app',
        label: 'l',
        createdAt: expect.any(String),
        counts: { running: 2 },
      },
    ],
    total: 1,
  });
  expect((await admin.call('GET', '/v1/jobs')).body.total).toBe(0);
  expect((await admin.call('POST', '/v1/jobs/wait?all=true', { ids: [id], waitMs: 0 })).body.pending).toEqual(
    [id],
  );

  for (const [method, suffix] of [
    ['GET', ''],
    ['POST', '/cancel'],
    ['GET', '/results'],
    ['GET', '/notices'],
    ['POST', '/retry'],
    ['DELETE', ''],
  ]) {
    const path = `/v1/jobs/${id}${suffix}`;
    expect((await admin.call(method, path)).body.detail).toContain("another token's");
    expect(await report.call(method, `${path}?all=true`)).toMatchObject(problem(403, 'forbidden'));
    expect(await t1admin.call(method, `${path}?all=true`)).toMatchObject(problem(404, 'unknown_job'));
    expect((await admin.call(method, `${path}?all=true`)).status, path).toBeLessThan(300);
  }
  const actions = logged().filter(({ audit }) => audit === 'admin');
  expect(actions.map(({ action }) => action)).toEqual(['canceled', 'retried', 'deleted']);
});

test("an admin's retry has only the rights of the job's token", async () => {
  const { admin, report } = await setUp();
  const id = await report.jobs.finish({ targets: 't1', sql: 'insert into t values (1)' });
  const retry = (await admin.call('POST', `/v1/jobs/${id}/retry?all=true`)).body.id;
  expect(await report.jobs.results(retry)).toMatchObject([{ error: { code: '25006' } }]);
});

test("a pooler client's statement is canceled, and an idle transaction is ended", async () => {
  const { login, call, untilBackend, untilWaiting } = await servePooler();
  const activity = async () => (await call('GET', '/v1/activity?all=true')).body.activity;
  const [client, waiter] = [await login({ application_name: 'shop' }), await login()];
  expect(await activity()).toEqual([]);
  const answer = client.ask(send.query(`select pg_sleep(60), 'größe'`));
  await untilBackend(`wait_event = 'PgSleep'`);
  const waited = waiter.value('select 2');
  await untilWaiting(1);
  const [entry, waiting] = await activity();
  expect(entry).toMatchObject({
    kind: 'client',
    caller: 'wire/postgres',
    label: 'shop',
    sql: `select pg_sleep(60), 'größe'`,
    running: [{ target: 'db' }],
  });
  expect(waiting).toMatchObject({ sql: 'select 2', counts: { queued: 1 }, running: [] });
  await call('POST', `/v1/activity/${entry.id}/cancel?all=true`);
  expect([errorOf(await answer)?.C, await waited]).toEqual(['57014', '2']);

  await client.rows('begin');
  expect(await activity()).toMatchObject([{ id: entry.id, counts: { idle: 1 } }]);
  await call('POST', `/v1/activity/${entry.id}/cancel?all=true`);
  expect(errorOf(await client.untilClosed())?.C).toBe('57P01');
  await eventually(async () => expect(await activity()).toEqual([]));
});

test("a group's client is listed with its own statement", async () => {
  const db = await createDatabase();
  const pgfan = await serve({
    connections: copies(2, db.dsn, { groups: ['shards'] }),
    wire: { port: 0, auth: 'trust' },
  });
  const client = await WireClient.login(pgfan.service.wirePort!, 'shards');
  const answer = client.ask(send.query('select pg_sleep(60)'));
  const id = await eventually(async () => {
    const { activity } = (await pgfan.call('GET', '/v1/activity?all=true')).body;
    expect(activity).toMatchObject([{ kind: 'client', sql: 'select pg_sleep(60)', counts: { running: 2 } }]);
    return activity[0].id;
  });
  await pgfan.call('POST', `/v1/activity/${id}/cancel?all=true`);
  expect(errorOf(await answer)?.C).toBe('57014');
});
