import fc from 'fast-check';
import { expect, test } from 'vitest';
import { TextTable } from '../../src/cli/terminal/table.js';
import { progressLine } from '../../src/cli/terminal/terminal.js';
import { safeJson, safeLine } from '../../src/cli/terminal/safe-text.js';
import { styleOf } from '../../src/cli/terminal/style.js';
import { widthOf, wrap } from '../../src/cli/terminal/text.js';

const screen = (columns: number) => styleOf({ isTTY: true, columns }, { NO_COLOR: '1' });
const pipe = styleOf({});
const CONTROL = /[\p{Cc}\u202a-\u202e\u2066-\u2069\u200e\u200f\u061c]/u;
const tricky = fc.string({
  unit: fc.constantFrom(...'ab 日😀\u0301\n\r\t\x1b\x7f\x9b\u202e\u2066"'),
  maxLength: 90,
  size: 'max',
});

test('aligns wide characters and numbers, and tells NULL, empty and line breaks apart', () => {
  const table = new TextTable([{ name: 'text' }, { name: 'n', numeric: true }], pipe);
  const rows = [
    ['日本語', '1'],
    ['e\u0301', '-20.5'],
    [null, null],
    ['', '3'],
    ['NULL', '4'],
    ['a\nb', '5'],
  ];
  expect([...table.lines(rows)]).toEqual([
    'text        n',
    '------  -----',
    '日本語      1',
    'e\u0301       -20.5',
    'NULL     NULL',
    '            3',
    '"NULL"      4',
    'a     +     5',
    'b',
  ]);
});

test('repeats its header only when a later batch needs wider columns', () => {
  const table = new TextTable([{ name: 'a' }], pipe);
  expect([...table.lines([['xx']])]).toEqual(['a', '--', 'xx']);
  expect([...table.lines([['y']])]).toEqual(['y']);
  expect([...table.lines([['zzz']])]).toEqual(['', 'a', '---', 'zzz']);
});

test('wraps text before numbers, and turns to a line a column when that is not enough', () => {
  const headings = [{ name: 'note' }, { name: 'n', numeric: true }];
  const row = ['the quick brown fox jumps', '12345678901234567890'];
  expect([...new TextTable(headings, screen(40)).lines([row])].slice(2)).toEqual([
    'the quick brown  \\ 12345678901234567890',
    'fox jumps',
  ]);
  expect([...new TextTable(headings, screen(34)).lines([row])].slice(1)).toEqual([
    'note  the quick brown fox jumps',
    'n     12345678901234567890',
  ]);
});

test('any table fits the screen, shows no control character, and loses no character', () => {
  const rowsOf = (length: number) =>
    fc.array(fc.array(tricky, { minLength: length, maxLength: length }), { minLength: 1, maxLength: 3 });
  const letters = (text: string) => text.match(/[日😀]/gu)?.length ?? 0;
  fc.assert(
    fc.property(
      fc.integer({ min: 1, max: 8 }).chain(rowsOf),
      fc.integer({ min: 20, max: 120 }),
      (rows, width) => {
        const headings = rows[0]!.map((_, index) => ({ name: `c\x1b${index}` }));
        const lines = [...new TextTable(headings, screen(width)).lines(rows)];
        expect(Math.max(...lines.map(widthOf))).toBeLessThanOrEqual(width);
        expect(lines.join('')).not.toMatch(CONTROL);
        expect(letters(lines.join(''))).toBe(letters(rows.join()));
      },
    ),
    { seed: 1 },
  );
});

test('wrapping and escaping keep the text', () => {
  fc.assert(
    fc.property(tricky, fc.integer({ min: 2, max: 30 }), (text, width) => {
      expect(wrap(safeLine(text), width).join('')).toBe(safeLine(text));
      const json = safeJson(JSON.stringify({ text }, null, '\t'));
      expect([JSON.parse(json), CONTROL.test(json)]).toEqual([{ text }, false]);
    }),
    { seed: 1 },
  );
  expect(safeLine('a\x1b[2J\x9b\u202e\r')).toBe('a\\x1b[2J\\u009b\\u202e\\r');
});

test('the progress line shows its counts, and never fills the last column', () => {
  const counts = { total: 8, done: 4, running: 2, failed: 1 };
  expect(progressLine(counts, 1500, screen(80))).toBe(
    '[#########xxx------      ] 4/8 done, 2 running, 1 failed, 1.5 s',
  );
  for (let width = 1; width < 80; width++)
    expect(progressLine(counts, 1500, screen(width)).length).toBeLessThan(width);
});

test('colour needs a terminal, and no NO_COLOR', () => {
  const red = (isTTY: boolean, env: object) => styleOf({ isTTY }, { ...env }).red('x');
  expect([red(true, {}), red(true, { NO_COLOR: '1' }), red(true, { TERM: 'dumb' }), red(false, {})]).toEqual([
    '\x1b[31mx\x1b[0m',
    'x',
    'x',
    'x',
  ]);
});
