import { expect, test } from 'vitest';
import { sessionSetsOf, settingChangesOf } from '../../src/sql/setting-changes.js';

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

test.each([
  ['SET SESSION "App".Tenant TO 1; set local work_mem = 1', ['app.tenant']],
  ["set time zone interval '1:00' hour to minute; set names 'x'", ['timezone', 'client_encoding']],
  [
    `set schema 'a'; set role "a b"; set session authorization x`,
    ['search_path', 'role', 'session_authorization'],
  ],
  [
    'set names.a = 1; set schema.b = 1; set session authorization_c.d = 1',
    ['names.a', 'schema.b', 'authorization_c.d'],
  ],
  ['set transaction read only; set constraints all deferred; set transaction.x = 1', ['transaction.x']],
  ['set "a b".c = 1; set "a b.c" from current; set a.b.c.d.e.f.g.h.i = 1', [undefined, undefined, undefined]],
  [
    "select set_config('a.b', 'x', true), set_config($2, 'x', $1), set_config(name, 'x', false)",
    [1, undefined],
  ],
  ["create table t as select set_config(E'a.b', array[true, true, true]::text, false)", ['a.b']],
])('%s may set %j for the session', (sql, expected) => {
  const { names, calls } = sessionSetsOf(sql, { standardStrings: true });
  expect([...names, ...calls.map(({ name }) => name)]).toEqual(expected);
});
