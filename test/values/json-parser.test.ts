import fc from 'fast-check';
import { expect, test } from 'vitest';
import { ExactNumber, parseJson } from '../../src/values/json-parser.js';
import { damaged, jsonText, runs } from './support.js';

const parse = (text: string, maxDepth = 64): any => parseJson(text, { maxDepth });
const refusal = (message: unknown) =>
  expect.objectContaining({ name: 'Refusal', code: 'invalid_json', message });

test('it takes what JSON.parse takes, and refuses the rest', () => {
  const texts = fc.oneof(fc.json({ maxDepth: 5, stringUnit: 'binary' }), damaged(jsonText).map(String));
  const property = fc.property(texts, (text) => {
    let expected;
    try {
      expected = JSON.parse(text);
    } catch {
      expect(() => parse(text)).toThrow(refusal(expect.stringMatching(/line \d+, column \d+/)));
      return;
    }
    expect(parse(text)).toEqual(expected);
  });
  fc.assert(property, runs(3000));
});

test('numbers keep their spelling in params, and only there', () => {
  const exact = new ExactNumber('1.50');
  const holder = (rest = '') => `{"params": [1.50, {"sql": [1.50]}], "n": 1.50${rest}}`;
  const held = { params: [exact, { sql: [exact] }], n: 1.5 };
  const sql = `, "sql": ["select", ${holder()}]`;
  const target = { ...held, sql: ['select', held] };
  const body = holder(
    `${sql}, "perTarget": {"params": ${holder(sql)}, "sql": ${holder()}}, "settings": {"params": 1.50}`,
  );
  expect(parse(body)).toStrictEqual({
    ...target,
    perTarget: { params: target, sql: held },
    settings: { params: 1.5 },
  });
  expect(parse('{"p\\u0061rams": [-0e0]}').params).toStrictEqual([new ExactNumber('-0e0')]);
});

test('__proto__ is an ordinary key', () => {
  const parsed = parse('{"__proto__": {"admin": true}}');
  expect(Object.keys(parsed)).toEqual(['__proto__']);
  expect(parsed.admin).toBeUndefined();
});

test('a byte order mark is skipped', () => {
  expect(parse('\ufeff{"a": 1}')).toEqual({ a: 1 });
});

test('nesting stops at maxDepth', () => {
  expect(parse('[{"a": []}]', 3)).toEqual([{ a: [] }]);
  expect(() => parse('[{"a": [[]]}]', 3)).toThrow('column 9: it is nested more than 3 levels deep');
  expect(() => parse('['.repeat(1_000_000))).toThrow('nested more than 64 levels deep');
});

test.each([
  ['', 'line 1, column 1: expected a value, but found the end of the text'],
  ['{\n  "a": 1,\n}', 'line 3, column 1: expected a key in double quotes, but found "}"'],
  ['{"a" 1}', 'line 1, column 6: expected ":" after the key, but found "1"'],
  ['[01]', 'line 1, column 3: expected "," or "]", but found "1"'],
  ['[-x]', 'line 1, column 3: expected a digit after "-", but found "x"'],
  ['{} \x1b', 'line 1, column 4: expected the end of the text, but found U+001B'],
  ['["select\n1"]', 'line 1, column 9: a string has a raw control character (write it as \\n)'],
  ['"\\d+"', 'line 1, column 2: a string has a bad escape (a backslash is written \\\\)'],
  ['[1, "hunter2', 'line 1, column 5: a string is never closed'],
])('%j is refused with its place and cause', (text, message) => {
  expect(() => parse(text)).toThrow(refusal(`invalid JSON at ${message}`));
});
