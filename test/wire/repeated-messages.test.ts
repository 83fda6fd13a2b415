import fc from 'fast-check';
import { expect, test } from 'vitest';
import { closingFields } from '../../src/gateway/output/json.js';
import { frameOf, parseMessage } from '../../src/wire/messages.js';

const parseTag = (body: string) => {
  const frame = frameOf(0x43, Buffer.from(body));
  return parseMessage(0x43, frame, 5, frame.length);
};

test('a message is never taken for a similar one before it', () => {
  const tag = fc.oneof(
    fc.string({ unit: fc.constantFrom('a', 'b'), maxLength: 3 }),
    fc.integer({ min: 509, max: 514 }).map((length) => 'a'.repeat(length)),
  );
  fc.assert(
    fc.property(fc.array(fc.tuple(tag, fc.boolean()), { maxLength: 30 }), (messages) => {
      for (const [text, isWhole] of messages) {
        if (isWhole) expect(parseTag(`${text}\0`)).toMatchObject({ name: 'commandComplete', text });
        else expect(() => parseTag(`${text}a`)).toThrow('malformed');
      }
    }),
    { seed: 1 },
  );
});

test("a result's times are written as JSON writes them", () => {
  const verdict = { status: 'ok', sent: true, rowsDropped: false, alreadyApplied: false } as const;
  for (let hundredths = 0; hundredths < 1000; hundredths++) {
    const timing = { queueMs: hundredths / 100, connectMs: hundredths, runMs: (8.64e9 + hundredths) / 100 };
    expect(closingFields({ verdict, timing, pid: 1, transaction: undefined }, 0)).toBe(
      `"noticesOmitted":0,"timing":${JSON.stringify(timing)}`,
    );
  }
});
