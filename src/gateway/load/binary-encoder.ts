// Turns rows in COPY's text format into its binary one, which a server reads with a quarter less work. Only the plainest
// spelling of each type is encoded, since no setting changes what it means. It runs on the load thread.
import { Ascii } from '../../values/ascii.js';
import { LF, TAB, unescaped } from './csv/scanner.js';

const CAPITAL_N = 0x4e;
const CAPITAL_Z = 0x5a;

/** A double holds every integer of this many digits. */
const EXACT_DIGITS = 15;
const MAX_NUMERIC_BYTES = 100;
const NUMERIC_NEGATIVE = 0x4000;
const JSONB_VERSION = 1;

/** A numeric of one digit grows the most: from two bytes with its tab to 14, and to 16 with the row's field count. */
const MAX_GROWTH = 8;

/** The days from 1 March of the year 0 to 1 January 2000, from which Postgres counts. */
const EPOCH_DAYS = 730_425;
const MONTH_DAYS = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
const MAX_OFFSET_HOURS = 15;

const BOOLEANS = new Map([
  ...['t', 'true', 'y', 'yes', 'on', '1'].map((word) => [word, 1] as const),
  ...['f', 'false', 'n', 'no', 'off', '0'].map((word) => [word, 0] as const),
]);
const FLOAT = /^-?\d{1,30}(?:\.\d{1,30})?(?:e[+-]?\d\d?)?$/i;
const UUID = /^[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}$/i;

/** Writes the value between `start` and `end` to `out` at `at`. Returns where it ends there, or NaN to leave it to the server. */
type Encoder = (text: Buffer, start: number, end: number, out: Buffer, at: number) => number;

/** By the type's OID. */
const ENCODERS = new Map<number, Encoder>([
  [16, encodeBoolean],
  [20, encodeInt8],
  [21, encodeInt2],
  [23, encodeInt4],
  [25, encodeText],
  [114, encodeText],
  [701, encodeFloat8],
  [1042, encodeText],
  [1043, encodeText],
  [1082, encodeDate],
  [1114, (text, start, end, out, at) => encodeTimestamp(text, start, end, out, at, 0)],
  [1184, encodeTimestamptz],
  [1700, encodeNumeric],
  [2950, encodeUuid],
  [3802, (text, start, end, out, at) => encodeText(text, start, end, out, out.writeUInt8(JSONB_VERSION, at))],
]);

export function hasBinaryEncoder(type: number): boolean {
  return ENCODERS.has(type);
}

/** `rows` are whole. Returns undefined if any value is not plainly one of its type. */
export function encodeRows(rows: Buffer, types: number[]): Uint8Array | undefined {
  const encoders = types.map((type) => ENCODERS.get(type)!);
  const out = Buffer.allocUnsafeSlow(MAX_GROWTH * rows.length);
  let length = 0;
  for (let start = 0; start < rows.length;) {
    length = putInt16(out, length, encoders.length);
    for (let field = 0; field < encoders.length; field++) {
      let end = start;
      while (end < rows.length && rows[end] !== TAB && rows[end] !== LF) end++;
      if (rows[start] === Ascii.backslash && rows[start + 1] === CAPITAL_N)
        length = putInt32(out, length, -1);
      else {
        const valueEnd = encoders[field]!(rows, start, end, out, length + 4);
        if (Number.isNaN(valueEnd)) return undefined;
        putInt32(out, length, valueEnd - length - 4);
        length = valueEnd;
      }
      start = end + 1;
    }
  }
  return new Uint8Array(out.subarray(0, length));
}

function putInt16(out: Buffer, at: number, value: number): number {
  out[at] = value >> 8;
  out[at + 1] = value;
  return at + 2;
}

function putInt32(out: Buffer, at: number, value: number): number {
  out[at] = value >> 24;
  out[at + 1] = value >> 16;
  out[at + 2] = value >> 8;
  out[at + 3] = value;
  return at + 4;
}

