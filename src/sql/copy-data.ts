// Finds the data that follows a COPY FROM STDIN in a script, by psql's rules.

/** A part of a script, by UTF-16 index. */
export interface TextRange {
  start: number;
  end: number;
}

/** The range includes the closing line, and runs to the end of the script if there is none. */
export interface CopyData extends TextRange {
  /** The lines before the closing one. Undefined if there is no closing line. */
  text: string | undefined;
}

/** As in psql, this line ends the data even inside a quoted CSV value. */
const CLOSING_LINE = /\n\\\.\r?(?:\n|$)/g;

/** The data that starts on the line after the one that holds `index`. */
export function copyDataAfter(sql: string, index: number): CopyData {
  const start = sql.indexOf('\n', index) + 1 || sql.length;
  CLOSING_LINE.lastIndex = start - 1;
  const closing = CLOSING_LINE.exec(sql);
  if (!closing) return { start, end: sql.length, text: undefined };
  return { start, end: CLOSING_LINE.lastIndex, text: sql.slice(start, closing.index + 1) };
}
