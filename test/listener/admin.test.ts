import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { createServer, type AddressInfo } from 'node:net';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { loadConfig } from '../../src/config/load.js';
import { Backend } from '../../src/connection/backend.js';
import type { Report } from '../../src/listener/admin/service.js';
import { DatabaseStats, NO_COUNTS, STATS_PERIOD_MS } from '../../src/listener/admin/stats.js';
import { TABLES } from '../../src/listener/admin/tables.js';
import { Certificates } from '../support/certificates.js';
import { jdbc } from '../support/jdbc.js';
import { PGBOUNCER, startPgBouncer } from '../support/pgbouncer.js';
import { createDatabase, queryOnce, sharedPostgres, startPostgres } from '../support/postgres.js';
import { serveProcess } from '../support/process.js';
import { findProgram } from '../support/programs.js';
import { eventually, serve } from '../support/service.js';
import { errorOf, rowsOf, send, typesOf, WireClient } from '../support/wire-client.js';
import { connectPg, output, program } from './login-support.js';

const PYTHON = '/usr/bin/python3';
const db = await createDatabase('create schema north; create schema south');
const users = [
  { name: 'postgres' },
  { name: 'ops', admin: true },
  { name: 'eu_ops', admin: true, targets: ['eu'] },
];
const connections = ['eu1', 'eu2', 'us1'].map((name) => ({
  name,
  dsn: db.dsn,
  groups: ['all', name.slice(0, 2)],
  pool: { max: 1 },
}));

async function adminAt(port: number, user = 'ops', more = {}) {
  const client = await connectPg(port, { user, database: 'pgfan', ...more });
  const run = async (sql: string) => (await client.query(sql)).rows;
  /** One column of a SHOW, by each row's first column. */
  const column = async (what: string, name: string) =>
    Object.fromEntries((await run(`show ${what}`)).map((row) => [Object.values(row)[0], row[name]]));
  const rowOf = async (what: string, database: string) =>
    (await run(`show ${what}`)).find((row) => row.database === database);
  return { client, run, column, rowOf };
}

async function listen(wire: object = {}, document: object = {}) {
  const served = await serve({ connections, wire: { port: 0, auth: 'trust', users, ...wire }, ...document });
  const port = served.service.wirePort!;
  const login = (database: string, parameters = {}) => WireClient.login(port, database, parameters);
  return { ...served, port, login, admin: (user?: string) => adminAt(port, user) };
}

test('shows a pinned client, its backend and who waits for it, while the pool is full', async () => {
  const { login, admin, run: overHttp, call } = await listen();
  const pinned = await login('eu1', { application_name: 'news' });
  const waiting = await login('eu1');
  const pid = Number(await pinned.value('listen news; select pg_backend_pid()'));
  const answer = waiting.value('select 7');
  const httpAnswer = overHttp('select 8', { targets: 'eu1' });
  const { run, rowOf, column } = await admin();
  await eventually(async () =>
    expect(await rowOf('pools', 'eu1')).toMatchObject({
      user: 'postgres',
      cl_active: 1,
      cl_waiting: 1,
      cl_pinned: 1,
      all_waiting: 2,
      sv_active: 1,
      sv_idle: 0,
    }),
  );
  const { maxwait, maxwait_us } = await rowOf('pools', 'eu1');
  expect(maxwait * 1e6 + maxwait_us).toBeGreaterThan(0);

  const [clients, servers] = [await run('show clients'), await run('show servers')];
  expect(clients).toMatchObject([
    { type: 'C', state: 'active', pin_reason: 'listen', application_name: 'news', link: servers[0].ptr },
    { database: 'eu1', state: 'waiting', pin_reason: null, link: '', port: waiting.socket.localPort },
    { database: 'pgfan', user: 'ops' },
  ]);
  const [{ client_port }] = await db.query('select client_port from pg_stat_activity where pid = $1', [pid]);
  expect(servers).toMatchObject([
    { type: 'S', state: 'active', remote_pid: pid, local_port: client_port, link: clients[0].ptr },
  ]);
  expect(Math.abs(Date.parse(clients[0].connect_time) - Date.now())).toBeLessThan(60_000);
  expect(await rowOf('databases', db.name)).toMatchObject({
    name: 'eu1',
    port: sharedPostgres().port,
    force_user: 'postgres',
    pool_size: 1,
    current_connections: 1,
  });
  expect(await column('lists', 'items')).toMatchObject({ databases: 3, used_clients: 3, used_servers: 1 });

  await call('POST', `/v1/activity/${clients[0].ptr}/cancel?all=true`);
  expect([await answer, (await httpAnswer).rows]).toEqual(['7', [[8]]]);
  await eventually(async () =>
    expect(await rowOf('pools', 'eu1')).toMatchObject({ cl_active: 1, sv_active: 0, sv_idle: 1 }),
  );
});

