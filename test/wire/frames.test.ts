import fc from 'fast-check';
import { expect, test } from 'vitest';
import { FrameScanner, HEADER_BYTES } from '../../src/wire/frames.js';
import { frame, int32 } from '../support/scripted-backend.js';

const RUNS = { seed: 20_260_101, numRuns: 500 };
const chunkSizes = fc.array(fc.integer({ min: 1, max: 90 }), { minLength: 1 });

/** Feeds `stream` as a socket would: through one buffer, which has stale bytes past each read. */
function scan(stream: Buffer, sizes: number[], limit: number) {
  const seen: unknown[] = [];
  const scanner = new FrameScanner(
    {
      frame: (type, bytes, start, end) => seen.push([type, bytes.toString('hex', start - HEADER_BYTES, end)]),
      oversized: (type, head, bodyBytes) => seen.push([type, head.toString('hex'), bodyBytes]),
    },
    limit,
  );
  const buffer = Buffer.alloc(Math.max(...sizes) + 8);
  try {
    for (let at = 0, turn = 0; at < stream.length; turn++) {
      const length = stream.copy(buffer.fill(0xee), 0, at, at + sizes[turn % sizes.length]!);
      scanner.push(buffer, length);
      at += length;
    }
  } catch (error: any) {
    seen.push(error.code);
  }
  return seen;
}

test('any chunking gives the frames that were sent, and the heads of those over the limit', () => {
  const message = fc.tuple(fc.integer({ min: 0, max: 127 }), fc.uint8Array({ maxLength: 60, size: 'max' }));
  const property = fc.property(fc.array(message), chunkSizes, fc.nat(70), (messages, sizes, limit) => {
    const frames = messages.map(([type, body]) => frame(String.fromCharCode(type), Buffer.from(body)));
    const expected = messages.map(([type, body], index) =>
      body.length > limit
        ? [type, Buffer.from(body.subarray(0, limit)).toString('hex'), body.length]
        : [type, frames[index]!.toString('hex')],
    );
    expect(scan(Buffer.concat(frames), sizes, limit)).toEqual(expected);
  });
  fc.assert(property, RUNS);
});

test('garbage gives the same outcome in any chunking, and no error but 08P01', () => {
  const byte = fc.oneof({ arbitrary: fc.constant(0), weight: 4 }, fc.nat(12), fc.nat(255));
  const property = fc.property(fc.array(byte, { size: 'medium' }), chunkSizes, (bytes, sizes) => {
    const whole = scan(Buffer.from(bytes), [1000], 6);
    expect(scan(Buffer.from(bytes), sizes, 6)).toEqual(whole);
    expect(whole.filter((entry) => !Array.isArray(entry) && entry !== '08P01')).toEqual([]);
  });
  fc.assert(property, RUNS);
});

test.each([-1, 0, 3, 2 ** 30 + 5, -(2 ** 31)])('a length of %d is a 08P01', (length) => {
  expect(scan(Buffer.concat([Buffer.from('D'), int32(length)]), [5], 100)).toEqual(['08P01']);
});

test('a gigabyte frame is skipped with little of it held, and the next one is read', () => {
  const seen: number[] = [];
  const scanner = new FrameScanner(
    { frame: (type) => seen.push(type), oversized: (_type, head) => seen.push(head.length) },
    2 ** 28,
  );
  const megabyte = Buffer.alloc(2 ** 20);
  scanner.push(Buffer.concat([Buffer.from('D'), int32(2 ** 30 + 4)]), HEADER_BYTES);
  for (let sent = 0; sent < 1024; sent++) scanner.push(megabyte, megabyte.length);
  scanner.push(frame('Z', 'I'), 6);
  expect(seen).toEqual([2 * 2 ** 20, 0x5a]);
});

test('a scan that stops after some frames, and goes on with the rest, gives each frame once', () => {
  const message = fc.record({ body: fc.uint8Array({ maxLength: 60 }), stops: fc.boolean() });
  const property = fc.property(fc.array(message), chunkSizes, (messages, sizes) => {
    const stream = Buffer.concat(messages.map(({ body }) => frame('C', Buffer.from(body))));
    const seen: string[] = [];
    let isStopped = false;
    const scanner: FrameScanner = new FrameScanner(
      {
        frame(_type, bytes, start, end) {
          expect(isStopped).toBe(false);
          isStopped = messages[seen.push(bytes.toString('hex', start, end)) - 1]!.stops;
          if (isStopped) scanner.stopAfterFrame();
        },
        oversized() {},
      },
      Infinity,
    );
    for (let at = 0, turn = 0; at < stream.length; turn++, isStopped = false) {
      const read = stream.subarray(at, at + sizes[turn % sizes.length]!);
      at += scanner.push(read, read.length);
    }
    expect(seen).toEqual(messages.map(({ body }) => Buffer.from(body).toString('hex')));
  });
  fc.assert(property, RUNS);
});
