import { expect, test } from 'vitest';
import { serveForFile } from '../../support/service.js';
import { createDatabase } from '../../support/postgres.js';
import { migratorOf } from './support.js';

const db = await createDatabase();
const api = await serveForFile({ connections: [{ name: 'db', dsn: db.dsn }] });
const ADOPT = { action: 'adopt' };
const FILES = { '001': 'select 1', '002': 'select 2', '003': 'select 3', '010': 'select 4' };

let schemas = 0;

/** A tenant of its own in the shared database. */
async function tenantWith(sql: string) {
  const schema = `s${++schemas}`;
  await db.query(`create schema ${schema}; set search_path = ${schema}; ${sql}`);
  return (migrate: object = {}, files: Record<string, string> = FILES) =>
    migratorOf(api)(files, migrate, { settings: { search_path: schema } });
}

const flyway = (rows: string) => `create table flyway_schema_history
  (version text, type text, success bool, script text, checksum int, installed_rank serial);
  insert into flyway_schema_history values ${rows}`;
const golang = (row: string) =>
  `create table schema_migrations (version bigint, dirty bool); insert into schema_migrations values ${row}`;
const dbmate = (rows: string) =>
  `create table schema_migrations (version varchar); insert into schema_migrations values ${rows}`;
const goose = (
  rows: string,
) => `create table goose_db_version (version_id bigint, is_applied bool, id serial);
  insert into goose_db_version values ${rows}`;
const prisma = (rows: string) => `create table _prisma_migrations
  (migration_name text, finished_at timestamptz, rolled_back_at timestamptz); insert into _prisma_migrations values ${rows}`;

test.each([
  [
    'Flyway',
    flyway(
      "(null, 'SCHEMA', true), ('1', 'SQL', true), ('2', 'SQL', true), ('7', 'SQL', true), ('7', 'DELETE', true), ('3', 'SQL', true), ('3', 'UNDO_SQL', true)",
    ),
  ],
  ['a Flyway baseline', flyway("('1.5', 'BASELINE', true), ('2', 'SQL', true)")],
  ['golang-migrate', golang('(2, false)')],
  ['dbmate', dbmate("('001'), ('002')")],
  ['goose', goose('(0, true), (1, true), (2, true), (3, true), (3, false)')],
  [
    'Prisma',
    prisma("('001_a', now(), null), ('002_b', null, now()), ('002_b', now(), null), ('003_c', null, now())"),
  ],
])('the history of %s is refused by up, and adopted once', async (_, sql) => {
  const migrate = await tenantWith(sql);
  expect(await migrate()).toMatchObject({
    sent: false,
    error: { message: expect.stringContaining('adopt') },
  });
  expect(await migrate({ action: 'status' })).toMatchObject({
    status: 'ok',
    problems: [expect.stringContaining('adopt')],
  });
  expect(await migrate(ADOPT)).toMatchObject({ status: 'ok', applied: ['001', '002'], version: '002' });
  expect(await migrate(ADOPT)).toMatchObject({ status: 'ok', applied: [] });
  expect(await migrate()).toMatchObject({ status: 'ok', applied: ['003', '010'] });
});

test.each([
  ['2 failed', flyway("('1', 'SQL', true), ('2', 'SQL', false)")],
  ['version 2 is dirty', golang('(2, true)')],
  ['002_b is unfinished', prisma("('002_b', null, null)")],
  ['version 4, but its file is missing', dbmate("('4')")],
  ['each hold a history', `${dbmate("('1')")}; ${goose('(1, true)')}`],
  ['has tables, but no history', 'create table t ()'],
])('adopt refuses a history where %s, and `at` settles it', async (cause, sql) => {
  const migrate = await tenantWith(sql);
  expect(await migrate(ADOPT)).toMatchObject({
    status: 'error',
    version: null,
    problems: [expect.stringContaining(cause)],
  });
  expect(await migrate({ ...ADOPT, at: '3' })).toMatchObject({
    applied: ['001', '002', '003'],
    pending: ['010'],
  });
});

test('a repeatable file is adopted only as Flyway ran it', async () => {
  // The CRC-32 of "123456789" is the algorithm's published check value, here as a signed number.
  const migrate = await tenantWith(
    flyway(
      "(null, 'SQL', true, 'R__same.sql', -873187034), (null, 'SQL', true, 'sub/R__changed.sql', -873187034)",
    ),
  );
  expect(await migrate(ADOPT, { R__same: '1234\r\n56789\n', R__changed: 'select 1' })).toMatchObject({
    applied: ['R__same'],
    pending: ['R__changed'],
  });
});

test('a tenant with nothing applied has nothing to adopt, and catches up', async () => {
  const migrate = await tenantWith(goose('(0, true)'));
  expect(await migrate(ADOPT)).toMatchObject({ status: 'ok', applied: [] });
  expect(await migrate()).toMatchObject({ status: 'ok', version: '010' });
});
