// Rows as aligned text. A value too wide for the terminal is wrapped, never cut.
import { safeLines } from './safe-text.js';
import type { Colorize, TerminalStyle } from './style.js';
import { widthOf, wrap } from './text.js';

export interface TableHeading {
  name: string;
  numeric?: boolean;
}

const GAP = 2;
/**
 * The width of the mark after a value that continues on the next line. The mark goes in the gap or after the
 * last column.
 */
const MARK_WIDTH = 1;

/** Text narrower than this is hard to read, and a wrapped number is easy to misread. */
const NARROWEST = { text: 16, number: 40 };

/** In a file or a pipe, a longer value overhangs its column, and the other rows are not padded to it. */
const WIDEST_PADDING = 500;

export type TableRow = readonly (string | null)[];

interface TableCell {
  lines: string[];
  width: number;
  colorize?: Colorize;
}

/** One line of a cell. `mark` says why the value continues on the next line. */
interface CellLine {
  text: string;
  mark: '' | typeof NEWLINE | typeof WRAPPED;
}

const NEWLINE = '+';
const WRAPPED = '\\';
const EMPTY_LINE: CellLine = { text: '', mark: '' };

/**
 * A table that takes its rows in batches and keeps none. If a later batch widens a column, the header is printed
 * again.
 */
export class TextTable {
  private readonly header: TableCell[];
  private readonly needed: number[];
  private shownWidths: string | undefined;

  constructor(
    private readonly headings: TableHeading[],
    private readonly style: TerminalStyle,
  ) {
    this.header = headings.map(({ name }) => cellOf(name, style.bold));
    this.needed = this.header.map(({ width }) => width);
  }

  *lines(rows: TableRow[]): Generator<string> {
    const { style, needed } = this;
    const body = rows.map((row) => row.map((value) => valueCell(value, style)));
    for (const cells of body)
      cells.forEach(({ width }, column) => (needed[column] = Math.max(needed[column]!, width)));

    const widths = fitWidths(this.headings, needed, style.width);
    const isFirst = this.shownWidths === undefined;
    const changed = this.shownWidths !== String(widths);
    this.shownWidths = String(widths);
    if (!widths) {
      for (const cells of body.length === 0 && isFirst ? [[]] : body) yield* this.record(cells);
      return;
    }
    if (changed) {
      if (!isFirst) yield '';
      yield* this.rowLines(this.header, widths);
      yield style.dim(widths.map((width) => '-'.repeat(width)).join(' '.repeat(GAP)));
    }
    for (const cells of body) yield* this.rowLines(cells, widths);
  }

  /**
   * Prints a row with one line for each column, like psql's expanded mode, when the columns do not fit side by
   * side.
   */
  private *record(cells: TableCell[]): Generator<string> {
    const { header, style } = this;
    const room = Math.max(style.width - GAP - MARK_WIDTH, 2);
    const nameWidth = Math.min(Math.max(...header.map(({ width }) => width)), Math.ceil(room / 3));
    yield style.dim('-'.repeat(style.width - MARK_WIDTH));
    for (const [column, name] of header.entries())
      yield* this.rowLines([name, cells[column] ?? cellOf('')], [nameWidth, room - nameWidth], []);
  }

  private *rowLines(
    cells: TableCell[],
    widths: number[],
    headings: TableHeading[] = this.headings,
  ): Generator<string> {
    const wraps = this.style.width !== Infinity;
    const columns = cells.map((cell, column) => cellLines(cell, wraps ? widths[column]! : Infinity));
    const height = columns.reduce((most, pieces) => Math.max(most, pieces.length), 1);
    for (let index = 0; index < height; index++) {
      let line = '';
      // Padding is written only when something follows it, so that trailing spaces are always data.
      let pendingSpaces = 0;
      for (const [column, pieces] of columns.entries()) {
        const { text, mark } = pieces[index] ?? EMPTY_LINE;
        const slack = Math.max(0, widths[column]! - widthOf(text));
        const before = headings[column]?.numeric ? slack : 0;
        pendingSpaces += before;
        if (text) {
          line += ' '.repeat(pendingSpaces) + (cells[column]!.colorize?.(text) ?? text);
          pendingSpaces = 0;
        }
        pendingSpaces += slack - before;
        if (mark) {
          line += ' '.repeat(pendingSpaces) + this.style.dim(mark);
          pendingSpaces = -MARK_WIDTH;
        }
        pendingSpaces += GAP;
      }
      yield line;
    }
  }
}

function valueCell(value: string | null, style: TerminalStyle): TableCell {
  if (value === null) return cellOf('NULL', style.dim);
  return cellOf(value === 'NULL' ? '"NULL"' : value);
}

function cellOf(text: string, colorize?: Colorize): TableCell {
  const lines = safeLines(text);
  return { lines, width: lines.reduce((most, line) => Math.max(most, widthOf(line)), 0), colorize };
}

function cellLines(cell: TableCell, width: number): CellLine[] {
  const pieces: CellLine[] = [];
  for (const line of cell.lines) {
    for (const text of cell.width > width ? wrap(line, width) : [line]) pieces.push({ text, mark: WRAPPED });
    pieces.at(-1)!.mark = NEWLINE;
  }
  pieces.at(-1)!.mark = '';
  return pieces;
}

/** The columns' widths, with the widest narrowed until all fit. Undefined if they cannot stand side by side. */
function fitWidths(headings: TableHeading[], needed: number[], screenWidth: number): number[] | undefined {
  if (screenWidth === Infinity) return needed.map((width) => Math.min(width, WIDEST_PADDING));
  const room = screenWidth - GAP * (needed.length - 1) - MARK_WIDTH;
  for (let cap = Math.max(room, NARROWEST.text); cap >= NARROWEST.text; cap--) {
    const widths = needed.map((width, column) =>
      Math.min(width, headings[column]!.numeric ? Math.max(cap, NARROWEST.number) : cap),
    );
    if (widths.reduce((sum, width) => sum + width, 0) <= room) return widths;
  }
  return undefined;
}
