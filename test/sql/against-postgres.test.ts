import fc from 'fast-check';
import pg from 'pg';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { splitStatements } from '../../src/sql/statements.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';

const SETUP = `create table t (begin int, atomic int, "end" int); create domain begin as int; create schema atomic`;

const joined = (...parts: (string | fc.Arbitrary<string>)[]) =>
  fc
    .tuple(...parts.map((part) => (typeof part === 'string' ? fc.constant(part) : part)))
    .map((all) => all.join(''));
const runOf = (...pieces: string[]) => fc.string({ unit: fc.constantFrom(...pieces), maxLength: 6 });

const TRAPS = [';', ';', ' end;', 'commit', '(', ')', '😀', ' begin atomic '];
const gap = fc.oneof(
  fc.constantFrom(' ', '\n', '\r', '\t', '\f', '\r\n'),
  joined('--', runOf(...TRAPS, "'", '"', '/*', '$$'), fc.constantFrom('\n', '\r')),
  joined('/* ', runOf(...TRAPS, "'", '"', '--', '$$', '\n', ' /*/ ; */ '), ' */'),
);

function stringOf(prefix: string, ...escapes: string[]) {
  const continuations = ["'\n'", "' -- ';\r '"];
  return joined(prefix, "'", runOf(...TRAPS, "''", '"', '--', '/*', '$$', ...continuations, ...escapes), "'");
}

function scripts(standardStrings: boolean, hasBodies: boolean) {
  const escapes = ["\\'", '\\\\'];
  const value = fc.oneof(
    stringOf('', ...(standardStrings ? ['\\'] : escapes)),
    stringOf('n', ...(standardStrings ? ['\\'] : escapes)),
    stringOf('E', ...escapes),
    standardStrings ? joined(stringOf('U&', '\\', '!0041'), " uescape '!'") : fc.constant("x'1F'"),
    joined('$$', runOf(...TRAPS, "'", '\\', '--', '$a '), '$$'),
    joined('$é1$', runOf(...TRAPS, "'", '$$', '$É1$', '$é1 '), '$é1$'),
    fc.constantFrom(
      '1.',
      '.5e-1',
      'begin',
      't.end',
      'case when true then 1. end',
      '(case 1 when 1 then 2 end)',
    ),
  );
  const label = fc.oneof(
    fc.constantFrom('a$$', 'é$a$', 'as end', 'as case', 'as begin', 'U&"a;"'),
    hasBodies ? fc.constantFrom('end', 'case', 'begin', 'atomic') : fc.constant(''),
    joined('"a', runOf(...TRAPS, '""', "'", '\\', '--'), '"'),
  );
  const select = joined('select', gap, value, gap, label, gap, 'from t');
  const body = fc.array(joined(fc.oneof(select, gap), ';'), { maxLength: 3 }).map((all) => all.join(''));
  const routine = fc.constantFrom('procedure begin(atomic begin)', 'function atomic.end() returns void');
  const statement = fc.oneof(
    select,
    gap,
    fc.constantFrom('begin', 'end', 'commit', 'select begin as atomic from t'),
    joined('create or replace rule r as on update to t do (', select, ';', gap, 'notify a;)'),
    ...(hasBodies
      ? [joined('create or replace ', routine, gap, 'begin', gap, 'atomic', gap, body, 'end')]
      : []),
  );
  return fc.array(statement, { maxLength: 5 }).map((all) => all.join(';'));
}

describe.each([true, false])('with standard strings %s', (standardStrings) => {
  let client: pg.Client;
  let tags: string[] = [];

  beforeAll(async () => {
    client = new pg.Client((await createDatabase(SETUP)).dsn);
    await client.connect();
    await client.query(`set standard_conforming_strings = ${standardStrings}`);
    client.connection.on('commandComplete', ({ text }) => tags.push(text));
  });
  afterAll(() => client.end());

  async function tagsOf(sql: string) {
    tags = [];
    await client.query(sql);
    return tags;
  }

  test('a script has as many statements as Postgres completes, and each gives the same result alone', async () => {
    const hasBodies = parseInt(String(sharedPostgres().version)) >= 14;
    await fc.assert(
      fc.asyncProperty(scripts(standardStrings, hasBodies), async (sql) => {
        const statements = splitStatements(sql, { standardStrings });
        const expected = await tagsOf(sql);
        expect(statements).toHaveLength(expected.length);
        for (const [index, { text, control }] of statements.entries()) {
          expect(await tagsOf(text)).toEqual([expected[index]]);
          expect(control).toBe({ BEGIN: 'begin', COMMIT: 'commit' }[expected[index]]);
        }
      }),
      { seed: 3, numRuns: 400 },
    );
  });

  test("an error's position in the script is its statement's offset plus its position there", async () => {
    await client.query('rollback');
    const sql = "select '😀é';\r\n/* 😀 */ select missing";
    const positionIn = (text: string) => client.query(text).catch((error) => Number(error.position));
    const { text, offset } = splitStatements(sql, { standardStrings })[1];
    expect(await positionIn(sql)).toBe(offset + Number(await positionIn(text)));
  });
});
