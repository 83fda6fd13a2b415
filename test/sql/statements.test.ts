import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { splitStatements } from '../../src/sql/statements.js';

const split = (sql: string, standardStrings = true) => splitStatements(sql, { standardStrings });
const texts = (sql: string, standardStrings = true) => split(sql, standardStrings).map(({ text }) => text);

function only(sql: string) {
  const statements = split(sql);
  expect(statements).toHaveLength(1);
  return statements[0];
}

describe('splitting', () => {
  test('empty and comment-only statements are left out', () => {
    expect(texts(' ;; -- a\n; /* b */')).toEqual([]);
  });

  test('a statement keeps the comments before it, which may be hints, and not those after', () => {
    expect(texts('/* a */; /*+ hint */ select 1 -- b\n;\nselect 2')).toEqual([
      '/*+ hint */ select 1',
      'select 2',
    ]);
  });

  test('offsets count code points', () => {
    expect(split("select '😀é'; select 2").map(({ offset }) => offset)).toEqual([0, 13]);
  });

  test('a backslash hides a quote only without standard strings', () => {
    const sql = "select '\\'; commit; --'";
    expect(texts(sql)).toEqual(["select '\\'", 'commit']);
    expect(texts(sql, false)).toEqual([sql]);
  });

  test('BEGIN ATOMIC opens a body only in a routine', () => {
    expect(texts('select begin atomic from t; commit')).toHaveLength(2);
    expect(texts('create view v as select begin atomic from t; commit')).toHaveLength(2);
  });

  test('bodies nest, as they do in the grammar', () => {
    const inner = 'create procedure q() begin atomic select 1; end';
    const outer = `create procedure p() begin atomic ${inner}; select 2; end`;
    expect(texts(`${outer}; end`)).toEqual([outer, 'end']);
  });

  test.each([
    "select 'a; b",
    'select "a; b',
    'select $x$; $y$',
    '/* ; /* */ ;',
    'select (1; 2',
    "select e'\\';",
  ])('the unterminated %j is one last statement', (rest) =>
    expect(texts(`select 1; ${rest}`)).toEqual(['select 1', rest]),
  );
});

describe('control', () => {
  const cases = {
    begin: ['BEGIN', 'begin work read write', 'start /**/ transaction'],
    commit: [
      'commit',
      'End Transaction',
      'commit and chain',
      "prepare transaction 'a'",
      "commit prepared 'a'",
    ],
    rollback: ['rollback', 'abort', 'rollback work and chain', "rollback prepared 'to'"],
    savepoint: ['savepoint a', 'release a', 'rollback to a', 'rollback transaction to savepoint a'],
    mode: [
      'set transaction read write',
      'set local transaction read write',
      'set session transaction read write',
      'set session characteristics as transaction read write',
      'set session session characteristics as transaction read write',
      'set local session characteristics as transaction read write',
      'SET Transaction_Read_Only TO off',
      'set local"TRANSACTION_READ_ONLY"=off',
      'reset transaction_read_only',
      'reset U&"transaction\\005Fread_only"',
      `reset U&"transaction!005Fread_only" uescape '!'`,
    ],
  };
  for (const [control, statements] of Object.entries(cases)) {
    test.each(statements)(`%s is ${control}`, (sql) =>
      expect(only(sql)).toMatchObject({ control, writes: false }),
    );
  }

  test.each([
    'prepare transaction as select 1',
    'prepare transaction (int) as select $1',
    'set transaction.id = 1',
    'set local transaction.id = 1',
    'set search_path = transaction',
    'set session authorization default',
    "select 'commit'",
    '"commit"',
    'do $$ begin commit; end $$',
    'create procedure p() begin atomic select 1; end',
  ])('%s is none', (sql) => expect(only(sql).control).toBeUndefined());
});

