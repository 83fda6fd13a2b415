import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createDatabase, sharedPostgres } from '../../support/postgres.js';
import { serve } from '../../support/service.js';
import { migrationsOf, migratorOf, setUp, tablesOf } from './support.js';

const STATUS = { action: 'status' };
const REPAIR = { action: 'repair' };

test('each target runs its own pending files in the order of their numbers, and stops at its first failure', async () => {
  const [good, bad] = await Promise.all([createDatabase(), createDatabase('create table c ()')]);
  const api = await serve({
    connections: Object.entries({ good, bad }).map(([name, { dsn }]) => ({ name, dsn })),
  });
  const migrations = migrationsOf({
    '100000000000000000001': 'create table d ()',
    '1.10': "create table b (); do $$ begin raise notice 'hi'; end $$; select 1;\n\n-- c\ncreate table c ()",
    '1_9': 'create table a ()',
  });
  const { results } = await api.query({ migrations });
  expect(results).toMatchObject([
    {
      status: 'ok',
      rows: [],
      notices: [{ message: 'hi' }],
      migration: { version: '100000000000000000001', pending: [] },
    },
    {
      status: 'error',
      safeToRetry: false,
      error: { code: '42P07' },
      migration: {
        version: '1_9',
        applied: [{ version: '1_9', name: 'file_1_9' }],
        pending: ['1.10', '100000000000000000001'],
        failed: { version: '1.10', line: 4 },
      },
    },
  ]);
  expect(await tablesOf(bad)).toEqual(['a', 'c']);
  expect((await api.query({ migrations })).results).toMatchObject([
    { status: 'ok', sent: false, migration: { applied: [] } },
    { status: 'error', safeToRetry: true },
  ]);
});

test('status writes nothing, `to` stops early, and repeatable files run last and again when they change', async () => {
  const { migrate, db } = await setUp();
  const files = {
    R__v: 'create or replace view v as select 1 from b',
    1: 'create table a ()',
    '02': 'create table b ()',
  };
  expect(await migrate(files, STATUS)).toMatchObject({
    status: 'ok',
    version: null,
    pending: ['1', '02', 'R__v'],
  });
  expect(await db.query("select to_regclass('pgfan_migrations') t")).toEqual([{ t: null }]);
  expect(await migrate(files, { to: '1.0' })).toMatchObject({ applied: ['1'], pending: ['02', 'R__v'] });
  expect(await migrate(files, { to: '2' })).toMatchObject({ applied: ['02', 'R__v'], version: '02' });
  expect(await migrate(files)).toMatchObject({ applied: [] });
  expect(await migrate({ ...files, R__v: `${files.R__v} where true` })).toMatchObject({ applied: ['R__v'] });
  expect(await migrate({ 1: files[1], 2: files['02'] }, REPAIR)).toMatchObject({
    applied: ['R__v'],
    problems: [],
  });
});

test('an edited, missing or older file is named, and nothing runs', async () => {
  const { migrate, tables } = await setUp();
  const applied = { 1: 'select 1;\nselect 2;\n', 5: 'select 5' };
  await migrate(applied);
  const next = { ...applied, 9: 'create table t ()' };
  for (const [files, problem] of [
    [{ ...next, 1: 'select 11' }, /^1 \(file_1\) was edited/],
    [{ 5: next[5], 9: next[9] }, /^1 \(file_1\) was applied, but its file is missing/],
    [{ ...next, 3: 'select 3' }, /^3 \(file_3\) is pending, but older than the applied 5/],
  ] as const) {
    const problems = [expect.stringMatching(problem)];
    expect(await migrate(files, STATUS)).toMatchObject({ status: 'ok', problems });
    expect(await migrate(files)).toMatchObject({ status: 'error', sent: false, safeToRetry: true, problems });
  }
  expect(await tables()).toEqual([]);
  const respelled = { ...next, 1: '\ufeffselect 1;\r\nselect 2;\r\n', 3: '\ufeffselect 3' };
  expect(await migrate(respelled, { outOfOrder: true })).toMatchObject({ status: 'ok', applied: ['3', '9'] });
  expect(await migrate({}, { ...STATUS, ignoreMissing: true })).toMatchObject({ version: '9', problems: [] });
  const edited = { ...respelled, 5: 'select 55' };
  expect(await migrate(edited, REPAIR, { dryRun: true })).toMatchObject({
    applied: ['5'],
    problems: [expect.any(String)],
  });
  expect(await migrate(edited, REPAIR)).toMatchObject({ applied: ['5'], problems: [] });
});

