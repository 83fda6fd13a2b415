import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeEach, expect, onTestFinished, test } from 'vitest';
import { directly, nothingHeld } from '../faults/support.js';
import { queryOnce, startPostgres } from '../support/postgres.js';
import { acceptLogin, answerAll, frames, startScriptedBackend } from '../support/scripted-backend.js';
import { copies, eventually, serve } from '../support/service.js';

const cluster = await startPostgres({ settings: { max_connections: '20', autovacuum: 'off' } });
afterAll(() => cluster.destroy());
const admin = (sql: string) => queryOnce(cluster.dsn(), sql);
await admin('create role app login');

const dsn = cluster.dsn().replace('postgres@', 'app@');
const capped = (maxConnections: number) => [{ host: cluster.host, port: cluster.port, maxConnections }];
const OURS = `from pg_stat_activity where usename = 'app'`;
const countOurs = async (condition = 'true') => (await admin(`select ${OURS} and ${condition}`)).length;
const WAIT = 'select pg_advisory_xact_lock_shared(1)';
const WAITING = `wait_event = 'advisory'`;

/** The server itself then refuses a login over the cap, however briefly that would last. */
const enforce = (cap: number) => admin(`alter role app connection limit ${cap}`);

async function blockWaits() {
  const holder = await directly(cluster.dsn());
  await holder.query('select pg_advisory_lock(1)');
  return () => holder.query('select pg_advisory_unlock(1)');
}

/** Databases that share template1's files, and so are only for reading. Copies would write a gigabyte. */
async function addDatabases(names: string[]) {
  const added = await queryOnce(
    cluster.dsn(),
    `insert into pg_database
     select copy.* from pg_database template, unnest($1::text[]) with ordinality as each (name, n),
       jsonb_populate_record(template, jsonb_build_object('oid', 900000 + n, 'datname', name)) as copy
     where template.datname = 'template1' returning oid`,
    [names],
  );
  for (const { oid } of added) symlinkSync('1', join(cluster.dataDir, 'base', String(oid)));
}

beforeEach(() => eventually(async () => expect(await countOurs()).toBe(0)));

test('120 databases go through max_connections = 20, for three callers at once, on half of it', async () => {
  const names = Array.from({ length: 120 }, (_, index) => `tenant${String(index).padStart(3, '0')}`);
  await addDatabases(names);
  await enforce(10);
  const discover = { sql: `select datname from pg_database where datname like 'tenant%'` };
  const pgfan = await serve({ connections: [{ name: 'all', dsn, discover }] });
  await pgfan.service.gateway.fleet.whenReady();

  const sql = `select current_database(), (select count(*)::int ${OURS})`;
  for (const { results } of await Promise.all([1, 2, 3].map(() => pgfan.query({ sql })))) {
    expect(results.map(({ rows, error }) => error ?? rows[0][0])).toEqual(names);
    expect(Math.max(...results.map(({ rows }) => rows[0][1]))).toBeLessThanOrEqual(10);
  }
  await nothingHeld(pgfan);
}, 120_000);

test.each([
  ['half of max_connections by default', [], 10],
  ['what servers[].maxConnections says', capped(3), 3],
  ['more than half if that is asked for', capped(13), 13],
])('the pools of a server together use %s', async (_name, servers, cap) => {
  await enforce(cap);
  const unblock = await blockWaits();
  const pgfan = await serve({ connections: copies(25, dsn), servers });
  // One query alone would stop at four fifths of the budget.
  const answers = [pgfan.query({ sql: WAIT }), pgfan.query({ sql: WAIT })];
  await eventually(async () => expect(await countOurs(WAITING)).toBe(cap));
  expect(await pgfan.metric('pgfan_pool_waiting')).toBe(50 - cap);
  await unblock();
  for (const answer of answers) expect((await answer).status).toBe('ok');
  await nothingHeld(pgfan);
});