describe.each([
  {
    trait: 'commitsInside',
    yes: [
      'call p()',
      "DO 'begin end'",
      'create unique index Concurrently on t (a)',
      'drop index concurrently i',
      'reindex (concurrently) table t',
      'reindex ("concurrently") table t',
      'alter table t detach partition p concurrently',
    ],
    no: [
      'select 1 concurrently',
      'create index "concurrently" on t (a)',
      'insert into t values (1) on conflict do nothing',
    ],
  },
  {
    trait: 'copiesFromClient',
    yes: [
      'copy t from stdin',
      'COPY BINARY s.to (a, b) FROM STDOUT',
      'copy stdin from /**/ stdin with (format csv)',
    ],
    no: [
      "copy t from 'stdin'",
      'copy t to stdin',
      'copy (select * from stdin) to stdout',
      'select * from stdin',
    ],
  },
  {
    trait: 'writes',
    yes: [
      'insert into t values (1)',
      'create table t ()',
      'execute p',
      'select * into u from t',
      'select 1. into u',
      'select 1_000. into u',
      'select 1 as as into u',
      'with d as (delete from t returning *) select * from d',
      'with a as (select 1) update t set a = 1',
      'with recursive r as (select) search depth first by a set key update t set a = 1',
      'with a as (select 1) merge into t using a on true when matched then do nothing',
      'explain analyze delete from t',
      'explain (analyze) create table u as select 1',
      'explain analyze execute p',
      'explain analyze refresh materialized view v',
      'copy (update t set a = 1 returning a) to stdout',
      "copy t to '/tmp/t'",
      "copy t to program 'cat'",
      'copy t from stdin',
    ],
    no: [
      '((select 1)) union (values (2))',
      'table t',
      'show all',
      'fetch 1 from c',
      'explain (analyze, verbose) select 1',
      'with a as (select 1) select * from a for update',
      'select * from t for no key update',
      `select 'insert into', "delete", t.update, 1 as into, insert, merge, update from t`,
      'copy (select 1) to stdout',
      'set work_mem = 64',
      'reset all',
    ],
  },
] as const)('$trait', ({ trait, yes, no }) => {
  test.each(yes)('%s: true', (sql) => expect(only(sql)[trait]).toBe(true));
  test.each(no)('%s: false', (sql) => expect(only(sql)[trait]).toBe(false));
});

describe('any input', () => {
  const pieces = [...`;;'"\\$()./*- \n\r\0e1_😀`, '\ud83d', '$a$', 'u&', '/*', '*/', '--', ' end', ' as '];
  const unit = fc.constantFrom(...pieces, 'create function ', ' begin atomic ');

  test('statements lie in order at their offsets, and each splits into itself', () => {
    let seen = 0;
    fc.assert(
      fc.property(fc.string({ unit, maxLength: 40, size: 'max' }), fc.boolean(), (sql, standard) => {
        let end = 0;
        for (const statement of split(sql, standard)) {
          seen++;
          expect(statement.offset).toBeGreaterThanOrEqual(end);
          end = statement.offset + [...statement.text].length;
          expect([...sql].slice(statement.offset, end).join('')).toBe(statement.text);
          expect(split(statement.text, standard)).toEqual([{ ...statement, offset: 0 }]);
        }
      }),
      { seed: 2, numRuns: 3000 },
    );
    expect(seen).toBeGreaterThan(1000);
  });

  // Recursion would overflow on these inputs, and a quadratic scan would outlast the test.
  test.each(['(', '/*', "''", "'\n", '$a ', '1_', '""', 'create function begin atomic '])(
    '2 MB of %j',
    (piece) => {
      expect(split(piece.repeat(2 ** 21 / piece.length))).toHaveLength(1);
    },
  );

  test('more than a million statements are refused', () => {
    expect(() => split('a;'.repeat(1_000_001))).toThrow(expect.objectContaining({ code: '54000' }));
  });

  test('many statements', () => {
    expect(split("select '😀';".repeat(100_000)).at(-1)?.offset).toBe(99_999 * 11);
  });
});
