import fc from 'fast-check';
import { expect, test } from 'vitest';
import { ByteWriter } from '../../src/values/byte-writer.js';
import { escapeGrowth, writeJsonString } from '../../src/values/json-string.js';
import { awkwardText, runs, textOf } from './support.js';

const EDGES = [
  0, 0x1f, 0x20, 0x22, 0x5c, 0x7f, 0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf, 0xc1, 0xc2, 0xe0, 0xed, 0xf0, 0xf4,
  0xf5,
];

test('escaping equals JSON.stringify of the decoded bytes, also where two pieces meet', () => {
  const part = fc.oneof(awkwardText, fc.uint8Array(), fc.array(fc.constantFrom(...EDGES)));
  const padding = fc.oneof(fc.nat(4), fc.integer({ min: 4085, max: 4096 }));
  const property = fc.property(padding, fc.array(part, { maxLength: 3 }), (length, parts) => {
    const value = Buffer.concat([
      Buffer.alloc(length, 'a'),
      ...parts.map((bytes) => Buffer.from(bytes as string)),
    ]);
    // The bytes around the value would complete a character that it cuts short.
    const source = Buffer.concat([Buffer.from([0xc3]), value, Buffer.from([0x90, 0x90, 0x90])]);
    const out = new ByteWriter(0);
    writeJsonString(out, source, 1, 1 + value.length);
    expect(textOf(out)).toBe(JSON.stringify(value.toString()));
  });
  fc.assert(property, runs(3000));
});

test('escapeGrowth is what escaping adds', () => {
  fc.assert(
    fc.property(fc.string({ unit: 'binary-ascii', maxLength: 60, size: 'max' }), (ascii) => {
      const bytes = Buffer.from(`é${ascii}`);
      expect(escapeGrowth(bytes, 0, bytes.length)).toBe(JSON.stringify(ascii).length - 2 - ascii.length);
    }),
    { seed: 7 },
  );
});
