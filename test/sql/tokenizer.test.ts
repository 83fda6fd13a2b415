import { expect, test } from 'vitest';
import { Tokenizer } from '../../src/sql/tokenizer.js';

function tokens(sql: string, standardStrings = true) {
  const tokenizer = new Tokenizer(sql, { standardStrings });
  const found = [];
  for (let token = tokenizer.next(); token; token = tokenizer.next()) {
    found.push(`${token.kind} ${sql.slice(token.start, token.end)}`);
  }
  return found;
}

test.each([
  ['a$1$ é_2', ['word a$1$', 'word é_2']],
  ['$1 $a', ['parameter $1', 'symbol $', 'word a']],
  ['"a""b" U&"c" u&x', ['quotedName "a""b"', 'unicodeName U&"c"', 'word u', 'symbol &', 'word x']],
  ['1. .5 1e-3 1_000.5', ['number 1.', 'number .5', 'number 1e-3', 'number 1_000.5']],
  ['1into 1_a$$', ['number 1', 'word into', 'number 1', 'word _a$$']],
  ["'a' 'b'", ["string 'a'", "string 'b'"]],
  ["e'a' -- '\n'\\''", ["string e'a' -- '\n'\\''"]],
  ["e'a'/**/\n'\\'", ["string e'a'", "string '\\'"]],
  ["date'\\'", ['word date', "string '\\'"]],
  ['$a$ $b$a$', ['string $a$ $b$a$']],
  ['+--x\r*/*/*/ */*/;', ['symbol +', 'symbol *', 'symbol ;']],
  ['a /* /* */', ['word a', 'unterminated /* /* */']],
])('%j', (sql, expected) => {
  expect(tokens(sql)).toEqual(expected);
});

test('without standard strings, a backslash escapes in plain strings but not in bit strings', () => {
  expect(tokens("'\\'' x'\\'", false)).toEqual(["string '\\''", "string x'\\'"]);
});
