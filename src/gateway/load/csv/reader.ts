// Reads one uploaded file, a piece at a time, into rows in COPY's text format. It runs on the load thread.
import { isUtf8 } from 'node:buffer';
import type { CsvOptions } from '../../../api/load.js';
import { badFile, counted, option, quoted } from '../messages.js';
import { Utf8Decoder } from './decoder.js';
import { findLayout, MAX_NAME_BYTES, MAX_TITLE_ROWS, nameOfSeparator, type Layout } from './layout.js';
import { surveyField, type ColumnSurvey } from './notation.js';
import { CsvScanner, LF, MAX_FIELDS, type RowFault } from './scanner.js';

/** The encoding and the layout are found from this much of the file. */
const HEAD_BYTES = 256 * 1024;

/** A row is held whole, and a quote that is never closed makes one row of the rest of the file. */
const MAX_ROW_BYTES = 64 * 1024 * 1024;

/** The most columns that a table has, and `pgfan_target`. */
const MAX_COLUMNS = 1601;

/** The runs of empty rows are kept in memory. */
export const MAX_EMPTY_RUNS = 50_000;

const FAULTS: Record<RowFault, string> = {
  unclosedQuote: 'has a quote that is never closed',
  textAfterQuote: 'has text after a closing quote; a quote inside quotes is written twice',
  tooManyFields: `has over ${MAX_FIELDS} fields`,
};

/** A row that may be the header. */
export interface Header {
  line: number;
  /** The empty string for a column without a name. */
  names: string[];
  /** Where the rows below it begin among the converted ones: after so many rows, and so many bytes. */
  rowsBefore: number;
  bytesBefore: number;
}

/** Empty rows on consecutive lines, and their place among the converted rows. */
export interface EmptyRun {
  line: number;
  count: number;
  rowsBefore: number;
  bytesBefore: number;
}

/** What is known of a file once all of it has been read. */
export interface FileSummary extends Layout {
  /** The header, and then the first rows, since only a table can tell its header from a title of the same width. */
  headers: Header[];
  columns: ColumnSurvey[];
  rows: number;
  skippedRows: number;
  /** The empty rows that were kept, as rows of NULLs. */
  nullRows: number;
  /** The skipped rows, if pgfan may have written each as a row of NULLs. The list ends one after MAX_EMPTY_RUNS. */
  emptyRuns: EmptyRun[] | undefined;
}

export interface Converted {
  rows: Uint8Array;
  /** Pairs of a row's number and its line, both from 1, for each row that is not on the line after the last one's. */
  lines: Float64Array;
  /** Comes with the last piece. */
  summary?: FileSummary;
}

export class CsvReader {
  private decoder: Utf8Decoder | undefined;
  private layout: Layout | undefined;
  /** What has not been scanned: bytes as they came until there is a decoder, and UTF-8 from then on. */
  private pending: Buffer[] = [];
  private pendingBytes = 0;
  private wantedBytes = HEAD_BYTES;
  private nextLine = 1;
  private lastRowLine = -1;

  private readonly headers: Header[] = [];
  private headerFields = 0;
  private unnamed: number[] = [];
  private firstRow: { line: number; fields: number } | undefined;
  private columns: ColumnSurvey[] = [];
  private rows = 0;
  private bytes = 0;
  private skippedRows = 0;
  private nullRows = 0;
  private emptyRuns: EmptyRun[] | undefined = [];

  constructor(private readonly options: CsvOptions) {}