/** NaN unless there are digits, and nothing else. */
function unsignedOf(text: Buffer, start: number, end: number): number {
  let value = start < end ? 0 : NaN;
  for (let at = start; at < end; at++) {
    const digit = text[at]! - Ascii.zero;
    if (!(digit >= 0 && digit <= 9)) return NaN;
    value = value * 10 + digit;
  }
  return value;
}

function integerOf(text: Buffer, start: number, end: number): number {
  return text[start] === Ascii.minus ? -unsignedOf(text, start + 1, end) : unsignedOf(text, start, end);
}

function encodeInt2(text: Buffer, start: number, end: number, out: Buffer, at: number): number {
  const value = integerOf(text, start, end);
  return Math.abs(value) < 2 ** 15 ? putInt16(out, at, value) : NaN;
}

function encodeInt4(text: Buffer, start: number, end: number, out: Buffer, at: number): number {
  const value = integerOf(text, start, end);
  return Math.abs(value) < 2 ** 31 ? putInt32(out, at, value) : NaN;
}

function encodeInt8(text: Buffer, start: number, end: number, out: Buffer, at: number): number {
  const value = integerOf(text, start, end);
  if (!(Math.abs(value) < 2 ** 63)) return NaN;
  if (end - start > EXACT_DIGITS) {
    const exact = BigInt(text.toString('latin1', start, end));
    return BigInt.asIntN(64, exact) === exact ? out.writeBigInt64BE(exact, at) : NaN;
  }
  return putInt32(out, putInt32(out, at, Math.floor(value / 2 ** 32)), value);
}

function encodeFloat8(text: Buffer, start: number, end: number, out: Buffer, at: number): number {
  const value = text.toString('latin1', start, end);
  return FLOAT.test(value) ? out.writeDoubleBE(Number(value), at) : NaN;
}

/** The number of digits in base 10,000, the weight of the first, the sign, the scale, and those digits. */
function encodeNumeric(text: Buffer, start: number, end: number, out: Buffer, at: number): number {
  const first = text[start] === Ascii.minus ? start + 1 : start;
  let point = first;
  while (point < end && text[point] !== Ascii.dot) point++;
  if (point === first || point === end - 1 || end - start > MAX_NUMERIC_BYTES) return NaN;
  const scale = Math.max(end - point - 1, 0);
  const wholeGroups = (point - first + 3) >> 2;
  at = putInt16(out, at, wholeGroups + ((scale + 3) >> 2));
  at = putInt16(out, at, wholeGroups - 1);
  at = putInt16(out, at, first > start ? NUMERIC_NEGATIVE : 0);
  at = putInt16(out, at, scale);
  for (let from = point - 4 * wholeGroups; from < end; from += from + 4 === point ? 5 : 4) {
    let group = unsignedOf(text, Math.max(from, first), Math.min(from + 4, end));
    if (Number.isNaN(group)) return NaN;
    for (let missing = end; missing < from + 4; missing++) group *= 10;
    at = putInt16(out, at, group);
  }
  return at;
}

function encodeBoolean(text: Buffer, start: number, end: number, out: Buffer, at: number): number {
  const value = BOOLEANS.get(text.toString('latin1', start, end).toLowerCase());
  return value === undefined ? NaN : out.writeUInt8(value, at);
}

function encodeUuid(text: Buffer, start: number, end: number, out: Buffer, at: number): number {
  const value = text.toString('latin1', start, end);
  return UUID.test(value) ? at + out.write(value.replaceAll('-', ''), at, 'hex') : NaN;
}

function encodeText(text: Buffer, start: number, end: number, out: Buffer, at: number): number {
  for (let from = start; from < end; from++) {
    const byte = text[from]!;
    if (byte === Ascii.backslash) return at + out.write(unescaped(text.toString('utf8', from, end)), at);
    out[at++] = byte;
  }
  return at;
}

