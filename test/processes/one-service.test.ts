// With several processes, whichever gets a request gives what a single process would.
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import { eventsOf, readEvents } from '../support/api.js';
import { gatesIn, jobsOf, openSession, problem } from '../support/jobs.js';
import { newJournal } from '../support/journal.js';
import { createDatabase } from '../support/postgres.js';
import { callerOnEach, childrenOf } from '../support/processes.js';
import { startServiceProcess, tokenOf } from '../support/service-process.js';
import { eventually, jsonLines } from '../support/service.js';
import { errorOf, rowsOf, send, WireClient } from '../support/wire-client.js';

const db = await createDatabase(
  'create table parcel (kg int); create table crate (kg int); create schema t_1',
);
const folder = mkdtempSync(join(tmpdir(), 'pgfan-test-'));
const logFile = join(folder, 'notices.ndjson');
const MAX_CLIENTS = 4;
const connections = [
  { name: 'db', dsn: db.dsn },
  {
    name: 'shop',
    dsn: db.dsn,
    discover: { kind: 'schemas', sql: "select nspname from pg_namespace where nspname like 't\\_%'" },
  },
];
const service = await startServiceProcess({
  processes: 2,
  connections,
  journal: await newJournal(),
  limits: { requestBytes: '1MB' },
  notices: { sinks: [{ type: 'file', path: logFile }] },
  wire: { port: 0, auth: 'trust', maxClients: MAX_CLIENTS, users: [{ name: 'postgres', admin: true }] },
});
afterAll(async () => {
  expect(service.strayOutput()).toBe('');
  expect(service.log().filter(({ level, msg }) => level >= 50 && !/not reloaded/.test(msg))).toEqual([]);
  await service.stop();
  rmSync(folder, { recursive: true });
});
const [a, b] = await callerOnEach(service, 'db');
const onDb = { targets: 'db' };
const valueOn = async (api: typeof a, sql: string, targets = 'db') =>
  (await api.run(sql, { targets })).rows?.[0][0];
const login = (database = 'db') => WireClient.login(service.wirePort, database);
const raise = (count: number, text: string, level = 'notice') =>
  `do $$ begin for n in 1..${count} loop raise ${level} '${text} %', n; end loop; end $$`;

test('two children serve, and the start is logged once', () => {
  expect(childrenOf(service.pid).sort()).toEqual([a.pid, b.pid].sort());
  expect(service.log().filter(({ url }) => url)).toHaveLength(1);
});