  /** `piece` is valid only during the call. Throws a Refusal for a file that cannot be loaded into any table. */
  read(piece: Buffer, isLast: boolean): Converted {
    this.pending.push(this.decoder ? this.decode(piece, isLast) : piece);
    this.pendingBytes += this.pending.at(-1)!.length;
    if (!isLast && this.pendingBytes < this.wantedBytes) {
      this.pending.push(Buffer.from(this.pending.pop()!));
      return { rows: new Uint8Array(), lines: new Float64Array() };
    }

    let input = this.pending.length === 1 ? this.pending[0]! : Buffer.concat(this.pending);
    if (!this.layout) {
      this.decoder = new Utf8Decoder(input, this.options.encoding);
      input = this.decode(input, isLast);
      this.layout = findLayout(input, isLast, this.options);
    }
    const scanner = new CsvScanner(input, this.layout.separator.charCodeAt(0), isLast, this.nextLine);
    const lines = this.convert(scanner, input);
    this.keepRest(input.subarray(scanner.at));
    const rows = scanner.out.subarray(0, scanner.length);
    if (!isLast) return { rows, lines };
    const { layout, headers, columns, skippedRows, nullRows, emptyRuns } = this;
    const counts = { rows: this.rows, skippedRows, nullRows };
    return { rows, lines, summary: { ...layout, headers, columns, ...counts, emptyRuns } };
  }

  private decode(piece: Buffer, isLast: boolean): Buffer {
    const decoded = this.decoder!.decode(piece, isLast);
    if (decoded) return decoded;
    throw badFile(
      `the file is not valid ${this.decoder!.encoding}, at or after line ${this.nextLine}: give its ${option('encoding', 'NAME')}`,
    );
  }

  private keepRest(rest: Buffer): void {
    if (rest.length > MAX_ROW_BYTES)
      throw badFile(`the row on line ${this.nextLine} is over 64MB, or has a quote that is never closed`);
    this.pending = rest.length > 0 ? [Buffer.from(rest)] : [];
    this.pendingBytes = rest.length;
    // A long row is scanned again only when it has doubled.
    this.wantedBytes = Math.min(2 * rest.length, MAX_ROW_BYTES + 1);
  }

  private convert(scanner: CsvScanner, input: Buffer): Float64Array {
    const { headerLine } = this.layout!;
    const { decimal } = this.options;
    const lines: number[] = [];
    // The piece may end inside a character, but not before its last line break.
    const isText = isValidText(input.subarray(0, input.lastIndexOf(LF) + 1));
    const checkedUpTo = isText ? input.lastIndexOf(LF) + 1 : 0;
    for (let from = 0; scanner.next(); from = scanner.at) {
      const { line, starts } = scanner;
      if (line >= headerLine) {
        if (scanner.at > checkedUpTo) refuseInvalidText(input.subarray(from, scanner.at), line);
        if (scanner.fault) throw badFile(`the row on line ${line} ${FAULTS[scanner.fault]}`);
      }
      if (line === headerLine) this.takeHeader(scanner);
      if (line <= headerLine || this.skipsAsEmpty(scanner)) {
        scanner.length = starts[0]!;
        continue;
      }
      const { columns } = this;
      this.fitToHeader(scanner);
      for (let field = 0; field < columns.length; field++)
        surveyField(columns[field]!, scanner, field, decimal);
      this.rows++;
      if (line !== this.lastRowLine + 1) lines.push(this.rows, line);
      this.lastRowLine = line;
      if (this.rows <= MAX_TITLE_ROWS) this.headers.push(this.asHeader(scanner, columns.length));
    }
    this.nextLine = scanner.nextLine;
    this.bytes += scanner.length;
    return Float64Array.from(lines);
  }

  private asHeader(scanner: CsvScanner, fields: number): Header {
    return {
      line: scanner.line,
      names: Array.from({ length: fields }, (_, field) => scanner.value(field, MAX_NAME_BYTES) ?? ''),
      rowsBefore: this.rows,
      bytesBefore: this.rows === 0 ? 0 : this.bytes + scanner.length,
    };
  }

  private takeHeader(scanner: CsvScanner): void {
    let width = (this.headerFields = scanner.fields);
    while (width > 1 && scanner.isBlank(width - 1)) width--;
    if (width > MAX_COLUMNS)
      throw badFile(`the header on line ${scanner.line} has more columns than a table can`);
    const header = this.asHeader(scanner, width);
    this.headers.push(header);
    this.columns = header.names.map(() => ({ hasValues: false }));
    this.unnamed = header.names.flatMap((name, field) => (name.trim() === '' ? field : []));
  }