test('counts queries, transactions, bytes and time, also of groups and of clients that have left', async () => {
  const { login, admin } = await listen();
  const [client, other, group] = [await login('eu1'), await login('eu1'), await login('eu')];
  const { bytesRead, bytesWritten } = client.socket;
  const startedAt = performance.now();
  await client.rows('begin');
  await client.rows('select pg_sleep(0.05)');
  await client.rows('commit');
  for (const name of ['a', 'b'])
    await client.ask(send.parse(name, 'select 1'), send.bind(name), send.execute(), send.sync);
  const elapsedUs = (performance.now() - startedAt) * 1000;
  await group.rows('select 1');
  const expected = {
    total_xact_count: '3',
    total_query_count: '5',
    total_requests: '5',
    total_server_assignment_count: '3',
    total_received: String(client.socket.bytesWritten - bytesWritten),
    total_sent: String(client.socket.bytesRead - bytesRead),
  };
  const { rowOf, column } = await admin();
  const stats = await rowOf('stats', 'eu1');
  expect(stats).toMatchObject(expected);
  const times = [50_000, +stats.total_query_time, +stats.total_xact_time, elapsedUs];
  expect(times).toEqual(times.toSorted((a, b) => a - b));
  expect(+stats.avg_query_time).toBeCloseTo(stats.total_query_time / 5, -1);

  client.socket.destroy();
  await eventually(async () => expect((await rowOf('pools', 'eu1')).cl_active).toBe(1));
  expect(await rowOf('stats', 'eu1')).toMatchObject(expected);
  expect(await column('stats', 'total_query_count')).toEqual({ eu1: '5', eu2: '0', us1: '0', eu: '1' });

  await (await admin()).run('pause eu1');
  const answer = other.value('select 1');
  const waitedUs = await eventually(async () => {
    const { maxwait, maxwait_us } = await rowOf('pools', 'eu1');
    expect(maxwait * 1e6 + maxwait_us).toBeGreaterThan(20_000);
    return maxwait * 1e6 + maxwait_us;
  });
  await (await admin()).run('resume eu1');
  await answer;
  expect(+(await rowOf('stats', 'eu1')).total_wait_time).toBeGreaterThan(waitedUs);
});

test('times a query from before it is sent, though pgfan loses its core just after', async () => {
  const { login, admin } = await listen();
  const client = await login('eu1');
  await client.rows('begin');
  const { write } = Backend.prototype;
  const spy = vi.spyOn(Backend.prototype, 'write').mockImplementationOnce(function (this: Backend, bytes) {
    const isWritten = write.call(this, bytes);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200);
    return isWritten;
  });
  onTestFinished(() => spy.mockRestore());
  await client.rows('select pg_sleep(0.15)');
  expect(spy).toHaveBeenCalledOnce();
  expect(+(await (await admin()).rowOf('stats', 'eu1')).total_query_time).toBeGreaterThan(150_000);
});

