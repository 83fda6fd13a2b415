import fc from 'fast-check';
import { expect, test } from 'vitest';
import { SizedFrames } from '../../src/processes/sized-frames.js';

test('frames come out whole and in order, wherever the reads end', () => {
  const bodies = fc.array(fc.uint8Array({ minLength: 1, maxLength: 20 }));
  const property = fc.property(
    bodies,
    fc.infiniteStream(fc.integer({ min: 1, max: 40 })),
    (bodies, reads) => {
      const frames = bodies.map((body) => Buffer.from([body.length + 4, 0, 0, 0, ...body]));
      const stream = Buffer.concat(frames);
      const seen: Buffer[] = [];
      const { read } = new SizedFrames((bytes, start, end) => seen.push(bytes.subarray(start, end)));
      for (let at = 0; at < stream.length;) read(stream.subarray(at, (at += reads.next().value)));
      expect(seen).toEqual(frames);
    },
  );
  fc.assert(property, { seed: 19 });
});