  /** In a file of one column, an empty line is how COPY and pgfan write a NULL. */
  private skipsAsEmpty(scanner: CsvScanner): boolean {
    const { fields } = scanner;
    const isOnlySpaces = fields === 1 && this.headerFields > 1 && scanner.isBlank(0);
    for (let field = 0; field < fields && !isOnlySpaces; field++) if (!scanner.isNull(field)) return false;
    const { emptyRows = this.headerFields === 1 ? 'null' : 'skip' } = this.options;
    const skips = emptyRows === 'skip' || fields < this.columns.length;
    if (skips) this.skippedRows++;
    else this.nullRows++;
    if (skips) this.recordEmptyRow(scanner);
    return skips;
  }

  private recordEmptyRow({ fields, line, starts }: CsvScanner): void {
    if (!this.layout!.isOwnDialect || fields !== this.columns.length) this.emptyRuns = undefined;
    const { emptyRuns } = this;
    if (!emptyRuns) return;
    const last = emptyRuns.at(-1);
    if (last && last.line + last.count === line) last.count++;
    else if (emptyRuns.length <= MAX_EMPTY_RUNS)
      emptyRuns.push({ line, count: 1, rowsBefore: this.rows, bytesBefore: this.bytes + starts[0]! });
  }

  /** Cuts off the row's empty fields beyond the header's last name. Throws if the row does not fit the header. */
  private fitToHeader(scanner: CsvScanner): void {
    const { fields, line, starts } = scanner;
    const { headerFields, unnamed } = this;
    const width = this.columns.length;
    const first = (this.firstRow ??= { line, fields });
    if (fields < width) this.refuseRagged(line, fields);
    // An empty field too many may be a value that a stray separator has pushed out, unless every row has it.
    if (fields !== first.fields) {
      if (fields > headerFields) this.refuseRagged(line, fields);
      if (first.fields > headerFields) this.refuseRagged(first.line, first.fields);
    }
    for (let at = 0; at < unnamed.length; at++) this.refuseValueIn(scanner, unnamed[at]!);
    if (fields === width) return;
    for (let field = width; field < fields; field++) this.refuseValueIn(scanner, field);
    scanner.length = starts[width]!;
    scanner.out[scanner.length - 1] = LF;
  }

  private refuseValueIn(scanner: CsvScanner, field: number): void {
    if (scanner.isBlank(field)) return;
    if (field >= this.headerFields) this.refuseRagged(scanner.line, scanner.fields);
    throw badFile(
      `line ${scanner.line} has ${quoted(scanner.value(field, MAX_NAME_BYTES)!)} in column ${field + 1}, which the header on line ${this.layout!.headerLine} does not name`,
    );
  }

  private refuseRagged(line: number, fields: number): never {
    const { separator, headerLine } = this.layout!;
    throw badFile(
      `line ${line} has ${counted(fields, 'field')}, but the header on line ${headerLine} has ${this.columns.length}: ` +
        `mend the row, or give ${option('separator', 'NAME')} if that is not ${nameOfSeparator(separator)}, ` +
        `or ${option('headerLine', 'N')}`,
    );
  }
}

function isValidText(bytes: Buffer): boolean {
  return isUtf8(bytes) && !bytes.includes(0);
}

function refuseInvalidText(row: Buffer, line: number): void {
  if (isValidText(row)) return;
  const texts = row.toString('latin1').split(/\r\n?|\n/);
  const index = texts.findIndex((text) => !isValidText(Buffer.from(text, 'latin1')));
  throw badFile(
    texts[index]!.includes('\0')
      ? `line ${line + index} has a NUL character, which Postgres cannot store`
      : `line ${line + index} is not UTF-8: give the file's encoding, such as ${option('encoding', 'windows-1252')}`,
  );
}
