// Numbers and dates whose meaning depends on the country that they were written in.
import type { CsvOptions } from '../../../api/load.js';
import { Ascii } from '../../../values/ascii.js';
import type { CsvScanner } from './scanner.js';

const MAX_NUMBER_BYTES = 200;
const MAX_EXAMPLE_BYTES = 100;
const MAX_AMOUNT_BYTES = 48;

/** A date such as 25-Feb-01, where either number may be the year. */
const SHORT_AROUND_MONTH = /^\d\d?[-/. ]?[a-z]{3,9}[-/., ]*\d\d?(?!\d)/i;

/** Marks 1 for what may join the parts of a date anywhere, and 2 for what may do so only at the start of a value. */
const DATE_JOINERS = new Uint8Array(256);
for (const byte of Buffer.from('/.-')) DATE_JOINERS[byte] = 1;
for (const byte of Buffer.from(' ,')) DATE_JOINERS[byte] = 2;

/** The bytes of signs, marks and thousands separators, the no-break spaces among them. */
const NUMBER_BYTES = new Uint8Array(256);
for (const byte of Buffer.from("+-eE., '\u2019\u00a0\u202f")) NUMBER_BYTES[byte] = 1;

const NOTATIONS = { point: numberPattern(',', '\\.'), comma: numberPattern('.', ',') };
const POINT_OR_THOUSANDS = /^\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*$/;
const PLAIN_NUMBER = /^\s*[+-]?\d*\.?\d*(?:e[+-]?\d+)?\s*$/i;

/** Groups are of three digits, or of two before the last, as in India. */
function numberPattern(grouping: string, mark: string): RegExp {
  const separator = `[${grouping} '\u2019\u00a0\u202f]`;
  const grouped = `[1-9]\\d{0,2}(?:${separator}\\d{3})+|[1-9]\\d?(?:,\\d\\d)+,\\d{3}`;
  return new RegExp(`^\\s*([+-]?)(${grouped}|\\d*)(?:${mark}(\\d*))?(e[+-]?\\d+)?\\s*$`, 'i');
}

/** The number without thousands separators and with `mark` as its decimal mark, or undefined if it is not so written. */
export function plainNumber(
  text: string,
  decimal: NonNullable<CsvOptions['decimal']>,
  mark: string,
): string | undefined {
  const [, sign, whole = '', fraction, exponent = ''] = NOTATIONS[decimal].exec(text) ?? [];
  if ((!whole && !fraction) || (decimal === 'comma' && whole.includes(','))) return undefined;
  return sign + whole.replace(/\D/g, '') + (fraction ? mark + fraction : '') + exponent;
}

export interface Example {
  line: number;
  value: string;
}

/** What a column's values would mean if it were one of numbers or of dates. Only a target knows whether it is. */
export interface ColumnSurvey {
  hasValues: boolean;
  /** The first number with a comma or a thousands separator. With `decimal`, the first that is written otherwise. */
  foreignNumber?: Example;
  /** The first number such as 1.234. */
  pointOrThousands?: Example;
  /** Some number, such as 1.5, shows that the point is a decimal mark. */
  hasDecimalPoint?: boolean;
  /** The first date that does not begin with a year of four digits. */
  shortDate?: Example;
  /** The first value of six digits, which Postgres reads as year, month and day in any DateStyle. */
  sixDigits?: Example;
  /** Among numbers with a currency or parentheses, the first with each decimal mark, and the first that shows none. */
  amounts?: Partial<Record<'.' | ',' | 'unclear', Example>>;
}