test('a request that cannot be right is refused by its cause', async () => {
  const tokens = [
    { name: 'reader', access: 'read', token: 'reader-token-for-tests' },
    { name: 'writer', access: 'write', token: 'writer-token-for-tests' },
  ];
  const { call } = await setUp(undefined, {}, { auth: { tokens } });
  const answer = async (more: object, who = 'writer') => {
    const body = { targets: '*', migrations: migrationsOf(['select 1']), ...more };
    const headers = { authorization: `Bearer ${who}-token-for-tests` };
    const { status, body: answered } = await call('POST', '/v1/query', body, { headers });
    return `${status} ${answered.detail ?? answered.status}`;
  };
  const files = (given: Record<string, string>) => ({ migrations: migrationsOf(given) });
  for (const twin of ['01', '1.0', '1_0'])
    expect(await answer(files({ 1: '', [twin]: '' }))).toMatch(/^400 .*have the same version/);
  for (const size of [0, 10_000, 100_000])
    expect(await answer(files({ 1: `-- migrate:down\n${' '.repeat(size)}` }))).toMatch(/^400 .*no up marker/);
  expect(await answer(files({ 1: 'drop table t;\n-- +goose Up\n' }))).toMatch(/^400 .*before its first/);
  expect(await answer(files({ one: '' }))).toMatch(/^400 migrations.0.version/);
  expect(await answer({ migrate: { to: '2' } })).toMatch(/^400 migrate.to: no file/);
  expect(await answer({ migrate: { action: 'adopt', at: '2' } })).toMatch(/^400 migrate.at: no file/);
  expect(await answer({ migrate: { at: '1' } })).toMatch(/^400 migrate.at/);
  expect(await answer({ migrations: undefined, sql: '', migrate: {} })).toMatch(/^400 migrate:/);
  const beside = {
    sql: '',
    once: 'k',
    perTarget: { db: {} },
    reduce: { on: 'db', sql: '1' },
    readOnly: true,
    session: 's',
  };
  for (const [field, value] of Object.entries(beside))
    expect(await answer({ [field]: value })).toMatch(`400 ${field}:`);
  expect(await answer({}, 'reader')).toMatch(/^403 /);
  expect(await answer({ migrate: STATUS }, 'reader')).toBe('200 ok');
});

test('only the up halves run, and lines and positions are those of the file', async () => {
  const { migrate, tables } = await setUp();
  const files = [
    '-- migrate:up\r\ncreate table a ()\r\n-- migrate:down\r\ndrop table a;\r\n-- migrate:up\r\ncreate table b (n int);\r\n-- migrate:down\r\ndrop table b;',
    `-- +goose NO TRANSACTION\n-- +goose Up\n-- +goose StatementBegin\ncreate function f() returns int language sql as $$ select 1; $$\n-- +goose StatementEnd\ncreate table c ();\n-- +goose Down\n-- +goose StatementBegin\ndrop table a;\n-- +goose StatementEnd\n`,
    '-- Up Migration\n-- only a comment\n-- Down Migration\ndrop table a',
  ];
  for (const option of ['', ' transaction:false']) {
    const bad = `\ufeff-- migrate:down\ndrop table a; -- 😀\n-- migrate:up${option}\nselect '😀',\n  nope;`;
    const { error, failed } = await migrate([...files, bad]);
    expect(failed).toEqual({ version: '4', name: 'file_4', line: 5 });
    expect([...bad].slice(error.position - 1).join('')).toBe('nope;');
  }
  expect(await tables()).toEqual(['a', 'b', 'c']);
});

