import { expect, onTestFinished, test } from 'vitest';
import { apiAt } from '../support/api.js';
import { startFaultProxy } from '../support/fault-proxy.js';
import { jobsOf, problem } from '../support/jobs.js';
import { PGBOUNCER, startPgBouncer } from '../support/pgbouncer.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';
import { serveSchemas } from '../support/schemas.js';
import { copies, eventually, serve, serveForFile } from '../support/service.js';
import { twoReplicas } from './journal/pair.js';

const db = await createDatabase('create table t (n int unique deferrable initially deferred)');
const token = (access: string) => ({ name: access, token: access.repeat(8), access });
const as = (access: string) => apiAt(service.url, { authorization: `Bearer ${access.repeat(8)}` });
const { service } = await serveForFile({
  connections: copies(2, db.dsn),
  auth: { tokens: [token('write'), token('read')] },
});
const api = as('write');

const STORE = 'insert into t select sum(n) + $1 from results returning n';
const storing = (n: number, more: any = {}) => ({
  targets: ['t1', 't2'],
  sql: 'select 0 n',
  ...more,
  reduce: { on: 't1', sql: STORE, params: [n], write: true, ...more.reduce },
});
const timesStored = async (n: number) => (await db.query(`select from t where n = ${n}`)).length;
const SCRIPT = { params: undefined };

test('stores the answer, and commits it once', async () => {
  expect(await api.query(storing(1))).toMatchObject({ status: 'ok', reduced: { rows: [[1]] } });
  const sql = 'with pgfan_each as (select $1::int n) insert into t select sum(n) + $2 from pgfan_each';
  expect((await api.query({ sql, params: [1, 0], reduce: { on: 't2', write: true } })).status).toBe('ok');
  expect([await timesStored(1), await timesStored(2)]).toEqual([1, 1]);
});

test('a table that it makes is permanent, wherever the search_path has pg_temp', async () => {
  for (const [name, settings] of [
    ['made', {}],
    ['made_too', { search_path: 'pg_temp, public' }],
  ] as const) {
    await api.query(
      storing(0, { settings, reduce: { ...SCRIPT, sql: `create table ${name} as table results` } }),
    );
    expect(await db.query(`table ${name}`)).toHaveLength(2);
  }
});

test('a failure keeps nothing, and says so', async () => {
  const insert = 'insert into t values (3)';
  for (const [more, code] of [
    [{ reduce: { ...SCRIPT, sql: `${insert}; select 1 / 0` } }, '22012'],
    [{ reduce: { ...SCRIPT, sql: `${insert}; ${insert}` } }, '23505'],
    [{ reduce: { ...SCRIPT, sql: `${insert}; ${insert}` }, dryRun: true }, '23505'],
    [{ reduce: { ...SCRIPT, sql: `${insert}; commit; select 1 / 0` } }, '2D000'],
    [{ reduce: { ...SCRIPT, sql: `${insert}; select pg_terminate_backend(pg_backend_pid())` } }, '57P01'],
    [{ reduce: { write: false } }, '25006'],
    [{ perTarget: { t2: { sql: 'select 1 / 0' } } }, '55000'],
  ] as const)
    expect((await api.query(storing(3, more))).reduced, code).toMatchObject({
      status: 'error',
      safeToRetry: true,
      error: { code },
    });
  expect((await api.query(storing(3, { dryRun: true }))).reduced).toMatchObject({
    status: 'ok',
    rows: [[3]],
  });
  expect(await timesStored(3)).toBe(0);
});

test('is refused to a read token, and beside what promises otherwise', async () => {
  expect(await as('read').call('POST', '/v1/query', storing(4))).toMatchObject(problem(403, 'forbidden'));
  for (const more of [
    { readOnly: true },
    { atomic: true },
    { session: 's' },
    { reduce: { on: undefined } },
  ]) {
    const { body } = await api.call('POST', '/v1/query', storing(4, more));
    expect(body).toMatchObject({ status: 400, detail: expect.stringContaining('reduce.write') });
  }
});

