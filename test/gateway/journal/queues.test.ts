import { expect, onTestFinished, test } from 'vitest';
import { startFaultProxy } from '../../support/fault-proxy.js';
import { gatesIn } from '../../support/jobs.js';
import { newJournal, queryJournal, serveReplica } from '../../support/journal.js';
import { createDatabase, sharedPostgres } from '../../support/postgres.js';
import { copies, eventually } from '../../support/service.js';

const SPANS = `create table spans (name text, started timestamptz, ended timestamptz);
  create function work(name text, seconds float8 = 0) returns void language sql as
  'select pg_sleep(seconds); insert into spans values (name, statement_timestamp(), clock_timestamp())'`;

const inQueue = (concurrency: number, name = `it's \\ \0 é`) => ({ queue: { name, concurrency } });

async function setUp(settings: object = {}, document: object = {}) {
  const [db, journal] = await Promise.all([createDatabase(SPANS), newJournal(settings)]);
  const replica = (instance: string, connections: object[] = copies(8, db.dsn)) =>
    serveReplica(journal, { instance, connections, ...document });
  const counts = async () =>
    (
      await queryJournal(
        journal,
        'select count(*)::int as jobs, coalesce(sum(held), 0)::int as held, coalesce(sum(wanted), 0)::int as wanted from queue_jobs',
      )
    )[0];
  return {
    db,
    journal,
    replica,
    gates: await gatesIn(db),
    /** Waits until the journal has these counts. */
    counted: (expected: object) => eventually(async () => expect(await counts()).toMatchObject(expected)),
    order: async () => (await db.query('select name from spans order by started')).map(({ name }) => name),
    mostAtOnce: async () =>
      (
        await db.query(`select max(n)::int from spans a,
          lateral (select count(*) n from spans b where b.started <= a.started and b.ended > a.started) overlap`)
      )[0].max,
  };
}

test('the lowest concurrency of any unfinished job holds over all replicas, and only in its own queue', async () => {
  const { replica, gates, counted } = await setUp();
  const [a, b] = await Promise.all([replica('a'), replica('b')]);
  const strict = await a.submit({ targets: 't1', sql: gates.sql(1), ...inQueue(2) });
  const lax = await b.submit({ sql: gates.sql(2), ...inQueue(2 ** 40) });
  await counted({ held: 2, wanted: 7 });
  await gates.reached(2);
  await b.finish({ sql: 'select 1', ...inQueue(1, 'another') });

  await gates.open(1);
  await a.wait([strict]);
  await gates.reached(8);
  await gates.open(2);
  await b.wait([lax]);
  await counted({ jobs: 0 });
});

test('slots go by priority, jobs of one priority take turns, and a notification passes each slot on', async () => {
  const { replica, gates, counted, order } = await setUp();
  const [a, b] = await Promise.all([replica('a'), replica('b')]);
  const job = (name: string, priority: number) => ({
    targets: ['t1', 't2', 't3'],
    sql: `select work('${name}')`,
    priority,
    ...inQueue(1),
  });
  await a.submit({ targets: 't1', sql: gates.sql(), ...inQueue(1) });
  await gates.reached();
  const ids = [await a.submit(job('x', 0)), await b.submit(job('y', 0)), await b.submit(job('z', -1))];
  ids.push(await a.submit(job('!', 5)));
  await counted({ held: 1, wanted: 12 });
  // Without heartbeats, only a notification can wake a replica's queue.
  for (const { service } of [a, b]) service.gateway.journal!.replica.beaten.fire = () => {};
  await gates.open();
  expect((await a.wait(ids)).pending).toEqual([]);
  expect((await order()).join('')).toBe('!!!xyxyxyzzz');
});

test('a cancel and a deadline give up both slots and places in the queue', async () => {
  const { replica, gates, counted } = await setUp();
  const [a, b] = await Promise.all([replica('a'), replica('b')]);
  const holder = await a.submit({ sql: gates.sql(), ...inQueue(1) });
  await gates.reached();
  const late = await b.finish({ sql: 'select 1', timeoutMs: 100, ...inQueue(1) });
  expect((await b.results(late)).map(({ status }) => status)).toEqual(Array(8).fill('timeout'));
  const next = await b.submit({ sql: 'select 1', ...inQueue(1) });
  await counted({ jobs: 2, held: 1, wanted: 15 });
  await b.call('POST', `/v1/jobs/${holder}/cancel`);
  expect((await b.results(next)).map(({ status }) => status)).toEqual(Array(8).fill('ok'));
  await counted({ jobs: 0 });
});

