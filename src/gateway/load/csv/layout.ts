// Finds a file's separator and header from its first rows. A wrong choice cannot load anything, since the header that it
// gives must then name the table's columns.
import type { CsvOptions } from '../../../api/load.js';
import { Refusal } from '../../../errors.js';
import { badFile, option } from '../messages.js';
import { CR, CsvScanner, LF } from './scanner.js';

const SEPARATORS = new Map(Object.entries({ comma: ',', semicolon: ';', tab: '\t', pipe: '|' }));
const EXCEL_SEPARATOR_LINE = /^"?sep=([^\r\n"])"?[,;\t|]*(?:\r|\n|$)/i;
const NUMBER = /^\s*[+-]?\d[\d.,]*\s*$/;
const PLAIN_NAME = /^[a-z_][a-z\d_]*$/;

const SAMPLE_ROWS = 100;
export const MAX_TITLE_ROWS = 20;
export const MAX_NAME_BYTES = 256;

export interface Layout {
  separator: string;
  headerLine: number;
  /** The first line above the header that holds any text. */
  titleLine: number | undefined;
  /** The texts on that line. */
  titleCells: string[];
  /** The file begins as pgfan's own CSV does: with its header, divided by commas and ended by CRLF. */
  isOwnDialect: boolean;
}

interface SampleRow {
  line: number;
  /** The trimmed text of each field. */
  cells: string[];
  filled: number;
  isMalformed: boolean;
}

/** The first rows as one separator divides them. */
interface Reading {
  separator: string;
  rows: SampleRow[];
  header: SampleRow;
  /** The share of the rows below the header that fit it. */
  fit: number;
}

/** Throws a Refusal for text that names no separator. */
export function separatorNamed(text: string): string {
  const separator = SEPARATORS.get(text.toLowerCase()) ?? (text === '\\t' ? '\t' : text);
  if (/^[\t -~]$/.test(separator) && separator !== '"') return separator;
  const cause = 'must be comma, semicolon, tab, pipe, or one ASCII character other than a quote';
  throw new Refusal('invalid_request', `separator: ${cause}`);
}

export function nameOfSeparator(separator: string): string {
  return [...SEPARATORS].find(([, each]) => each === separator)?.[0] ?? JSON.stringify(separator);
}

/** `head` is the start of the file in UTF-8, or all of it. Throws a Refusal. */
export function findLayout(head: Buffer, isWhole: boolean, options: CsvOptions): Layout {
  const declared = EXCEL_SEPARATOR_LINE.exec(head.toString('latin1', 0, 1000))?.[1];
  const given = options.separator ?? declared;
  const firstLine = options.headerLine ?? (declared === undefined ? 1 : 2);
  const readings = (given === undefined ? [...SEPARATORS.values()] : [separatorNamed(given)]).flatMap(
    (separator): Reading[] => {
      const rows = sampleRows(new CsvScanner(head, separator.charCodeAt(0), isWhole), firstLine);
      const header = options.headerLine ? rows.find(({ line }) => line === firstLine) : headerOf(rows);
      return header ? [{ separator, rows, header, fit: fitOf(header, rows) }] : [];
    },
  );
  // Under its own separator, a file of empty rows has no header.
  if (readings.length === 0 || (isWhole && /^[\s,;|]*$/.test(head.toString('latin1')))) {
    if (options.headerLine) throw badFile(`no header begins on line ${firstLine}`);
    throw badFile(
      isWhole ? 'the file is empty' : 'the start of the file has no header, or an unclosed quote',
    );
  }
  const { separator, header, rows } = chooseReading(readings);
  const title = rows[0] === header ? undefined : rows[0];
  return {
    separator,
    headerLine: header.line,
    titleLine: title?.line,
    titleCells: title?.cells.filter(Boolean) ?? [],
    isOwnDialect: separator === ',' && header.line === 1 && head[head.indexOf(LF) - 1] === CR,
  };
}

function sampleRows(scanner: CsvScanner, firstLine: number): SampleRow[] {
  const rows: SampleRow[] = [];
  while (rows.length < SAMPLE_ROWS && scanner.next()) {
    const { line, fields, fault } = scanner;
    if (line < firstLine) continue;
    const cells = Array.from({ length: fields }, (_, at) => scanner.value(at, MAX_NAME_BYTES)?.trim() ?? '');
    const filled = cells.filter(Boolean).length;
    if (filled > 0) rows.push({ line, cells, filled, isMalformed: fault !== undefined });
  }
  return rows;
}

/** The first row that names the columns of most rows below it. The rows above it are a title. */
function headerOf(rows: SampleRow[]): SampleRow | undefined {
  const candidates = rows.slice(0, MAX_TITLE_ROWS + 1);
  const mayFollowTitle = ({ cells, filled, line }: SampleRow, index: number): boolean =>
    !cells.some((cell) => NUMBER.test(cell)) &&
    (line > rows[index - 1]!.line + 1 || rows.slice(0, index).every((above) => above.filled < filled));
  const fits = (row: SampleRow, index: number): boolean =>
    !row.isMalformed && (index === 0 || mayFollowTitle(row, index)) && fitOf(row, rows) > 0.5;
  const [first, ...later] = candidates.filter(fits);
  // Where the last columns are mostly empty, a title of several cells fits too.
  const wider = later.find(
    (row) => row.filled > first!.filled && row !== rows.at(-1) && fitOf(row, rows) === 1,
  );
  return (
    wider ??
    first ??
    candidates.find((row, index) => row.filled > 1 && (index === 0 || mayFollowTitle(row, index))) ??
    rows[0]
  );
}

function fitOf(header: SampleRow, rows: SampleRow[]): number {
  const width = header.cells.findLastIndex(Boolean) + 1;
  const below = rows.filter(({ line }) => line > header.line);
  const fitting = below.filter(
    ({ cells, isMalformed }) =>
      !isMalformed && cells.length >= width && cells.every((cell, at) => !cell || header.cells[at]),
  );
  return below.length === 0 ? 1 : fitting.length / below.length;
}

function chooseReading(readings: Reading[]): Reading {
  const first = readings[0]!;
  // Below a column's name, lines such as `a;b` are its values, and no header under a title.
  const isOneColumn = first.rows.every(({ cells, isMalformed }) => cells.length === 1 && !isMalformed);
  const firstCell = first.rows[0]!.cells[0]!;
  if ((isOneColumn && PLAIN_NAME.test(firstCell)) || firstCell === 'pgfan_target') return first;

  const hasForeignSeparator = ({ header }: Reading): number => Number(/[;\t|]/.test(header.cells.join('')));
  const [best = first, second] = readings
    .filter(({ header }) => header.cells.length > 1 && !header.isMalformed)
    .sort(
      (a, b) =>
        hasForeignSeparator(a) - hasForeignSeparator(b) || b.fit - a.fit || a.header.line - b.header.line,
    );
  if (second?.header.line !== best.header.line || second.fit !== best.fit) return best;
  const [one, other] = [best, second].map(({ separator }) => nameOfSeparator(separator));
  throw badFile(
    `the header on line ${best.header.line} can be divided by ${one} or by ${other}: give ${option('separator', one!)} or ${option('separator', other!)}`,
  );
}
