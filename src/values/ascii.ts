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

/** Where the run of digits at `start` ends. There must be at least one. */
export function digitsEnd(source: Buffer, start: number, end: number): number {
  let at = start;
  while (at < end && source[at]! >= Ascii.zero && source[at]! <= Ascii.nine) at++;
  return at > start ? at : NO_MATCH;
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
export function numberEnd(source: Buffer, start: number, end: number): number {
  let at = start < end && source[start] === Ascii.minus ? start + 1 : start;
  at = at < end && source[at] === Ascii.zero ? at + 1 : digitsEnd(source, at, end);
  if (at === end || at === NO_MATCH) return at;
  if (source[at] === Ascii.dot) at = digitsEnd(source, at + 1, end);
  if (at === end || at === NO_MATCH) return at;
  if (source[at] !== Ascii.lowerE && source[at] !== Ascii.upperE) return at;
  const signed = source[at + 1] === Ascii.plus || source[at + 1] === Ascii.minus;
  return digitsEnd(source, signed ? at + 2 : at + 1, end);
}
