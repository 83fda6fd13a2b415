import { expect, test, vi } from 'vitest';
import { nothingHeld } from '../faults/support.js';
import { callerAt, token } from '../http/tokens.js';
import { gatesIn, jobsOf, openSession, problem } from '../support/jobs.js';
import { servePooler } from '../support/pooler.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';
import { copies, eventually, serve, serveDatabase } from '../support/service.js';

const backendsIn = async (db) =>
  (
    await db.query(
      `select pid from pg_stat_activity where datname = current_database() and application_name = 'pgfan'`,
    )
  ).length;
const act = ({ call }, action: string, body?: object, name = 'db') =>
  call('POST', `/v1/connections/${name}/${action}`, body);

test('one query takes at most four fifths of a budget, and others get the rest', async () => {
  const db = await createDatabase();
  const { host, port } = sharedPostgres();
  const pgfan = await serve({
    connections: copies(25, db.dsn),
    servers: [{ host, port, maxConnections: 10 }],
  });
  const gates = await gatesIn(db);
  const slow = pgfan.query({ sql: gates.sql() });
  await gates.reached(8);
  expect((await pgfan.query({ sql: 'select 1' })).status).toBe('ok');
  await gates.reached(8);
  await gates.open();
  expect((await slow).status).toBe('ok');
  await nothingHeld(pgfan);
});

test('a pause lets running work finish, closes the backends, and holds new work until the resume', async () => {
  const pgfan = await servePooler();
  const { db, run, untilWaiting } = pgfan;
  const client = await pgfan.login();
  const gates = await gatesIn(db);
  const running = run(gates.sql());
  await gates.reached();
  const queuedBefore = run('select 1');
  await untilWaiting(1);
  const pausing = act(pgfan, 'pause');
  await eventually(async () =>
    expect((await pgfan.call('GET', '/v1/connections/db')).body.paused).toBe(true),
  );
  await gates.open();
  expect(await pausing).toMatchObject({ status: 200, body: { paused: true, pool: { open: 0 } } });
  expect((await running).status).toBe('ok');

  const ofClient = client.value('select 2');
  await untilWaiting(2);
  expect(await run('select 3', { timeoutMs: 100 })).toMatchObject({ status: 'timeout', sent: false });
  expect(await backendsIn(db)).toBe(0);
  expect((await act(pgfan, 'resume')).body.paused).toBeUndefined();
  expect([(await queuedBefore).rows, await ofClient]).toEqual([[[1]], '2']);
  await nothingHeld(pgfan);
});

test('a session and a pinned client are named when a pause times out, and the pause stays', async () => {
  const pgfan = await servePooler('', { pool: { max: 2 } });
  const session = await openSession(pgfan);
  const client = await pgfan.login();
  await client.rows(`set work_mem = '5MB'; select`);
  const refused = await act(pgfan, 'pause', { timeoutMs: 50 });
  expect(refused).toMatchObject(problem(409, 'connection_busy'));
  expect(refused.body.detail).toMatch(
    new RegExp(`session ${session.id} of anonymous, client \\S+ of wire/postgres`),
  );
  expect([(await session.run('select 1')).status, await client.value('show work_mem')]).toEqual([
    'ok',
    '5MB',
  ]);
  await session.close();
  expect((await pgfan.run('select 1', { timeoutMs: 100 })).status).toBe('timeout');
});

test('work that waits at a pause runs on the server that the connection has after a reload', async () => {
  const pgfan = await servePooler();
  const standby = await createDatabase();
  const client = await pgfan.login();
  await act(pgfan, 'pause');
  const waiting = [pgfan.run('select current_database()'), client.value('select current_database()')];
  await pgfan.untilWaiting(2);
  await pgfan.reload({ dsn: standby.dsn });
  expect((await pgfan.call('GET', '/v1/connections/db')).body.paused).toBe(true);
  await act(pgfan, 'resume');
  expect(await Promise.all(waiting)).toMatchObject([{ rows: [[standby.name]] }, standby.name]);
});

test('work that waits at a pause fails unsent if the connection is dropped or gets other options', async () => {
  for (const change of ['DELETE', 'PUT']) {
    const pgfan = await serveDatabase();
    await act(pgfan, 'pause');
    const waiting = pgfan.run('select 1');
    await eventually(async () => expect(await pgfan.metric('pgfan_pool_waiting')).toBe(1));
    await pgfan.call(
      change,
      '/v1/connections/db',
      change === 'PUT' ? { dsn: `${pgfan.db.dsn}?options=-csearch_path%3Dx` } : undefined,
    );
    expect(await waiting).toMatchObject({ sent: false, safeToRetry: true, error: { code: '55000' } });
  }
});