test.each([
  ['a query', [send.query('select 1')]],
  ['a reduce', [send.query('with pgfan_each as (select 1) table pgfan_each')]],
  ['a Describe', [send.parse('', 'select 1'), send.describe('S'), send.sync]],
])("a group's client shows as waiting while %s lacks a backend", async (_, messages) => {
  const { login, admin } = await listen();
  const [holder, group, { rowOf }] = [await login('eu1'), await login('eu'), await admin()];
  await group.rows('select 1');
  await holder.rows('begin');
  const answer = group.ask(...messages);
  const waitedUs = await eventually(async () => {
    const { cl_waiting, maxwait, maxwait_us } = await rowOf('pools', 'eu');
    expect([cl_waiting, maxwait * 1e6 + maxwait_us > 50_000]).toEqual([1, true]);
    return maxwait * 1e6 + maxwait_us;
  });
  await holder.rows('commit');
  expect(errorOf(await answer)).toBeUndefined();
  expect(await rowOf('clients', 'eu')).toMatchObject({ state: 'active' });
  expect(+(await rowOf('stats', 'eu')).total_wait_time).toBeGreaterThan(waitedUs);
});

test('counts the bytes of a TLS client as those of any other', async () => {
  const certificates = new Certificates();
  onTestFinished(() => certificates.remove());
  const { certFile, keyFile } = certificates.create('pgfan');
  const { port, admin } = await listen({ tls: { cert: certFile, key: keyFile } });
  const { run, column } = await admin();
  const clients = [
    await connectPg(port, { user: 'postgres', database: 'eu1', ssl: { rejectUnauthorized: false } }),
    await connectPg(port, { user: 'postgres', database: 'eu2' }),
  ];
  for (const client of clients) await client.query("select repeat('x', 100000)");
  expect(await run('show clients')).toMatchObject([{}, { tls: expect.stringMatching(/^TLSv/) }, { tls: '' }]);
  for (const client of clients) await client.end();
  await eventually(async () => expect(await run('show clients')).toHaveLength(1));
  const [sent, received] = [await column('stats', 'total_sent'), await column('stats', 'total_received')];
  expect([sent.eu1, received.eu1]).toEqual([sent.eu2, received.eu2]);
  expect(+sent.eu1).toBeGreaterThan(100_000);
});

test('averages forget what is older than two periods, and a glob is forgotten with its last client', () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const stats = new DatabaseStats((name) => name === 'eu1');
  const meter: any = { counters: { ...NO_COUNTS, queries: 60 }, enter() {} };
  for (const name of ['eu1', 'eu*']) {
    stats.join(name, meter);
    stats.leave(name, meter);
  }
  expect(stats.databases).toEqual(['eu1']);
  vi.advanceTimersByTime(STATS_PERIOD_MS);
  expect(stats.report('eu1')).toMatchObject({ recent: { queries: 60 }, recentMs: STATS_PERIOD_MS });
  vi.advanceTimersByTime(STATS_PERIOD_MS);
  expect(stats.report('eu1')).toMatchObject({ total: { queries: 60 }, recent: { queries: 0 } });
  stats.close();
});

test('the reports of several processes add up', () => {
  const key = { database: 'eu1', role: 'app' };
  const reportOf = (waitMs: number, paused: boolean, queries: number, recentMs: number) => {
    const counters = { ...NO_COUNTS, queries, queryMs: 30 };
    return {
      databases: [{ name: 'eu1', poolSize: 4, serverBudget: 10, paused }],
      pools: [{ ...key, loggingIn: 1, waiting: 2 }],
      clients: [{ ...key, waitMs, cancels: 0 }],
      servers: [{ ...key, state: 'idle', cancels: 0 }],
      stats: [{ database: 'eu1', total: counters, recent: counters, recentMs }],
    } as Report;
  };
  const show = (name: string) => {
    const { columns, rows } = TABLES.get(name)!;
    const reports = [reportOf(2500, true, 10, 1000), reportOf(100, false, 20, 4000)];
    return [...rows(reports, undefined!)].map((row) =>
      Object.fromEntries(columns.map(({ name }, index) => [name, row[index]])),
    );
  };
  expect(show('POOLS')).toMatchObject([
    { cl_waiting: 2, sv_idle: 2, sv_login: 2, all_waiting: 4, maxwait: 2, maxwait_us: 500_000 },
  ]);
  expect(show('DATABASES')).toMatchObject([
    { pool_size: 8, max_connections: 10, current_connections: 2, paused: 0 },
  ]);
  expect(show('STATS')).toMatchObject([{ total_query_count: 30, avg_query_count: 15, avg_query_time: 2500 }]);
});