test('room is made by closing the backend that has been idle longest', async () => {
  await enforce(2);
  const pgfan = await serve({ connections: copies(3, dsn), servers: capped(2) });
  const pids = [];
  for (const targets of ['t1', 't2', 't1', 't3', 't1']) {
    const { status, pid } = await pgfan.run('select', { targets });
    expect(status).toBe('ok');
    pids.push(pid);
    await nothingHeld(pgfan);
  }
  expect([pids[2], pids[4]]).toEqual([pids[0], pids[0]]);
  expect(await admin(`select pid ${OURS} order by backend_start`)).toEqual([
    { pid: pids[0] },
    { pid: pids[3] },
  ]);
});

test('a canceled backend keeps its place until the server has let it go', async () => {
  await enforce(2);
  const pgfan = await serve({ connections: copies(12, dsn), servers: capped(2) });
  const { results } = await pgfan.query({ sql: 'select pg_sleep(60)', targetTimeoutMs: 20 });
  expect(results.map(({ status, error }) => `${status} ${error.code}`)).toEqual(
    Array(12).fill('timeout 57014'),
  );
  await nothingHeld(pgfan);
});

test('a deadline takes a target out of the wait for its server', async () => {
  await enforce(1);
  const unblock = await blockWaits();
  const pgfan = await serve({ connections: copies(3, dsn), servers: capped(1) });
  const first = pgfan.run(WAIT, { targets: 't1' });
  await eventually(async () => expect(await countOurs(WAITING)).toBe(1));
  const { results } = await pgfan.query({ sql: 'select', timeoutMs: 50 });
  expect(results).toMatchObject(Array(3).fill({ status: 'timeout', sent: false, safeToRetry: true }));
  await unblock();
  expect(await first).toMatchObject({ status: 'ok' });
  await nothingHeld(pgfan);
});

test('jobs and sessions together leave a share of the budget to queries', async () => {
  await enforce(5);
  const unblock = await blockWaits();
  const pgfan = await serve({ connections: copies(8, dsn), servers: capped(5) });
  const tooLarge = await pgfan.call('POST', '/v1/sessions', { targets: ['t1', 't2', 't3', 't4', 't5'] });
  expect(tooLarge).toMatchObject({
    status: 429,
    body: { detail: expect.stringContaining('maxConnections') },
  });

  const session = (await pgfan.call('POST', '/v1/sessions', { targets: ['t1', 't2'] })).body;
  const job = (await pgfan.call('POST', '/v1/jobs', { targets: '*', sql: WAIT, priority: 9 })).body;
  await eventually(async () => expect(await countOurs(WAITING)).toBe(2));
  expect((await pgfan.query({ sql: 'select' })).status).toBe('ok');
  expect(await countOurs(WAITING)).toBe(2);

  await pgfan.call('DELETE', `/v1/sessions/${session.id}`);
  await eventually(async () => expect(await countOurs(WAITING)).toBe(4));
  expect((await pgfan.query({ sql: 'select' })).status).toBe('ok');
  await unblock();
  await eventually(async () =>
    expect((await pgfan.call('GET', `/v1/jobs/${job.id}`)).body.status).toBe('ok'),
  );
  await pgfan.call('DELETE', `/v1/jobs/${job.id}`);
  await nothingHeld(pgfan);
});

test('logins start eight at a time, and slow ones make way for the next eight', async () => {
  const arrivals: number[] = [];
  let admitAll!: () => void;
  const admitted = new Promise<void>((resolve) => (admitAll = resolve));
  const server = await startScriptedBackend([answerAll(frames.commandComplete('SELECT 0'))], {
    login: [() => arrivals.push(performance.now()), () => admitted, acceptLogin],
  });
  onTestFinished(() => server.close());
  const pgfan = await serve({
    connections: copies(40, server.dsn),
    servers: [{ host: server.host, port: server.port, maxConnections: 40 }],
  });
  const askedAt = performance.now();
  const answer = pgfan.query({ sql: 'select' });
  await eventually(() => expect(arrivals.length).toBeGreaterThanOrEqual(16));
  admitAll();
  expect(arrivals[8]! - askedAt).toBeGreaterThan(900);
  expect((await answer).status).toBe('ok');
  await nothingHeld(pgfan);
});