test("a file's own BEGIN and COMMIT hold, and one transaction commits with its row", async () => {
  const { migrate, tables, db } = await setUp();
  const first = `set lock_timeout = 5; -- 😀\nBEGIN ISOLATION LEVEL SERIALIZABLE;
    create table a as select current_setting('transaction_isolation') as level;\nCOMMIT;`;
  expect(await migrate([first])).toMatchObject({ status: 'ok', notices: [] });
  expect(await db.query('select level, a.xmin = m.xmin same from a, pgfan_migrations m')).toEqual([
    { level: 'serializable', same: true },
  ]);
  expect(await migrate([first, 'begin;\ncreate table b ();\nselect 1/0;\ncommit;'])).toMatchObject({
    failed: { line: 3 },
    problems: [],
    safeToRetry: true,
  });
  expect(await migrate([first, '\nbegin; create table b ()'])).toMatchObject({
    error: { code: '25001' },
    failed: { line: 2 },
  });
  const several = (last: string) =>
    `begin; create table b (); commit;\nbegin; create table c (); ${last}; commit;`;
  expect(await migrate([first, several('select 1/0')])).toMatchObject({
    failed: { line: 2 },
    problems: [expect.stringContaining('half-applied')],
  });
  expect(await tables()).toEqual(['a', 'b']);
});

test('files that cannot run in a transaction are recognised', async () => {
  const { migrate, db } = await setUp();
  const files = [
    `create type mood as enum ('sad'); create table t (n int, m mood); create table p (n int) partition by list (n);
     create table p1 partition of p for values in (1); create index on p (n); create index on only p (n);
     create procedure work() language plpgsql as $$ begin insert into t values (1); commit; end $$`,
    'create index concurrently on t (n); create unique index concurrently if not exists "On t" on public.t using btree (n)',
    'reindex table concurrently t; drop index concurrently "On t"',
    'vacuum t',
    'reindex schema public',
    'insert into t values (2); call work()',
    'do $$ begin insert into t values (3); commit; end $$',
    "alter type mood add value 'glad'; insert into t values (4, 'glad')",
    'commit; create index concurrently on t (m); begin; insert into t values (5)',
    'set default_transaction_read_only = on; discard all',
    ...(parseInt(`${sharedPostgres().version}`) >= 14
      ? ['reindex table p', 'alter table p detach partition p1 concurrently']
      : []),
  ];
  const result = await migrate(files);
  expect(result.error).toBeUndefined();
  expect(result).toMatchObject({ pending: [], problems: [] });
  expect(await db.query('select array_agg(n order by n) ns from t')).toEqual([{ ns: [1, 2, 3, 4, 5] }]);
  const local = "set local search_path = public; alter type mood add value 'mad'; select 'mad'::mood";
  expect(await migrate([...files, local])).toMatchObject({ error: { code: '55P04' }, problems: [] });
});

test('a file that fails midway is marked until repair, and an invalid index is never a success', async () => {
  const { migrate, db } = await setUp('create table t (n int); insert into t values (1), (1)');
  const files = ['create unique index concurrently if not exists t_n on t (n)'];
  const problems = [expect.stringContaining('half-applied')];
  expect(await migrate(files)).toMatchObject({
    error: { code: '23505' },
    safeToRetry: false,
    problems,
    version: null,
  });
  expect(await migrate(files)).toMatchObject({ status: 'error', sent: false, problems });
  expect(await migrate(files, STATUS)).toMatchObject({ status: 'ok', pending: ['1'], problems });
  expect(await migrate(files, REPAIR)).toMatchObject({ applied: ['1'], pending: ['1'], problems: [] });
  await db.query('delete from t');
  for (const sql of [
    'select 1;\ncreate unique index if not exists T_N on t (n)',
    '\ncreate index concurrently on t (n)',
  ]) {
    expect(await migrate([sql])).toMatchObject({
      error: { message: expect.stringContaining('public.t_n is invalid') },
      failed: { line: 2 },
      problems: [],
    });
  }
  expect(await migrate(files)).toMatchObject({ status: 'ok', applied: ['1'] });
  expect(await db.query("select indisvalid from pg_index where indrelid = 't'::regclass")).toEqual([
    { indisvalid: true },
  ]);
});

