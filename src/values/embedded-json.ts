// json and jsonb values are copied, not parsed, so that they keep every digit. They are checked first,
// because one that is not JSON would corrupt the whole answer.
import { Ascii, byteSet, literalEnd, NO_MATCH, numberEnd } from './ascii.js';
import type { ByteWriter } from './byte-writer.js';
import { isPlainWord, sequenceLength, viewOf, writeJsonString } from './json-string.js';

/** The limit is far deeper than Postgres's own stack lets json nest. */
const MAX_DEPTH = 1024 * 1024;

/** The closing bracket of each open array or object. */
const closers = new Uint8Array(MAX_DEPTH);

const SINGLE_ESCAPES = byteSet('"\\/bfnrt');
const HEX_DIGITS = byteSet('0123456789abcdefABCDEF');

/** Whether the last check passed a line break. */
let sawLineBreak = false;

export function writeEmbeddedJson(out: ByteWriter, source: Buffer, start: number, end: number): void {
  sawLineBreak = false;
  if (!isJson(source, start, end)) writeJsonString(out, source, start, end);
  else if (sawLineBreak) copyAsOneLine(out, source, start, end);
  else out.copy(source, start, end);
}

/** In valid JSON a line break can only stand between tokens, where it means nothing. */
function copyAsOneLine(out: ByteWriter, source: Buffer, start: number, end: number): void {
  out.reserve(end - start);
  const { bytes } = out;
  let { at } = out;
  for (let from = start; from < end; from++) {
    const byte = source[from]!;
    if (byte !== Ascii.newline && byte !== Ascii.carriageReturn) bytes[at++] = byte;
  }
  out.at = at;
}

function isJson(source: Buffer, start: number, end: number): boolean {
  let depth = 0;
  let at = start;
  for (;;) {
    if (depth > 0 && closers[depth - 1] === Ascii.closeBrace) at = keyEnd(source, at, end);
    if (at === NO_MATCH) return false;
    at = skipSpace(source, at, end);
    if (at === end) return false;

    const first = source[at];
    if (first === Ascii.openBrace || first === Ascii.openBracket) {
      if (depth === MAX_DEPTH) return false;
      const closer = first === Ascii.openBrace ? Ascii.closeBrace : Ascii.closeBracket;
      closers[depth++] = closer;
      at = skipSpace(source, at + 1, end);
      if (source[at] !== closer) continue;
    } else {
      at = scalarEnd(source, at, end);
      if (at === NO_MATCH) return false;
      at = skipSpace(source, at, end);
    }

    while (depth > 0 && at < end && source[at] === closers[depth - 1]) {
      depth--;
      at = skipSpace(source, at + 1, end);
    }
    if (depth === 0) return at === end;
    if (at === end || source[at] !== Ascii.comma) return false;
    at++;
  }
}

function skipSpace(source: Buffer, start: number, end: number): number {
  let at = start;
  for (; at < end; at++) {
    const byte = source[at]!;
    if (byte > Ascii.space) break;
    if (byte === Ascii.newline || byte === Ascii.carriageReturn) sawLineBreak = true;
    else if (byte !== Ascii.space && byte !== Ascii.tab) break;
  }
  return at;
}

/** Where a member's name and its colon end. */
function keyEnd(source: Buffer, start: number, end: number): number {
  const nameStart = skipSpace(source, start, end);
  const nameEnd = source[nameStart] === Ascii.quote ? stringEnd(source, nameStart, end) : NO_MATCH;
  return nameEnd === NO_MATCH ? NO_MATCH : literalEnd(source, skipSpace(source, nameEnd, end), end, ':');
}

function scalarEnd(source: Buffer, start: number, end: number): number {
  const first = source[start]!;
  if (first === Ascii.quote) return stringEnd(source, start, end);
  if (first <= Ascii.nine) return numberEnd(viewOf(source), start, end);
  return literalEnd(
    source,
    start,
    end,
    first === Ascii.lowerT ? 'true' : first === Ascii.lowerF ? 'false' : 'null',
  );
}

function stringEnd(source: Buffer, start: number, end: number): number {
  const view = viewOf(source);
  let at = start + 1;
  for (;;) {
    while (at + 4 <= end && isPlainWord(view.getInt32(at, true))) at += 4;
    if (at >= end) return NO_MATCH;
    const byte = source[at]!;
    if (byte === Ascii.quote) return at + 1;
    if (byte < Ascii.space) return NO_MATCH;
    const length =
      byte === Ascii.backslash
        ? escapeLength(source, at, end)
        : byte < 0x80
          ? 1
          : sequenceLength(source, at, end);
    if (length < 0) return NO_MATCH;
    at += length;
  }
}

function escapeLength(source: Buffer, start: number, end: number): number {
  if (start + 2 <= end && SINGLE_ESCAPES[source[start + 1]!]) return 2;
  if (start + 6 > end || source[start + 1] !== Ascii.lowerU) return NO_MATCH;
  for (let at = start + 2; at < start + 6; at++) if (!HEX_DIGITS[source[at]!]) return NO_MATCH;
  return 6;
}
