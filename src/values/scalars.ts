// Writers for values that have no parts. Each falls back to a string of the text where it does not fit.
import { Ascii, numberEnd } from './ascii.js';
import type { ByteWriter } from './byte-writer.js';
import { writeJsonString } from './json-string.js';

/** Writes `source[start..end)`, one value as Postgres sent it, as JSON. */
export type ValueWriter = (out: ByteWriter, source: Buffer, start: number, end: number) => void;

const NULL = Buffer.from('null');
const TRUE = Buffer.from('true');
const FALSE = Buffer.from('false');
const HEX_OPENING = Buffer.from('"\\\\x');
const HEX_PIECE_BYTES = 16 * 1024;

export function writeNull(out: ByteWriter): void {
  out.copy(NULL);
}

export function writeBool(out: ByteWriter, source: Buffer, start: number, end: number): void {
  const letter = end - start === 1 ? source[start] : undefined;
  if (letter === Ascii.lowerT) out.copy(TRUE);
  else if (letter === Ascii.lowerF) out.copy(FALSE);
  else writeJsonString(out, source, start, end);
}

/** NaN and the infinities are not JSON numbers, so they become strings. */
export function writeNumber(out: ByteWriter, source: Buffer, start: number, end: number): void {
  if (numberEnd(source, start, end) === end) out.copy(source, start, end);
  else writeJsonString(out, source, start, end);
}

export function writeTimestamp(out: ByteWriter, source: Buffer, start: number, end: number): void {
  const match = /^(\d{4,}-\d\d-\d\d) (\d\d:\d\d:\d\d(?:\.\d+)?)(?:([+-]\d\d)((?::\d\d){0,2}))?( BC)?$/.exec(
    source.toString('latin1', start, Math.min(end, start + 100)),
  );
  if (!match || end - start > 100) return writeJsonString(out, source, start, end);
  out.text(`"${match[1]}T${match[2]}${match[3] ? match[3] + (match[4] || ':00') : ''}${match[5] ?? ''}"`);
}

/** Binary data in the form of a bytea. */
export function writeHex(out: ByteWriter, source: Buffer, start: number, end: number): void {
  out.copy(HEX_OPENING);
  for (let from = start; from < end; from += HEX_PIECE_BYTES) {
    out.text(source.toString('hex', from, Math.min(end, from + HEX_PIECE_BYTES)));
  }
  out.byte(Ascii.quote);
}
