// Children that die, signals, and what a service of several processes leaves behind.
import { execFileSync } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { request } from 'node:https';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { once } from 'node:events';
import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { readEvents } from '../support/api.js';
import { Certificates } from '../support/certificates.js';
import { gatesIn, jobsOf, openSession, problem } from '../support/jobs.js';
import { createDatabase } from '../support/postgres.js';
import { runPgfan, serveProcess, spawnPgfan, tempFolder } from '../support/process.js';
import { callerOnEach, childrenOf, isRunning } from '../support/processes.js';
import { findProgram } from '../support/programs.js';
import { startServiceProcess } from '../support/service-process.js';
import { eventually, jsonLines } from '../support/service.js';
import { errorOf, WireClient } from '../support/wire-client.js';

const db = await createDatabase('create schema t_1');
const connections = [{ name: 'db', dsn: db.dsn }];
const raise = (count: number, bytes = 1) =>
  `do $$ begin for n in 1..${count} loop raise notice '% %', n, repeat('x', ${bytes}); end loop; end $$`;

async function start(settings: object = {}) {
  const service = await startServiceProcess({ processes: 2, connections, ...settings }, { ownSession: true });
  onTestFinished(() => service.stop());
  return service;
}

test('a child that dies is replaced by one with every change, while the other serves', async () => {
  const service = await start();
  const { admin } = service;
  const [a, b] = await callerOnEach(service, 'db');
  const discover = { kind: 'schemas', sql: "select 't_1'" };
  await admin.call('PUT', '/v1/connections/shop', { dsn: db.dsn, discover });
  await admin.call('POST', '/v1/connections/shop/refresh');
  await admin.call('PATCH', '/v1/connections/shop.t_1', { notices: { client: 'off' } });
  const session = await openSession(a, { targets: 'db' });
  await session.run('set application_name = kept');
  await admin.call('PUT', '/v1/connections/held', { dsn: db.dsn });
  await admin.call('POST', '/v1/connections/held/pause');
  const counted = await b.metric('pgfan_fanouts_total');

  // The stopped child is handed a connection that it never reads.
  process.kill(a.pid, 'SIGSTOP');
  const during = Array.from({ length: 4 }, async () => (await fetch(`${service.url}/healthz`)).status);
  await Promise.any(during);
  process.kill(a.pid, 'SIGKILL');
  expect(await Promise.all(during)).toEqual([200, 200, 200, 200]);
  expect((await b.run('show application_name', { session: session.id })).rows).toEqual([['kept']]);

  await eventually(async () => expect(await b.metric('pgfan_processes')).toBe(2));
  expect(await b.metric('pgfan_process_restarts_total')).toBe(1);
  expect(await b.metric('pgfan_fanouts_total')).toBe(counted + 1);
  expect(service.log()).toContainEqual(
    expect.objectContaining({ level: 50, child: a.pid, cause: 'SIGKILL' }),
  );
  const fresh = (await callerOnEach(service, 'db')).find(({ pid }) => pid !== b.pid)!;
  expect(await fresh.run(raise(1), { targets: 'shop.t_1' })).toMatchObject({ status: 'ok', notices: [] });
  expect((await fresh.run('select 1', { targets: 'held', timeoutMs: 50 })).status).toBe('timeout');

  // A SIGTERM for one child lets its work finish.
  const gates = await gatesIn(db);
  const running = b.query({ targets: 'db', sql: gates.sql() });
  await gates.reached();
  process.kill(b.pid, 'SIGTERM');
  await eventually(async () =>
    expect((await fresh.call('GET', '/v1/activity')).body.activity).toHaveLength(2),
  );
  await gates.open();
  expect((await running).status).toBe('ok');
  await eventually(async () => expect(await fresh.metric('pgfan_process_restarts_total')).toBe(2));

  const children = childrenOf(service.pid);
  process.kill(service.pid, 'SIGKILL');
  await eventually(() => expect(children.filter(isRunning)).toEqual([]));
});

