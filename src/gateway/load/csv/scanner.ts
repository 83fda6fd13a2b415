// Rewrites CSV rows in COPY's text format, where a row is one line and no value can end the data. This is a byte path:
// a property test holds it equal to csv-parse, which is many times slower.

export const TAB = 0x09;
export const LF = 0x0a;
export const CR = 0x0d;
const SPACE = 0x20;
const QUOTE = 0x22;
const BACKSLASH = 0x5c;
const CAPITAL_N = 0x4e;

/** The most columns that a spreadsheet has. */
export const MAX_FIELDS = 16_384;

/** The letter that follows a backslash in place of each byte that COPY's text format cannot hold. */
const ESCAPES = new Uint8Array(256);
for (const [byte, letter] of ['\tt', '\nn', '\rr', '\\\\'])
  ESCAPES[byte!.charCodeAt(0)] = letter!.charCodeAt(0);
const UNESCAPED: Record<string, string> = { t: '\t', n: '\n', r: '\r', '\\': '\\' };

export type RowFault = 'unclosedQuote' | 'textAfterQuote' | 'tooManyFields';

/** Scans one buffer. After each `next`, the fields describe the row that it has added to `out`. */
export class CsvScanner {
  /** How much of the input has been taken. */
  at = 0;
  readonly out: Buffer;
  /** How much of `out` is filled. Lower it to take a row back. */
  length = 0;
  /** The file's line on which the row begins. */
  line = 0;
  fields = 0;
  /** Field `n` lies in `out` from `starts[n]` up to the tab or line feed at `starts[n + 1] - 1`. */
  readonly starts = new Int32Array(MAX_FIELDS + 1);
  fault: RowFault | undefined;

  /** Marks the bytes that end a run of plain text: 1 outside quotes, and 2 inside. */
  private readonly stops = Uint8Array.from(ESCAPES, (letter) => (letter ? 3 : 0));

  /** Unless `isLast`, a row that reaches the end of `input` is left for the next buffer. */
  constructor(
    private readonly input: Buffer,
    private readonly separator: number,
    private readonly isLast: boolean,
    public nextLine: number = 1,
  ) {
    // A separator alone becomes `\N` and a tab.
    this.out = Buffer.allocUnsafeSlow(3 * input.length + 3);
    this.stops[separator]! |= 1;
    this.stops[QUOTE] = 2;
  }

  /** Returns false if no whole row is left. */
  next(): boolean {
    const { input, out, separator, stops, starts } = this;
    const end = input.length;
    let { at, length } = this;
    if (at >= end) return false;
    let fields = 0;
    let lineBreaks = 0;
    let fault: RowFault | undefined;

    for (;;) {
      if (fields < MAX_FIELDS) starts[fields++] = length;
      else fault = 'tooManyFields';
      const start = length;

      // Spaces around a quoted value are padding.
      let first = at;
      while (first < end && input[first] === SPACE && separator !== SPACE) first++;
      const isQuoted = first < end && input[first] === QUOTE;
      if (isQuoted) {
        for (at = first + 1; ;) {
          if (at >= end) {
            fault = 'unclosedQuote';
            break;
          }
          const byte = input[at++]!;
          if ((stops[byte]! & 2) === 0) out[length++] = byte;
          else if (byte !== QUOTE) {
            if (byte === CR || (byte === LF && input[at - 2] !== CR)) lineBreaks++;
            out[length++] = BACKSLASH;
            out[length++] = ESCAPES[byte]!;
          } else if (at < end && input[at] === QUOTE) out[length++] = input[at++]!;
          else break;
        }
        while (at < end && input[at] === SPACE && separator !== SPACE) at++;
      }

      const unquotedFrom = at;
      for (; at < end; at++) {
        const byte = input[at]!;
        if ((stops[byte]! & 1) === 0) out[length++] = byte;
        else if (byte === separator || byte === LF || byte === CR) break;
        else {
          out[length++] = BACKSLASH;
          out[length++] = ESCAPES[byte]!;
        }
      }
      if (isQuoted) {
        if (at > unquotedFrom) fault ??= 'textAfterQuote';
      } else if (length === start) {
        out[length++] = BACKSLASH;
        out[length++] = CAPITAL_N;
      }
      if (at >= end || input[at] !== separator) break;
      at++;
      out[length++] = TAB;
    }

    // A carriage return at the end may be half of a CRLF.
    if (!this.isLast && (at >= end || (at === end - 1 && input[at] === CR))) return false;
    if (at < end && input[at++] === CR && at < end && input[at] === LF) at++;
    out[length++] = LF;
    starts[fields] = length;
    this.at = at;
    this.length = length;
    this.fields = fields;
    this.fault = fault;
    this.line = this.nextLine;
    this.nextLine += lineBreaks + 1;
    return true;
  }

  isNull(field: number): boolean {
    const start = this.starts[field]!;
    return this.out[start] === BACKSLASH && this.out[start + 1] === CAPITAL_N;
  }

  /** Whether the field is NULL, empty or only spaces. */
  isBlank(field: number): boolean {
    if (this.isNull(field)) return true;
    const end = this.starts[field + 1]! - 1;
    for (let at = this.starts[field]!; at < end; at++) if (this.out[at] !== SPACE) return false;
    return true;
  }

  /** The field's value, of which no more than `maxBytes` are read. */
  value(field: number, maxBytes: number = Infinity): string | null {
    if (this.isNull(field)) return null;
    const start = this.starts[field]!;
    return unescaped(
      this.out.toString('utf8', start, Math.min(this.starts[field + 1]! - 1, start + maxBytes)),
    );
  }
}

/** The value that a field in COPY's text format stands for. */
export function unescaped(text: string): string {
  return text.replace(/\\([tnr\\])/g, (_, letter: string) => UNESCAPED[letter]!);
}