test('reconnect closes idle backends at once, and a busy one when it comes back', async () => {
  const pgfan = await serveDatabase('', { pool: { max: 2 } });
  const gates = await gatesIn(pgfan.db);
  const running = pgfan.run(gates.sql());
  await gates.reached();
  const { pid } = await pgfan.run('select 1');
  await act(pgfan, 'reconnect');
  await eventually(async () => expect(await backendsIn(pgfan.db)).toBe(1));
  await gates.open();
  const finished = await running;
  expect(finished.status).toBe('ok');
  expect([pid, finished.pid]).not.toContain((await pgfan.run('select 1')).pid);
});

test('a backend is retired after pool.maxLifetimeMs, but never under a session', async () => {
  const pgfan = await serveDatabase('', { pool: { max: 2, maxLifetimeMs: 300 } });
  const session = await openSession(pgfan);
  const { pid } = await session.run('select 1');
  expect((await pgfan.run('select pg_sleep(0.5)')).status).toBe('ok');
  await pgfan.run('select 1');
  await eventually(async () => expect(await backendsIn(pgfan.db)).toBe(1));
  expect(await session.run('select 1')).toMatchObject({ status: 'ok', pid });
  await session.close();
  await eventually(async () => expect(await backendsIn(pgfan.db)).toBe(0));
});

test('refresh answers with the new list, and a pause covers every target that was found', async () => {
  const [first, second] = [await createDatabase('create table tenants (name text)'), await createDatabase()];
  await first.query('insert into tenants values ($1)', [first.name]);
  const pgfan = await serve({
    connections: [{ name: 'db', dsn: first.dsn, discover: { sql: 'table tenants' } }],
  });
  await pgfan.service.gateway.fleet.whenReady();
  await first.query('insert into tenants values ($1)', [second.name]);
  expect((await act(pgfan, 'refresh')).body.discover.targets).toBe(2);
  expect((await pgfan.query({ sql: 'select 1' })).results).toHaveLength(2);

  await act(pgfan, 'pause');
  expect([await backendsIn(first), await backendsIn(second)]).toEqual([0, 0]);
  expect(await act(pgfan, 'refresh')).toMatchObject(problem(409, 'connection_paused'));
  const { submit, results } = jobsOf(pgfan);
  const id = await submit({ sql: 'select 1' });
  await act(pgfan, 'resume');
  expect(await results(id)).toMatchObject([{ status: 'ok' }, { status: 'ok' }]);

  await first.query('drop table tenants');
  expect(await act(pgfan, 'refresh')).toMatchObject({
    status: 503,
    body: { detail: expect.stringContaining('tenants') },
  });
  expect(await act(pgfan, 'refresh', undefined, `db.${second.name}`)).toMatchObject(
    problem(400, 'invalid_request'),
  );
});

test('these actions are for admins, within their targets, and each is audited', async () => {
  const db = await createDatabase();
  const discover = { sql: 'select current_database()' };
  const tokens = [token('admin', 'admin'), token('narrow', 'admin', ['other']), token('app', 'write')];
  const { url, service } = await serve({
    connections: [
      { name: 'db', dsn: db.dsn, discover },
      { name: 'other', dsn: db.dsn },
    ],
    auth: { tokens },
  });
  await service.gateway.fleet.whenReady();
  const info = vi.spyOn(service.log, 'info');
  const actions = ['refresh', 'pause', 'resume', 'reconnect'];
  for (const action of actions) {
    const statuses = [];
    for (const name of ['app', 'narrow', 'admin'])
      statuses.push((await act(callerAt(url, name), action)).status);
    expect(statuses).toEqual([403, 404, 200]);
  }
  expect(info.mock.calls.map(([fields]) => fields)).toEqual(
    actions.map((action) => ({ audit: 'connection', caller: 'admin', connection: 'db', action })),
  );
});

test('a pause also holds for work that was accepted before the DSN changed', async () => {
  const pgfan = await serveDatabase();
  const moved = await createDatabase();
  const gates = await gatesIn(pgfan.db);
  await pgfan.call('PUT', '/v1/connections/first', { dsn: pgfan.db.dsn });
  const session = await openSession(pgfan, { targets: 'db' });
  const queued = pgfan.query({
    targets: ['first', 'db'],
    concurrency: 1,
    perTarget: { first: { sql: gates.sql() }, db: { sql: 'select current_database()' } },
  });
  await gates.reached();
  await pgfan.call('PUT', '/v1/connections/db', { dsn: moved.dsn });

  const refused = await act(pgfan, 'pause', { timeoutMs: 50 });
  expect(refused).toMatchObject(problem(409, 'connection_busy'));
  expect(refused.body.detail).toContain(session.id);
  await session.close();
  expect((await act(pgfan, 'pause')).status).toBe(200);
  await gates.open();
  await eventually(async () => expect(await pgfan.metric('pgfan_pool_waiting')).toBe(1));
  const { error } = await pgfan.run('select 1', { targets: 'db', timeoutMs: 50 });
  expect(error.hint).toContain('paused');
  await act(pgfan, 'resume');
  expect((await queued).results[1]).toMatchObject({ status: 'ok', rows: [[moved.name]] });
});