test('a SIGTERM for the whole group drains every process, and flushes the notices', async () => {
  const path = join(tempFolder(), 'notices.ndjson');
  const service = await start({ notices: { sinks: [{ type: 'file', path }] } });
  const [a, b] = await callerOnEach(service, 'db');
  const children = childrenOf(service.pid);
  const gates = await gatesIn(db);
  const tail = readEvents(await service.admin.open('GET', '/v1/notices'));
  const job = await jobsOf(b).submit({ sql: gates.sql(1) });
  const query = a.query({ sql: `${gates.sql(2)}; ${raise(2000)}` });
  const client = await WireClient.login(service.wirePort, 'db');
  await gates.reached(2);

  process.kill(-service.pid, 'SIGTERM');
  await eventually(async () =>
    expect(await b.call('GET', '/readyz')).toMatchObject(problem(503, 'shutting_down')),
  );
  expect(await client.value('select 1')).toBe('1');
  expect((await jobsOf(b).get(job)).status).toBe('running');
  await gates.open(1);
  expect(errorOf(await client.untilClosed())).toMatchObject({ C: '57P01' });
  await gates.open(2);
  expect((await query).status).toBe('ok');
  expect(await service.exited).toEqual([0, null]);
  expect(children.filter(isRunning)).toEqual([]);
  expect(await tail).toHaveLength(2000);
  expect(jsonLines(readFileSync(path, 'utf8'))).toHaveLength(2000);
  expect(service.log().filter(({ level }) => level > 30)).toEqual([]);
  expect(service.log().at(-1).msg).toBe('stopped');
});

test('a SIGTERM for the whole group is an ordinary stop while the children are starting too', async () => {
  const { child, exited } = spawnPgfan(['serve', `db=${db.dsn}`, '--processes', '2', '--port', '0'], {
    detached: true,
  });
  await eventually(() => expect(childrenOf(child.pid!)).toHaveLength(2));
  process.kill(-child.pid!, 'SIGTERM');
  expect(await exited).toMatchObject({ code: 0, stderr: expect.stringContaining('"stopped"') });
});

test.runIf(findProgram('prlimit'))(
  'a shortage of descriptors gives a 429, and does not end the primary',
  async () => {
    const service = await start();
    const [a, b] = await callerOnEach(service, 'db');
    const limitFiles = (pid: number, count: number) =>
      execFileSync('prlimit', ['--pid', String(pid), `--nofile=${count}:`]);
    const openFilesOf = (pid: number) => readdirSync(`/proc/${pid}/fd`).length;

    // The child has no descriptor for a socket to the primary.
    limitFiles(b.pid, 3);
    expect(await b.call('GET', '/v1/jobs')).toMatchObject(problem(429, 'queue_full'));
    limitFiles(b.pid, 1024);

    limitFiles(service.pid, openFilesOf(service.pid) + 30);
    await eventually(async () => {
      const tail = await service.admin.open('GET', '/v1/notices');
      expect(tail.destroy().statusCode).toBe(429);
    });

    limitFiles(service.pid, 3);
    process.kill(a.pid, 'SIGKILL');
    await eventually(() =>
      expect(service.log()).toContainEqual(
        expect.objectContaining({
          msg: 'a child process did not start',
          cause: expect.stringMatching(/EMFILE/),
        }),
      ),
    );
    limitFiles(service.pid, 1024);
    await eventually(() => expect(childrenOf(service.pid)).toHaveLength(2));
  },
);

test('a second signal cancels what runs in the children', async () => {
  const service = await start();
  const gates = await gatesIn(db);
  const query = service.admin.query({ sql: gates.sql() });
  await gates.reached();
  process.kill(-service.pid, 'SIGINT');
  await eventually(() => expect(service.log().at(-1).msg).toMatch(/draining/));
  process.kill(-service.pid, 'SIGINT');
  expect((await query).results).toMatchObject([{ status: 'canceled' }]);
  expect(await service.exited).toEqual([0, null]);
});