test('PAUSE waits for a transaction and can be canceled; RECONNECT replaces backends', async () => {
  const { login, admin } = await listen();
  const [client, pauser] = [await login('eu1'), await login('pgbouncer', { user: 'ops' })];
  const { run, column } = await admin();
  const pid = await client.value('begin; select pg_backend_pid()');
  const canceled = pauser.ask(send.query('PAUSE eu;'));
  await eventually(async () =>
    expect(await column('databases', 'paused')).toEqual({ eu1: 1, eu2: 1, us1: 0 }),
  );
  await pauser.cancel();
  expect(errorOf(await canceled)).toMatchObject({ C: '57014', H: 'The pause stays until RESUME.' });

  const paused = pauser.rows('pause');
  await eventually(async () => expect((await column('databases', 'paused')).us1).toBe(1));
  expect(await client.value('select pg_backend_pid(); commit')).toBe(pid);
  await paused;
  expect(await run('show servers')).toEqual([]);
  await run('resume "eu1"');
  expect(await column('databases', 'paused')).toEqual({ eu1: 0, eu2: 1, us1: 1 });
  await run('resume');
  expect(await column('databases', 'paused')).toEqual({ eu1: 0, eu2: 0, us1: 0 });

  const before = await client.value('begin; select pg_backend_pid()');
  await run('reconnect us1');
  expect(await run('show servers')).toMatchObject([{ close_needed: 0 }]);
  await run('reconnect');
  expect(await run('show servers')).toMatchObject([{ close_needed: 1 }]);
  await client.rows('commit');
  expect(await client.value('select pg_backend_pid()')).not.toBe(before);
});

test('an admin sees and acts on only its own targets, and others have no admin database', async () => {
  const { login, admin } = await listen();
  for (const name of ['eu1', 'us1', 'eu', 'all']) await (await login(name)).rows('select 1');
  const [everything, { run, column }] = [await admin(), await admin('eu_ops')];
  const databasesIn = async (what: string) =>
    (await run(`show ${what}`)).map((row) => row.name ?? row.database);
  expect(await databasesIn('clients')).toEqual(['eu1', 'eu', 'pgfan']);
  expect(await databasesIn('pools')).toEqual(['eu1', 'eu2', 'eu', 'pgfan']);
  expect(await databasesIn('stats')).toEqual(['eu1', 'eu2', 'eu']);
  for (const what of ['servers', 'databases']) expect(await databasesIn(what)).toEqual(['eu1', 'eu2']);
  expect((await column('lists', 'items')).used_servers).toBe(2);

  await expect(run('pause us1')).rejects.toMatchObject({
    code: '3D000',
    message: 'database "us1" does not exist',
  });
  await expect(run('reload')).rejects.toMatchObject({ code: '42501' });
  await run('pause');
  expect(await everything.column('databases', 'paused')).toEqual({ eu1: 1, eu2: 1, us1: 0 });
  await everything.run('pause');
  await run('resume all');
  expect(await everything.column('databases', 'paused')).toEqual({ eu1: 0, eu2: 0, us1: 1 });
  await expect(login('pgfan')).rejects.toMatchObject({ code: '3D000' });
});

