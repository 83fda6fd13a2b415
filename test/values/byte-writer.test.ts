import fc from 'fast-check';
import { expect, test } from 'vitest';
import { ByteWriter } from '../../src/values/byte-writer.js';
import { runs } from './support.js';

test('what is taken is what was written, and later writes leave it alone', () => {
  const text = fc
    .tuple(fc.string({ unit: 'binary' }), fc.constantFrom(1, 10, 400))
    .map(([unit, times]) => unit.repeat(times));
  const step = fc.tuple(fc.constantFrom('byte', 'copy', 'text', 'take'), text);
  const property = fc.property(fc.array(step, { maxLength: 30, size: 'max' }), (steps) => {
    const out = new ByteWriter();
    const taken: Buffer[] = [];
    let written = '';
    for (const [action, value] of steps) {
      if (action === 'take') taken.push(...out.take());
      else if (action === 'byte') out.byte(0x2c);
      else if (action === 'text') out.text(value);
      else out.copy(Buffer.from(`<${value}>`), 1, 1 + Buffer.byteLength(value));
      if (action !== 'take') written += action === 'byte' ? ',' : value;
    }
    expect(out.length).toBe(Buffer.byteLength(written) - Buffer.concat(taken).length);
    expect(Buffer.concat([...taken, ...out.take()]).toString()).toBe(written);
  });
  fc.assert(property, runs(100));
});
