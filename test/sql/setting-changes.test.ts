import { expect, test } from 'vitest';
import { settingChangesOf } from '../../src/sql/setting-changes.js';

const changesOf = (sql: string) => settingChangesOf(sql, { standardStrings: true });

test.each([
  ['RESET "App".Tenant', 'app.tenant', false],
  ['reset time zone', 'timezone', false],
  ['-- why\n set local time zone local', 'timezone', true],
  ['/* why */ set names', 'client_encoding', false],
  ['set session session authorization default', 'session_authorization', false],
  ['set local.tenant = default', 'local.tenant', false],
])('%s resets %s', (sql, name, local) => {
  expect(changesOf(`${sql} ;`)?.resets).toEqual([{ name, local, end: sql.length, ordinal: 0 }]);
});

test.each([
  'update t set n = default',
  "set search_path = 'default'",
  'alter role r reset search_path',
  "select 'reset all'",
  'set role none',
  'do $$ begin alter role r reset all; update t set n = default; end $$',
])('%s resets nothing', (sql) => {
  expect(changesOf(sql)).toBeUndefined();
});

test('resets inside a statement are told apart', () => {
  const sql =
    "select set_config('a.b', NULL, true); do $$ begin execute 'reset role'; set x to default; end $$";
  expect(changesOf(sql)).toMatchObject({ resets: [], nestedResets: ['a.b', 'role', 'x'] });
});
