import { expect, test } from 'vitest';
import { backendEffectsOf } from '../../src/sql/backend-effects.js';

const effectsOf = (sql: string) => backendEffectsOf(sql, { standardStrings: true });

test.each([
  ['drop database if exists "A""b" with (force)', { kind: 'exclusive', database: 'A"b' }],
  ['drop database if', { kind: 'exclusive', database: 'if' }],
  ['drop database U&"\\0061"', { kind: 'exclusive', database: undefined }],
  ['create database template', { kind: 'exclusive', database: 'template1' }],
  ['create database a owner b template default', { kind: 'exclusive', database: 'template1' }],
  ['CREATE DATABASE a TEMPLATE=B', { kind: 'exclusive', database: 'b' }],
  ['alter database a with tablespace t', { kind: 'exclusive', database: 'a' }],
  ['select 1; alter database a reset all', { kind: 'defaults', database: 'a' }],
  ['alter user session_user set a = 1', { kind: 'defaults', tag: 'ALTER ROLE', role: undefined }],
  ['alter role "all" in database b reset a', { kind: 'defaults', role: 'all', database: 'b' }],
  [`do 'begin alter role a set b = 1; end'`, { kind: 'defaults', tag: 'DO' }],
])('%s concerns other backends', (sql, command) => {
  expect(effectsOf(sql)?.commands).toMatchObject([command]);
});

test.each([
  'select 1',
  'update t set a = t.b',
  `alter role a password 'set'`,
  'alter user mapping for a server b options (set user "c")',
  `select 'drop database a', load, temp from t -- setseed(1)`,
  `select set_config('work_mem', '1MB', true); set local search_path = a`,
  `do $$ begin update t set a = 1; perform set_config('work_mem', '1MB', true); end $$`,
])('%s costs no backend', (sql) => {
  const {
    commands = [],
    placeholders = [],
    outlastsDiscard,
    needsNewBackend,
    usesTempTables,
  } = effectsOf(sql) ?? {};
  expect(
    [...commands, ...placeholders, outlastsDiscard, needsNewBackend, usesTempTables].filter(Boolean),
  ).toEqual([]);
});
