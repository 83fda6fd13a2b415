import { expect, onTestFinished, test } from 'vitest';
import { startFaultProxy } from '../../support/fault-proxy.js';
import { gatesIn, jobsOf } from '../../support/jobs.js';
import { newJournal } from '../../support/journal.js';
import {
  createDatabase,
  EXTRA_BIN_DIRS,
  queryOnce,
  sharedPostgres,
  startPostgres,
} from '../../support/postgres.js';
import { eventually, serve } from '../../support/service.js';

/** An insert into `t` waits at gate 2 while it commits. */
const SCHEMA = `create table t (n int);
  create function wait() returns trigger language plpgsql as $$ begin perform pg_advisory_xact_lock_shared(2); return null; end $$;
  create constraint trigger wait after insert on t initially deferred for each row execute function wait()`;

async function setUp() {
  const db = await createDatabase(SCHEMA);
  const proxy = await startFaultProxy(sharedPostgres());
  onTestFinished(() => proxy.close());
  const api = await serve({
    connections: [{ name: 'db', dsn: proxy.dsn(db.name) }],
    journal: await newJournal(),
  });
  return { db, proxy, gates: await gatesIn(db), ...api, ...jobsOf(api) };
}

test('a target whose commit went unheard is ok, with its rows', async () => {
  const { db, proxy, gates, submit, results } = await setUp();
  const id = await submit({ sql: 'insert into t values (1) returning n' });
  await gates.reached();
  proxy.stall('toClient');
  await gates.open(2);
  await eventually(async () => expect(await db.query('table t')).toHaveLength(1));
  proxy.cut();
  proxy.heal();
  expect(await results(id)).toMatchObject([{ status: 'ok', command: 'INSERT', rows: [[1]] }]);
  expect(await db.query('table t')).toHaveLength(1);
});

test.each([
  ['in a statement', 'select 5; insert into t select 1 from pg_advisory_xact_lock_shared(1) returning n'],
  ['in its commit', 'select 5; insert into t values (1) returning n'],
])('a target that is cut off %s is ended and run again, with one set of rows', async (_, sql) => {
  const { db, proxy, gates, submit, results } = await setUp();
  const id = await submit({ sql });
  await gates.reached();
  const waiting =
    'select pid from pg_locks where not granted and database = (select oid from pg_database where datname = current_database())';
  const [first] = await db.query(waiting);
  proxy.cut();
  await eventually(async () =>
    expect(await db.query(waiting)).toEqual([{ pid: expect.toSatisfy((pid) => pid !== first.pid) }]),
  );
  await gates.open(1);
  await gates.open(2);
  expect(await results(id)).toMatchObject([{ status: 'ok', rows: [[1]], earlier: [{ rows: [[5]] }] }]);
  expect(await db.query('table t')).toHaveLength(1);
});

test('SQL that ends its own backend is given up after three runs', async () => {
  const { db, submit, results } = await setUp();
  await db.query('create sequence runs');
  const id = await submit({ sql: "select nextval('runs'); select pg_terminate_backend(pg_backend_pid())" });
  expect(await results(id)).toMatchObject([{ status: 'error', safeToRetry: true, error: { code: '57P01' } }]);
  expect(await db.query('select last_value::int from runs')).toEqual([{ last_value: 3 }]);
});

test('a journal changes the meaning of no SQL', async () => {
  const { db, gates, submit, results, run } = await setUp();
  await gates.open(2);
  await db.query(
    'create procedure commits() language plpgsql as $$ begin insert into t values (1); commit; end $$',
  );
  const bodies = [
    ...[
      'set transaction isolation level serializable; show transaction_isolation',
      'begin isolation level repeatable read; lock t; show transaction_isolation; commit',
      'begin read only; select 1; rollback',
      'begin; select 1',
      'call commits()',
      'do $$ begin commit; end $$',
      'vacuum t',
      'reindex table concurrently t',
      'alter system reset pgfan.nothing',
      'discard all',
      'lock t',
      'savepoint s',
      'declare c cursor for select 1',
      'set local work_mem = 100',
      'select 1; select nothing',
      '',
    ].map((sql) => ({ sql })),
    { sql: ['set transaction read only', 'select 1'] },
    { sql: 'select $1::int', params: [1], settings: { work_mem: 100 } },
  ];
  const gist = ({ status, command, rows, earlier, error, notices }: any) => ({
    status,
    command,
    rows,
    earlier,
    error,
    notices,
  });
  for (const { sql, ...more } of bodies) {
    const [result] = await results(await submit({ sql, ...more }));
    expect(gist(result), String(sql)).toEqual(gist(await run(sql, more)));
  }
});

test.each([undefined, ...EXTRA_BIN_DIRS])(
  'after a crash of the server, a reused transaction id is not taken for a commit (%s)',
  async (binDir) => {
    const server = await startPostgres({ binDir });
    onTestFinished(() => server.destroy());
    const proxy = await startFaultProxy(server);
    onTestFinished(() => proxy.close());
    const query = (sql: string) => queryOnce(server.dsn(), sql);
    await query(
      SCHEMA.replace('pg_advisory_xact_lock_shared(2)', 'pg_sleep(60) where not exists (table other)'),
    );
    await query('create table other (n int)');
    const journal = await newJournal({ takeoverMs: '30s' });
    const { submit, results } = jobsOf(
      await serve({ connections: [{ name: 'db', dsn: proxy.dsn() }], journal }),
    );
    const id = await submit({ sql: 'insert into t values (1)' });
    const sleeper =
      "select pid, backend_xid::text::int as xid from pg_stat_activity where wait_event = 'PgSleep'";
    const { pid, xid } = await eventually(
      async () => (await query(sleeper))[0] ?? Promise.reject(new Error('not yet')),
    );
    proxy.stall();
    process.kill(pid, 'SIGKILL');
    await eventually(async () => expect(await query(sleeper)).toEqual([]));
    const committed: number[] = [];
    const commitOne = 'insert into other values (1) returning pg_current_xact_id()::text::int as id';
    while (!committed.some((id) => id >= xid))
      committed.push((await eventually(() => query(commitOne)))[0].id);
    proxy.heal();
    // An id that reached the disk before the crash is not reused, and reads as aborted.
    const [status, rows] = committed.includes(xid) ? ['unknown', 0] : ['ok', 1];
    expect(await results(id)).toMatchObject([{ status }]);
    expect(await query('table t')).toHaveLength(rows);
  },
);
