import { createHmac } from 'node:crypto';
import { expect, test } from 'vitest';
import { hmacsOf } from '../../src/wire/sha256.js';

test("HMACs equal Node's, for any length of text and one key after another", () => {
  for (let length = 0; length < 200; length++) {
    const text = 'n=é,r=😀'.repeat(length % 3) + 'x'.repeat(length);
    const sign = hmacsOf(text);
    for (const key of [64, 32, 0].map((bytes) => Buffer.alloc(bytes, `${length}\xff`, 'latin1')))
      expect(sign(key, 'base64')).toBe(createHmac('sha256', key).update(text).digest('base64'));
  }
});
