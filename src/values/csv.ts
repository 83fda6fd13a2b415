// DataRow bytes to RFC 4180 lines.
import { Ascii, byteSet } from './ascii.js';
import { ByteWriter, hexWriter, type ValueWriter } from './byte-writer.js';
import { LineEncoder, type LineFormat } from './delimited.js';
import { sequenceLength } from './json-string.js';
import type { PgColumn } from './row-encoder.js';
import type { PgType } from './types.js';

const CSV: LineFormat = { delimiter: Ascii.comma, nullText: Buffer.alloc(0), ending: Buffer.from('\r\n') };
const APOSTROPHE = 0x27;
const REPLACEMENT = Buffer.from('\ufffd');

const NEEDS_QUOTES = byteSet('",\r\n');
const STARTS_FORMULA = byteSet('=+-@\t\r\n');

const writeHex = hexWriter('\\x');
const writePlain: ValueWriter = (out, source, start, end) => writeField(out, source, start, end, false);
const writeGuarded: ValueWriter = (out, source, start, end) =>
  writeField(out, source, start, end, start < end && STARTS_FORMULA[source[start]!] === 1);

/** `lead` is the text of a first field that every line has. */
export function csvEncoder(columns: PgColumn[], escapeFormulas: boolean, lead?: string): LineEncoder {
  const writers = columns.map(({ type, binary }) =>
    binary ? writeHex : escapeFormulas && !isNumeric(type) ? writeGuarded : writePlain,
  );
  return new LineEncoder(CSV, writers, lead === undefined ? undefined : field(lead, escapeFormulas));
}

export function csvHeader(names: string[], escapeFormulas: boolean): string {
  return `${names.map((name) => field(name, escapeFormulas).toString()).join(',')}\r\n`;
}

function isNumeric(type: PgType): boolean {
  return type.kind === 'number' || type.kind === 'bigNumber' || (type.base ?? type).name === 'money';
}

function field(text: string, escapeFormulas: boolean): Buffer {
  const out = new ByteWriter();
  const bytes = Buffer.from(text);
  (escapeFormulas ? writeGuarded : writePlain)(out, bytes, 0, bytes.length);
  return Buffer.concat(out.take());
}

function writeField(out: ByteWriter, source: Buffer, start: number, end: number, guard: boolean): void {
  // Unquoted, the empty string would be NULL, and `\.` on a line of its own would end a COPY.
  const isEndMarker =
    end - start === 2 && source[start] === Ascii.backslash && source[start + 1] === Ascii.dot;
  let quoted = Number(start === end || isEndMarker);
  let allBits = 0;
  for (let at = start; at < end; at++) {
    const byte = source[at]!;
    quoted |= NEEDS_QUOTES[byte]!;
    allBits |= byte;
  }
  if (quoted) out.byte(Ascii.quote);
  if (guard) out.byte(APOSTROPHE);
  if (quoted || allBits >= 0x80) writeCsvText(out, source, start, end);
  else out.copy(source, start, end);
  if (quoted) out.byte(Ascii.quote);
}

/** Doubles quotes, and turns invalid UTF-8 into U+FFFD. */
function writeCsvText(out: ByteWriter, source: Buffer, start: number, end: number): void {
  let copied = start;
  for (let at = start; at < end;) {
    const byte = source[at]!;
    const length = byte < 0x80 ? 1 : sequenceLength(source, at, end);
    if (byte === Ascii.quote) {
      // The quote ends this run and begins the next.
      out.copy(source, copied, at + 1);
      copied = at;
    } else if (length < 0) {
      out.copy(source, copied, at);
      out.copy(REPLACEMENT);
      copied = at - length;
    }
    at += Math.abs(length);
  }
  out.copy(source, copied, end);
}
