// What a login really got, behind proxies that pool, or that drop or refuse startup parameters.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { pgfan } from '../cli/support.js';
import { PGBOUNCER, startPgBouncer } from '../support/pgbouncer.js';
import { createDatabase, queryOnce, sharedPostgres } from '../support/postgres.js';
import { tempFolder } from '../support/process.js';
import { eventually, serve, serveDatabase } from '../support/service.js';
import { startStartupProxy, type StartupRule } from '../support/startup-proxy.js';

const BARE = ['user', 'database', 'application_name'];
const TENANTS = [1, 2, 3, 4].map((n) => `tenant${n}`);
const SCHEMAS = ['public', ...TENANTS]
  .map((name) => `create schema if not exists ${name}; create table ${name}.t (owner text);`)
  .join('');
const IN_TENANT1 = '?options=-csearch_path%3Dtenant1';
const RAISE_DEBUG = `do $$ begin raise debug 'd'; end $$`;

async function pgBouncer(options: Parameters<typeof startPgBouncer>[0]) {
  const bouncer = await startPgBouncer(options);
  onTestFinished(() => bouncer.stop());
  return bouncer;
}

const standIn = (rule: StartupRule, { host, port }: { host: string; port: number } = sharedPostgres()) =>
  startStartupProxy({ host, port }, rule);

async function serveThrough(proxy: { dsn(name: string): string }, query = '', connection = {}, setup = '') {
  const db = await createDatabase(SCHEMAS);
  if (setup) await db.query(`alter database ${db.name} ${setup}`);
  const dsn = proxy.dsn(db.name) + query;
  return { db, dsn, ...(await serve({ connections: [{ name: 'db', dsn, ...connection }] })) };
}

const SESSION_PROXIES: Record<string, () => Promise<{ dsn(name: string): string }>> = {
  'a proxy that forwards options alone': () => standIn({ forwards: [...BARE, 'options'] }),
  'a proxy that drops every setting': () => standIn({ forwards: BARE }),
  'a proxy that refuses options': () => standIn({ refuses: 'options' }),
  'PgBouncer in session mode': () => pgBouncer({ mode: 'session', poolSize: 5 }),
  'PgBouncer in session mode with one backend': () => pgBouncer({ mode: 'session' }),
  'PgBouncer in session mode that ignores options': () =>
    pgBouncer({ mode: 'session', poolSize: 5, more: 'ignore_startup_parameters = options' }),
};

for (const [name, start] of Object.entries(SESSION_PROXIES)) {
  describe.skipIf(name.startsWith('PgBouncer') && !PGBOUNCER)(`behind ${name}`, () => {
    test.each(['discard', 'none'])("the DSN's and pgfan's settings hold, with reset: %s", async (reset) => {
      const connection = { pool: { max: 1, reset }, notices: { client: 'debug' } };
      const { run } = await serveThrough(await start(), IN_TENANT1, connection, 'set extra_float_digits = 0');
      for (let use = 0; use < 3; use++) {
        const result = await run('select current_schema, 0.1::float8 + 0.2, pg_backend_pid()');
        expect(result.rows).toEqual([['tenant1', 0.30000000000000004, result.pid]]);
        expect((await run(RAISE_DEBUG)).notices).toMatchObject([{ message: 'd' }]);
        expect((await run('select current_schema', { settings: { search_path: 'tenant2' } })).rows).toEqual([
          ['tenant2'],
        ]);
      }
    });

    test('a session keeps its state, and the reset clears it', async () => {
      const { run, call } = await serveThrough(await start(), '', { pool: { max: 1 } });
      const session = (await call('POST', '/v1/sessions', { targets: 'db' })).body.id;
      await run('create temp table kept as select 7', { session });
      expect((await run('table kept', { session })).rows).toEqual([[7]]);
      await call('DELETE', `/v1/sessions/${session}`);
      expect((await run('table kept')).error.code).toBe('42P01');
    });
  });
}

test('SQL that resets a setting which the proxy dropped is refused, and other resets are not', async () => {
  const { run, db } = await serveThrough(await standIn({ forwards: BARE }), IN_TENANT1);
  for (const reset of [
    'reset search_path',
    'RESET /* it */ ALL',
    'discard all',
    'set local "search_path" to default',
    'set search_path=default',
    `select set_config('search_path', null, false)`,
    'do $$ begin reset search_path; end $$',
    `select set_config('search_path'::text, null, false)`,
    `select set_config(lower('SEARCH_PATH'), null, false)`,
  ]) {
    expect(await run(`${reset}; insert into t values ('x')`, { transaction: false }), reset).toMatchObject({
      sent: false,
      error: { code: '0A000', message: expect.stringContaining('resets search_path') },
    });
  }
  for (const sql of [`select set_config('search_path', $2, $1 = '')`, 'select set_config($1, $2, true)'])
    expect((await run(sql, { params: ['search_path', null] })).error.code).toBe('0A000');
  expect((await run(`select 'Please reset all passwords', set_config('work_mem', null, true)`)).status).toBe(
    'ok',
  );
  expect((await run(`reset work_mem; insert into t values ('y')`)).status).toBe('ok');
  expect(await db.query('table tenant1.t')).toEqual([{ owner: 'y' }]);
  expect(await db.query('table public.t')).toEqual([]);
});

