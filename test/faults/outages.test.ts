import { expect, onTestFinished, test } from 'vitest';
import { createDatabase, queryOnce, startPostgres } from '../support/postgres.js';
import { acceptLogin, answerAll, frames, startScriptedBackend } from '../support/scripted-backend.js';
import { activeQueries, copies, eventually, serve } from '../support/service.js';
import { directly, nothingHeld, notSent, proxyTo, statusesOf } from './support.js';

const db = await createDatabase('create table t (n int)');
const healthy = { name: 'healthy', dsn: db.dsn };

test('a backend that is killed costs its own target alone, and is replaced', async () => {
  const holder = await directly(db.dsn);
  await holder.query('select pg_advisory_lock(1)');
  const pgfan = await serve({ connections: [{ name: 'victim', dsn: db.dsn }, healthy] });
  const wait = 'select pg_advisory_xact_lock_shared(1)';
  const answer = pgfan.query({
    targets: '*',
    sql: wait,
    perTarget: { victim: { sql: `${wait}, 'victim'` } },
  });
  await eventually(async () =>
    expect(await activeQueries(db)).toEqual([expect.stringContaining(wait), expect.stringContaining(wait)]),
  );
  await db.query(`select pg_terminate_backend(pid) from pg_stat_activity where query = $1`, [
    `${wait}, 'victim'`,
  ]);
  await eventually(async () => expect(await activeQueries(db)).toEqual([wait]));
  await holder.query('select pg_advisory_unlock(1)');

  expect((await answer).results).toMatchObject([
    { status: 'unknown', sent: true, safeToRetry: false, error: { code: '57P01' } },
    { status: 'ok' },
  ]);
  expect((await pgfan.query({ sql: 'select 1' })).status).toBe('ok');
  await nothingHeld(pgfan);
});

test('the first query after a restart succeeds, whether or not any failed meanwhile', async () => {
  const cluster = await startPostgres();
  onTestFinished(() => cluster.destroy());
  const pgfan = await serve({ connections: [...copies(3, cluster.dsn()), healthy] });
  const statuses = async () => statusesOf(await pgfan.query({ sql: 'select 1' }));
  expect(await statuses()).toEqual(['ok', 'ok', 'ok', 'ok']);
  await cluster.restart();
  expect(await statuses()).toEqual(['ok', 'ok', 'ok', 'ok']);

  const interrupted = pgfan.run('select pg_sleep(60)', { targets: 't1' });
  const sleepers = `select from pg_stat_activity where wait_event = 'PgSleep'`;
  await eventually(async () => expect(await queryOnce(cluster.dsn(), sleepers)).toHaveLength(1));
  await cluster.stop();
  expect(await interrupted).toMatchObject({ status: 'unknown', safeToRetry: false });
  for (let failures = 0; failures < 6; failures++) {
    const down = notSent('08001');
    expect((await pgfan.query({ sql: 'select 1' })).results).toMatchObject([
      down,
      down,
      down,
      { status: 'ok' },
    ]);
  }
  expect(await pgfan.metric('pgfan_servers_down')).toBe(1);

  await cluster.restart();
  expect(await statuses()).toEqual(['ok', 'ok', 'ok', 'ok']);
  expect(await pgfan.metric('pgfan_servers_down')).toBe(0);
  await nothingHeld(pgfan);
});

test.each(['prefer', 'disable'])(
  'a black hole is found by a few logins, the rest fail without one, and its end is noticed: sslmode=%s',
  async (sslmode) => {
    const proxy = await proxyTo();
    const lost = copies(200, `${proxy.dsn(db.name)}?sslmode=${sslmode}`, { pool: { connectTimeoutMs: 700 } });
    const pgfan = await serve({ connections: [healthy, ...lost] });
    proxy.stall();
    for (let round = 0; round < 3; round++) {
      const { results } = await pgfan.query({ sql: 'select 1' });
      expect(results).toMatchObject([{ status: 'ok' }, ...lost.map(() => notSent('08001'))]);
      expect(results.at(-1).error.message).toContain('timed out after 700 ms');
    }
    expect(proxy.totalConnections).toBeLessThan(30);

    proxy.resume();
    await eventually(async () =>
      expect((await pgfan.run('select 1', { targets: 't200' })).status).toBe('ok'),
    );
    await nothingHeld(pgfan);
  },
);