test('a lost answer to COMMIT is ok if the server says so, and otherwise unknown', async () => {
  const proxy = await startFaultProxy(sharedPostgres());
  const { query } = await serve({
    connections: [...copies(2, db.dsn), { name: 'hub', dsn: proxy.dsn(db.name) }],
  });
  for (const [n, lose, reduced] of [
    [5, () => (proxy.cut(), proxy.heal()), { status: 'ok', rows: [[5]] }],
    [6, () => proxy.close(), { status: 'unknown', safeToRetry: false }],
  ] as const) {
    const committed = proxy.stallAt('COMMIT\0', 'toClient');
    const answer = query(storing(n, { reduce: { on: 'hub' } }));
    await committed;
    await eventually(async () => expect(await timesStored(n)).toBe(1));
    await lose();
    expect((await answer).reduced).toMatchObject(reduced);
    expect(await timesStored(n)).toBe(1);
  }
});

test.skipIf(!PGBOUNCER)('writes behind a transaction pooler, under its settings', async () => {
  const bouncer = await startPgBouncer();
  onTestFinished(bouncer.stop);
  const { query } = await serve({ connections: copies(2, bouncer.dsn(db.name), { pooler: 'transaction' }) });
  const sql = `insert into t select current_setting('app.n')::int + $1 from results limit 1`;
  expect((await query(storing(0, { settings: { 'app.n': 8 }, reduce: { sql } }))).status).toBe('ok');
  expect(await timesStored(8)).toBe(1);
});

test('writes in its schema', async () => {
  const { query, db } = await serveSchemas();
  const sql = 'with pgfan_each as (table t) insert into t select max(who) from pgfan_each';
  expect((await query({ sql, reduce: { on: 'legacy.t_2', write: true } })).status).toBe('ok');
  expect(await db.query('select who from t_2.t order by 1')).toEqual([{ who: 't_2' }, { who: 't_3' }]);
});

test('a job is retried only whole, only once, and never after it wrote', async () => {
  const jobs = jobsOf(api);
  const retry = (id: string, targets?: unknown) => api.call('POST', `/v1/jobs/${id}/retry`, { targets });
  const failed = await jobs.finish(storing(7, { perTarget: { t2: { sql: 'select 0 n from later' } } }));
  await db.query('create table later as select');
  expect(await retry(failed)).toMatchObject(problem(400, 'invalid_request'));
  const { id } = (await retry(failed, '*')).body;
  await jobs.wait([id]);
  expect((await retry(failed, ['t1', 't2'])).body.id).toBe(id);
  expect((await retry(id, '*')).body).toMatchObject({
    code: 'nothing_to_retry',
    detail: expect.stringContaining('has committed'),
  });
  expect(await timesStored(7)).toBe(1);
});

test('after a takeover, a write that committed is not repeated, and one under way is ended and run again', async () => {
  const { a, b, db, gates, stored, recorded, commitUnrecorded, takenOver } = await twoReplicas(2);
  const submit = (gate: number) =>
    a.submit({
      sql: `with pgfan_each as (select 5 n) insert into t select sum(n) + ${gate} from pgfan_each, pg_advisory_xact_lock_shared(${gate})`,
      reduce: { on: 't1', write: true },
    });
  const ids = [await submit(1), await submit(2)];
  await gates.reached(2);
  await recorded(4);
  const [pid] = await gates.pidsAt(2);
  await commitUnrecorded(1);
  await takenOver();
  await eventually(async () =>
    expect(await db.query(`select from pg_stat_activity where pid = ${pid}`)).toEqual([]),
  );
  await gates.open(2);
  await b.wait(ids);
  expect(await b.get(`${ids[0]}/results`)).toMatchObject({
    status: 'ok',
    reduced: { status: 'ok', rowsLost: true },
  });
  expect(await b.get(`${ids[1]}/results`)).toMatchObject({ status: 'ok', reduced: { rowCount: 1 } });
  a.link.heal();
  expect(await b.call('POST', `/v1/jobs/${ids[0]}/retry`, { targets: '*' })).toMatchObject({
    body: { code: 'nothing_to_retry' },
  });
  expect(await stored()).toEqual([11, 12]);
});