test("an admin of one schema sees neither the others' backends nor their shared pool", async () => {
  const discover = { kind: 'schemas', sql: "select unnest(array['north', 'south'])" };
  const { login, admin, service } = await listen(
    { users: [...users, { name: 'north', admin: true, targets: ['shop.north'] }] },
    { connections: [{ name: 'shop', dsn: db.dsn, discover }] },
  );
  await service.gateway.fleet.whenReady();
  const clients = [await login('shop.north'), await login('shop.south')];
  for (const client of clients) await client.rows('begin');
  const [everything, north] = [await admin(), await admin('north')];
  expect(await north.column('pools', 'sv_active')).toEqual({ 'shop.north': 1, pgfan: 0 });
  expect(await everything.column('pools', 'sv_active')).toMatchObject({
    shop: 0,
    'shop.north': 1,
    'shop.south': 1,
  });
  await clients[0]!.rows('commit');
  await north.run('pause');
  expect(await everything.column('databases', 'paused')).toEqual({
    shop: 0,
    'shop.north': 1,
    'shop.south': 0,
  });
});

test('an admin gets in at wire.maxClients, and a connection wins the name', async () => {
  const { login } = await listen({ maxClients: 1 }, { connections: [{ name: 'pgfan', dsn: db.dsn }] });
  expect(await (await login('pgfan', { user: 'ops' })).value('select current_database()')).toBe(db.name);
  await expect(login('pgfan')).rejects.toMatchObject({ code: '53300' });
  expect(await (await login('pgbouncer', { user: 'ops' })).value('show version')).toMatch(/^pgfan \d/);
});

test("with passthrough, pgfan checks an admin's own password", async () => {
  const wire = { auth: 'passthrough', users: [{ name: 'ops', admin: true, password: 'right' }, users[0]] };
  const { port } = await listen(wire);
  for (const user of ['ops', 'postgres', 'nobody'])
    await expect(adminAt(port, user, { password: 'wrong' })).rejects.toMatchObject({ code: '28P01' });
  const { column } = await adminAt(port, 'ops', { password: 'right' });
  expect(await column('databases', 'force_user')).toEqual({ eu1: null, eu2: null, us1: null });
  expect(() => loadConfig({ document: { connections, wire: { ...wire, users } }, env: {} })).toThrow(
    'no server can check a login to the admin database',
  );
});

test('refuses what is no command, and goes on', async () => {
  const { login } = await listen();
  const client = await login('pgfan', { user: 'ops' });
  for (const [sql, code] of Object.entries({
    'select 1': '42601',
    'show tables': '42601',
    'pause eu1 eu2': '42601',
    'pause "eu1': '42601',
    'pause eu1--old': '42601',
    'pause ""': '3D000',
    'pause eu1; nonsense': '42601',
    'reload eu1': '42601',
    reload: '0A000',
    'set max_client_conn = 5': '0A000',
    [`pause ${'x'.repeat(20_000)}`]: '54000',
  }))
    await expect(client.rows(sql), sql.slice(0, 40)).rejects.toMatchObject({ code });
  expect(typesOf(await client.ask(send.parse('', 'drop'), send.bind(), send.execute(), send.sync))).toBe(
    'EZ',
  );
  expect(typesOf(await client.ask(send.query('; -- ping')))).toBe('IZ');

  const inBatches = [
    send.parse('', '/* tool */ Show Databases;'),
    send.bind(),
    send.execute('', 2),
    send.execute('', 2),
  ];
  const replies = await client.ask(...inBatches, send.sync);
  expect(typesOf(replies)).toBe('12DDsDCZ');
  expect(rowsOf(replies).map((row) => row[11])).toEqual(['0', '0', '0']);
});

