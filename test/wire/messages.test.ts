import fc from 'fast-check';
import { expect, test } from 'vitest';
import { HEADER_BYTES } from '../../src/wire/frames.js';
import { parseMessage } from '../../src/wire/messages.js';
import { frame, frames, int16, int32 } from '../support/scripted-backend.js';

const RUNS = { seed: 20_260_101, numRuns: 3000 };

/** Parses a frame that sits among other bytes, as it does in a read buffer. */
function parse(bytes: Buffer, filler = 0) {
  const around = Buffer.alloc(32, filler);
  const buffer = Buffer.concat([around, bytes, around]);
  return parseMessage(bytes[0]!, buffer, around.length + HEADER_BYTES, around.length + bytes.length);
}

const SAMPLES: [Buffer, object][] = [
  [frames.authenticationOk(), { name: 'authenticationOk' }],
  [frames.authentication(3), { name: 'authenticationCleartextPassword' }],
  [frames.authentication(5, 'salt'), { name: 'authenticationMD5Password', salt: Buffer.from('salt') }],
  [frames.authentication(7), { name: 'authenticationUnsupported', method: 7 }],
  [frames.authentication(10, 'A\0B\0\0'), { name: 'authenticationSASL', mechanisms: ['A', 'B'] }],
  [frames.authentication(11, 'r=x'), { name: 'authenticationSASLContinue', data: 'r=x' }],
  [frames.authentication(12, 'v=x'), { name: 'authenticationSASLFinal', data: 'v=x' }],
  [frames.backendKeyData(7, -9), { processID: 7, secretKey: -9 }],
  [frames.parameterStatus('a', ''), { parameterName: 'a', parameterValue: '' }],
  [frames.notification(7, 'c', 'é'), { processId: 7, channel: 'c', payload: 'é' }],
  [frames.rowDescription('a', { name: '', oid: 23 }), { fields: [{ name: 'a' }, { dataTypeID: 23 }] }],
  [frame('t', int16(2), int32(23), int32(-1)), { dataTypeIDs: [23, 2 ** 32 - 1] }],
  [frames.commandComplete('SELECT 1'), { text: 'SELECT 1' }],
  [frame('H', '\0', int16(1), int16(0)), { name: 'copyOutResponse', binary: false }],
  [frame('G', '\x01', int16(0)), { name: 'copyInResponse', binary: true }],
  [frame('d', 'line'), { chunk: Buffer.from('line') }],
  [frames.readyForQuery('T'), { status: 'T' }],
  [frames.parseComplete(), { name: 'parseComplete' }],
  [
    frames.error('42P01', 'no', 'FATAL', { S: 'SCHWERWIEGEND', P: '3' }),
    { error: { code: '42P01', message: 'no', fields: { severity: 'FATAL', position: 3 } } },
  ],
];

test('well-formed messages are read', () => {
  for (const [bytes, expected] of SAMPLES) expect(parse(bytes)).toMatchObject(expected);
});

test('more than 32,767 parameters are described', () => {
  const message = parse(frame('t', int16(40_000), Buffer.alloc(160_000)));
  expect(message).toHaveProperty('dataTypeIDs.length', 40_000);
});

function outcomeOf(bytes: Buffer, filler: number) {
  try {
    return parse(bytes, filler);
  } catch (error: any) {
    expect(error.code, error.stack).toBe('08P01');
    return 'refused';
  }
}

/** The frame is read or refused on its own bytes alone, and leaves nothing behind in the parser. */
function expectContained(bytes: Buffer) {
  const outcome = outcomeOf(bytes, 0);
  expect(outcome).toBeDefined();
  expect(outcomeOf(bytes, 0x41)).toEqual(outcome);
  expect(parse(frames.commandComplete('next'))).toHaveProperty('text', 'next');
}

const byte = fc.oneof(fc.constantFrom(0, 1, 0x4d, 0xff), fc.nat(255));

test('a random body of any type is read, or refused with 08P01', () => {
  const type = fc.oneof(fc.constantFrom(...'123nIcdKCSAGHtTERZ'), fc.nat(127).map(String.fromCharCode));
  const property = fc.property(type, fc.array(byte), (letter, body) =>
    expectContained(frame(letter, Buffer.from(body))),
  );
  fc.assert(property, RUNS);
});

test('a damaged message is read, or refused with 08P01', () => {
  const sample = fc.constantFrom(...SAMPLES.map(([bytes]) => bytes));
  const edit = fc.tuple(fc.nat(), fc.nat(3), fc.array(byte, { maxLength: 3 }));
  const property = fc.property(sample, fc.array(edit, { minLength: 1, maxLength: 3 }), (bytes, edits) => {
    const body = [...bytes.subarray(HEADER_BYTES)];
    for (const [at, removed, added] of edits) body.splice(at % (body.length + 1), removed, ...added);
    expectContained(frame(bytes.toString('latin1', 0, 1), Buffer.from(body)));
  });
  fc.assert(property, RUNS);
});

test.each([
  ['a column count over 32,767', frame('T', int16(32_768), Buffer.alloc(32_768 * 19))],
  ['an error of one NUL', frame('E', '\0')],
  ['an error that ends early', frame('E', '\0Mlate\0\0')],
  ['an empty list of mechanisms', frames.authentication(10, '\0')],
  ['a COPY column count over 32,767', frame('H', '\0', int16(32_768), Buffer.alloc(65_536))],
])('%s is read, or refused with 08P01', (_name, bytes) => expectContained(bytes));