test('what a concurrent REINDEX left invalid fails its next run', async () => {
  const { migrate, db } = await setUp(`create table t (n int); insert into t values (1);
    create function f(n int) returns int immutable language plpgsql as $$ begin return n; end $$;
    create index t_f on t (f(n))`);
  const define = (value: string) =>
    db.query(
      `create or replace function f(n int) returns int immutable language plpgsql as $$ begin return ${value}; end $$`,
    );
  const files = ['reindex index concurrently t_f'];
  await define('n / 0');
  expect(await migrate(files)).toMatchObject({ error: { code: '22012' } });
  await Promise.all([define('n'), migrate(files, REPAIR)]);
  expect((await migrate(files)).error.hint).toContain('DROP INDEX CONCURRENTLY public.t_f_ccnew');
  await db.query('drop index t_f_ccnew');
  expect(await migrate(files)).toMatchObject({ status: 'ok', applied: ['1'] });
});

test("one file's session reaches neither the next file, nor the history, nor the next caller", async () => {
  const { migrate, db, run } = await setUp(undefined, { pool: { max: 1, reset: 'none' } });
  const leave = `create temp table scratch (); prepare p as select 1; select set_config('search_path', '', false);
    set client_encoding = latin1; set work_mem = 99; set role pg_monitor;`;
  const look = `insert into seen values (current_user, current_setting('work_mem'), current_setting('lock_timeout'), 'é');`;
  const files = {
    1: `create table seen (who text, mem text, wait text, letter text); ${leave}`,
    2: `-- migrate:up transaction:false\n${look} ${leave}`,
    R__é: look + leave,
  };
  expect(await migrate(files, {}, { settings: { work_mem: '7MB' } })).toMatchObject({
    status: 'ok',
    pending: [],
  });
  expect(await db.query('table seen')).toEqual(
    Array(2).fill({ who: 'postgres', mem: '7MB', wait: '2s', letter: 'é' }),
  );
  expect(await migrate(files)).toMatchObject({ status: 'ok', applied: [] });
  expect(
    (
      await run(
        "select current_user, count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()",
      )
    ).rows,
  ).toEqual([['postgres', '0']]);
});

test('a dry run keeps nothing, checks deferred constraints, and says where it stopped', async () => {
  const { migrate, db } = await setUp("create type mood as enum ('sad')");
  const dryRun = (files: string[]) => migrate(files, {}, { dryRun: true });
  const files = [
    "create table a (n int primary key, up int references a deferrable initially deferred); insert into a values (1, 2), (2, 1); set search_path = ''",
    "alter table a add m int; insert into a values (3, 4); insert into a values (4, 3); alter type mood add value 'glad'",
  ];
  expect(await dryRun(files)).toMatchObject({
    status: 'ok',
    applied: ['1', '2'],
    version: null,
    pending: ['1', '2'],
  });
  expect(await dryRun([...files, 'insert into a values (5, 6)'])).toMatchObject({
    error: { code: '23503' },
    safeToRetry: true,
    failed: { version: '3' },
  });
  for (const [sql, reason] of [
    ['create index concurrently on a (m)', 'CONCURRENTLY'],
    ["select 'glad'::mood", 'enum value'],
    ['begin; select 1; commit; drop table a', 'several transactions'],
    ['set transaction isolation level serializable', 'mode'],
  ]) {
    expect(await dryRun([...files, sql, 'select 1/0'])).toMatchObject({
      status: 'ok',
      applied: ['1', '2'],
      stoppedBefore: { version: '3', reason: expect.stringContaining(reason) },
    });
  }
  expect(await db.query('select relname from pg_class where oid > 16383')).toEqual([]);
});

