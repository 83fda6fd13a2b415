// Folders and targets with which a migration could succeed and leave the target other than it says.
import { expect, test } from 'vitest';
import { setUp } from './support.js';

test.each([
  'create schema app; create table app.flyway_schema_history (version text)',
  'create table _sqlx_migrations as select 1 as version',
  "create table gorp_migrations as select '1_a.sql' as id",
])('no file runs beside a history that pgfan cannot adopt: %s', async (sql) => {
  const { migrate } = await setUp(sql);
  const files = ['select 1', 'select 2'];
  expect(await migrate(files)).toMatchObject({ status: 'error', applied: [] });
  expect((await migrate(files, { action: 'adopt' })).error.message).toContain('--at');
  await migrate(files, { action: 'adopt', at: '1' });
  expect(await migrate(files)).toMatchObject({ status: 'ok', applied: ['2'] });
});

test('adopting on a target without tables warns', async () => {
  const { migrate } = await setUp();
  const { notices } = await migrate(['create table t ()'], { action: 'adopt', at: '1' });
  expect(notices).toMatchObject([{ severity: 'WARNING', message: expect.stringContaining('has no tables') }]);
});

test('a half-applied file is not adopted while its index is invalid', async () => {
  const { migrate } = await setUp('create table t as select 1 as x from generate_series(1, 2)');
  const files = ['create unique index concurrently ti on t (x)'];
  expect((await migrate(files)).error.code).toBe('23505');
  expect((await migrate(files, { action: 'adopt', at: '1' })).error.message).toContain(
    'public.ti is invalid',
  );
});

test("the down halves of tern's files and of plain ones never run", async () => {
  const { migrate, tables } = await setUp();
  await migrate([
    'create table a ();\n---- create above / drop below ----\ndrop table a;',
    '-- Up\r\ncreate table b ();\r\n-- Down\r\ndrop table b;',
  ]);
  expect(await tables()).toEqual(['a', 'b']);
});

test('a dry run stops before it would move a sequence for good', async () => {
  const { migrate, db } = await setUp();
  const files = ['create sequence if not exists s', "select setval('s', 50)"];
  expect(await migrate(files, {}, { dryRun: true })).toMatchObject({ applied: ['1', '2'] });
  await db.query('create sequence s');
  expect(await migrate(files, {}, { dryRun: true })).toMatchObject({ stoppedBefore: { version: '2' } });
  expect(await db.query('select last_value::int from s')).toEqual([{ last_value: 1 }]);
});
