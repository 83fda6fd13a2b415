import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { nothingHeld } from '../faults/support.js';
import {
  EXTRA_BIN_DIRS,
  queryOnce,
  sharedPostgres,
  startPostgres,
  type Cluster,
} from '../support/postgres.js';
import { copies, serve } from '../support/service.js';

describe.each([sharedPostgres().binDir, ...EXTRA_BIN_DIRS])('the Postgres in %s', (binDir) => {
  let cluster: Cluster;
  const serveCopies = (count = 1) => serve({ connections: copies(count, cluster.dsn()) });

  beforeAll(async () => {
    cluster = await startPostgres({ binDir });
    await queryOnce(
      cluster.dsn(),
      `create table t (n int); create type mood as enum ('glad'); create role owner`,
    );
    await queryOnce(cluster.dsn(), 'grant all on t to owner');
  });
  afterAll(() => cluster?.destroy());

  test('gives rows, types, notices and errors, in both protocols and as a stream', async () => {
    const pgfan = await serveCopies();
    const sql = `do $$ begin raise notice 'hello'; end $$; select 0.1::float8, '{glad}'::mood[], date '2024-01-02'`;
    expect(await pgfan.run(sql)).toMatchObject({
      rows: [[0.1, ['glad'], '2024-01-02']],
      columns: [{ type: 'float8' }, { type: '_mood' }, { type: 'date' }],
      notices: [{ message: 'hello' }],
    });
    const params = [[1, 2], { a: null }];
    expect((await pgfan.run('select $1::int[], $2::jsonb', { params })).rows).toEqual([params]);
    expect(await pgfan.run(['select 1', 'select 1 / 0'])).toMatchObject({
      safeToRetry: true,
      error: { code: '22012', statement: 1 },
    });
    const events = await pgfan.stream({ sql: 'copy (select 1) to stdout' });
    expect(events.map(({ type }) => type)).toEqual(['start', 'columns', 'row', 'result', 'end']);
    await nothingHeld(pgfan);
  });

  test('rolls back, sets, resets and cancels', async () => {
    const pgfan = await serveCopies();
    const insert = 'insert into t values (0)';
    expect(await pgfan.run(insert, { readOnly: true })).toMatchObject({ error: { code: '25006' } });
    expect(await pgfan.run(insert, { dryRun: true })).toMatchObject({ status: 'ok', rowCount: 1 });
    expect((await pgfan.run('show lock_timeout', { settings: { lock_timeout: '2s' } })).rows).toEqual([
      ['2s'],
    ]);
    expect((await pgfan.run('show lock_timeout')).rows).toEqual([['0']]);
    expect(await pgfan.run(`${insert}; select pg_sleep(60)`, { targetTimeoutMs: 50 })).toMatchObject({
      status: 'timeout',
      safeToRetry: true,
    });
    expect((await pgfan.run('select from t where n = 0')).rowCount).toBe(0);
    await nothingHeld(pgfan);
  });

  test.each([true, false])('applies twins once, with transaction: %s', async (transaction) => {
    const { query, run } = await serveCopies(3);
    const n = transaction ? 1 : 2;
    const sql = [`insert into t select ${n} where current_user = 'owner'`, 'reset role'];
    if (!transaction) sql.push('create index concurrently on t (n)');
    expect((await query({ sql, once: `key ${n}`, transaction, settings: { role: 'owner' } })).status).toBe(
      'ok',
    );
    expect((await run(`select from t where n = ${n}`)).rowCount).toBe(1);
  });

  test('discovers databases, and finds them again after a restart', async () => {
    const discover = { sql: 'select datname from pg_database where datallowconn' };
    const { query, service } = await serve({ connections: [{ name: 'db', dsn: cluster.dsn(), discover }] });
    await service.gateway.fleet.whenReady();
    const names = async () =>
      (await query({ sql: 'select current_database()' })).results.map(({ rows }) => rows);
    expect(await names()).toEqual([[['postgres']], [['template1']]]);
    await cluster.restart();
    expect(await names()).toEqual([[['postgres']], [['template1']]]);
  });
});
