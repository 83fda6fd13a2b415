// JSON writers for arrays, vectors and hstore. Each validates the whole value before writing any of it, so that a
// malformed value can still be written as a string.
import { Ascii, literalEnd, NO_MATCH } from './ascii.js';
import type { ByteWriter, ValueWriter } from './byte-writer.js';
import { writeEscaped, writeJsonString } from './json-string.js';

/** Postgres's limit on an array's dimensions (MAXDIM). */
const MAX_DIMENSIONS = 6;

const NULL = Buffer.from('null');

/** Returns a writer for array text such as `[0:1]={{1,NULL},{"a b",c}}`. The bounds are dropped. */
export function arrayWriter(writeElement: ValueWriter, delimiter: number): ValueWriter {
  // A type may declare any delimiter, but an array delimited by "{" cannot be parsed.
  if (delimiter === Ascii.openBrace) return writeJsonString;
  return (out, source, start, end) => {
    let at = boundsEnd(source, start, end);
    if (!isArray(source, at, end, delimiter)) return writeJsonString(out, source, start, end);
    while (at < end) {
      const byte = source[at];
      if (byte === Ascii.openBrace || byte === Ascii.closeBrace || byte === delimiter) {
        out.byte(
          byte === Ascii.openBrace
            ? Ascii.openBracket
            : byte === Ascii.closeBrace
              ? Ascii.closeBracket
              : Ascii.comma,
        );
        at++;
      } else {
        const stop = elementEnd(source, at, end, delimiter);
        if (byte === Ascii.quote) writeQuoted(out, source, at, stop, writeElement);
        else if (literalEnd(source, at, stop, 'NULL') === stop) out.copy(NULL);
        else writeElement(out, source, at, stop);
        at = stop;
      }
    }
  };
}

/** Returns a writer for int2vector or oidvector text, such as `1 2 3`. */
export function vectorWriter(writeElement: ValueWriter): ValueWriter {
  return (out, source, start, end) => {
    for (let at = start; at < end; at++) {
      const byte = source[at]!;
      const isDigit = byte >= Ascii.zero && byte <= Ascii.nine;
      const isGap = byte === Ascii.space && at > start && at < end - 1 && source[at - 1] !== Ascii.space;
      if (!isDigit && !isGap && byte !== Ascii.minus) return writeJsonString(out, source, start, end);
    }
    out.byte(Ascii.openBracket);
    for (let at = start; at < end; at++) {
      const elementStart = at;
      while (at < end && source[at] !== Ascii.space) at++;
      if (elementStart > start) out.byte(Ascii.comma);
      writeElement(out, source, elementStart, at);
    }
    out.byte(Ascii.closeBracket);
  };
}

/** Writes hstore text as an object, as to_json does. */
export function writeHstore(out: ByteWriter, source: Buffer, start: number, end: number): void {
  if (!isHstore(source, start, end)) return writeJsonString(out, source, start, end);
  out.byte(Ascii.openBrace);
  for (let at = start; at < end; at += ', '.length) {
    if (at > start) out.byte(Ascii.comma);
    const keyEnd = quotedEnd(source, at, end);
    writeQuoted(out, source, at, keyEnd, writeJsonString);
    out.byte(Ascii.colon);
    const valueStart = keyEnd + '=>'.length;
    at = hstoreValueEnd(source, valueStart, end);
    if (source[valueStart] === Ascii.quote) writeQuoted(out, source, valueStart, at, writeJsonString);
    else out.copy(NULL);
  }
  out.byte(Ascii.closeBrace);
}

function isHstore(source: Buffer, start: number, end: number): boolean {
  if (start === end) return true;
  let at = start;
  while (at !== NO_MATCH) {
    at = quotedEnd(source, at, end);
    if (at !== NO_MATCH) at = literalEnd(source, at, end, '=>');
    if (at !== NO_MATCH) at = hstoreValueEnd(source, at, end);
    if (at === end) return true;
    if (at !== NO_MATCH) at = literalEnd(source, at, end, ', ');
  }
  return false;
}

function hstoreValueEnd(source: Buffer, start: number, end: number): number {
  return source[start] === Ascii.quote
    ? quotedEnd(source, start, end)
    : literalEnd(source, start, end, 'NULL');
}

function boundsEnd(source: Buffer, start: number, end: number): number {
  if (source[start] !== Ascii.openBracket) return start;
  for (let at = start; at < end; at++) {
    const byte = source[at]!;
    if (byte === Ascii.equals) return at + 1;
    const isBracket = byte === Ascii.openBracket || byte === Ascii.closeBracket;
    if (!isBracket && byte !== Ascii.minus && (byte < Ascii.zero || byte > Ascii.colon)) break;
  }
  return start;
}

function isArray(source: Buffer, start: number, end: number, delimiter: number): boolean {
  if (literalEnd(source, start, end, '{}') === end) return true;
  let depth = 0;
  let at = start;
  for (;;) {
    for (; at < end && source[at] === Ascii.openBrace; at++) depth++;
    if (depth === 0 || depth > MAX_DIMENSIONS) return false;
    at = elementEnd(source, at, end, delimiter);
    if (at === NO_MATCH) return false;
    for (; at < end && depth > 0 && source[at] === Ascii.closeBrace; at++) depth--;
    if (depth === 0) return at === end;
    if (at === end || source[at] !== delimiter) return false;
    at++;
  }
}

function elementEnd(source: Buffer, start: number, end: number, delimiter: number): number {
  if (source[start] === delimiter) return NO_MATCH;
  if (source[start] === Ascii.quote) return quotedEnd(source, start, end);
  let at = start;
  while (at < end && source[at] !== delimiter && source[at] !== Ascii.closeBrace) at++;
  return at > start ? at : NO_MATCH;
}

/** Where the text in quotes at `start` ends. Inside it, a backslash protects the next byte. */
function quotedEnd(source: Buffer, start: number, end: number): number {
  if (source[start] !== Ascii.quote) return NO_MATCH;
  for (let at = start + 1; at < end; at++) {
    if (source[at] === Ascii.quote) return at + 1;
    if (source[at] === Ascii.backslash) at++;
  }
  return NO_MATCH;
}

/** Writes the value that `source[start..end)` holds in quotes. */
function writeQuoted(out: ByteWriter, source: Buffer, start: number, end: number, write: ValueWriter): void {
  const last = end - 1;
  let from = start + 1;
  let at = backslashAt(source, from, last);
  if (at === last) return write(out, source, from, last);

  if (write === writeJsonString) {
    // Text needs no copy: it is written in runs, around the backslashes.
    out.byte(Ascii.quote);
    for (; at < last; at = backslashAt(source, at + 2, last)) {
      writeEscaped(out, source, from, at);
      from = at + 1;
    }
    writeEscaped(out, source, from, last);
    out.byte(Ascii.quote);
    return;
  }

  const plain = Buffer.allocUnsafe(last - from);
  let length = 0;
  for (; from < last; from++) plain[length++] = source[source[from] === Ascii.backslash ? ++from : from]!;
  write(out, plain, 0, length);
}

function backslashAt(source: Buffer, start: number, end: number): number {
  let at = start;
  while (at < end && source[at] !== Ascii.backslash) at++;
  return at;
}
