import { expect, onTestFinished, test } from 'vitest';
import { eventsOf } from '../../support/api.js';
import { gatesIn, jobsOf, problem } from '../../support/jobs.js';
import { newJournal } from '../../support/journal.js';
import { PGBOUNCER, startPgBouncer } from '../../support/pgbouncer.js';
import { createDatabase, queryOnce, sharedPostgres, startPostgres } from '../../support/postgres.js';
import { copies, eventually, serve } from '../../support/service.js';
import { add, newBank, transfer } from './bank.js';

async function setUp(document: object = {}) {
  const bank = await newBank();
  const api = await serve({ ...bank.direct, ...document });
  return { ...bank, ...api, ...jobsOf(api) };
}

const ROLLED_BACK = { outcome: 'rolledBack', pending: [] };
const bystander = (cause: string) => ({
  status: 'error',
  safeToRetry: true,
  error: { code: '40000', message: expect.stringContaining(cause) },
});

test('every target commits or none, as JSON, as a stream, as CSV and as a job', async () => {
  const { query, stream, call, finish, get, balances, prepared } = await setUp();
  const csv = (body: object) => call('POST', '/v1/query', body, { headers: { accept: 'text/csv' } });
  const atomic = { outcome: 'committed', pending: [] };
  const answer = await query(transfer());
  expect(answer).toMatchObject({ status: 'ok', atomic, results: [{ rows: [[90]] }, { rows: [[110]] }] });
  expect((await call('GET', `/v1/transactions/${answer.id}`)).body).toMatchObject({
    id: answer.id,
    ...atomic,
  });
  expect((await stream(transfer())).at(-1)).toMatchObject({ type: 'end', status: 'ok', atomic });
  expect((await csv(transfer())).text).toBe('pgfan_target,balance\r\neast,70\r\nwest,130\r\n');
  expect(await get(`${await finish(transfer())}/results`)).toMatchObject({ status: 'ok', atomic });

  const failed = await query(transfer(500));
  expect(failed).toMatchObject({
    status: 'error',
    atomic: ROLLED_BACK,
    results: [
      { status: 'error', safeToRetry: true, error: { code: '23514' } },
      { ...bystander('east'), rows: [] },
    ],
  });
  expect((await call('GET', `/v1/transactions/${failed.id}`)).body).toMatchObject(ROLLED_BACK);
  expect((await stream(transfer(500))).at(-1)).toMatchObject({ status: 'error', atomic: ROLLED_BACK });
  expect((await csv(transfer(500))).body.detail).toMatch(/committed on no target/);
  expect(await get(`${await finish(transfer(500))}/results`)).toMatchObject({
    status: 'error',
    atomic: ROLLED_BACK,
  });
  expect([await balances(), await prepared()]).toEqual([[60, 140], []]);
  expect((await call('GET', '/v1/transactions')).body).toEqual({ transactions: [], omitted: 0 });
});

test('no target is ok before the decision, and until then a cancel, a hang-up or a deadline rolls all back', async () => {
  const { west, call, query, openStream, submit, get, balances, prepared, untilPrepared, metric } =
    await setUp();
  const gates = await gatesIn(west);
  const slow = transfer(10, { west: gates.sql() });

  const id = await submit(slow);
  await untilPrepared(1);
  expect((await get(id)).targets).toMatchObject([{ status: 'running' }, { status: 'running' }]);
  expect((await call('GET', '/v1/transactions')).body.transactions).toMatchObject([
    { id, outcome: 'undecided', pending: ['east', 'west'], prepared: [{ gid: (await prepared())[0] }, {}] },
  ]);
  expect(await call('POST', `/v1/transactions/${id}/forget`)).toMatchObject(
    problem(409, 'transaction_undecided'),
  );
  await eventually(async () => expect(await metric('pgfan_prepared_transactions')).toBe(2));
  expect(await metric('pgfan_prepared_transactions_oldest_seconds')).toBeGreaterThan(0);
  expect((await call('POST', `/v1/jobs/${id}/cancel`)).body).toMatchObject({
    status: 'canceled',
    targets: [
      { status: 'error', safeToRetry: true },
      { status: 'canceled', safeToRetry: true },
    ],
  });
  expect(await prepared()).toEqual([]);

  const response = await openStream(slow);
  const types: string[] = [];
  void (async () => {
    for await (const { type } of eventsOf(response)) types.push(type);
  })().catch(() => {});
  await untilPrepared(1);
  await eventually(() => expect(types).toContain('row'));
  expect(types).not.toContain('result');
  response.destroy();
  await untilPrepared(0);

  const late = await query({ ...slow, timeoutMs: 700 });
  expect(late).toMatchObject({
    atomic: ROLLED_BACK,
    results: [{ safeToRetry: true }, { status: 'timeout', safeToRetry: true }],
  });
  expect([await balances(), await prepared()]).toEqual([[100, 100], []]);
  await eventually(async () => expect(await metric('pgfan_prepared_transactions')).toBe(0));
});