test('a black hole that swallows an open connection is ended by either deadline', async () => {
  const proxy = await proxyTo();
  const lost = copies(5, proxy.dsn(db.name), { pool: { reset: 'none' } });
  const pgfan = await serve({ connections: [...lost, healthy] });
  expect((await pgfan.query({ sql: 'select 1' })).status).toBe('ok');
  await nothingHeld(pgfan);
  proxy.stall();

  const sql = 'insert into t values (1)';
  const soon = { targetTimeoutMs: 100 };
  const results = await Promise.all([
    pgfan.run(sql, { targets: 't1', timeoutMs: 1000 }),
    pgfan.run(sql, { targets: 't2', ...soon }),
    pgfan.run(sql, { targets: 't3', ...soon, dryRun: true }),
    pgfan.run(sql, { targets: 't4', ...soon, settings: { lock_timeout: '1s' } }),
    pgfan.run(sql, { targets: 't5', ...soon, once: 'key' }),
    pgfan.run('select 1', { targets: 'healthy' }),
  ]);
  expect(results).toMatchObject([
    { status: 'unknown', sent: true, safeToRetry: false },
    { status: 'unknown', sent: true, safeToRetry: false },
    { status: 'timeout', sent: true, safeToRetry: true },
    { status: 'timeout', sent: false, safeToRetry: true },
    { status: 'timeout', sent: false, safeToRetry: true },
    { status: 'ok' },
  ]);
  await nothingHeld(pgfan);
  await eventually(() => expect(proxy.openConnections).toBe(0));
});

test('a server that freezes halfway through the login fails its own targets, and keeps no socket', async () => {
  const frozen = await startScriptedBackend([], { login: [(peer) => peer.send(frames.authenticationOk())] });
  onTestFinished(() => frozen.close());
  const pgfan = await serve({
    connections: [...copies(2, frozen.dsn, { pool: { connectTimeoutMs: 300 } }), healthy],
  });
  const { results } = await pgfan.query({ sql: 'select 1' });
  expect(results).toMatchObject([notSent('08001'), notSent('08001'), { status: 'ok' }]);
  await nothingHeld(pgfan);
  await eventually(() => expect(frozen.openConnections).toBe(0));
});

test.each(['prefer', 'disable'])(
  'one database whose logins hang on a lock costs the others on its server nothing: sslmode=%s',
  async (sslmode) => {
    const locked = await createDatabase();
    const holder = await directly(db.dsn);
    await holder.query(`begin; alter database ${locked.name} rename to ${locked.name}_locked`);
    const pgfan = await serve({
      connections: [
        { name: 'locked', dsn: `${locked.dsn}?sslmode=${sslmode}`, pool: { connectTimeoutMs: 1000 } },
        ...copies(2, `${db.dsn}?sslmode=${sslmode}`),
      ],
    });
    // Alone, so that no other login shows the server to be alive.
    expect(await pgfan.run('select 1', { targets: 'locked' })).toMatchObject(notSent('08001'));
    expect(statusesOf(await pgfan.query({ sql: 'select 1' }))).toEqual(['error', 'ok', 'ok']);

    await holder.query('rollback');
    await eventually(async () => expect((await pgfan.query({ sql: 'select 1' })).status).toBe('ok'));
    await nothingHeld(pgfan);
  },
);

test('a server that hangs up on every login is tried less and less often, by one login for all', async () => {
  let up = false;
  const server = await startScriptedBackend([answerAll(frames.commandComplete('SELECT 0'))], {
    login: [(peer) => (up ? acceptLogin(peer) : peer.socket.destroy())],
  });
  onTestFinished(() => server.close());
  const pgfan = await serve({ connections: copies(100, `${server.dsn}?sslmode=disable`) });
  expect((await pgfan.query({ sql: 'select' })).status).toBe('error');

  const [loginsBefore, startedAt] = [server.peers.length, performance.now()];
  expect(loginsBefore).toBeLessThan(30);
  for (let round = 0; round < 8; round++) expect((await pgfan.query({ sql: 'select' })).status).toBe('error');
  const longestPauses = (performance.now() - startedAt) / 200;
  expect(server.peers.length - loginsBefore).toBeLessThanOrEqual(4 + longestPauses);

  up = true;
  expect((await pgfan.query({ sql: 'select' })).status).toBe('ok');
  await nothingHeld(pgfan);
});