describe("the primary's work", () => {
  test('a session keeps its transaction across children, also with a large body', async () => {
    const session = await openSession(a, onDb);
    await a.run('begin; insert into parcel values (7)', { session: session.id });
    const padded = `select sum(kg)::int from parcel -- ${'x'.repeat(100_000)}`;
    expect((await b.run(padded, { session: session.id })).rows).toEqual([[7]]);
    expect((await b.call('DELETE', session.path)).status).toBe(204);
    expect(await valueOn(a, 'select count(*)::int from parcel')).toBe(0);
  });

  test('a job is found, and its key is known, on the other child', async () => {
    const once = { headers: { 'idempotency-key': 'k1' } };
    const id = await jobsOf(a).submit({ ...onDb, sql: 'select 41 + 1' }, once);
    expect(await jobsOf(b).submit({ ...onDb, sql: 'select 41 + 1' }, once)).toBe(id);
    expect(await jobsOf(b).results(id)).toMatchObject([{ rows: [[42]] }]);
    expect(await b.metric('pgfan_replicas')).toBe(1);
  });

  test('a named queue holds for the whole service', async () => {
    const gates = await gatesIn(db);
    const queued = { ...onDb, sql: gates.sql(), queue: { name: 'q', concurrency: 1 } };
    const answers = Promise.all([a.query(queued), b.query(queued)]);
    await eventually(async () => expect(await service.admin.metric('pgfan_queued_targets')).toBe(1));
    await gates.reached(1);
    await gates.open();
    expect(await answers).toMatchObject([{ status: 'ok' }, { status: 'ok' }]);
  });

  test('an atomic query and an atomic load reach the journal', async () => {
    expect((await a.query({ ...onDb, sql: 'select 1', atomic: true })).atomic.outcome).toBe('committed');
    const loaded = await b.call('POST', '/v1/load?targets=db&table=crate&atomic=true', 'kg\n1\n');
    expect(loaded.body).toMatchObject({ status: 'ok', atomic: { outcome: 'committed' } });
  });

  test('refusals come as they do from one process', async () => {
    expect(await a.call('GET', '/v1/nothing')).toMatchObject(problem(404, 'not_found'));
    expect(await a.call('GET', '/v1/query')).toMatchObject(problem(405, 'method_not_allowed'));
    expect(await a.call('POST', '/v1/query', 'null')).toMatchObject(problem(400, 'invalid_request'));
    const stranger = { headers: { authorization: 'Bearer no' } };
    expect(await a.call('GET', '/v1/jobs', undefined, stranger)).toMatchObject(problem(401, 'unauthorized'));
    for (const path of ['/v1/jobs', '/v1/query'])
      expect(await service.admin.call('POST', path, Buffer.alloc(8_000_000, ' '))).toMatchObject(
        problem(413, 'request_too_large'),
      );
  });

  test('a caller who hangs up has its query canceled in the primary', async () => {
    const gates = await gatesIn(db);
    const stream = await service.admin.openStream({
      ...onDb,
      sql: gates.sql(),
      queue: { name: 'q', concurrency: 1 },
    });
    await gates.reached(1);
    stream.destroy();
    await gates.reached(0);
    await eventually(async () => expect((await a.call('GET', '/v1/activity')).body.activity).toEqual([]));
  });
});

describe("a child's work", () => {
  test.each(['activity', 'queries'])('the other child lists it, and cancels it through %s', async (route) => {
    const gates = await gatesIn(db);
    const events = readEvents(await a.openStream({ ...onDb, sql: gates.sql() }));
    await gates.reached();
    const { activity } = (await b.call('GET', '/v1/activity?blockers=true')).body;
    expect(activity).toMatchObject([
      { kind: 'query', running: [{ target: 'db', waitEvent: 'Lock:advisory' }] },
    ]);
    const path = `/v1/${route}/${activity[0].id}/cancel`;
    expect((await service.writer.call('GET', '/v1/activity')).body.activity).toEqual([]);
    expect(await service.writer.call('POST', path)).toMatchObject(problem(404, 'unknown_query'));
    expect((await b.call('POST', path)).status).toBe(204);
    expect(await events).toContainEqual(expect.objectContaining({ target: 'db', status: 'canceled' }));
  });

  test("a CancelRequest reaches its client's child", async () => {
    const gates = await gatesIn(db);
    const client = await login();
    // Connections go to the children in turns, so one of these cancels goes to the other.
    for (let turn = 0; turn < 2; turn++) {
      const answer = client.ask(send.query(gates.sql()));
      await gates.reached();
      await client.cancel();
      expect(errorOf(await answer)).toMatchObject({ C: '57014' });
      await gates.reached(0);
    }
  });

  test('wire.maxClients counts the clients of all children', async () => {
    await eventually(async () => expect(await a.metric('pgfan_wire_clients')).toBe(0));
    const clients = [];
    while (clients.length < MAX_CLIENTS) clients.push(await login());
    expect(new Set(clients.map(({ key }) => key.readInt32BE())).size).toBe(MAX_CLIENTS);
    for (let turn = 0; turn < 2; turn++) await expect(login()).rejects.toMatchObject({ code: '53300' });
    expect(await (await login('pgfan')).rows('show clients')).toHaveLength(MAX_CLIENTS + 1);
    for (const { socket } of clients.slice(0, 2)) socket.destroy();
    await eventually(() => login());
  });
});