test('a child whose primary stands still keeps answering, and what it drops is counted and leaves a gap', async () => {
  const path = join(tempFolder(), 'notices.ndjson');
  const service = await start({ notices: { bufferBytes: '1MB', sinks: [{ type: 'file', path }] } });
  const [a] = await callerOnEach(service, 'db');
  await a.query({ sql: 'select 1' });
  process.kill(service.pid, 'SIGSTOP');
  let answeredAt = 0;
  const answer = await a.query({ sql: raise(4000, 1000), notices: { client: 'off' } }).finally(() => {
    answeredAt = Date.now();
    setTimeout(() => process.kill(service.pid, 'SIGCONT'), 5);
  });
  expect(answer.status).toBe('ok');
  await eventually(async () => {
    const lines = jsonLines(readFileSync(path, 'utf8'));
    const dropped = lines.reduce((sum, line) => sum + (line.dropped ?? 0), 0);
    expect(dropped).toBeGreaterThan(0);
    expect(lines.filter((line) => !line.dropped).length + dropped).toBe(4000);
    expect(lines.filter(({ dropped, time }) => !dropped && time > answeredAt)).toHaveLength(0);
    expect(new Set(lines.map(({ target }) => target))).toEqual(new Set(['db']));
    expect([
      await a.metric('pgfan_notices_received_total'),
      await a.metric('pgfan_notices_dropped_total'),
    ]).toEqual([4000, dropped]);
  });
});

test('a spool that three processes wrote is replayed by one', async () => {
  const dir = tempFolder();
  const sinkDb = await createDatabase();
  await db.query(`alter database ${sinkDb.name} allow_connections false`);
  const notices = { spool: { dir }, sinks: [{ type: 'postgres', dsn: sinkDb.dsn, table: 'notices' }] };
  const several = await start({ processes: 3, notices });
  for (const api of await callerOnEach(several, 'db', 3)) await api.query({ sql: raise(100) });
  await several.stop(20_000);
  await db.query(`alter database ${sinkDb.name} allow_connections true`);
  await start({ processes: 1, notices });
  await eventually(async () =>
    expect(await sinkDb.query('select count(*)::int from notices')).toEqual([{ count: 300 }]),
  );
});

test('both doors speak TLS on every child, and the temporary folder is removed', async () => {
  const certificates = new Certificates();
  onTestFinished(() => certificates.remove());
  const { certFile, keyFile, cert } = certificates.create('localhost', {
    altNames: 'IP:127.0.0.1,DNS:localhost',
  });
  const TMPDIR = tempFolder();
  const service = await serveProcess(
    {
      connections,
      http: { tls: { cert: certFile, key: keyFile } },
      wire: { port: 0, users: [{ name: 'app', password: 'pw' }] },
    },
    { env: { ...process.env, TMPDIR, PGFAN_PROCESSES: '2' } },
  );
  for (const path of ['/healthz', '/healthz', '/v1/connections']) {
    const [response] = await once(request(service.url + path, { ca: cert, agent: false }).end(), 'response');
    expect(response.resume().statusCode).toBe(200);
  }
  const port = service.serviceLog().find(({ url }) => url).wirePort;
  for (let turn = 0; turn < 2; turn++) {
    const client = new pg.Client({
      host: '127.0.0.1',
      port,
      user: 'app',
      password: 'pw',
      database: 'db',
      ssl: { ca: cert },
    });
    await client.connect();
    expect((await client.query('select 1 as one')).rows).toEqual([{ one: 1 }]);
    await client.end();
  }
  expect(readdirSync(TMPDIR)).toHaveLength(1);
  service.child.kill();
  expect(await service.exited).toMatchObject({ code: 0 });
  expect(readdirSync(TMPDIR)).toEqual([]);
});

test('a port in use, a bad number or a TMPDIR that is too long ends the command with one line', async () => {
  const taken = createServer().listen(0, '127.0.0.1');
  onTestFinished(() => void taken.close());
  await once(taken, 'listening');
  const { port } = taken.address() as { port: number };
  expect(await runPgfan(['serve', `db=${db.dsn}`, '--processes', '2', '--port', String(port)])).toMatchObject(
    { code: 2, stderr: expect.stringMatching(/^pgfan: cannot listen.*in use.*\n$/) },
  );
  const TMPDIR = join(tempFolder(), 'x'.repeat(100));
  mkdirSync(TMPDIR);
  expect(
    await runPgfan(['serve', `db=${db.dsn}`, '--processes', '2', '--port', '0'], { env: { TMPDIR } }),
  ).toMatchObject({ code: 2, stderr: expect.stringMatching(/set TMPDIR.*too long/) });
  expect(await runPgfan(['serve', '--processes', '0'])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('auto, or a whole number from 1'),
  });
});