test('RELOAD reports a bad file and what needs a restart, and every command is audited', async () => {
  const wire = { port: 0, auth: 'trust', users };
  const { save, serviceLog } = await serveProcess({ connections, wire });
  const { wirePort } = serviceLog().find((line) => line.wirePort);
  const [{ client, run, column }, demoted] = [await adminAt(wirePort), await adminAt(wirePort, 'eu_ops')];
  const pinned = await WireClient.login(wirePort, 'us1');
  await pinned.rows('listen news');

  save({ connections: [{ name: 'eu1' }], wire });
  await expect(run('reload')).rejects.toMatchObject({
    code: 'F0000',
    message: expect.stringContaining('dsn'),
  });
  save({
    connections: connections.slice(0, 1),
    wire: { ...wire, maxClients: 9, users: users.with(2, { name: 'eu_ops' }) },
  });
  const [ended, warned] = [once(demoted.client, 'error'), once(client, 'notice')];
  await run('reload');
  expect(await warned).toMatchObject([{ message: 'these settings have changed, but need a restart: wire' }]);
  expect(await ended).toMatchObject([{ code: '28000' }]);
  expect(await column('databases', 'paused')).toEqual({ eu1: 0 });
  expect(await run('show servers')).toMatchObject([{ database: 'us1', state: 'active' }]);
  await run('pause eu1; resume');
  await run("alter role ops password 'hunter2'").catch(() => undefined);

  await eventually(() =>
    expect(serviceLog().filter(({ audit }) => audit === 'command')).toMatchObject([
      { caller: 'wire/ops', command: 'RELOAD', status: 'error', code: 'F0000' },
      { command: 'RELOAD', status: 'ok' },
      { command: 'SHOW DATABASES', status: 'ok' },
      { command: 'SHOW SERVERS' },
      { command: 'PAUSE', name: 'eu1', status: 'ok' },
      { command: 'RESUME' },
      { status: 'error', code: '42601' },
    ]),
  );
  expect(JSON.stringify(serviceLog())).not.toContain('hunter2');
});