describe('changes', () => {
  test('a connection that is added, changed or dropped is so on both children at once', async () => {
    const path = '/v1/connections/extra';
    await a.call('PUT', path, { dsn: db.dsn });
    for (const api of [a, b]) expect(await valueOn(api, 'select 1', 'extra')).toBe(1);
    expect((await a.call('GET', path)).body.pool.open).toBe(2);
    await a.call('PATCH', path, { notices: { client: 'warning' } });
    for (const api of [a, b])
      expect((await api.run(raise(1, 'quiet'), { targets: 'extra' })).notices).toEqual([]);
    const before = await valueOn(b, 'select pg_backend_pid()', 'extra');
    await a.call('POST', `${path}/reconnect`);
    expect(await valueOn(b, 'select pg_backend_pid()', 'extra')).not.toBe(before);
    await b.call('DELETE', path);
    for (const api of [a, b])
      expect(await api.call('POST', '/v1/query', { targets: 'extra', sql: 'select 1' })).toMatchObject(
        problem(404, 'unknown_target'),
      );
  });

  test('a refresh gives both children the new list', async () => {
    await db.query('create schema t_2');
    await a.call('POST', '/v1/connections/shop/refresh');
    for (const api of [a, b]) expect(await valueOn(api, 'select current_schema', 'shop.t_2')).toBe('t_2');
  });

  test('a pause waits for the work of every child, names it, and holds new work', async () => {
    const gates = await gatesIn(db);
    const running = a.query({ ...onDb, sql: gates.sql() });
    await gates.reached();
    const refused = await b.call('POST', '/v1/connections/db/pause?timeoutMs=50');
    expect(refused).toMatchObject(problem(409, 'connection_busy'));
    await gates.open();
    expect(refused.body.detail).toContain((await running).id);
    expect((await b.call('POST', '/v1/connections/db/pause')).body.pool.open).toBe(0);
    const held = Promise.all([a, b].map((api) => valueOn(api, 'select 1')));
    await eventually(async () =>
      expect((await service.admin.call('GET', '/v1/connections/db')).body.pool.waiting).toBe(2),
    );
    await (await login('pgfan')).rows('resume db');
    expect(await held).toEqual([1, 1]);
  });

  test('RELOAD has reached both children when it answers, and a bad file changes nothing', async () => {
    const admin = await login('pgfan');
    onTestFinished(() => service.save({}));
    service.save({ connections: [{ name: 'db' }] });
    await expect(admin.rows('reload')).rejects.toMatchObject({ code: 'F0000' });
    const tokens = ['admin', 'writer'].map((name) => ({
      name,
      access: name === 'admin' ? name : 'write',
      token: tokenOf(name),
    }));
    service.save({ connections: [...connections, { name: 'more', dsn: db.dsn }], auth: { tokens } });
    await admin.rows('reload');
    const asReader = { headers: { authorization: `Bearer ${tokenOf('reader')}` } };
    for (const api of [a, b]) {
      expect(await valueOn(api, 'select 1', 'more')).toBe(1);
      expect((await api.call('POST', '/v1/query', { ...onDb, sql: 'select 1' }, asReader)).status).toBe(401);
    }
  });

  test("a new default is in force in the other child's next query", async () => {
    const client = await login();
    for (let megabytes = 5; megabytes < 11; megabytes++) {
      const alter = `alter database ${db.name} set work_mem = '${megabytes}MB'`;
      if (megabytes % 3 === 0) await client.rows(alter);
      else await [a, b][megabytes % 2].run(alter, onDb);
      expect(await Promise.all([a, b].map((api) => valueOn(api, 'show work_mem')))).toEqual([
        `${megabytes}MB`,
        `${megabytes}MB`,
      ]);
    }
  });

  test('a renamed type has its new name on the other child', async () => {
    await a.run("create type mood as enum ('calm')", onDb);
    expect((await b.run("select 'calm'::mood", onDb)).columns[0].type).toBe('mood');
    await a.run('alter type mood rename to temper', onDb);
    expect((await b.run("select 'calm'::temper", onDb)).columns[0].type).toBe('temper');
  });

  test("DROP DATABASE is not refused for the other child's idle backend", async () => {
    const doomed = await createDatabase();
    await a.call('PUT', '/v1/connections/doomed', { dsn: doomed.dsn });
    await valueOn(b, 'select 1', 'doomed');
    expect(await a.run(`drop database ${doomed.name}`, { ...onDb, transaction: false })).toMatchObject({
      status: 'ok',
    });
  });

  test("a role's only connection moves to the child that needs it", async () => {
    await db.query(`create role ${db.name} login connection limit 1`);
    await a.call('PUT', '/v1/connections/limited', { dsn: db.dsn.replace('//postgres', `//${db.name}`) });
    for (const api of [a, b, a]) expect(await valueOn(api, 'select current_user', 'limited')).toBe(db.name);
  });
});