test('after the decision a cancel changes nothing', async () => {
  const { proxied, links, balances } = await newBank();
  const { call, openStream } = await serve(proxied);
  const reached = links.west.stallAt('COMMIT PREPARED', 'toServer');
  const events = eventsOf(await openStream(transfer()));
  const { id } = (await events.next()).value;
  await reached;
  expect((await call('POST', `/v1/queries/${id}/cancel`)).status).toBe(204);
  links.west.resume();
  let last;
  for await (last of events);
  expect(last).toMatchObject({ status: 'ok', atomic: { outcome: 'committed', pending: [] } });
  expect(await balances()).toEqual([90, 110]);
});

test('it spans more schemas than there are backends, with once, and finishes past work that waits for its locks', async () => {
  const db = await createDatabase(
    Array.from(
      { length: 30 },
      (_, n) => `create schema t${n}; create table t${n}.account as select 0 as balance`,
    ).join(';'),
  );
  const discover = { kind: 'schemas', sql: "select nspname from pg_namespace where nspname ~ '^t'" };
  const { host, port } = sharedPostgres();
  const { query, metric } = await serve({
    journal: await newJournal(),
    connections: [{ name: 'db', dsn: db.dsn, discover, pool: { max: 2 } }],
    servers: [{ host, port, maxConnections: 2 }],
  });
  await eventually(async () => expect(await metric('pgfan_targets')).toBe(30));
  const body = { atomic: true, sql: add(1), once: 'k' };
  await query({ ...body, targets: 'db.t1*' });
  const { atomic, results } = await query({ ...body, concurrency: 3 });
  expect(atomic).toEqual({ outcome: 'committed', pending: [] });
  expect(results.filter(({ alreadyApplied }: any) => alreadyApplied)).toHaveLength(11);

  const gates = await gatesIn(db);
  const held = query({
    atomic: true,
    perTarget: { 'db.t0': { sql: add(1) }, 'db.t1': { sql: gates.sql() } },
  });
  await eventually(async () =>
    expect(await db.query('select from pg_prepared_xacts where database = current_database()')).toHaveLength(
      1,
    ),
  );
  const waiters = [1, 2, 3].map(() => query({ targets: 'db.t0', sql: add(1) }));
  await eventually(async () => expect(await metric('pgfan_pool_waiting')).toBe(2));
  await gates.open();
  expect((await held).atomic.pending).toEqual([]);
  await Promise.all(waiters);
  const balances = (await query({ sql: 'table account' })).results.map(({ rows }: any) => rows[0][0]);
  expect(balances).toEqual([5, ...Array(29).fill(1)]);
});

test('what cannot be atomic is refused with its cause', async () => {
  const { call, direct, query, balances } = await setUp();
  const migrations = [{ version: '1', name: 'a', sql: '' }];
  for (const more of [{ transaction: false }, { waves: [1] }, { session: 'x' }, { migrations }]) {
    const answer = await call('POST', '/v1/query', { ...transfer(), ...more });
    expect(answer.body).toMatchObject({
      status: 400,
      detail: expect.stringContaining(Object.keys(more)[0]!),
    });
  }
  const without = await serve({ connections: direct.connections });
  for (const path of ['/v1/query', '/v1/jobs'])
    expect((await without.call('POST', path, transfer())).body).toMatchObject({
      status: 400,
      detail: expect.stringMatching(/journal\.dsn/),
    });
  expect((await without.call('GET', '/v1/transactions')).body.transactions).toEqual([]);
  expect(await call('GET', '/v1/transactions/no%00such')).toMatchObject(problem(404, 'unknown_transaction'));

  const faults = {
    'create temp table x ()': '0A000',
    'notify x': '0A000',
    'declare c cursor with hold for select': '0A000',
    vacuum: '25001',
    'do $$ begin commit; end $$': '2D000',
    'commit; select 1': '2D000',
    rollback: '2D000',
  };
  for (const [west, code] of Object.entries(faults)) {
    const { results } = await query(transfer(10, { west }));
    expect(results, west).toMatchObject([
      bystander('west'),
      { safeToRetry: true, error: { code, hint: expect.any(String) } },
    ]);
  }
  for (const end of ['commit and chain', "prepare transaction 'mine'"])
    expect((await query({ atomic: true, sql: `begin; ${add(1)}; ${end}` })).status).toBe('error');
  expect(await query({ ...transfer(), dryRun: true })).not.toHaveProperty('atomic');
  expect(await balances()).toEqual([100, 100]);
});

test('a server that allows too few prepared transactions is named with the remedy', async () => {
  const servers = await Promise.all(
    ['0', '2'].map((limit) => startPostgres({ settings: { max_prepared_transactions: limit } })),
  );
  for (const server of servers) onTestFinished(() => server.destroy());
  for (const server of servers) {
    await queryOnce(server.dsn(), 'create table t ()');
    const { query } = await serve({ journal: await newJournal(), connections: copies(3, server.dsn()) });
    const { atomic, results } = await query({ atomic: true, sql: 'insert into t select' });
    expect(atomic).toEqual(ROLLED_BACK);
    expect(results.map(({ error }: any) => error.hint).join()).toMatch(
      /Set max_prepared_transactions to at least/,
    );
    expect(await queryOnce(server.dsn(), 'select from t union all select from pg_prepared_xacts')).toEqual(
      [],
    );
  }
});

