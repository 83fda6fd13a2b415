import fc from 'fast-check';
import { expect, test } from 'vitest';
import { decodeJson } from '../../src/client/decode.js';
import { encodeBody } from '../../src/client/encode.js';

const SEEDED = { seed: 1, numRuns: 500 };

test('plain JSON comes back as it went', () => {
  const property = fc.property(fc.jsonValue(), (value) => {
    // The long number forces the careful path.
    expect(decodeJson(encodeBody([value, 2n ** 70n + 1n]))).toEqual([value, '1180591620717411303425']);
  });
  fc.assert(property, SEEDED);
});

test('a whole number keeps every digit, as a number if it is safe', () => {
  const property = fc.property(fc.bigInt(-(2n ** 66n), 2n ** 66n), fc.nat(20), (big, shift) => {
    const whole = big >> BigInt(shift);
    const [value] = decodeJson(`[${whole}]`) as unknown[];
    expect(String(value)).toBe(String(whole));
    if (Number.isSafeInteger(Number(whole))) expect(value).toBeTypeOf('number');
  });
  fc.assert(property, SEEDED);
});

test.each([
  ['1.5000000000000000000', 1.5],
  ['0.30000000000000004', 0.30000000000000004],
  ['0.30000000000000003', '0.30000000000000003'],
  ['1152921504606846976', '1152921504606846976'],
  ['1e400', '1e400'],
  ['-1E-400', '-1E-400'],
  ['5e-324', 5e-324],
  [
    '"a\\\\", 12345678901234567890, "\\": 12345678901234567890"',
    'a\\',
    '12345678901234567890',
    '": 12345678901234567890',
  ],
])('decodes %s', (text, ...values) => {
  expect(decodeJson(`[ ${text}]`)).toEqual(values);
});

test('decodes a very long string beside a long number', () => {
  const long = '"\\'.repeat(3_000_000);
  const [text, number] = decodeJson(`[${JSON.stringify(long)},${'7'.repeat(100_000)}]`) as string[];
  expect([text === long, number.length]).toEqual([true, 100_000]);
});

const cycle: unknown[] = [];
cycle.push(cycle);

test.each([
  [[1, undefined], 'params[0][1] is undefined'],
  [new Array(1), 'params[0][0] is undefined'],
  [new Date(NaN), 'params[0] is an invalid Date'],
  [{ ids: new Set([1]) }, 'params[0].ids is of type Set'],
  [Promise.resolve(1), 'params[0] is of type Promise'],
  [new Float32Array(1), 'params[0] is of type Float32Array'],
  [() => 1, 'params[0] is a function'],
  [Symbol(), 'params[0] is a symbol'],
  [cycle, 'params[0] contains itself'],
])('refuses what would change on the way: %#', (param, message) => {
  expect(() => encodeBody({ params: [param] })).toThrow(message);
});

test('leaves out undefined members, and uses toJSON', () => {
  expect(encodeBody({ label: undefined, params: [new URL('a:b')] })).toBe('{"params":["a:b"]}');
});
