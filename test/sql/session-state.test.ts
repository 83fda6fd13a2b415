import fc from 'fast-check';
import { expect, test } from 'vitest';
import { sessionEffectsOf } from '../../src/sql/session-state.js';

const effectsOf = (sql: string, standardStrings = true) => sessionEffectsOf(sql, { standardStrings });

test.each([
  ['select 1; /* c */ SET x.y = 1', 'set'],
  ['set local.x = 1', 'set'],
  ['set session characteristics as transaction read only', 'set'],
  ['set role app', 'set'],
  ["with u as (update pg_catalog.pg_settings set setting = '1') select 1", 'set'],
  ["select pg_catalog.set_config('a.b', '1', $1)", 'set_config'],
  ["select set_config('a.b', set_config('a.c', '1', false), true)", 'set_config'],
  ["select set_config('a.b', '1', not true)", 'set_config'],
  ['create or replace temporary view v as select 1', 'temporary'],
  ['select 1 into temp t', 'temporary'],
  ['create table "pg_temp".t ()', 'temporary'],
  ['prepare transaction as select 1', 'prepare'],
  ['LISTEN news', 'listen'],
  ['select pg_catalog.pg_try_advisory_lock_shared(1)', 'advisory_lock'],
  ['declare c scroll cursor with hold for select 1', 'held_cursor'],
  ["listen news; load 'auto_explain'", 'unsure'],
  ['do $$ begin execute x; end $$', 'unsure'],
  ["do language plperl 'x'", 'unsure'],
  ['select U&"\\0073et_config"(1)', 'unsure'],
])('%s leaves %s', (sql, state) => {
  expect(effectsOf(sql).state).toBe(state);
});

test.each([
  'update t set a = 1',
  'select temp from t offset 1',
  "select 'set a = 1', $$; listen x$$ -- ; set a = 1",
  'set local a = 1; set transaction read only; set constraints all deferred',
  "select set_config('a.b', f(1, 2), true)",
  'alter role app set a = 1',
  "prepare transaction 'x'",
  'select pg_advisory_xact_lock(1)',
  'declare c cursor without hold for select 1',
  'create trigger g after insert on t execute function f()',
  "do $$ begin raise notice 'hi'; end $$",
  'reset all',
])('%s leaves nothing', (sql) => {
  expect(effectsOf(sql).state).toBeUndefined();
});

test('where a string ends depends on standard_conforming_strings', () => {
  const sql = String.raw`select '\'; listen x; --'`;
  expect([effectsOf(sql).state, effectsOf(sql, false).state]).toEqual(['listen', undefined]);
});

test('statements are named as the server would name them', () => {
  expect(effectsOf('EXECUTE Ab(1); create table t as execute "C""d"; deallocate prepare ÃX').named).toEqual([
    { name: 'ab', runs: true },
    { name: 'C"d', runs: true },
    { name: 'Ãx', runs: false },
  ]);
  expect(effectsOf('deallocate prepare all')).toMatchObject({ named: [], deallocatesAll: true });
});

test('a SET is seen whatever text follows it', () => {
  const piece = fc.constantFrom(
    "'",
    '"',
    '$$',
    '/*',
    '(',
    ')',
    ';',
    'E',
    '\\',
    ' execute ',
    'set_config',
    '\n',
  );
  fc.assert(
    fc.property(fc.array(piece), (pieces) => effectsOf(`set a = 1; ${pieces.join('')}`).state !== undefined),
    { seed: 8 },
  );
});