test('the SQL keeps its own transaction mode, role, deferred triggers and lock_timeout, and gets one if it has none', async () => {
  const { east, query, direct } = await setUp();
  const role = `role_${east.name}`;
  await east.query(`create role ${role}; create role ${role}_login login in role ${role}; grant all on account to ${role};
    create function tell() returns trigger language plpgsql as $$ begin raise notice 'by %', current_user; return null; end $$;
    create constraint trigger tell after update on account initially deferred for each row execute function tell()`);
  const dsn = east.dsn.replace('//postgres@', `//${role}_login@`);
  const asLogin = await serve({ journal: direct.journal, connections: [{ name: 'east', dsn }] });
  for (const more of [{ sql: `set local role ${role}; ${add(1)}` }, { sql: add(1), settings: { role } }]) {
    expect(await asLogin.query({ atomic: true, ...more })).toMatchObject({
      atomic: { outcome: 'committed', pending: [] },
      results: [{ notices: [{ message: `by ${role}` }] }],
    });
  }
  const show = async (sql: unknown, more = {}) =>
    (await query({ atomic: true, targets: 'west', sql, ...more })).results[0].rows[0][0];
  expect(await show('begin isolation level serializable; show transaction_isolation; commit;')).toBe(
    'serializable',
  );
  expect(await show(['set transaction isolation level repeatable read', 'show transaction_isolation'])).toBe(
    'repeatable read',
  );
  expect(await show('show lock_timeout')).toBe('5s');
  expect(await show('show lock_timeout', { settings: { lock_timeout: 0 } })).toBe('0');
  expect(await show('show lock_timeout', { atomic: false })).toBe('0');
  await east.query(`alter database ${east.name} set lock_timeout = '1min'`);
  expect(await show('show lock_timeout', { targets: 'east' })).toBe('1min');
});

test('two targets that wait for each other are rolled back by the lock timeout', async () => {
  const { east, prepared, direct } = await newBank();
  const { query } = await serve({ journal: direct.journal, connections: copies(2, east.dsn) });
  const { atomic, results } = await query({
    atomic: true,
    sql: add(1),
    concurrency: 1,
    settings: { lock_timeout: 50 },
  });
  expect([atomic, await prepared()]).toEqual([ROLLED_BACK, []]);
  expect(results).toMatchObject([
    bystander('t2'),
    { error: { code: '55P03', hint: expect.stringMatching(/same database/) } },
  ]);
});

test.skipIf(!PGBOUNCER)(
  'it works on schemas behind a transaction pooler, and leaves no setting there',
  async () => {
    const db = await createDatabase(
      'create schema t1; create schema t2; create table t1.t (); create table t2.t ()',
    );
    const bouncer = await startPgBouncer();
    onTestFinished(() => bouncer.stop());
    const discover = { kind: 'schemas', sql: "values ('t1'), ('t2')" };
    const connections = [{ name: 'db', dsn: bouncer.dsn(db.name), pooler: 'transaction', discover }];
    const { query, metric } = await serve({ journal: await newJournal(), connections });
    await eventually(async () => expect(await metric('pgfan_targets')).toBe(2));
    for (const once of [undefined, 'k']) {
      const answer = await query({
        atomic: true,
        once,
        sql: "insert into t select; set work_mem = '77MB'; show lock_timeout",
      });
      expect(answer).toMatchObject({
        atomic: { outcome: 'committed', pending: [] },
        results: [{ rows: [['5s']] }, {}],
      });
    }
    expect(await db.query('select from t1.t union all select from t2.t')).toHaveLength(4);
    expect(
      await queryOnce(
        bouncer.dsn(db.name),
        "select current_setting('lock_timeout') || current_setting('work_mem') as s",
      ),
    ).toEqual([{ s: '04MB' }]);
  },
);

test('a job is retried on all its targets or not at all', async () => {
  const { call, finish, east, results, balances } = await setUp();
  const id = await finish(transfer(500));
  expect(await call('POST', `/v1/jobs/${id}/retry`, { targets: 'west' })).toMatchObject(
    problem(400, 'invalid_request'),
  );
  await east.query(add(400));
  await results((await call('POST', `/v1/jobs/${id}/retry`)).body.id);
  expect(await balances()).toEqual([0, 600]);
});

test('no target starts while another is paused', async () => {
  const { call, query, balances } = await setUp();
  await call('POST', '/v1/connections/west/pause');
  const { results } = await query({ ...transfer(), timeoutMs: 300 });
  expect(results).toMatchObject(Array(2).fill({ status: 'timeout', sent: false }));
  const waiting = query(transfer());
  await call('POST', '/v1/connections/west/resume');
  expect((await waiting).status).toBe('ok');
  expect(await balances()).toEqual([90, 110]);
});
