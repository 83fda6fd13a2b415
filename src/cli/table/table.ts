// Rows as aligned text. A value too wide for the terminal is wrapped, never cut.
import { safeLines } from '../terminal/safe-text.js';
import type { Paint, Style } from '../terminal/style.js';
import { widthOf, wrap } from '../terminal/width.js';
import { fitWidths, GAP, MARK_WIDTH, type Heading } from './fit.js';

export type Row = readonly (string | null)[];

interface Cell {
  lines: string[];
  width: number;
  paint?: Paint;
}

/** One line of a cell. Its mark tells why the value goes on below. */
interface Piece {
  text: string;
  mark: '' | typeof NEWLINE | typeof WRAPPED;
}

const NEWLINE = '+';
const WRAPPED = '\\';
const NOTHING: Piece = { text: '', mark: '' };

/** Takes its rows in batches. It holds none, so a column that has to widen later brings a new header. */
export class Table {
  private readonly header: Cell[];
  private readonly needed: number[];
  private shownWidths: string | undefined;

  constructor(
    private readonly headings: Heading[],
    private readonly style: Style,
  ) {
    this.header = headings.map(({ name }) => cellOf(name, style.bold));
    this.needed = this.header.map(({ width }) => width);
  }

  *lines(rows: Row[]): Generator<string> {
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

  /** For more columns than fit side by side: one line for each. */
  private *record(cells: Cell[]): Generator<string> {
    const { header, style } = this;
    const room = Math.max(style.width - GAP - MARK_WIDTH, 2);
    const nameWidth = Math.min(Math.max(...header.map(({ width }) => width)), Math.ceil(room / 3));
    yield style.dim('-'.repeat(style.width - MARK_WIDTH));
    for (const [column, name] of header.entries())
      yield* this.rowLines([name, cells[column] ?? cellOf('')], [nameWidth, room - nameWidth], []);
  }

  private *rowLines(cells: Cell[], widths: number[], headings: Heading[] = this.headings): Generator<string> {
    const wraps = this.style.width !== Infinity;
    const columns = cells.map((cell, column) => piecesOf(cell, wraps ? widths[column]! : Infinity));
    const height = columns.reduce((most, pieces) => Math.max(most, pieces.length), 1);
    for (let index = 0; index < height; index++) {
      let line = '';
      // Spaces are written only when something follows them, so that a line's own last ones are data.
      let owed = 0;
      for (const [column, pieces] of columns.entries()) {
        const { text, mark } = pieces[index] ?? NOTHING;
        const slack = Math.max(0, widths[column]! - widthOf(text));
        const before = headings[column]?.numeric ? slack : 0;
        owed += before;
        if (text) {
          line += ' '.repeat(owed) + (cells[column]!.paint?.(text) ?? text);
          owed = 0;
        }
        owed += slack - before;
        if (mark) {
          line += ' '.repeat(owed) + this.style.dim(mark);
          owed = -MARK_WIDTH;
        }
        owed += GAP;
      }
      yield line;
    }
  }
}

function valueCell(value: string | null, style: Style): Cell {
  if (value === null) return cellOf('NULL', style.dim);
  return cellOf(value === 'NULL' ? '"NULL"' : value);
}

function cellOf(text: string, paint?: Paint): Cell {
  const lines = safeLines(text);
  return { lines, width: lines.reduce((most, line) => Math.max(most, widthOf(line)), 0), paint };
}

function piecesOf(cell: Cell, width: number): Piece[] {
  const pieces: Piece[] = [];
  for (const line of cell.lines) {
    for (const text of cell.width > width ? wrap(line, width) : [line]) pieces.push({ text, mark: WRAPPED });
    pieces.at(-1)!.mark = NEWLINE;
  }
  pieces.at(-1)!.mark = '';
  return pieces;
}
