// pg-protocol parses every message but rows and notices. It trusts its input, so each frame is checked first.
import { Parser } from 'pg-protocol/dist/parser.js';
import type { DatabaseError, Field } from 'pg-protocol/dist/messages.js';
import { protocolViolation, SqlError, SqlState, type ErrorFields } from '../errors.js';
import { HEADER_BYTES } from './frames.js';
import { fieldsAreTerminated, findSeverity } from './notice-fields.js';

export const FrameType = {
  dataRow: 0x44,
  error: 0x45,
  notice: 0x4e,
  copyData: 0x64,
  parameterStatus: 0x53,
  ready: 0x5a,
  parseComplete: 0x31,
  bindComplete: 0x32,
  closeComplete: 0x33,
  commandComplete: 0x43,
  copyIn: 0x47,
  emptyQuery: 0x49,
  rowDescription: 0x54,
  noData: 0x6e,
  portalSuspended: 0x73,
} as const;

/** Whether the frame is a DataRow or CopyData, which can be of any size and which a relay streams. */
export function isRow(type: number): boolean {
  return type === FrameType.dataRow || type === FrameType.copyData;
}

/** The status in ReadyForQuery: idle, in a transaction, or in a failed transaction. */
export type TransactionStatus = 'I' | 'T' | 'E';

export type { Field };

/** Buffers in a message point into the read buffer: copy what must outlive the call. */
export type ServerMessage =
  | { name: 'authenticationOk' | 'authenticationCleartextPassword' }
  | { name: 'authenticationMD5Password'; salt: Buffer }
  | { name: 'authenticationSASL'; mechanisms: string[] }
  | { name: 'authenticationSASLContinue' | 'authenticationSASLFinal'; data: string }
  | { name: 'authenticationUnsupported'; method: number }
  | { name: 'backendKeyData'; processID: number; secretKey: number }
  | { name: 'parameterStatus'; parameterName: string; parameterValue: string }
  | { name: 'notification'; processId: number; channel: string; payload: string }
  | { name: 'parseComplete' | 'bindComplete' | 'closeComplete' | 'noData' | 'emptyQuery' | 'copyDone' }
  | { name: 'parameterDescription'; dataTypeIDs: number[] }
  | { name: 'rowDescription'; fields: Field[] }
  | { name: 'commandComplete'; text: string }
  | { name: 'copyInResponse' | 'copyOutResponse'; binary: boolean }
  | { name: 'copyData'; chunk: Buffer }
  | { name: 'error'; error: SqlError }
  | { name: 'readyForQuery'; status: TransactionStatus };

type BodyCheck = (bytes: Buffer, start: number, end: number) => boolean;

/** Where the C string at `from` ends, past its NUL; past `end` if it has none. */
function afterString(bytes: Buffer, from: number, end: number): number {
  let at = from;
  while (at < end && bytes[at] !== 0) at++;
  return at + 1;
}

const sized =
  (size: number): BodyCheck =>
  (_bytes, start, end) =>
    end - start === size;

const strings =
  (offset: number, count: number): BodyCheck =>
  (bytes, start, end) => {
    let at = start + offset;
    for (let seen = 0; seen < count; seen++) at = afterString(bytes, at, end);
    return at === end;
  };

const counted =
  (offset: number, itemBytes: number): BodyCheck =>
  (bytes, start, end) =>
    end - start >= offset + 2 && end - start === offset + 2 + bytes.readUInt16BE(start + offset) * itemBytes;

// pg-protocol reads the count as signed, and a throw would leave its parser unusable for every backend.
const copyResponse: BodyCheck = (bytes, start, end) =>
  counted(1, 2)(bytes, start, end) && bytes[start + 1]! < 0x80;

const FIELD_FIXED_BYTES = 18;

const rowDescription: BodyCheck = (bytes, start, end) => {
  if (end - start < 2) return false;
  let at = start + 2;
  for (let left = bytes.readInt16BE(start); left !== 0 && at <= end; left--) {
    at = afterString(bytes, at, end) + FIELD_FIXED_BYTES;
  }
  return at === end;
};

/** Checks of Authentication messages by method number: ok, cleartext, MD5, and the three steps of SASL. */
const AUTHENTICATION_CHECKS = new Map<number, BodyCheck>([
  [0, sized(4)],
  [3, sized(4)],
  [5, sized(8)],
  [10, (bytes, start, end) => fieldsAreTerminated(bytes, start + 4, end)],
  [11, () => true],
  [12, () => true],
]);

const BODY_CHECKS: Record<string, BodyCheck> = {
  '1': sized(0),
  '2': sized(0),
  '3': sized(0),
  n: sized(0),
  I: sized(0),
  c: sized(0),
  d: () => true,
  K: sized(8),
  C: strings(0, 1),
  S: strings(0, 2),
  A: strings(4, 2),
  G: copyResponse,
  H: copyResponse,
  t: counted(0, 4),
  T: rowDescription,
  E: fieldsAreTerminated,
  R: (bytes, start, end) =>
    end - start >= 4 && (AUTHENTICATION_CHECKS.get(bytes.readInt32BE(start))?.(bytes, start, end) ?? true),
  Z: (bytes, start, end) => end - start === 1 && 'ITE'.includes(String.fromCharCode(bytes[start]!)),
};

