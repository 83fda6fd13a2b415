import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createDatabase } from '../../support/postgres.js';
import { activeQueries, eventually, serve } from '../../support/service.js';
import { ON_SCREEN, pgfan, start } from '../support.js';
import { folderOf, rowsOf, type Files } from './support.js';

const ADMIN = 'admin-token-0123456789';
const WRITER = 'writer-token-0123456789';
const CREATE = { '1_create.sql': 'create table t (a int);' };

/** A service with `size` schema targets, named from `db.t01` on. */
async function setUp(size: number, files: Files, document: object = {}) {
  const names = Array.from({ length: size }, (_, at) => `t${String(at + 1).padStart(2, '0')}`);
  const db = await createDatabase(names.map((name) => `create schema ${name}`).join(';'));
  const discover = {
    kind: 'schemas',
    sql: "select nspname from pg_namespace where nspname ~ '^t' order by 1",
  };
  const { url, service } = await serve({ connections: [{ name: 'db', dsn: db.dsn, discover }], ...document });
  await service.gateway.fleet.whenReady();
  const folder = folderOf(files);
  const env = { PGFAN_URL: url };
  const migrate = (args: string, more = {}) =>
    pgfan(['migrate', ...args.split(' '), folder], { ...env, ...more });
  return { db, folder, env, migrate };
}

test('rolls out in waves, names an error once with its line, and goes on after the mend', async () => {
  const { db, folder, migrate } = await setUp(30, {
    ...CREATE,
    '2_clash.sql': "select '😀';\r\n\r\ncreate table clash ();",
    '3_last.sql': 'insert into t values (3)',
  });
  await db.query('create table t02.clash (); create table t04.clash ()');

  const first = await migrate('up --waves 1,10%', ON_SCREEN);
  expect(first.code).toBe(1);
  expect(rowsOf(first.stdout)).toEqual([
    ['3', '2', 'migrated', '1, 2, 3', 'db.t01, db.t03'],
    ['1', '2', 'failed', '1', '2, 3', 'db.t02, db.t04'],
    ['?', '26', 'skipped', expect.stringMatching(/^db.t05, .* more$/)],
  ]);
  expect(first.stderr).toMatch(/Wave 2 of 3, 3 targets: .*2 failed/);
  expect(first.stderr).toContain(
    `${join(folder, '2_clash.sql')}:3\n  LINE 3: create table clash ();\n` +
      'db.t02, db.t04: ERROR 42P07: relation "clash" already exists\n',
  );
  expect(first.stderr).toContain('30 targets: 2 migrated, 2 failed, 26 skipped (');

  const status = await migrate('status --format json -t db.t01,db.t02,db.t05');
  expect(status.code).toBe(3);
  expect(JSON.parse(status.stdout)).toEqual({
    targets: [
      { target: 'db.t01', version: '3', pending: [], problems: [] },
      { target: 'db.t02', version: '1', pending: ['2', '3'], problems: [] },
      { target: 'db.t05', version: null, pending: ['1', '2', '3'], problems: [] },
    ],
  });

  await db.query('drop table t02.clash, t04.clash');
  expect(await migrate('up -q')).toMatchObject({ code: 0, stderr: '' });
  const done = await migrate('status');
  expect([done.code, rowsOf(done.stdout)[0].slice(0, 3)]).toEqual([0, ['3', '30', 'up to date']]);
});

test('gives only some of the errors that name their tenant', async () => {
  const sql = "do $$ begin raise 'not in %', current_schema; end $$";
  const { stderr } = await (await setUp(12, { '1_a.sql': sql })).migrate('up');
  expect(stderr.match(/ERROR P0001/g)).toHaveLength(5);
  expect(stderr).toMatch(/\ndb.t06, .*db.t12: P0001 too/);
});