test('a large dump with COPY data and a history of its own loads as a first file only', async () => {
  const source = await setUp();
  await source.migrate([
    "create table t as select n, repeat('é', 50) s from generate_series(1, 3000) n",
    'select 2',
  ]);
  const dump = (...flags: string[]) =>
    execFileSync(join(sharedPostgres().binDir, 'pg_dump'), [...flags, source.db.dsn], { encoding: 'utf8' });
  const { migrate, db } = await setUp();
  const files = [dump(), 'alter table t add m int'];
  const spoiled = files[0].replace('\n7\t', '\nseven\t');
  expect((await migrate([spoiled])).failed.line).toBe(
    spoiled.split('\n').findIndex((line) => line.startsWith('seven')) + 1,
  );
  expect(await migrate(files)).toMatchObject({ status: 'ok', applied: ['1', '2'], problems: [] });
  expect(await db.query('select count(*)::int n from t')).toEqual([{ n: 3000 }]);
  for (const sql of [dump(), dump('--clean'), 'drop schema public cascade; create schema public']) {
    const { error } = await migrate([...files, sql]);
    expect(error.hint).toContain('pg_dump -T');
  }
  expect(await migrate(files, STATUS)).toMatchObject({ version: '2', problems: [] });
});

test('the history stays found when the default search_path changes, and a given one has its own', async () => {
  const { db, migrate: first } = await setUp();
  const files = [
    'create schema postgres; create schema app',
    `alter database ${db.name} set search_path = app`,
  ];
  await first(files);
  const connections = ['', '?options=-c%20search_path%3Dfresh,public'].map((options, at) => ({
    name: `t${at}`,
    dsn: db.dsn + options,
  }));
  const migrate = migratorOf(await serve({ connections }));
  expect(await first(files)).toMatchObject({ status: 'ok', applied: [], version: '2' });
  expect(await migrate(files)).toMatchObject({ status: 'ok', applied: [], version: '2' });
  const withPath = (search_path: string) => migrate(files, STATUS, { settings: { search_path } });
  expect(await withPath('"$user", public')).toMatchObject({ version: '2' });
  expect(await withPath('app, public')).toMatchObject({ version: null });
  expect(await migrate(['create table t ()'], {}, { targets: 't1' })).toMatchObject({
    error: { code: '3F000' },
  });
  expect(await migrate(['create schema fresh; create table t ()'], {}, { targets: 't1' })).toMatchObject({
    version: '1',
  });
  expect(await tablesOf(db)).toEqual(['fresh.t']);
});

test('roles with schemas of their own are tenants of their own', async () => {
  const { db, migrate: asAdmin } = await setUp();
  const roles = [`${db.name}_a`, `${db.name}_b`];
  for (const role of roles) await db.query(`create role ${role} login; create schema authorization ${role}`);
  const files = ['create table t ()'];
  const { query } = await serve({
    connections: roles.map((name) => ({ name, dsn: db.dsn.replace('postgres@', `${name}@`) })),
  });
  await migratorOf({ query })(files, {}, { targets: roles[0] });
  await asAdmin(files);
  expect((await query({ migrations: migrationsOf(files) })).status).toBe('ok');
  expect(await tablesOf(db)).toEqual(['t', ...roles.map((role) => `${role}.t`)]);
});

test('a history in format 1 keeps opening, and a newer one is refused', async () => {
  const { migrate, db } = await setUp(
    readFileSync(new URL('fixtures/pgfan-migrations-v1.sql', import.meta.url), 'utf8'),
  );
  const files = { 1: 'select 1;\n', 1.2: 'select 2;\n', 2: 'vacuum;\n', R__views: 'select 3;\n' };
  expect(await migrate(files, STATUS)).toMatchObject({
    version: '1.2',
    pending: ['2'],
    problems: [expect.stringContaining('2 (index) is half-applied')],
  });
  await migrate(files, REPAIR);
  expect(await migrate(files)).toMatchObject({ status: 'ok', applied: ['2'] });
  await db.query("comment on table pgfan_migrations is 'pgfan_migrations format 2: for the database'");
  expect((await migrate(files)).error.message).toContain('has format 2, from a newer pgfan');
});
