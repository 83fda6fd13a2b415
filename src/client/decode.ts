import type { TargetResult } from './types.js';

/** A double holds any 15 digits, unless the exponent is extreme. Most text has no number beyond that. */
const MAY_ROUND = /[:,[]\s*-?\d(?:[\d.]{15}|[\d.]*[eE][+-]?\d{3})/;

const BACKSLASH = 0x5c;

/** JSON.parse, except that a number which it would round becomes a string with every digit. */
export function decodeJson(text: string): unknown {
  return JSON.parse(MAY_ROUND.test(text) ? quoteLongNumbers(text) : text);
}

/** Under `reduce` the service leaves `rows` out. An empty list spares every other caller an optional field. */
export function withRows<Page extends { results: TargetResult<unknown>[] }>(page: Page): Page {
  for (const result of page.results) {
    for (const statement of [result, ...(result.earlier ?? [])]) statement.rows ??= [];
  }
  return page;
}

function quoteLongNumbers(text: string): string {
  const tokens = /"|-?\d[\d.eE+-]*/g;
  let quoted = '';
  let copied = 0;
  for (let match = tokens.exec(text); match; match = tokens.exec(text)) {
    const [token] = match;
    if (token === '"') {
      tokens.lastIndex = endOfString(text, tokens.lastIndex);
    } else if (!fitsNumber(token)) {
      quoted += `${text.slice(copied, match.index)}"${token}"`;
      copied = tokens.lastIndex;
    }
  }
  return quoted + text.slice(copied);
}

/** Scans by hand, because a string of many megabytes overflows the stack of a regular expression. */
export function endOfString(text: string, from: number): number {
  for (let quote = text.indexOf('"', from); quote >= 0; quote = text.indexOf('"', quote + 1)) {
    let backslashes = 0;
    while (text.charCodeAt(quote - 1 - backslashes) === BACKSLASH) backslashes++;
    if (backslashes % 2 === 0) return quote + 1;
  }
  return text.length;
}

function fitsNumber(token: string): boolean {
  const hasExponent = token.includes('e') || token.includes('E');
  if (token.length <= 15 && !hasExponent) return true;
  const value = Number(token);
  if (!Number.isFinite(value)) return false;
  const digits = significantDigits(token);
  if (digits === significantDigits(String(value))) return true;
  // Postgres spells a few large float8s with more digits than JavaScript does: 1e23 is 9.999999999999999e+22.
  return hasExponent && digits.length <= 17 && digits === significantDigits(value.toPrecision(digits.length));
}

function significantDigits(number: string): string {
  const digits = number.replace(/[eE].*|[-.]/g, '').replace(/^0+/, '');
  let end = digits.length;
  while (digits[end - 1] === '0') end--;
  return digits.slice(0, end);
}
