// A replica is lost here by stalling its link to the journal. It runs on, as a frozen one does when it wakes.
import { expect, onTestFinished, test, vi } from 'vitest';
import { apiAt } from '../../support/api.js';
import { startFaultProxy } from '../../support/fault-proxy.js';
import { gatesIn, jobsOf, openSession } from '../../support/jobs.js';
import { newJournal, queryJournal, serveReplica } from '../../support/journal.js';
import { createDatabase, queryOnce, sharedPostgres, startPostgres } from '../../support/postgres.js';
import { copies, eventually } from '../../support/service.js';
import { each, twoReplicas } from './pair.js';

const insert = (n: number) => `insert into t values (${n}) returning n`;
const byName = (results: any[]) => results.toSorted((a, b) => a.target.localeCompare(b.target));

test('a finished target keeps its result, a committed one is ok, one in progress runs again, and the rest run', async () => {
  const { a, b, db, gates, stored, recorded, commitUnrecorded } = await twoReplicas(4);
  const id = await a.submit({
    ...each(
      insert(1),
      `insert into t ${gates.sql(2)}`,
      `insert into t ${gates.sql(3)} returning n`,
      insert(4),
    ),
    concurrency: 2,
  });
  await gates.reached(2);
  await recorded(1);
  const [pid] = await gates.pidsAt(3);
  await commitUnrecorded(2);
  await eventually(async () =>
    expect(await db.query(`select from pg_stat_activity where pid = ${pid}`)).toEqual([]),
  );
  await gates.open(3);
  const results = byName(await b.results(id));
  expect(results).toMatchObject([
    { status: 'ok', rows: [[1]] },
    { status: 'ok', rows: [], rowsLost: true, truncated: true },
    { status: 'ok', rows: [[3]] },
    { status: 'ok', rows: [[4]] },
  ]);

  a.link.heal();
  await eventually(async () => expect(await a.metric('pgfan_fanouts_running')).toBe(0));
  expect(await stored()).toEqual([1, 2, 3, 4]);
  expect(byName(await a.results(id))).toEqual(results);
  for (const replica of [a, b])
    for (const name of ['jobs', 'answer_bytes', 'request_bytes', 'queued_targets'])
      await eventually(async () => expect(await replica.metric(`pgfan_${name}`), name).toBe(0));
});

test('SQL outside one transaction is unknown and not sent again, unless it only reads or has a once key', async () => {
  const { a, b, gates, stored } = await twoReplicas();
  const ids = [
    await a.submit({ sql: [insert(1), gates.sql()], transaction: false }),
    await a.submit({ sql: `${insert(2)}; commit; ${gates.sql()}` }),
    await a.submit({ sql: gates.sql(), readOnly: true }),
    await a.submit({ sql: `${insert(3)}; ${gates.sql()}`, once: 'k' }),
    await a.submit({ sql: `${insert(4)}; ${gates.sql()}`, dryRun: true }),
  ];
  await gates.reached(5);
  a.link.stall();
  const unknown = { status: 'unknown', sent: true, safeToRetry: false, error: { code: '08007' } };
  for (const id of ids.slice(0, 2)) expect(await b.results(id)).toMatchObject([unknown]);
  await gates.open();
  for (const id of ids.slice(2)) expect(await b.results(id)).toMatchObject([{ status: 'ok' }]);
  expect(await stored()).toEqual([1, 2, 3]);
});

test('migrations go on, but a file that ran outside a transaction waits for repair', async () => {
  const { a, b, gates, stored, takenOver } = await twoReplicas();
  const other = await twoReplicas();
  const files = (gate: string, more = {}) => [
    { version: '1', name: 'a', sql: insert(1) },
    { version: '2', name: 'b', sql: `${insert(2)}; ${gate}`, ...more },
    { version: '3', name: 'c', sql: insert(3) },
  ];
  const id = await a.submit({ migrations: files(gates.sql()) });
  const loose = await other.a.submit({ migrations: files(gates.sql(), { transaction: false }) });
  await Promise.all([gates.reached(), other.gates.reached()]);
  for (const replica of [a, other.a]) replica.link.stall();

  const [failed] = await other.b.results(loose);
  expect(failed).toMatchObject({ status: 'error', safeToRetry: false });
  expect(JSON.stringify(failed)).toContain('repair');
  expect(await other.stored()).toEqual([1, 2]);
  await takenOver();
  await gates.open();
  expect(await b.results(id)).toMatchObject([{ status: 'ok', migration: { version: '3' } }]);
  expect(await stored()).toEqual([1, 2, 3]);
});

