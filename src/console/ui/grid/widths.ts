import { displayOf, isNumeric, titleOf, type GridTable } from './table.js';

/** The width of a character in the grid's font, and of what a cell adds to its text. */
const CHARACTER = 7.3;
const PADDING = 24;
const SORT_MARK = 2;

const SAMPLE_ROWS = 200;

/** Of numbers nearly all are measured, since one that is cut off is useless. */
const SAMPLE_NUMBERS = 400_000;
const MAX_TEXT_CHARACTERS = 56;

/** Numbers get more room, so that every digit shows. */
const MAX_NUMBER_CHARACTERS = 120;

export const MIN_WIDTH = 56;

function widthOfText(characters: number): number {
  return Math.max(MIN_WIDTH, Math.ceil(characters * CHARACTER + PADDING));
}

/** Widths in pixels that fit the headers, and a sample of rows from all over the table. */
export function fittingWidths({ columns, rows }: GridTable): number[] {
  const numberRows = SAMPLE_NUMBERS / columns.filter(isNumeric).length;
  return columns.map((column, index) => {
    const step = Math.max(1, Math.floor(rows.length / (isNumeric(column) ? numberRows : SAMPLE_ROWS)));
    const type = column.hidesType ? 0 : (column.type?.length ?? 0) + 1;
    let characters = titleOf(column).length + type + SORT_MARK;
    for (let at = rows.length - 1; at >= 0; at -= step) {
      const length = displayOf(rows[at]![index], column)?.length ?? 4;
      characters = Math.max(characters, column.render ? length + 4 : length);
    }
    return widthOfText(Math.min(characters, isNumeric(column) ? MAX_NUMBER_CHARACTERS : MAX_TEXT_CHARACTERS));
  });
}
