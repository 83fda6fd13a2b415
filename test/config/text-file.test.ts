import { dirname } from 'node:path';
import { expect, test } from 'vitest';
import { decodeText, readTextFile } from '../../src/config/text-file.js';
import { writeSettings } from './files.js';

const TEXT = "select 'é一😀\uFFFD';\r\nselect 2;\r";
const littleEndian = (text: string) => Buffer.from(text, 'utf16le');

test.each([
  ['UTF-8', Buffer.from(TEXT)],
  ['UTF-8 with a BOM', Buffer.from(`\uFEFF${TEXT}`)],
  ['UTF-16LE', littleEndian(TEXT)],
  ['UTF-16LE with a BOM', littleEndian(`\uFEFF${TEXT}`)],
  ['UTF-16BE', littleEndian(TEXT).swap16()],
  ['UTF-16BE with a BOM', littleEndian(`\uFEFF${TEXT}`).swap16()],
])('%s gives the same text, line ends included', (_, bytes) => {
  const before = Buffer.from(bytes);
  expect(decodeText(bytes, 'a.sql')).toBe(TEXT);
  expect(bytes).toEqual(before);
  expect(readTextFile(writeSettings(bytes))).toBe(TEXT);
});

test.each([
  [Buffer.from('a\r\nb\rcafé\nd', 'latin1'), 'a.sql:3: this line is not valid UTF-8'],
  [Buffer.from('a\n😀').subarray(0, -1), 'a.sql:2: this line is not valid UTF-8'],
  [Buffer.from('a\nb\0c'), 'a.sql:2: this line holds a NUL'],
  [littleEndian('\uFEFFa\n\ud83db'), 'a.sql:2: this line is not valid UTF-16'],
  [littleEndian('\uFEFFa\nb').subarray(0, -1), 'a.sql:2: this line ends in half a UTF-16 character'],
])('damaged text is refused with its line (%#)', (bytes, message) => {
  expect(() => decodeText(bytes, 'a.sql')).toThrow(message);
});

test('a file that cannot be read is named with the cause, unless the name is a DSN', () => {
  const file = writeSettings('');
  expect(readTextFile(file)).toBe('');
  expect(() => readTextFile(`${file}.old`)).toThrow(`cannot read ${file}.old: there is no such file`);
  expect(() => readTextFile(dirname(file))).toThrow('it is a folder');
  expect(() => readTextFile('a=postgres://app:hunter2@db')).toThrow(
    /^expected the path of a file, but got a DSN or URL$/,
  );
});