test('waves, onError, the deadline and a cancel hold across a takeover', async () => {
  const { a, b, gates, stored, recorded } = await twoReplicas(3);
  const blocked = `${gates.sql()}; select 1/0`;
  const waves = await a.submit({ ...each('select', blocked, insert(1)), waves: [1, 1] });
  const stops = await a.submit({
    ...each(gates.sql(3), `${gates.sql(2)}; select 1/0`, insert(2)),
    concurrency: 2,
    onError: 'stop',
  });
  const late = await a.submit({ ...each(gates.sql(3), insert(3)), concurrency: 1, timeoutMs: 3000 });
  const canceled = await a.submit({ ...each(gates.sql(3), insert(4)), concurrency: 1 });
  await gates.reached(5);
  await gates.open(2);
  await recorded(3);
  a.link.stall();
  const statuses = async (id: string) => byName(await b.results(id)).map(({ status }) => status);

  expect((await b.call('POST', `/v1/jobs/${canceled}/cancel`)).body.status).toBe('canceled');
  expect(await statuses(canceled)).toEqual(['canceled', 'canceled']);
  await gates.open(1);
  expect(await statuses(waves)).toEqual(['ok', 'error', 'skipped']);
  expect(await statuses(stops)).toEqual(['skipped', 'error', 'skipped']);
  expect(await statuses(late)).toEqual(['timeout', 'timeout']);
  expect((await b.get(late)).durationMs).toBeGreaterThan(2990);
  await gates.reached(0);
  expect(await stored()).toEqual([]);
});

test('reduce and compare cover the targets from before a takeover, or say whose rows are gone', async () => {
  const { a, b, gates, recorded, takenOver } = await twoReplicas(3, { journal: { resultBytes: 2000 } });
  const big = 'select 9007199254740993 as n';
  const reduce = { on: 't1', sql: 'select sum(n)::text from results' };
  const waits = `select 1::int8 as n from pg_advisory_xact_lock_shared(1)`;
  const summed = await a.submit({ ...each(big, big, waits), reduce, readOnly: true });
  const compared = await a.submit({
    ...each(big, 'select 1::int8 as n', waits),
    compare: true,
    readOnly: true,
  });
  const tooMany = await a.submit({
    ...each('select n::int8 from generate_series(1, 500) n', waits),
    reduce,
    readOnly: true,
  });
  await gates.reached(3);
  await recorded(5);
  a.link.stall();
  await takenOver();
  await gates.open();
  await b.wait([summed, compared, tooMany]);

  expect(await b.get(`${summed}/results`)).toMatchObject({
    status: 'ok',
    reduced: { rows: [['18014398509481987']] },
  });
  expect((await b.get(`${compared}/results`)).groups).toEqual([
    { targets: ['t2', 't3'] },
    { targets: ['t1'] },
  ]);
  expect(await b.get(`${tooMany}/results`)).toMatchObject({
    status: 'partial',
    reduced: { status: 'error', truncatedTargets: ['t1'] },
  });
});

test('a reduce with allowPartial goes on without a target whose rows were lost', async () => {
  const { a, b, gates, recorded, commitUnrecorded } = await twoReplicas(2);
  const id = await a.submit({
    ...each(`insert into t ${gates.sql()} returning n`, insert(5)),
    reduce: { on: 't1', sql: 'select sum(n)::int from results', allowPartial: true },
  });
  await gates.reached();
  await recorded(1);
  await commitUnrecorded();
  await b.wait([id]);
  expect(await b.get(`${id}/results`)).toMatchObject({
    status: 'partial',
    reduced: { status: 'ok', rows: [[5]], partial: true, truncatedTargets: ['t1'] },
  });
});