describe('notices and metrics', () => {
  test('every notice of both children is in the log and the tail once, in whole lines, and is counted', async () => {
    const tail = await service.admin.open('GET', '/v1/notices?targets=db');
    const received = await a.metric('pgfan_notices_received_total');
    const storm = (api: typeof a, text: string) =>
      api.query({ ...onDb, sql: raise(3000, text.repeat(200)), label: text, notices: { client: 'off' } });
    await Promise.all([storm(a, 'a'), storm(b, 'b')]);
    await a.run(raise(5, 'unlogged'), { ...onDb, notices: { log: 'off' } });

    const page = (await b.call('GET', '/metrics')).text;
    const [all, ...parts] = [
      'received_total',
      'filtered_total',
      'written_total',
      'dropped_total',
      'pending',
    ].map((name) => Number(new RegExp(`^pgfan_notices_${name}\\S* (\\d+)`, 'm').exec(page)![1]));
    expect(all).toBe(received + 6005);
    expect(parts.reduce((sum, each) => sum + each)).toBe(all);

    const tailed = [];
    for await (const line of eventsOf(tail)) if (tailed.push(line) === 6000) break;
    tail.destroy();
    await eventually(async () => expect(await a.metric('pgfan_notices_pending')).toBe(0));
    for (const lines of [tailed, jsonLines(readFileSync(logFile, 'utf8'))])
      for (const text of ['a', 'b'])
        expect(
          lines.filter(({ label }) => label === text).map(({ target, msg }) => `${target} ${msg}`),
        ).toEqual(Array.from({ length: 3000 }, (_, index) => `db ${text.repeat(200)} ${index + 1}`));
  });

  test('a tail shows a token its own notices only', async () => {
    const tail = await service.writer.open('GET', '/v1/notices');
    await a.run(raise(1, 'not theirs'), onDb);
    await service.writer.run(raise(1, 'theirs'), onDb);
    expect((await eventsOf(tail).next()).value.msg).toBe('theirs 1');
    tail.destroy();
  });

  test('/metrics counts each request once, and gives shared figures once', async () => {
    const queries = () => a.metric('pgfan_http_requests_total', 'route="POST /v1/query"');
    const before = await queries();
    for (const api of [a, b])
      for (const more of [{}, { queue: { name: 'q', concurrency: 1 } }])
        await api.run('select 1', { ...onDb, ...more });
    await eventually(async () => expect(await queries()).toBe(before + 4));
    expect(await b.metric('pgfan_targets')).toBe(
      (await b.call('GET', '/v1/connections')).body.connections.length,
    );
    expect(await b.metric('pgfan_processes')).toBe(2);
  });

  test("SHOW SERVERS has the backends of the primary's sessions too", async () => {
    const session = await openSession(a, onDb);
    const pid = String((await session.run('select pg_backend_pid()')).rows[0][0]);
    expect(rowsOf(await (await login('pgfan')).ask(send.query('show servers'))).flat()).toContain(pid);
    await session.close();
  });
});