test("SQL that would lose the DSN's role is refused", async () => {
  const { run } = await serveThrough(await standIn({ forwards: BARE }), '?options=-crole%3Dpg_monitor');
  for (const sql of ['set session authorization default', 'reset role', 'discard all'])
    expect((await run(sql)).error.message).toContain('resets role');
  expect((await run('reset all; select current_user')).rows).toEqual([['pg_monitor']]);
});

test.skipIf(!PGBOUNCER)('a session proxy keeps no server process that pgfan has given up', async () => {
  const proxy = await pgBouncer({ mode: 'session', poolSize: 5 });
  const { run, db } = await serveThrough(proxy, '', { pool: { max: 1 } });
  await run(`alter database ${db.name} set work_mem = '9MB'`);
  expect((await run('show work_mem')).rows).toEqual([['9MB']]);
  await run('create temp table used as select 1');
  expect((await run(`set temp_buffers = '20MB'`)).status).toBe('ok');
  await run(`set app.tenant = '1'`);
  expect((await run(`select current_setting('app.tenant', true)`)).rows).toEqual([[null]]);
});

test.each([{ forwards: BARE }, { refuses: 'options' }])(
  'a switch that is no setting fails: %j',
  async (rule) => {
    const { run } = await serveThrough(await standIn(rule), '?options=-e');
    expect(await run('select 1')).toMatchObject({ sent: false, error: { code: '0A000' } });
  },
);

test('pooler: transaction keeps the order of day and month where startup parameters arrive', async () => {
  for (const style of ['ISO, DMY', 'German, DMY']) {
    const { run } = await serveThrough(
      await standIn({}),
      '',
      { pooler: 'transaction' },
      `set datestyle = '${style}'`,
    );
    expect((await run(`select '01/02/2025'::date`)).rows).toEqual([['2025-02-01']]);
  }
});

test("pooler: transaction needs no transaction for a DSN's options that arrive", async () => {
  const { run } = await serveThrough(await standIn({}), IN_TENANT1, { pooler: 'transaction' });
  expect((await run('vacuum t; select current_schema', { transaction: false })).rows).toEqual([['tenant1']]);
});

describe.skipIf(!PGBOUNCER)('behind a transaction pooler that drops startup parameters', () => {
  const hosted = async (more = '') => standIn({ forwards: BARE }, await pgBouncer({ poolSize: 3, more }));

  async function insertAsTenants({ run }) {
    const callers = TENANTS.map(async (tenant) => {
      const results = [];
      for (let row = 0; row < 25; row++)
        results.push(await run(`insert into t values ('${tenant}')`, { settings: { search_path: tenant } }));
      return results;
    });
    return (await Promise.all(callers)).flat();
  }
  const owners = ({ db }) =>
    Promise.all(
      ['public', ...TENANTS].map((name) => db.query(`select owner, count(*)::int from ${name}.t group by 1`)),
    );

  test.each(['', 'server_round_robin = 1', 'server_reset_query_always = 1'])(
    'without `pooler` every request is refused, naming it (%s)',
    async (more) => {
      const service = await serveThrough(await hosted(more));
      // With several backends open, the pooler has a choice.
      await Promise.all([1, 2, 3].map(() => queryOnce(service.dsn, 'select pg_sleep(0.1)')));
      for (const result of await insertAsTenants(service)) {
        expect(result).toMatchObject({
          sent: false,
          error: { message: expect.stringContaining('pooler: transaction') },
        });
      }
      expect((await owners(service)).flat()).toEqual([]);
    },
  );

  test('with `pooler` every row is in its schema', async () => {
    const service = await serveThrough(await hosted(), '', { pooler: 'transaction' });
    await insertAsTenants(service);
    expect(await owners(service)).toEqual([[], ...TENANTS.map((owner) => [{ owner, count: 25 }])]);
  });

  test("the DSN's options hold in every transaction, in a reduce too, or the SQL is refused", async () => {
    for (const proxy of [await hosted(), await pgBouncer({})]) {
      const { run, query, db, dsn } = await serveThrough(proxy, IN_TENANT1, { pooler: 'transaction' });
      await run(`insert into t values ('a')`);
      await run('insert into t values ($1)', { params: ['b'], settings: { SEARCH_PATH: 'tenant2' } });
      expect(await run(`insert into t values ('c')`, { transaction: false })).toMatchObject({
        sent: false,
        error: { code: '0A000', hint: expect.stringContaining("DSN's options") },
      });
      const reduce = { on: 'db', sql: 'select owner, n from t, results' };
      expect((await query({ sql: 'select 1 as n', reduce })).reduced.rows).toEqual([['a', 1]]);
      expect(await owners({ db })).toEqual([
        [],
        [{ owner: 'a', count: 1 }],
        [{ owner: 'b', count: 1 }],
        [],
        [],
      ]);
      expect(await queryOnce(dsn.replace(IN_TENANT1, ''), 'select current_schema as name')).toEqual([
        { name: 'public' },
      ]);
    }
  });

  test("discovery runs under the DSN's options", async () => {
    const db = await createDatabase(`${SCHEMAS} insert into tenant1.t values (current_database())`);
    const dsn = (await hosted()).dsn(db.name) + IN_TENANT1;
    const { query } = await serve({
      connections: [{ name: 'all', dsn, pooler: 'transaction', discover: { sql: 'table t' } }],
    });
    await eventually(async () =>
      expect((await query({ sql: 'select 1' })).results).toMatchObject([{ target: `all.${db.name}` }]),
    );
  });

  test('floats keep every digit, and what returns none may still run outside a transaction', async () => {
    const { run } = await serveThrough(
      await hosted(),
      '',
      { pooler: 'transaction' },
      'set extra_float_digits = 0',
    );
    expect((await run('select 0.1::float8 + 0.2')).rows).toEqual([[0.30000000000000004]]);
    expect((await run('vacuum t')).status).toBe('ok');
    await run(`create table f as select 0.1::float8 + 0.2 as x;
      create procedure sum_up(inout x float8) language sql as 'table f'`);
    for (const [sql, more] of [
      ['-- a report\ntable f', {}],
      ['reset all; table f', {}],
      ['begin; rollback; table f', {}],
      ['vacuum f; table f', { transaction: false }],
      ['select x from f where 1 = any($1)', { params: [[1]] }],
      ['call sum_up(null)', { readOnly: true }],
    ] as const) {
      expect((await run(sql, more)).rows, sql).toEqual([[0.30000000000000004]]);
    }
    expect((await run('call sum_up(null)')).notices).toMatchObject([
      { message: expect.stringContaining('rounded') },
    ]);
  });
});

