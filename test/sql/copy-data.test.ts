import fc from 'fast-check';
import { expect, test } from 'vitest';
import { backendNeedsOf } from '../../src/gateway/plan/backend-needs.js';
import { splitScript, splitStatements, withoutCopyData } from '../../src/sql/statements.js';

const SCAN = { standardStrings: true };
const PIECES = [
  "'",
  '"',
  '$$',
  '/*',
  '--',
  ';',
  '(',
  '\\',
  '.',
  '\n',
  '\r\n',
  '😀',
  'commit',
  '\\restrict k',
];
const data = fc
  .array(fc.constantFrom(...PIECES, 'set standard_conforming_strings = off;', 'copy t from stdin;'))
  .map((pieces) => `${pieces.join('')}\n`)
  .filter((text) => !/(^|\n)\\\.\r?\n/.test(text));

test('whatever data holds, the statements around it stay the same', () => {
  const property = fc.property(data, (text) => {
    const sql = `copy t from stdin;\n${text}\\.\nselect '\\'; end`;
    const { statements } = splitScript(sql, SCAN);
    expect(statements.map((each) => each.text)).toEqual(['copy t from stdin', "select '\\'", 'end']);
    expect(statements[0]!.copyData!.text).toBe(text);
    expect(statements[2]!.offset).toBe([...sql].length - 'end'.length);
    expect(withoutCopyData(sql, SCAN)).toBe("copy t from stdin;\nselect '\\'; end");
  });
  fc.assert(property, { seed: 14, numRuns: 300 });
});

test("a Postgres client's SQL has no data", () => {
  const statements = splitStatements('copy t from stdin;\ncommit;\n\\.\n', SCAN);
  expect(statements.map(({ text }) => text)).toEqual(['copy t from stdin', 'commit', '\\.']);
});

test('the choice of a backend reads the SQL after data, and not the data', () => {
  const needsNew = (text: string) => backendNeedsOf([{ text }]).newBackend;
  expect(needsNew('copy t from stdin;\nset temp_buffers = 100;\n\\.\n')).toBe(false);
  expect(needsNew("copy t from stdin;\n'\n\\.\nset temp_buffers = 100")).toBe(true);
});