describe('real programs', () => {
  const dsnAt = (port: number) => `postgres://ops@127.0.0.1:${port}/pgbouncer`;

  test('psycopg and asyncpg, which use transactions, prepared statements and binary values', async ({
    skip,
  }) => {
    skip(spawnSync(PYTHON, ['-c', 'import psycopg, asyncpg']).status !== 0, 'psycopg or asyncpg is missing');
    const script = `
import asyncio, sys, asyncpg, psycopg
with psycopg.connect(sys.argv[1]) as connection:
    for _ in range(7):
        rows = connection.execute("show databases", binary=True).fetchall()
    connection.rollback()
    print(rows[0][0], rows[0][5])
async def main():
    connection = await asyncpg.connect(sys.argv[1])
    await connection.execute("pause eu1")
    print((await connection.fetchrow("show databases"))["paused"], (await connection.fetchrow("show stats"))["total_sent"])
asyncio.run(main())`;
    expect(await output(PYTHON, '-c', script, dsnAt((await listen()).port))).toBe('eu1 1\n1 0');
  });

  test('JDBC', async (context) => {
    const body = `Connection c = DriverManager.getConnection(url);
      c.setAutoCommit(false);
      PreparedStatement show = c.prepareStatement("show databases");
      show.setFetchSize(2);
      int sum = 0;
      for (int i = 0; i < 7; i++) for (ResultSet rows = show.executeQuery(); rows.next();) sum += rows.getInt("pool_size");
      c.commit();
      System.out.print(sum + " " + c.isValid(5));`;
    expect(await jdbc(context)(body, dsnAt((await listen()).port))).toEqual(['21 true']);
  });

  test("the columns start with PgBouncer 1.18's", async ({ skip }) => {
    skip(
      !PGBOUNCER || !(await output(PGBOUNCER, '--version')).includes(' 1.18.'),
      'PgBouncer 1.18 is not installed',
    );
    const pgbouncer = await startPgBouncer();
    onTestFinished(pgbouncer.stop);
    const theirs = await connectPg(pgbouncer.port, { user: 'pgbouncer', database: 'pgbouncer' });
    const { client: ours } = await (await listen()).admin();
    for (const what of ['pools', 'clients', 'servers', 'databases', 'stats', 'lists', 'version']) {
      const namesFrom = async (client) => (await client.query(`show ${what}`)).fields.map(({ name }) => name);
      const expected = await namesFrom(theirs);
      expect((await namesFrom(ours)).slice(0, expected.length)).toEqual(expected);
    }
  });

  test("Debian's prometheus-pgbouncer-exporter", async ({ skip }) => {
    const path = findProgram('prometheus-pgbouncer-exporter');
    skip(!path, 'prometheus-pgbouncer-exporter is not installed');
    const { port, login } = await listen();
    const [holder, waiting] = [await login('eu1'), await login('eu1')];
    await holder.rows('begin');
    waiting.write(send.query('select 1'));

    const probe = createServer().listen(0, '127.0.0.1');
    await once(probe, 'listening');
    const { port: ownPort } = probe.address() as AddressInfo;
    await once(probe.close(), 'close');
    const flags = `--host 127.0.0.1 --port ${ownPort} --pgbouncer-host 127.0.0.1 --pgbouncer-port ${port} --pgbouncer-user ops`;
    const exporter = spawn(path!, flags.split(' '), { stdio: 'ignore' });
    onTestFinished(() => void exporter.kill());
    const page = await eventually(async () => (await fetch(`http://127.0.0.1:${ownPort}/metrics`)).text());
    expect(page.split('\n')).toEqual(
      expect.arrayContaining([
        'pgbouncer_requests_total{database="eu1"} 1.0',
        'pgbouncer_active_clients{database="eu1",user="postgres"} 1.0',
        'pgbouncer_waiting_clients{database="eu1",user="postgres"} 1.0',
        'pgbouncer_used_servers 1.0',
        'pgbouncer_databases 3.0',
        `pgbouncer_pool_size{database="${db.name}"} 1.0`,
      ]),
    );
  });

  test('pgbench in its three modes fails no transaction through PAUSE, a restart and RESUME', async (context) => {
    const [pgbench, psql] = [program('pgbench', context), program('psql', context)];
    const cluster = await startPostgres();
    onTestFinished(() => cluster.destroy());
    await pgbench('-i', '-q', cluster.dsn());
    const { port, admin } = await listen(
      {},
      { connections: [{ name: 'db', dsn: cluster.dsn(), pool: { max: 4, settings: 'follow' } }] },
    );
    const { run } = await admin();
    const command = async (sql: string) => (await psql('-Xc', sql, dsnAt(port))).stdout;
    const waitingClients = async () => (await run('show clients')).filter(({ state }) => state === 'waiting');

    // Every transaction updates the one branch, so its lock holds them until all clients have begun.
    // The advisory lock holds them again after 40 transactions, when none can have finished its 50.
    const gate = await connectPg(cluster.port, { user: 'postgres', database: 'postgres' });
    await gate.query(`
      create function hold() returns trigger language plpgsql as $$ begin
        perform pg_advisory_xact_lock_shared(1) from pgbench_history having count(*) >= 40;
        return new;
      end $$;
      create trigger hold before insert on pgbench_history for each row execute function hold();
      select pg_advisory_lock(1)`);
    await gate.query('begin; select from pgbench_branches for update');
    const runs = ['simple', 'extended', 'prepared'].map((mode) =>
      pgbench('-n', '-c6', '-t50', '-M', mode, `postgres://postgres@127.0.0.1:${port}/db`),
    );
    await eventually(async () => expect(await waitingClients()).toHaveLength(14));
    await gate.query('commit');
    await eventually(async () => expect((await gate.query('table pgbench_history')).rowCount).toBe(40));

    const paused = command('pause');
    await eventually(async () => expect(await run('show databases')).toMatchObject([{ paused: 1 }]));
    await gate.query('select pg_advisory_unlock(1)');
    expect(await paused).toBe('PAUSE\n');
    await eventually(async () => expect(await waitingClients()).toHaveLength(18));
    await cluster.restart();
    expect(await command('resume')).toBe('RESUME\n');

    for (const { stdout, stderr } of await Promise.all(runs)) {
      expect(stdout).toContain('processed: 300/300');
      expect(stderr).not.toMatch(/error|abort/i);
    }
    const [{ count, total, balance }] = await queryOnce(
      cluster.dsn(),
      'select count(*)::int, sum(delta) as total, (select sum(abalance) from pgbench_accounts) as balance from pgbench_history',
    );
    expect([count, balance]).toEqual([900, total]);
  }, 120_000);
});
