import fc from 'fast-check';
import { expect, test } from 'vitest';
import { decodeJson } from '../../src/client/decode.js';
import { decodeInSlices } from '../../src/console/api/decode-in-slices.js';

test('gives what one parse gives, with batches of any size', async () => {
  const check = async (value: unknown, size: number, indent: number) => {
    const text = JSON.stringify({ rows: [value, value], 'a:"[': value }, null, indent);
    expect(JSON.stringify(await decodeInSlices(text, size))).toBe(JSON.stringify(decodeJson(text)));
  };
  const property = fc.asyncProperty(
    fc.jsonValue({ depthSize: 'large', maxDepth: 8 }),
    fc.nat(40),
    fc.nat(1),
    check,
  );
  await fc.assert(property, { seed: 1, numRuns: 300 });
});

test('keeps every digit and any key, and refuses what is cut short', async () => {
  const text = '{"__proto__":[[9007199254740993,1],[0.1000000000000000055]],"b":{}}';
  expect(JSON.stringify(await decodeInSlices(text, 2))).toBe(
    '{"__proto__":[["9007199254740993",1],["0.1000000000000000055"]],"b":{}}',
  );
  for (let length = 0; length < text.length; length++)
    await expect(decodeInSlices(text.slice(0, length), 2)).rejects.toThrow();
});
