// Small scanners shared by the grammars of JSON and of Postgres's text formats.

export const Ascii = {
  tab: 0x09,
  newline: 0x0a,
  carriageReturn: 0x0d,
  space: 0x20,
  quote: 0x22,
  plus: 0x2b,
  comma: 0x2c,
  minus: 0x2d,
  dot: 0x2e,
  zero: 0x30,
  nine: 0x39,
  colon: 0x3a,
  equals: 0x3d,
  upperE: 0x45,
  upperT: 0x54,
  openBracket: 0x5b,
  backslash: 0x5c,
  closeBracket: 0x5d,
  lowerE: 0x65,
  lowerF: 0x66,
  lowerT: 0x74,
  lowerU: 0x75,
  openBrace: 0x7b,
  closeBrace: 0x7d,
} as const;

/** What a scanner returns in place of a position when the text is not what it looks for. */
export const NO_MATCH = -1;

/** A table by byte, with 1 for each of `members`. */
export function byteSet(members: string): Uint8Array {
  const set = new Uint8Array(256);
  for (const byte of Buffer.from(members)) set[byte] = 1;
  return set;
}

/** Where `literal` ends, if it is at `start`. */
export function literalEnd(source: Buffer, start: number, end: number, literal: string): number {
  if (start + literal.length > end) return NO_MATCH;
  for (let index = 0; index < literal.length; index++) {
    if (source[start + index] !== literal.charCodeAt(index)) return NO_MATCH;
  }
  return start + literal.length;
}

/** Where the JSON number at `start` ends. */
export function numberEnd(source: DataView, start: number, end: number): number {
  let at = start < end && source.getUint8(start) === Ascii.minus ? start + 1 : start;
  at = at < end && source.getUint8(at) === Ascii.zero ? at + 1 : digitsEnd(source, at, end);
  if (at === end || at === NO_MATCH) return at;
  if (source.getUint8(at) === Ascii.dot) at = digitsEnd(source, at + 1, end);
  if (at === end || at === NO_MATCH) return at;
  const mark = source.getUint8(at++);
  if (at === end || (mark !== Ascii.lowerE && mark !== Ascii.upperE)) return at - 1;
  const sign = source.getUint8(at);
  return digitsEnd(source, sign === Ascii.plus || sign === Ascii.minus ? at + 1 : at, end);
}

/** Returns where the digits at `start` end, or NO_MATCH if there are none. */
function digitsEnd(source: DataView, start: number, end: number): number {
  let at = start;
  for (; at < end; at++) {
    const byte = source.getUint8(at);
    if (byte < Ascii.zero || byte > Ascii.nine) break;
  }
  return at > start ? at : NO_MATCH;
}
