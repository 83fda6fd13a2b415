import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { afterAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { createClient } from '../../src/client/client.js';
import { loadConfig } from '../../src/config/load.js';
import { PlanStore } from '../../src/gateway/plan/plan-store.js';
import { apiAt } from '../support/api.js';
import { jobsOf } from '../support/jobs.js';
import { PGBOUNCER, startPgBouncer } from '../support/pgbouncer.js';
import { servePooler } from '../support/pooler.js';
import { createDatabase, queryOnce, sharedPostgres } from '../support/postgres.js';
import { DISCOVER, schemasSql, serveSchemas, WHO } from '../support/schemas.js';
import { eventually, serve } from '../support/service.js';
import { holdDeadline } from '../support/held-deadline.js';

const ALL = ['t_1', 't_2', 't_3'];
const thrice = (value: unknown) => [value, value, value];
const RESETS = [
  'reset search_path',
  'RESET ALL',
  'set search_path to default',
  'set local search_path = default',
];
const NESTED_RESETS = [
  `select set_config('search_path', null, false)`,
  'do $$ begin reset search_path; end $$',
  'reset U&"search_path"',
];

const more = 'ignore_startup_parameters = options';
const [ofTransactions, ofSessions] = PGBOUNCER
  ? await Promise.all([startPgBouncer(), startPgBouncer({ mode: 'session', poolSize: 4, more })])
  : [];
afterAll(() => Promise.all([ofTransactions?.stop(), ofSessions?.stop()]));

const WAYS = {
  directly: {},
  'with pool.reset: none': { pool: { max: 1, reset: 'none' } },
  'behind a session pooler': ofSessions && { dsnOf: ofSessions.dsn },
  'behind a transaction pooler': ofTransactions && { dsnOf: ofTransactions.dsn, pooler: 'transaction' },
};

for (const [way, connection] of Object.entries(WAYS)) {
  const isLocal = connection !== undefined && 'pooler' in connection;

  describe.skipIf(!connection)(way, () => {
    test("every kind of request runs in its target's schema", async () => {
      const pgfan = await serveSchemas(connection);
      const { values, stream, query } = pgfan;
      expect(await values('show search_path')).toEqual(ALL.map((name) => `${name}, public`));
      for (const mode of [{}, { readOnly: true }, { dryRun: true }, { settings: { work_mem: '5MB' } }])
        expect(await values(WHO, mode)).toEqual(ALL);
      expect(await values(`${WHO} where who <> all($1)`, { params: [['x']] })).toEqual(ALL);
      expect(await values(`set transaction isolation level serializable; ${WHO}`)).toEqual(ALL);
      expect(await values(`begin; update t set who = who; commit`, { once: 'whole' })).toEqual(
        thrice(undefined),
      );
      const typed = { sql: `${WHO} where who <> all($1)`, params: [['x']] };
      expect(await values(['reset all', typed, typed], { transaction: false })).toEqual(ALL);
      expect(await values('create index concurrently on t (who)', { transaction: false })).toEqual(
        thrice(isLocal ? '0A000' : undefined),
      );
      expect(await values(`begin; set search_path = public; rollback; ${WHO}`)).toEqual(
        isLocal ? thrice('0A000') : ALL,
      );
      expect(JSON.stringify(await stream({ sql: WHO }))).not.toContain('public');
      await jobsOf(pgfan).finish({ targets: 'legacy', sql: `update t set who = who || '!'` });

      const sql = `select string_agg(who, '' order by who) || (${WHO}) as who from results`;
      const { reduced } = await query({ sql: WHO, reduce: { on: 'legacy.t_2', sql } });
      expect(reduced.rows).toEqual([['t_1!t_2!t_3!t_2!']]);
    });

    test('SQL after a reset runs in the schema, or is refused', async () => {
      const setup = `create function leave() returns void language plpgsql as 'begin reset search_path; end'`;
      const { values, query } = await serveSchemas({ ...connection, setup });
      for (const reset of RESETS) {
        expect(await values(`${reset}; ${WHO}`), reset).toEqual(ALL);
        expect(await values([reset, WHO], { readOnly: true }), reset).toEqual(ALL);
        const typed = { sql: `${WHO} where who <> all($1)`, params: [['x']] };
        expect(await values([typed, reset, WHO, reset, typed]), reset).toEqual(ALL);
      }
      for (const reset of NESTED_RESETS) expect(await values(`${reset}; ${WHO}`)).toEqual(thrice('0A000'));
      expect(await values(`${'select 1;'.repeat(2000)} reset all; ${WHO}`)).toEqual(ALL);
      const { reduced } = await query({ sql: WHO, reduce: { on: 'legacy.t_2', sql: `reset all; ${WHO}` } });
      expect(reduced.rows).toEqual([['t_2']]);
      // A reset inside a function leads to no schema, or behind a proxy fails once the SQL has run.
      expect(await values(`select public.leave(); ${WHO}`)).toEqual(
        thrice('dsnOf' in connection! ? '0A000' : '42P01'),
      );
      if (isLocal) return;
      expect(await values(`discard all; ${WHO}`, { transaction: false })).toEqual(ALL);
      expect(await values(`begin; reset all; commit; ${WHO}`)).toEqual(ALL);
      expect(await values('discard all')).toEqual(thrice(undefined));
    });

    test("no setting or temporary table of one schema reaches another's SQL", async () => {
      const setup = `grant usage on schema t_1 to pg_read_all_settings;
        create function meddle() returns void language plpgsql as $$ begin
          set work_mem = '79MB'; set app.tenant = 'one'; set timezone = 'Asia/Tokyo';
          create temp table t as select 'temp' as who; end $$;
        create function demote() returns void language sql as 'set role pg_read_all_settings';
        create function on_row() returns trigger language plpgsql as 'begin perform meddle(); return null; end';
        create table t_1.log (n int);
        create constraint trigger late after insert on t_1.log initially deferred for each row execute function on_row()`;
      const { values, query, url } = await serveSchemas({ ...connection, setup });
      const state = `select concat_ws(' ', who, current_user, current_setting('default_transaction_isolation'), current_setting('work_mem'), current_setting('TimeZone'),
        nullif(current_setting('app.tenant', true), '')) from t`;
      const [before] = await values(state, { targets: 'legacy.t_2' });
      for (const sql of [
        `set work_mem = '77MB'`,
        `select set_config('app.tenant', 'one', false)`,
        `create temp table t as select 'temp' as who`,
        `set search_path = t_1`,
        `begin; set role pg_read_all_settings; commit`,
        `do $$ begin set timezone = 'Asia/Tokyo'; end $$`,
        `do $$ begin set work_mem = '78MB'; end $$`,
        `do $$ begin execute 'se' || 't work_mem = 8000'; end $$`,
        'set session characteristics as transaction isolation level serializable',
        'select meddle()',
        'reset all; select demote()',
        'insert into log values (1)',
      ]) {
        expect((await query({ sql, targets: 'legacy.t_1' })).results[0].error, sql).toBeUndefined();
        expect(await values(state, { targets: 'legacy.t_2' }), sql).toEqual([before]);
      }
      for (const mode of [{ transaction: false }, { once: 'k' }, { settings: { work_mem: '6MB' } }]) {
        expect(await values('select meddle()', { targets: 'legacy.t_1', ...mode })).toEqual(['']);
        expect(await values(state, { targets: 'legacy.t_2' })).toEqual([before]);
      }
      const loaded = await createClient({ url }).load({ targets: 'legacy.t_1', table: 'log' }, 'n\n1\n');
      expect([loaded.status, await values(state, { targets: 'legacy.t_2' })]).toEqual(['ok', [before]]);
    });

    test('a schema that is gone or may not be used fails, and nothing runs in public', async () => {
      const { values, db, query } = await serveSchemas(connection);
      await db.query(`drop schema t_2 cascade; grant usage on schema t_3 to pg_monitor;
        grant all on t, t_3.t to pg_monitor`);
      const write = `update t set who = who || '!' returning who`;
      expect(await values(write)).toEqual(['t_1!', '3F000', 't_3!']);
      expect(await values(write, { once: 'k' })).toEqual(['t_1!!', '3F000', 't_3!!']);
      expect(await values(WHO, { readOnly: true })).toEqual(['t_1!!', '3F000', 't_3!!']);
      expect(await values(write, { settings: { role: 'pg_monitor' } })).toEqual(['42501', '3F000', 't_3!!!']);
      expect(await values(`set local role pg_monitor; ${WHO}`)).toEqual(['42501', '3F000', 't_3!!!']);
      const { reduced } = await query({
        targets: 'legacy.t_1',
        sql: WHO,
        reduce: { on: 'legacy.t_2', sql: WHO },
      });
      expect(reduced.error.code).toBe('3F000');
      expect(await db.query(`select who, to_regclass('pgfan_applied') as keys from t`)).toEqual([
        { who: 'public', keys: null },
      ]);
    });

    // The other two ways send these names in the same statements as the first.
    if (way !== 'directly' && !isLocal) return;
    test('odd names stay text, and each has its own once keys', async () => {
      const schemas = [
        'a"b',
        "a'; b\\",
        'A',
        'a',
        'a,public',
        'a.b',
        ' a ',
        'é'.repeat(31) + 'x',
        'select',
        '*',
      ].sort();
      // A table of pgfan 0.1.0 in a shared schema counts for none of them.
      const setup = `create table pgfan_applied (key text primary key, applied_at timestamptz, query_id text, label text);
        insert into pgfan_applied values ('k')`;
      const { values, query, db } = await serveSchemas({ ...connection, schemas, setup });
      expect(await values(`reset all; ${WHO}`)).toEqual(schemas);
      expect(await values(WHO, { once: 'k', targets: 'legacy.a' })).toEqual(['a']);
      const { results } = await query({ sql: WHO, once: 'k' });
      expect(results.map(({ alreadyApplied, rows }) => (alreadyApplied ? 'done' : rows[0][0]))).toEqual(
        schemas.map((name) => (name === 'a' ? 'done' : name)),
      );
      expect(await db.query(`select from pg_tables where tablename = 'pgfan_applied'`)).toHaveLength(11);
    });
  });
}

test.skipIf(!ofTransactions)("a transaction pooler's other clients keep their search_path", async () => {
  const { values, entry } = await serveSchemas(WAYS['behind a transaction pooler']);
  expect(await values(`reset all; ${WHO}`)).toEqual(ALL);
  expect(await queryOnce(entry.dsn, WHO)).toEqual([{ who: 'public' }]);
});

test.skipIf(!PGBOUNCER)("a transaction pooler's own role and settings outlast a schema's SQL", async () => {
  const bouncer = await startPgBouncer({ connectQuery: 'set work_mem = 7000; set role pg_monitor' });
  onTestFinished(bouncer.stop);
  const setup = 'grant usage on schema t_1, t_2, t_3 to public; grant select on tenants to public';
  const { values } = await serveSchemas({ dsnOf: bouncer.dsn, pooler: 'transaction', setup });
  const state = `select current_user || current_setting('work_mem') || current_setting('application_name')`;
  for (const sql of ['select 1', 'reset all; reset role', 'set work_mem = 9000']) {
    expect(await values(`${sql}; select 'ran'`)).toEqual(thrice('ran'));
    expect(await values(state), sql).toEqual(thrice('pg_monitor7000kBpgfan'));
  }
});

test.each([{ pool: { max: 1 } }, { pool: { max: 3 }, pooler: 'transaction' }])(
  "schemas are found and served through pgfan's own pooler of one backend: %j",
  async (connection) => {
    const { dsn } = await servePooler(schemasSql(ALL));
    const { call, query } = await serve({
      connections: [{ name: 'legacy', dsn, discover: DISCOVER, ...connection }],
    });
    expect((await call('POST', '/v1/connections/legacy/refresh')).status).toBe(200);
    for (const sql of [WHO, `reset all; ${WHO}`])
      expect((await query({ sql })).results.map(({ error, rows }) => error ?? rows[0][0])).toEqual(ALL);
  },
);

test('a dump is refused, as a migration or a query, until it names no schema', async () => {
  const source = await createDatabase('create table dumped (n int); insert into dumped values (1)');
  const whole = execFileSync(join(sharedPostgres().binDir, 'pg_dump'), [source.dsn], { encoding: 'utf8' });
  const cut = whole.replace(/^SELECT pg_catalog.set_config.*/m, '');
  const { query, values, db } = await serveSchemas();
  const migrate = async (sql: string, transaction?: boolean) =>
    (await query({ migrations: [{ version: '1', name: 'dump', sql, transaction }] })).results.map(
      ({ error }) => error?.message,
    );
  for (const sql of [whole, cut, cut.replaceAll('\n', '\r\n'), whole.replace(/^--.*/gm, '')]) {
    for (const transaction of [undefined, false])
      expect(await migrate(sql, transaction)).toEqual(thrice(expect.stringContaining('is a dump')));
    expect(await values(sql)).toEqual(thrice('0A000'));
  }
  expect(await migrate(cut.replaceAll('public.', ''))).toEqual(thrice(undefined));
  const found = await db.query(`select schemaname from pg_tables where tablename = 'dumped' order by 1`);
  expect(found.map(({ schemaname }) => schemaname)).toEqual(ALL);
});

test("a name that no search_path can hold fails, and does not stand for another's", async () => {
  const long = 'x'.repeat(63);
  const setup = `insert into tenants values ('${long}y')`;
  const { values } = await serveSchemas({ schemas: ['$user', 'postgres', long], setup });
  expect(await values(WHO)).toEqual(['0A000', 'postgres', long, '3F000']);
});

test("a migration's reset keeps the rest of its file in the schema, in a transaction or not", async () => {
  const { query, values } = await serveSchemas();
  const sql = `reset all; update t set who = who || '!'; set search_path = public`;
  const migrations = [true, false].map((transaction, at) => ({
    version: `${at + 1}`,
    name: 'mark',
    sql,
    transaction,
  }));
  expect((await query({ migrations })).results.map(({ error }) => error)).toEqual(thrice(undefined));
  expect(await values(WHO)).toEqual(ALL.map((name) => `${name}!!`));
});

test("a request's own search_path is refused", async () => {
  const { call } = await serveSchemas();
  const { status, body } = await call('POST', '/v1/query', {
    targets: '*',
    sql: WHO,
    settings: { Search_Path: 't_1' },
  });
  expect([status, body.detail]).toEqual([400, expect.stringContaining('legacy.t_1 is a schema')]);
});

test('many schemas share one plan and pool.max backends', async () => {
  const schemas = Array.from({ length: 60 }, (_, index) => `t_${index}`);
  const { values, metric, call } = await serveSchemas({ schemas, pool: { max: 2 } });
  const keep = vi.spyOn(PlanStore.prototype, 'keep');
  const pids = await values('reset all; select pg_backend_pid()');
  expect(keep).toHaveBeenCalledOnce();
  keep.mockRestore();
  expect(new Set(pids).size).toBeLessThanOrEqual(2);
  await eventually(async () => expect(await metric('pgfan_pool_idle_backends')).toBe(new Set(pids).size));
  expect((await call('GET', '/v1/connections/legacy.t_7')).body).toMatchObject({
    schema: 't_7',
    discoveredBy: 'legacy',
    pool: { max: 2, open: new Set(pids).size },
  });
});

test("notices carry the schema's name, at its own levels", async () => {
  const { call, query, logged } = await serveSchemas({ notices: { log: 'warning', client: 'warning' } });
  await call('PATCH', '/v1/connections/legacy.t_2', { notices: { log: 'debug', client: 'debug' } });
  const { results } = await query({ sql: `do $$ begin raise debug 'hello'; end $$` });
  expect(results.map(({ notices }) => notices.length)).toEqual([0, 1, 0]);
  expect((await logged()).map(({ target, msg }) => [target, msg])).toEqual([['legacy.t_2', 'hello']]);
});

describe('sessions', () => {
  test('each backend stays in its schema through resets and rollbacks, until the schema is gone', async () => {
    const { call, values, db } = await serveSchemas({ pool: { max: 3 } });
    const session = (await call('POST', '/v1/sessions', { targets: 'legacy' })).body.id;
    const ask = (sql: string) => values(sql, { session });
    for (const steps of [
      ['discard all'],
      [
        'begin',
        'set local work_mem = 5000',
        'set transaction isolation level repeatable read',
        'reset all',
        'commit',
      ],
      ['begin', 'set search_path = public', 'select 1/0', 'rollback'],
    ]) {
      for (const sql of steps)
        expect(await ask(sql), sql).toEqual(thrice(sql === 'select 1/0' ? '22012' : undefined));
      expect(await ask(WHO)).toEqual(ALL);
    }
    await ask('begin');
    await db.query('drop schema t_2 cascade');
    for (const sql of [WHO, `rollback; ${WHO}`, WHO]) expect(await ask(sql)).toEqual(['t_1', '3F000', 't_3']);
    await call('DELETE', `/v1/sessions/${session}`);
    expect((await call('POST', '/v1/sessions', { targets: 'legacy' })).body.detail).toContain(
      '"t_2" does not exist',
    );
  });

  test("a read token's session, which is one transaction, outlasts a reset and sees a drop", async () => {
    const db = await createDatabase(schemasSql(['t_1', 't_2']));
    const token = 'r'.repeat(32);
    const { url } = await serve({
      connections: [{ name: 'legacy', dsn: db.dsn, discover: DISCOVER }],
      auth: { tokens: [{ name: 'reader', token, access: 'read' }] },
    });
    const { call, query } = apiAt(url, { authorization: `Bearer ${token}` });
    await eventually(async () => expect((await call('GET', '/readyz')).status).toBe(200));
    const session = (await call('POST', '/v1/sessions', { targets: 'legacy' })).body.id;
    const ask = async (sql: string) =>
      (await query({ session, sql })).results.map(({ error, rows }) => error?.code ?? rows[0][0]);
    expect(await ask('reset all; select current_schema()')).toEqual(['t_1', 't_2']);
    await db.query('drop schema t_2 cascade');
    for (let turn = 0; turn < 2; turn++) expect(await ask(WHO)).toEqual(['t_1', '3F000']);
  });

  test('more schemas than pool.max are refused, and two sessions do not each take half', async () => {
    const { call } = await serveSchemas({ schemas: ['a', 'b', 'c', 'd'], pool: { max: 2 } });
    const open = (...names: string[]) =>
      call('POST', '/v1/sessions', { targets: names.map((name) => `legacy.${name}`) });
    const { status, body } = await open('a', 'b', 'c');
    expect([status, body.detail]).toEqual([400, expect.stringContaining('pool.max of 2')]);
    const openAndClose = async (...names: string[]) => {
      const { status, body } = await open(...names);
      await call('DELETE', `/v1/sessions/${body.id}`);
      return status;
    };
    expect(await Promise.all([openAndClose('a', 'b'), openAndClose('c', 'd')])).toEqual([201, 201]);
  });
});

describe('the shared pool', () => {
  const PID = 'select pg_backend_pid()';

  test('it outlasts a schema that leaves the list, and a reload of searchPath', async () => {
    const { call, values, db, reload } = await serveSchemas();
    const [pid] = await values(PID);
    await db.query(`delete from tenants where name = 't_1'`);
    await call('POST', '/v1/connections/legacy/refresh');
    await reload({ discover: { ...DISCOVER, searchPath: ['$user', 'Shared'] } });
    expect(await values('show search_path')).toEqual(['t_2, "$user", "Shared"', 't_3, "$user", "Shared"']);
    expect(await values(PID)).toEqual([pid, pid]);
    await call('POST', '/v1/connections/legacy/reconnect');
    expect(await values(PID)).not.toContain(pid);
  });

  test('a pause of one schema waits for its work, and holds no other back', async () => {
    const { call, values, metric } = await serveSchemas({ pool: { max: 2 } });
    const session = (await call('POST', '/v1/sessions', { targets: 'legacy.t_1' })).body.id;
    for (const name of ['legacy', 'legacy.t_1']) {
      await call('POST', '/v1/connections/legacy/resume');
      expect((await call('POST', `/v1/connections/${name}/pause`, { timeoutMs: 20 })).body.detail).toContain(
        session,
      );
    }
    await call('DELETE', `/v1/sessions/${session}`);
    expect((await call('POST', '/v1/connections/legacy.t_1/pause')).body.paused).toBe(true);
    const waiting = values(WHO);
    const deadline = holdDeadline();
    const impatient = values(WHO, { timeoutMs: deadline.ms });
    await eventually(async () =>
      expect((await call('GET', '/v1/activity')).body.activity).toMatchObject(
        Array(2).fill({ counts: { ok: 2 } }),
      ),
    );
    deadline.expire();
    expect(await impatient).toEqual(['57014', 't_2', 't_3']);
    await eventually(async () => expect(await metric('pgfan_pool_waiting')).toBe(1));
    expect((await call('GET', '/v1/connections/legacy.t_1')).body.pool.waiting).toBe(1);
    await call('POST', '/v1/connections/legacy.t_1/resume');
    expect(await waiting).toEqual(ALL);
  });

  test.each(['legacy', 'legacy.t_1'])(
    'work that waits at a pause of %s goes to the replacement',
    async (name) => {
      const { call, values, entry } = await serveSchemas();
      await call('POST', `/v1/connections/${name}/pause`);
      const waiting = values(`select who || current_setting('application_name') from t`, {
        targets: 'legacy.t_1',
      });
      await eventually(async () => expect((await call('GET', '/v1/activity')).body.activity).toHaveLength(1));
      const put = await call('PUT', '/v1/connections/legacy', {
        ...entry,
        dsn: `${entry.dsn}?application_name=new`,
      });
      expect(put.status).toBe(200);
      await eventually(async () =>
        expect((await call('GET', '/v1/connections/legacy.t_1')).body.paused).toBe(true),
      );
      const single = await call('POST', '/v1/connections/legacy.t_1/resume');
      expect(single.status).toBe(name === 'legacy' ? 409 : 200);
      await call('POST', '/v1/connections/legacy/resume');
      expect(await waiting).toEqual(['t_1new']);
    },
  );
});

test.each([
  [{ searchPath: ['public'] }, 'needs "kind: schemas"'],
  [{ kind: 'tables' }, 'must be one of databases, schemas'],
  [{ kind: 'schemas', searchPath: 'shared, public' }, 'must be a list'],
  [{ kind: 'schemas', searchPath: ['x'.repeat(64)] }, '1 to 63 bytes'],
])('the setting %j is refused', (discover, cause) => {
  const connections = [{ name: 'legacy', dsn: 'host=localhost', discover: { sql: 'select 1', ...discover } }];
  expect(() => loadConfig({ document: { connections }, env: {} })).toThrow(cause);
});