test("the token's rights and the targets are checked again", async () => {
  const token = (name: string, more: object = {}) => ({
    name,
    token: name.repeat(8),
    access: 'write',
    ...more,
  });
  const root = token('root', { access: 'admin' });
  const before = [
    root,
    token('narrowed'),
    token('lowered'),
    token('raised', { access: 'read' }),
    token('gone'),
  ];
  const after = [
    root,
    token('narrowed', { targets: ['t1'] }),
    token('lowered', { access: 'read' }),
    token('raised'),
  ];
  const { a, b, gates, stored } = await twoReplicas(2, {
    auth: { tokens: before },
    second: { auth: { tokens: after } },
  });
  const as = (url: string, name: string) => apiAt(url, { authorization: `Bearer ${name.repeat(8)}` });
  const ids = [];
  for (const [n, name] of ['narrowed', 'lowered', 'raised', 'gone'].entries()) {
    const reduce = name === 'gone' ? { on: 't1', sql: 'select 1' } : undefined;
    ids.push(
      await jobsOf(as(a.url, name)).submit({ ...each(gates.sql(), insert(n)), concurrency: 1, reduce }),
    );
  }
  await gates.reached(4);
  a.link.stall();
  const admin = as(b.url, 'root');
  await eventually(async () => expect(await admin.metric('pgfan_job_takeovers_total')).toBe(4));
  await gates.open();
  await admin.call('POST', '/v1/jobs/wait?all=true', { ids, mode: 'all' });
  const pages = await Promise.all(
    ids.map(async (id) => (await admin.call('GET', `/v1/jobs/${id}/results?all=true`)).body),
  );
  expect(pages.map(({ results }) => byName(results)[1].error.code)).toEqual([
    '42501',
    '25006',
    '25006',
    '42501',
  ]);
  expect(pages[3].reduced).toMatchObject({
    status: 'error',
    error: { message: expect.stringContaining('gone') },
  });
  expect(await stored()).toEqual([]);
});

test('a target that the new replica lacks, and a job in a session, fail with the reason', async () => {
  const { a, b, gates, stored } = await twoReplicas(3);
  await b.call('DELETE', '/v1/connections/t2');
  await b.call('DELETE', '/v1/connections/t3');
  const id = await a.submit({ ...each('select 1', gates.sql(), insert(1)), concurrency: 1 });
  const session = await openSession(a, { targets: 't1' });
  const inSession = await a.submit({ session: session.id, sql: gates.sql() });
  await gates.reached(2);
  a.link.stall();
  expect(byName(await b.results(id))).toMatchObject([
    { status: 'ok' },
    { status: 'unknown', error: { message: expect.stringContaining('no such target') } },
    { status: 'error', safeToRetry: true, error: { message: expect.stringContaining('no such target') } },
  ]);
  expect(await b.results(inSession)).toMatchObject([
    { status: 'error', error: { message: expect.stringContaining('session') } },
  ]);
  expect(await stored()).toEqual([]);
});

test('a replica whose own heartbeat has run out gives the others time to renew theirs', async () => {
  const journal = await newJournal({ takeoverMs: 200 });
  const { link, service } = await serveReplica(journal, { connections: copies(1, journal.dsn) });
  const { replica } = service.gateway.journal!;
  await replica.ready();
  link.stall();
  await eventually(async () =>
    expect(await queryJournal(journal, 'select from replicas where expires_at > now()')).toEqual([]),
  );
  // The clock stands still, so that no delay of this process can end the grace before it is read.
  const clock = vi.spyOn(performance, 'now').mockReturnValue(performance.now());
  onTestFinished(() => clock.mockRestore());
  link.resume();
  const isPastGrace = await new Promise((resolve) =>
    replica.beaten.listen(() => replica.isUp && resolve(replica.isPastGrace)),
  );
  expect(isPastGrace).toBe(false);
});

