// Fast JSON writers for the most common types. Each makes one pass, mostly four bytes at a time.
import { Ascii, NO_MATCH, numberEnd } from './ascii.js';
import { isPlainWord } from './json-string.js';

/**
 * Writes `source[start..end)` as JSON into `target` at `at`, and returns where the JSON ends. NO_MATCH means
 * that the value needs the slow path, and that the bytes written must be ignored. `target` needs room for the
 * text plus MAX_GROWTH.
 */
export type PutScalar = (
  source: DataView,
  start: number,
  end: number,
  target: DataView,
  at: number,
) => number;

/** An upper bound on what a value gains as JSON: at most two quotes and a zone's `:00`. */
export const MAX_GROWTH = 8;

// As local constants, these bytes are compiled into the loops below.
const { backslash, lowerE, lowerF, lowerT, nine, quote, space, upperT, zero } = Ascii;

const NULL = wordOf('null');
const TRUE = wordOf('true');
const FALS = wordOf('fals');
const ZERO_MINUTES = wordOf(':00"');
const BC = wordOf(' BC"');

/** Four bytes of a format, in which `0` stands for any digit. */
interface WordPattern {
  word: number;
  /** Added to each byte's difference from `word`, the headroom sets the high bit if that difference is too large. */
  headroom: number;
}

const DIGITS = patternOf('0000');
const MONTH = patternOf('-00-');
const DAY = patternOf('00 0');
const CLOCK = patternOf('0:00');
const FRACTION = patternOf('00.0');
const EAST = patternOf('0+00');
const WEST = patternOf('0-00');
const ERA = patternOf('0 BC');
const SHORTEST_TIMESTAMP = '2000-01-01 00:00:00'.length;

export function putNull(target: DataView, at: number): number {
  target.setInt32(at, NULL, true);
  return at + 4;
}

export function putBool(source: DataView, start: number, end: number, target: DataView, at: number): number {
  const letter = end - start === 1 ? source.getUint8(start) : 0;
  if (letter === lowerT) {
    target.setInt32(at, TRUE, true);
    return at + 4;
  }
  if (letter !== lowerF) return NO_MATCH;
  target.setInt32(at, FALS, true);
  target.setUint8(at + 4, lowerE);
  return at + 5;
}

/** Returns NO_MATCH for NaN and the infinities. */
export function putNumber(
  source: DataView,
  start: number,
  end: number,
  target: DataView,
  at: number,
): number {
  let mismatches = 0;
  let from = start;
  for (; from + 4 <= end; from += 4, at += 4) {
    const word = source.getInt32(from, true);
    mismatches |= mismatch(word, DIGITS);
    target.setInt32(at, word, true);
  }
  for (; from < end; from++) {
    const byte = source.getUint8(from);
    if (!isDigit(byte)) mismatches = 1;
    target.setUint8(at++, byte);
  }
  const isPositiveInteger = mismatches === 0 && end > start && source.getUint8(start) !== zero;
  return isPositiveInteger || numberEnd(source, start, end) === end ? at : NO_MATCH;
}

/** Returns NO_MATCH unless the text is ASCII that needs no escape. */
export function putPlainText(
  source: DataView,
  start: number,
  end: number,
  target: DataView,
  at: number,
): number {
  target.setUint8(at, quote);
  const shift = at + 1 - start;
  if (end - start < 4) {
    for (let from = start; from < end; from++) {
      const byte = source.getUint8(from);
      if (byte < space || byte >= 0x80 || byte === quote || byte === backslash) return NO_MATCH;
      target.setUint8(from + shift, byte);
    }
  } else {
    const lastWord = end - 4;
    for (let from = start; ; from += 4) {
      // The last word overlaps the one before it, which is cheaper than finishing byte by byte.
      if (from > lastWord) from = lastWord;
      const word = source.getInt32(from, true);
      if (!isPlainWord(word)) return NO_MATCH;
      target.setInt32(from + shift, word, true);
      if (from === lastWord) break;
    }
  }
  target.setUint8(end + shift, quote);
  return end + shift + 1;
}

/** `2031-07-09 04:05:06.7+02 BC` becomes `"2031-07-09T04:05:06.7+02:00 BC"`. The infinities give NO_MATCH. */
export function putTimestamp(
  source: DataView,
  start: number,
  end: number,
  target: DataView,
  at: number,
): number {
  target.setUint8(at++, quote);
  let from = start;
  // A year may have more than four digits.
  while (from + 4 < end && isDigit(source.getUint8(from + 4)) && isDigit(source.getUint8(from))) {
    target.setUint8(at++, source.getUint8(from++));
  }
  if (from + SHORTEST_TIMESTAMP > end) return NO_MATCH;

  const year = source.getInt32(from, true);
  const month = source.getInt32(from + 4, true);
  const day = source.getInt32(from + 8, true);
  const minute = source.getInt32(from + 12, true);
  const second = source.getInt32(from + 15, true);
  if (mismatch(year, DIGITS) | mismatch(month, MONTH) | mismatch(day, DAY)) return NO_MATCH;
  if (mismatch(minute, CLOCK) | mismatch(second, CLOCK)) return NO_MATCH;
  target.setInt32(at, year, true);
  target.setInt32(at + 4, month, true);
  target.setInt32(at + 8, day, true);
  target.setUint8(at + 10, upperT);
  target.setInt32(at + 12, minute, true);
  target.setInt32(at + 15, second, true);
  from += SHORTEST_TIMESTAMP;
  at += SHORTEST_TIMESTAMP;

  if (from + 1 < end && !mismatch(source.getInt32(from - 2, true), FRACTION)) {
    target.setInt32(at - 2, source.getInt32(from - 2, true), true);
    from += 2;
    at += 2;
    if (from + 4 <= end && !mismatch(source.getInt32(from, true), DIGITS)) {
      target.setInt32(at, source.getInt32(from, true), true);
      from += 4;
      at += 4;
    }
    while (from < end && isDigit(source.getUint8(from))) target.setUint8(at++, source.getUint8(from++));
  }
  return putZoneAndEra(source, from, end, target, at);
}

/** Each part of the zone and era is three bytes long, so it is read as a word together with the digit before it. */
function putZoneAndEra(source: DataView, start: number, end: number, target: DataView, at: number): number {
  let from = start;
  for (; from + 3 <= end; from += 3, at += 3) {
    const word = source.getInt32(from - 1, true);
    if (from === start ? mismatch(word, EAST) && mismatch(word, WEST) : mismatch(word, CLOCK)) break;
    target.setInt32(at - 1, word, true);
  }
  if (from === start + 3) {
    target.setInt32(at, ZERO_MINUTES, true);
    at += 3;
  }
  if (from + 3 === end && !mismatch(source.getInt32(from - 1, true), ERA)) {
    target.setInt32(at, BC, true);
    from += 3;
    at += 3;
  }
  target.setUint8(at, quote);
  return from === end ? at + 1 : NO_MATCH;
}

function isDigit(byte: number): boolean {
  return byte >= zero && byte <= nine;
}

/** Returns zero if `word` matches the pattern. */
function mismatch(word: number, pattern: WordPattern): number {
  const difference = word ^ pattern.word;
  return (difference | (difference + pattern.headroom)) & 0x80808080;
}

function patternOf(text: string): WordPattern {
  const headroom = Buffer.from([...text].map((character) => (character === '0' ? 0x7f - 9 : 0x7f)));
  return { word: wordOf(text), headroom: headroom.readInt32LE() };
}

function wordOf(text: string): number {
  return Buffer.from(text).readInt32LE();
}