test("a lost replica's slot is held until its statement has been ended, even by a replica with no room", async () => {
  const { db, replica, gates, counted, order } = await setUp(
    { takeoverMs: 1000 },
    { limits: { queuedTargets: 1 } },
  );
  const way = await startFaultProxy(sharedPostgres());
  onTestFinished(() => way.close());
  const a = await replica('a');
  const b = await replica('b', [
    { name: 't1', dsn: way.dsn(db.name) },
    { name: 't2', dsn: db.dsn },
  ]);
  const lost = await a.submit({ targets: 't1', sql: [gates.sql(), `select work('lost')`], ...inQueue(1) });
  await gates.reached();
  const next = await b.submit({ targets: 't2', sql: `select work('next')`, priority: 1, ...inQueue(1) });

  way.stall();
  a.link.stall();
  await eventually(() => expect(way.totalConnections).toBeGreaterThan(0));
  const { beaten } = b.service.gateway.journal!.replica;
  for (let beats = 0; beats < 2; beats++) await new Promise<void>((resolve) => beaten.listen(resolve));
  await counted({ held: 1, wanted: 1 });
  expect(await order()).toEqual([]);

  way.resume();
  await b.wait([next]);
  await gates.open();
  expect(await b.results(lost)).toMatchObject([{ status: 'ok' }]);
  expect(await order()).toEqual(['next', 'lost']);
  await counted({ jobs: 0 });
});

test('a job that is handed over keeps its concurrency, and its targets their order', async () => {
  const { replica, gates, counted, order, mostAtOnce } = await setUp();
  const [a, b] = await Promise.all([replica('a'), replica('b')]);
  const names = ['t1', 't2', 't3'];
  const perTarget = Object.fromEntries(
    names.map((name) => [name, { sql: [gates.sql(), `select work('${name}', 0.01)`] }]),
  );
  const id = await a.submit({ perTarget, ...inQueue(1) });
  await gates.reached();
  await a.service.close(10_000);
  await eventually(() => expect(b.service.gateway.journal!.jobs.takeovers.count).toBe(1));
  await counted({ held: 1, wanted: 2 });
  await gates.open();
  expect(await b.results(id)).toMatchObject(names.map((target) => ({ target, status: 'ok' })));
  expect([await order(), await mostAtOnce()]).toEqual([names, 1]);
});

test('queries of the same queue wait for no target that waits for another replica or for the journal', async () => {
  const { replica, gates, counted, order } = await setUp();
  const [a, b] = await Promise.all([replica('a'), replica('b')]);
  await a.submit({ targets: 't1', sql: gates.sql(1), ...inQueue(1) });
  await gates.reached();
  const id = await b.submit({ sql: `select work('job')`, ...inQueue(1) });
  await counted({ held: 1, wanted: 8 });
  expect((await b.query({ sql: 'select 1', ...inQueue(1) })).status).toBe('ok');

  // The job's first target gets the shared slot, and waits behind this query when the journal is lost.
  const blocker = b.query({ targets: 't1', sql: gates.sql(2), ...inQueue(1) });
  await gates.reached(2);
  await gates.open(1);
  await counted({ jobs: 1, held: 1, wanted: 7 });
  b.link.stall();
  b.link.cut();
  await gates.open(2);
  await blocker;
  expect((await b.query({ sql: 'select 1', ...inQueue(1) })).status).toBe('ok');
  expect(await order()).toEqual([]);

  b.link.resume();
  const results = await a.results(id);
  expect(results).toMatchObject(copies(8, '').map(({ name }) => ({ target: name, status: 'ok' })));
  await counted({ jobs: 0 });
});

test('answers that are lost neither leak a slot nor give one out twice', async () => {
  const { replica, counted, order, mostAtOnce } = await setUp({ takeoverMs: 2000 });
  const replicas = await Promise.all([replica('a'), replica('b')]);
  for (const { service } of replicas) {
    const { database } = service.gateway.journal!;
    const script = database.script.bind(database);
    const overdue: string[] = [];
    let calls = 0;
    // Some exchanges lose their answer, and others reach the journal only after the next one.
    database.script = async (sql) => {
      const turn = ++calls % 12;
      if (turn === 8) overdue.push(sql);
      const rows = turn === 8 ? [] : await script(sql);
      if (turn === 9) await script(overdue.pop()!);
      if (turn === 3 || turn === 8) throw new Error('no answer');
      return rows;
    };
  }
  const ids = [];
  for (const { submit } of [...replicas, ...replicas])
    ids.push(await submit({ sql: `select work('', 0.01)`, ...inQueue(3) }));
  expect((await replicas[0].wait(ids)).pending).toEqual([]);
  expect(await order()).toHaveLength(32);
  expect(await mostAtOnce()).toBeLessThanOrEqual(3);
  await counted({ held: 0 });
});

test('a job without a queue makes no exchange', async () => {
  const { replica, counted } = await setUp();
  const a = await replica('a');
  let exchanges = 0;
  a.service.gateway.journal!.database.script = async () => (exchanges++, []);
  await a.finish({ sql: 'select 1' });
  await counted({ jobs: 0 });
  expect(exchanges).toBe(0);
});