test('names the files of problems, and their ways out work', async () => {
  const { folder, migrate } = await setUp(2, { ...CREATE, '3_c.sql': '', '4_d.sql': '' });
  expect(rowsOf((await migrate('up --to 03')).stdout)).toEqual([
    ['3', '2', 'migrated', '1, 3', '4', 'db.t01, db.t02'],
  ]);
  folderOf({ '2_late.sql': '', '3_c.sql': '-- edited' }, folder);

  const { code, stderr } = await migrate('up');
  expect(code).toBe(1);
  expect(stderr.replaceAll(folder, '').split('\n').slice(0, 3)).toEqual([
    expect.stringMatching(/^db.t01, db.t02: \/2_late.sql is pending, but older .* --out-of-order$/),
    expect.stringMatching(/^db.t01, db.t02: \/3_c.sql was edited .* pgfan migrate repair$/),
    '',
  ]);
  expect((await migrate('repair')).stderr).toContain('2 targets: 2 repaired');
  expect((await migrate('up --out-of-order')).stderr).toContain('2 targets: 2 migrated');
});

test('a dry run says where it stopped, as a query and as a job', async () => {
  const { db, env, migrate } = await setUp(1, {
    ...CREATE,
    '2_index.sql': 'create index concurrently on t (a)',
  });
  const direct = await migrate('up --dry-run');
  const job = await pgfan(['jobs', 'wait', (await migrate('up --dry-run --detach')).stdout.trim()], env);
  for (const { code, stdout, stderr } of [direct, job]) {
    expect(code).toBe(0);
    expect(stdout).toContain('rolled back');
    expect(rowsOf(stdout)).toEqual([['none', '1', 'stopped early', '1', '1, 2', 'db.t01']]);
    expect(stderr).toMatch(/stopped before .*2.*index.*cannot be rolled back[^]*Dry run: rolled back/);
  }
  expect(await db.query("select from pg_tables where schemaname = 't01'")).toEqual([]);
});

test("a job's failure has its migration and line, and a query's has a caret", async () => {
  const { env, migrate } = await setUp(1, { ...CREATE, '2_bad.sql': 'select\n  nope from t' });
  const job = await pgfan(['jobs', 'wait', (await migrate('up --detach')).stdout.trim()], env);
  expect([job.code, rowsOf(job.stdout)]).toEqual([1, [['1', '1', 'failed', '1', '2', 'db.t01']]]);
  expect(job.stderr).toContain('migration 2 (bad), line 2\ndb.t01: ERROR 42703');
  expect((await migrate('up')).stderr).toContain('  LINE 2: nope from t\n          ^\n');
});

test('finds a new tenant if its token may refresh', async () => {
  const tokens = [
    { name: 'root', token: ADMIN, access: 'admin' },
    { name: 'app', token: WRITER, access: 'write' },
  ];
  const { db, migrate } = await setUp(1, CREATE, { auth: { tokens } });
  await db.query('create schema t02');
  expect((await migrate('up', { PGFAN_TOKEN: WRITER })).stderr).toMatch(/^1 target: 1 migrated/);
  expect((await migrate('up -t db', { PGFAN_TOKEN: ADMIN })).stderr).toMatch(
    /^2 targets: 1 up to date, 1 migrated/,
  );
});

test('Ctrl-C cancels the running file, and reports what was applied', async () => {
  const { db, folder, env } = await setUp(1, { ...CREATE, '2_slow.sql': 'select pg_sleep(600)' });
  const { child, exited } = start(['migrate', 'up', folder], env);
  await eventually(async () => expect(String(await activeQueries(db))).toContain('pg_sleep'));
  child.kill('SIGINT');
  const { code, stdout } = await exited;
  expect([code, rowsOf(stdout)]).toEqual([130, [['1', '1', 'canceled', '1', '2', 'db.t01']]]);
});

test('a target that cannot be read never looks up to date', async () => {
  const { dsn } = await createDatabase();
  const { code, stdout } = await pgfan([
    'migrate',
    'status',
    folderOf(CREATE),
    '-d',
    `a=${dsn}_gone`,
    '--format=json',
  ]);
  expect(code).toBe(1);
  expect(JSON.parse(stdout).targets).toMatchObject([
    { version: null, problems: [expect.stringContaining('does not exist')], status: 'error' },
  ]);
});

test('runs nothing for a bad folder or version', async () => {
  const { db, folder, migrate } = await setUp(1, CREATE);
  expect(await migrate('up --to 2')).toMatchObject({ code: 2, stderr: expect.stringContaining('--to: no') });
  folderOf({ 'seed.sql': '' }, folder);
  expect(await migrate('up')).toMatchObject({ code: 2, stderr: expect.stringContaining('seed.sql fits no') });
  expect(await db.query("select from pg_tables where schemaname = 't01'")).toEqual([]);
});