/** The days since 2000 of a date such as 2025-01-31, or NaN. */
function daysOf(text: Buffer, start: number): number {
  if (text[start + 4] !== Ascii.minus || text[start + 7] !== Ascii.minus) return NaN;
  const year = unsignedOf(text, start, start + 4);
  const month = unsignedOf(text, start + 5, start + 7);
  const day = unsignedOf(text, start + 8, start + 10);
  const hasLeapDay = month === 2 && year % 4 === 0 && (year % 100 !== 0 || year % 400 === 0);
  if (!(year >= 1 && day >= 1 && day <= MONTH_DAYS[month - 1]! + Number(hasLeapDay))) return NaN;
  // In years that begin with March, a leap day comes last, and every five months have 153 days.
  const years = month > 2 ? year : year - 1;
  const leapDays = Math.floor(years / 4) - Math.floor(years / 100) + Math.floor(years / 400);
  return 365 * years + leapDays + Math.floor((153 * ((month + 9) % 12) + 2) / 5) + day - 1 - EPOCH_DAYS;
}

function encodeDate(text: Buffer, start: number, end: number, out: Buffer, at: number): number {
  const days = end - start === 10 ? daysOf(text, start) : NaN;
  return Number.isNaN(days) ? NaN : putInt32(out, at, days);
}

/** The seconds in hours and minutes such as 05:30, or NaN. */
function secondsOf(text: Buffer, start: number, maxHours: number): number {
  const hours = unsignedOf(text, start, start + 2);
  const minutes = text[start + 2] === Ascii.colon ? unsignedOf(text, start + 3, start + 5) : NaN;
  return hours <= maxHours && minutes < 60 ? 3600 * hours + 60 * minutes : NaN;
}

/** Without `Z` or an offset, the server's TimeZone would decide. */
function encodeTimestamptz(text: Buffer, start: number, end: number, out: Buffer, at: number): number {
  if (text[end - 1] === CAPITAL_Z) return encodeTimestamp(text, start, end - 1, out, at, 0);
  const hasMinutes = text[end - 3] === Ascii.colon;
  const zone = end - (hasMinutes ? 6 : 3);
  const sign = text[zone] === Ascii.plus ? 1 : text[zone] === Ascii.minus ? -1 : NaN;
  const offset = hasMinutes
    ? secondsOf(text, zone + 1, MAX_OFFSET_HOURS)
    : 3600 * unsignedOf(text, zone + 1, end);
  if (offset >= 3600 * (MAX_OFFSET_HOURS + 1)) return NaN;
  return encodeTimestamp(text, start, zone, out, at, sign * offset);
}

/** Takes 2025-01-31 12:00:00, with a space or a T, and with up to six decimals. */
function encodeTimestamp(
  text: Buffer,
  start: number,
  end: number,
  out: Buffer,
  at: number,
  offsetSeconds: number,
): number {
  const point = start + 19;
  if (end < point || end > point + 7 || text[start + 16] !== Ascii.colon) return NaN;
  if (text[start + 10] !== Ascii.space && text[start + 10] !== Ascii.upperT) return NaN;
  const second = unsignedOf(text, start + 17, point);
  let micros = end === point ? 0 : text[point] === Ascii.dot ? unsignedOf(text, point + 1, end) : NaN;
  for (let missing = end; missing < point + 7; missing++) micros *= 10;
  const seconds = 86_400 * daysOf(text, start) + secondsOf(text, start + 11, 23) + second - offsetSeconds;
  if (second > 59 || Number.isNaN(seconds + micros)) return NaN;
  // Microseconds outgrow a double's 53 bits, but units of 64 of them do not.
  const units = seconds * (1e6 / 64);
  const high = Math.floor(units / 2 ** 26);
  const low = (units - high * 2 ** 26) * 64 + micros;
  return putInt32(out, putInt32(out, at, high + Math.floor(low / 2 ** 32)), low);
}