export function describeFrameType(type: number): string {
  return type > 0x20 && type < 0x7f ? `"${String.fromCharCode(type)}"` : `0x${type.toString(16)}`;
}

/** The status in a ReadyForQuery, for a relay that parses nothing else. */
export function readyStatusOf(bytes: Buffer, start: number, end: number): TransactionStatus {
  if (!BODY_CHECKS.Z!(bytes, start, end)) throw protocolViolation('malformed message of type "Z"');
  return String.fromCharCode(bytes[start]!) as TransactionStatus;
}

const parser = new Parser();
let parsed: unknown;
const keepParsed = (message: unknown): void => {
  parsed = message;
};

const MAX_REPEATED_BYTES = 512;

/** The last short message of one type. The targets of a fan-out nearly always send the same, so it is parsed once. */
class LastMessage {
  private readonly body = new Uint8Array(MAX_REPEATED_BYTES);
  private length = -1;
  private message: ServerMessage | undefined;

  parse(type: number, bytes: Buffer, start: number, end: number): ServerMessage {
    const { body } = this;
    const length = end - start;
    let same = 0;
    if (length === this.length) while (same < length && body[same] === bytes[start + same]) same++;
    if (length === this.length && same === length) return this.message!;
    this.message = parseAnew(type, bytes, start, end);
    this.length = length;
    for (let at = same; at < length; at++) body[at] = bytes[start + at]!;
    return this.message;
  }
}

const LAST_MESSAGES = new Map<number, LastMessage>(
  [...'12CTZ'].map((letter) => [letter.charCodeAt(0), new LastMessage()]),
);

/** Parses the frame whose body is `bytes[start..end)`, or throws a 08P01. The message may be shared, so never change it. */
export function parseMessage(type: number, bytes: Buffer, start: number, end: number): ServerMessage {
  const last = end - start <= MAX_REPEATED_BYTES ? LAST_MESSAGES.get(type) : undefined;
  return last ? last.parse(type, bytes, start, end) : parseAnew(type, bytes, start, end);
}

function parseAnew(type: number, bytes: Buffer, start: number, end: number): ServerMessage {
  const letter = String.fromCharCode(type);
  const check = BODY_CHECKS[letter];
  if (!check) throw protocolViolation(`unknown message type ${describeFrameType(type)}`);
  if (!check(bytes, start, end)) throw protocolViolation(`malformed message of type "${letter}"`);
  if (letter === 'R' && !AUTHENTICATION_CHECKS.has(bytes.readInt32BE(start))) {
    return { name: 'authenticationUnsupported', method: bytes.readInt32BE(start) };
  }
  if (letter === 't') return { name: 'parameterDescription', dataTypeIDs: readOids(bytes, start + 2, end) };

  parser.parse(bytes.subarray(start - HEADER_BYTES, end), keepParsed);
  if (letter !== 'E') return parsed as ServerMessage;
  const severityAt = findSeverity(bytes, start, end);
  const severity =
    severityAt < 0 ? 'ERROR' : bytes.toString('utf8', severityAt, bytes.indexOf(0, severityAt));
  return { name: 'error', error: toServerError(parsed as DatabaseError, severity) };
}

// pg-protocol reads the count as signed, and so throws past 32,767 parameters.
function readOids(bytes: Buffer, start: number, end: number): number[] {
  return Array.from({ length: (end - start) / 4 }, (_, index) => bytes.readUInt32BE(start + index * 4));
}

/** Gives a body its header, for a message that pgfan had to rebuild. */
export function frameOf(type: number, body: Buffer): Buffer {
  const frame = Buffer.allocUnsafe(HEADER_BYTES + body.length);
  frame[0] = type;
  frame.writeInt32BE(body.length + 4, 1);
  body.copy(frame, HEADER_BYTES);
  return frame;
}

function toServerError(error: DatabaseError, severity: string): SqlError {
  const asNumber = (text: string | undefined): number | undefined => (text ? Number(text) : undefined);
  const fields: ErrorFields = {
    severity,
    detail: error.detail,
    hint: error.hint,
    position: asNumber(error.position),
    internalPosition: asNumber(error.internalPosition),
    internalQuery: error.internalQuery,
    context: error.where,
    schema: error.schema,
    table: error.table,
    column: error.column,
    dataType: error.dataType,
    constraint: error.constraint,
    file: error.file,
    line: asNumber(error.line),
    routine: error.routine,
  };
  return new SqlError(error.code ?? SqlState.internal, error.message, fields);
}