test.skipIf(!PGBOUNCER)('pgfan check logs in as a query does', async () => {
  const [transaction, session] = [await pgBouncer({}), await pgBouncer({ mode: 'session' })];
  const refused = await pgfan(['check', `db=${transaction.dsn('postgres')}`]);
  expect(refused).toMatchObject({
    code: 1,
    stdout: expect.stringContaining('Likely fix: Set "pooler: transaction"'),
  });
  expect((await pgfan(['check', `db=${session.dsn('postgres')}`])).code).toBe(0);

  const connections = [{ name: 'db', dsn: transaction.dsn('postgres'), pooler: 'transaction' }];
  const file = join(tempFolder(), 'pgfan.yaml');
  writeFileSync(file, JSON.stringify({ connections }));
  expect((await pgfan(['check', '-c', file])).code).toBe(0);
});

describe("a transaction's modes in `settings` are in force", () => {
  const SHOW = `select current_setting('transaction_isolation'), current_setting('transaction_deferrable')`;

  for (const pooler of ['none', 'transaction']) {
    test.each(['default_transaction', 'transaction', 'TRANSACTION'])(
      `%s_*, pooler: ${pooler}`,
      async (prefix) => {
        const { run } = await serveDatabase('', { pooler, pool: { max: 1, reset: 'none' } });
        for (const more of [{}, { dryRun: true }]) {
          const settings = { work_mem: '5MB', [`${prefix}_read_only`]: 'on' };
          expect((await run('create table t ()', { settings, ...more })).error.code).toBe('25006');
        }
        const settings = {
          work_mem: '5MB',
          [`${prefix}_isolation`]: 'serializable',
          [`${prefix}_deferrable`]: true,
        };
        for (const more of [{}, { readOnly: true }])
          expect((await run(SHOW, { settings, ...more })).rows).toEqual([['serializable', 'on']]);
        expect((await run(`create table t (); ${SHOW}`)).rows).toEqual([['read committed', 'off']]);

        const writable = { settings: { [`${prefix}_read_only`]: 'off' }, readOnly: true };
        expect((await run('drop table t', writable)).status).toBe('error');
        expect((await run('table t')).status).toBe('ok');
      },
    );
  }

  test('they do not keep a reduce from running', async () => {
    const { query } = await serveDatabase();
    const settings = { default_transaction_isolation: 'serializable' };
    const { reduced } = await query({
      sql: `${SHOW} as d`,
      settings,
      reduce: { on: 'db', sql: 'table results' },
    });
    expect(reduced.rows).toEqual([['db', 'serializable', 'off']]);
  });

  test('in a session they last for one request, and cannot pretend to change an open transaction', async () => {
    const { run, call } = await serveDatabase();
    const session = (await call('POST', '/v1/sessions', { targets: 'db' })).body.id;
    expect(
      (await run('create table t ()', { session, settings: { transaction_read_only: true } })).error.code,
    ).toBe('25006');
    expect((await run('create table t (); begin; select 1', { session })).status).toBe('ok');
    const isolation = (level: string) => ({ session, settings: { default_transaction_isolation: level } });
    expect((await run('select 1', isolation('read committed'))).status).toBe('ok');
    expect((await run('select 1', isolation('serializable'))).error.code).toBe('25001');
  });
});