/** Adds a field of the scanner's row to its column's survey. */
export function surveyField(
  column: ColumnSurvey,
  scanner: CsvScanner,
  field: number,
  decimal: CsvOptions['decimal'],
): void {
  if (scanner.isNull(field)) return;
  column.hasValues = true;
  const { out, starts } = scanner;
  const start = starts[field]!;
  const end = starts[field + 1]! - 1;

  let at = start;
  let points = 0;
  let others = 0;
  for (; at < end; at++) {
    const byte = out[at]!;
    if (isDigit(byte)) continue;
    if (byte === Ascii.dot) points++;
    else if (!NUMBER_BYTES[byte]) break;
    else if (at > start) others++;
    else if (byte === Ascii.comma) others++;
  }
  if (at === end) {
    if (points + others === 0) {
      if (end - start === 6)
        column.sixDigits ??= { line: scanner.line, value: out.toString('utf8', start, end) };
      return;
    }
    const isPlain = others === 0 && points === 1;
    const isKnown = isPlain && decimal !== 'comma' && column.hasDecimalPoint;
    if (isKnown) return;
    const isIsoDate = end - start >= 10 && out[start + 4] === 0x2d && out[start + 7] === 0x2d;
    if (!column.foreignNumber && !isIsoDate && end - start <= MAX_NUMBER_BYTES)
      surveyNumber(column, { line: scanner.line, value: out.toString('utf8', start, end) }, decimal);
  }
  if (at < end && end - start <= MAX_AMOUNT_BYTES) surveyAmount(column, scanner, start, end);
  if (!column.shortDate && hasShortDate(out, start, end))
    column.shortDate = { line: scanner.line, value: scanner.value(field, MAX_EXAMPLE_BYTES)! };
}

/** The last mark between digits is the decimal one, unless three digits follow it. */
function surveyAmount(column: ColumnSurvey, { out, line }: CsvScanner, start: number, end: number): void {
  let last = end - 1;
  while (last >= start && !isDigit(out[last]!)) last--;
  let at = last;
  while (at >= start && isDigit(out[at]!)) at--;
  if (at < start || (out[at] !== Ascii.dot && out[at] !== Ascii.comma)) return;
  const kind = last - at === 3 ? 'unclear' : out[at] === Ascii.dot ? '.' : ',';
  (column.amounts ??= {})[kind] ??= { line, value: out.toString('utf8', start, end) };
}

function surveyNumber(column: ColumnSurvey, example: Example, decimal: CsvOptions['decimal']): void {
  const { value } = example;
  const isForeign = decimal
    ? /[.,]/.test(value) && plainNumber(value, decimal, '.') === undefined
    : !PLAIN_NUMBER.test(value) && (value.includes(',') || plainNumber(value, 'comma', '.') !== undefined);
  if (isForeign) column.foreignNumber = example;
  else if (POINT_OR_THOUSANDS.test(value)) column.pointOrThousands ??= example;
  else if (value.includes('.')) column.hasDecimalPoint = true;
}

/** Looks for three joined numbers of which the first two are short. It may be inside an array or a range. */
function hasShortDate(bytes: Buffer, start: number, end: number): boolean {
  // A value that starts with its year is one date, and in order.
  let digits = 0;
  while (start + digits < end && isDigit(bytes[start + digits]!)) digits++;
  if (digits >= 4) return false;
  const mayNameMonth = digits > 0 && start + digits + 1 < end && bytes[start + digits + 1]! > 0x40;
  if (mayNameMonth && SHORT_AROUND_MONTH.test(bytes.toString('latin1', start, Math.min(end, start + 24))))
    return true;
  let joiners = 3;
  for (let at = start; at < end;) {
    if (!isDigit(bytes[at]!)) {
      if (bytes[at++] !== 0x20) joiners = 1;
      continue;
    }
    let isShort = bytes[at - 1] !== Ascii.colon;
    for (let part = 1; at < end && isDigit(bytes[at]!); part++) {
      if (part === 3 && isShort) return true;
      const from = at;
      while (at < end && isDigit(bytes[at]!)) at++;
      isShort &&= at - from <= 2;
      while (at < end && DATE_JOINERS[bytes[at]!]! & joiners) at++;
    }
    joiners = 1;
  }
  return false;
}

function isDigit(byte: number): boolean {
  return byte >= Ascii.zero && byte <= Ascii.zero + 9;
}
