// The service's CSV, written here from events, because those also tell each target's outcome.
import type { Column } from '../../client/types.js';
import type { Row } from '../table/table.js';
import { safeLine } from '../terminal/safe-text.js';
import { nameList } from '../terminal/words.js';
import type { Batch } from './row-order.js';
import { isNumeric, type RowFormat } from './rows-view.js';

const STARTS_FORMULA = /^[=+\-@\t\r\n]/;
/** Bare, the empty string would be NULL, and `\.` would end a COPY. */
const NEEDS_QUOTES = /[",\r\n]|^(\\\.)?$/;
const MOST_NAMES = 20;

export class CsvFormat implements RowFormat {
  private header: string | undefined;
  private readonly misfits = new Set<string>();

  /** For a screen, control characters are escaped. A file or a pipe gets the exact text. */
  constructor(private readonly options: { escapeFormulas: boolean; forScreen: boolean }) {}

  get shortfall(): string | undefined {
    if (this.misfits.size === 0) return undefined;
    const names = nameList([...this.misfits], MOST_NAMES);
    return `The CSV is INCOMPLETE: it is one table, and lacks the rows with other columns from ${names}.`;
  }

  *lines(batches: Batch[]): Generator<string> {
    for (const { target, columns, rows } of batches) {
      const header = this.line(['pgfan_target', ...columns.map(({ name }) => name)]);
      if (this.header === undefined) yield (this.header = header);
      if (header !== this.header) {
        this.misfits.add(target);
        continue;
      }
      const numeric = [false, ...columns.map(isNumeric)];
      for (const row of rows) yield this.line([target, ...row], numeric);
    }
  }

  *reducedLines(columns: Column[], rows: Row[]): Generator<string> {
    const numeric = columns.map(isNumeric);
    yield this.line(columns.map(({ name }) => name));
    for (const row of rows) yield this.line(row, numeric);
  }

  /** Without the line feed of its CRLF. */
  private line(values: Row, numeric: boolean[] = []): string {
    const { escapeFormulas, forScreen } = this.options;
    const fields = values.map((value, column) => {
      if (value === null) return '';
      const text = escapeFormulas && !numeric[column] && STARTS_FORMULA.test(value) ? `'${value}` : value;
      return NEEDS_QUOTES.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
    });
    return forScreen ? safeLine(fields.join(',')) : `${fields.join(',')}\r`;
  }
}