test('a drain hands jobs over at once, but first finishes what could not be run again', async () => {
  const { a, b, gates, stored, takenOver } = await twoReplicas(2, { journal: { takeoverMs: '1h' } });
  const plain = await a.submit({ ...each(`insert into t ${gates.sql(1)}`, insert(2)), concurrency: 1 });
  const loose = await a.submit({
    ...each([insert(3), gates.sql(4)], [insert(5)]),
    transaction: false,
    concurrency: 1,
  });
  await gates.reached(2);
  const closed = a.service.close(60_000);
  await takenOver();
  await gates.open(1);
  expect(await b.results(plain)).toMatchObject([{ status: 'ok' }, { status: 'ok' }]);
  const meanwhile = await a.submit({ targets: 't1', sql: insert(6) });
  expect(await b.results(meanwhile)).toMatchObject([{ status: 'ok' }]);
  await gates.open(4);
  await closed;
  expect(await b.results(loose)).toMatchObject([{ status: 'ok' }, { status: 'ok' }]);
  expect(await stored()).toEqual([1, 2, 3, 5, 6]);
});

test('a compare is not ok if a target committed and its rows were lost', async () => {
  const { a, b, gates, recorded, commitUnrecorded } = await twoReplicas(2);
  const id = await a.submit({ ...each('select 2', gates.sql()), compare: true });
  await gates.reached();
  await recorded(1);
  await commitUnrecorded();
  expect(byName(await b.results(id))).toMatchObject([{ status: 'ok' }, { status: 'ok', rowsLost: true }]);
  expect(await b.get(`${id}/results`)).toMatchObject({ status: 'partial', groups: [{ targets: ['t1'] }] });
});

test('a takeover waits for a list of targets whose server is restarting', async () => {
  const db = await createDatabase('create schema s; create table s.t (n int)');
  const proxy = await startFaultProxy(sharedPostgres());
  await proxy.close();
  onTestFinished(() => proxy.close());
  const at = (dsn: string) => [{ name: 'db', dsn, discover: { kind: 'schemas', sql: "values ('s')" } }];
  const { a, b, journal } = await twoReplicas(0, {
    connections: at(db.dsn),
    second: { connections: at(proxy.dsn(db.name)) },
  });
  await eventually(async () => expect((await a.call('GET', '/readyz')).status).toBe(200));
  const gates = await gatesIn(db);
  const id = await a.submit({ sql: `insert into t ${gates.sql()}` });
  await gates.reached();
  a.link.stall();
  await eventually(async () =>
    expect(await queryJournal(journal, 'select epoch from jobs')).toEqual([{ epoch: 2 }]),
  );
  await proxy.listen();
  await gates.open();
  expect(await b.results(id)).toMatchObject([{ target: 'db.s', status: 'ok' }]);
  expect(await db.query('table s.t')).toHaveLength(1);
});

test("a takeover ends a transaction after the server's statistics were reset, and a read that has a queue's slot", async () => {
  const server = await startPostgres();
  onTestFinished(() => server.destroy());
  const db = { name: 'postgres', dsn: server.dsn(), query: (sql: string) => queryOnce(server.dsn(), sql) };
  const { a, b } = await twoReplicas(0, { connections: [{ name: 't1', dsn: db.dsn }] });
  const gates = await gatesIn(db);
  await a.finish({ sql: 'create table t (n int)' });
  const ids = [
    await a.submit({ sql: `insert into t ${gates.sql()}` }),
    await a.submit({ sql: gates.sql(), readOnly: true, queue: { name: 'q', concurrency: 1 } }),
  ];
  await gates.reached(2);
  const pids = (await db.query('select pid from pg_locks where not granted')).map(({ pid }) => pid);
  await db.query("select pg_stat_reset_shared('bgwriter')");
  a.link.stall();
  await eventually(async () =>
    expect(await db.query(`select from pg_stat_activity where pid in (${pids})`)).toEqual([]),
  );
  await gates.open();
  for (const id of ids) expect(await b.results(id)).toMatchObject([{ status: 'ok', rowCount: 1 }]);
  expect(await db.query('table t')).toHaveLength(1);
});
