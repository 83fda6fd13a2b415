// Writes the same CSV as the service, but from stream events, because only those report each target's outcome.
import type { Column } from '../../client/types.js';
import { safeLine } from '../terminal/safe-text.js';
import type { TableRow } from '../terminal/table.js';
import { nameList } from '../terminal/text.js';
import { isNumeric, type RowBatch, type RowFormat } from './rows-view.js';

const STARTS_FORMULA = /^[=+\-@\t\r\n]/;
/** Unquoted, the empty string would be NULL, and `\.` would end a COPY. */
const NEEDS_QUOTES = /[",\r\n]|^(\\\.)?$/;
const MAX_NAMES = 20;

export class CsvFormat implements RowFormat {
  private header: string | undefined;
  private readonly mismatchedTargets = new Set<string>();

  /** For a screen, control characters are escaped. A file or a pipe gets the exact text. */
  constructor(
    private readonly options: { escapeFormulas: boolean; bom?: boolean | undefined; forScreen: boolean },
  ) {}

  get missingOutput(): string | undefined {
    if (this.mismatchedTargets.size === 0) return undefined;
    const names = nameList([...this.mismatchedTargets], MAX_NAMES);
    return `The CSV is INCOMPLETE: it is one table, and lacks the rows with other columns from ${names}.`;
  }

  *lines(batches: RowBatch[]): Generator<string> {
    for (const { target, columns, rows } of batches) {
      const header = this.line(['pgfan_target', ...columns.map(({ name }) => name)]);
      if (this.header === undefined) yield this.mark + (this.header = header);
      if (header !== this.header) {
        this.mismatchedTargets.add(target);
        continue;
      }
      const numeric = [false, ...columns.map(isNumeric)];
      for (const row of rows) yield this.line([target, ...row], numeric);
    }
  }

  *reducedLines(columns: Column[], rows: TableRow[]): Generator<string> {
    const numeric = columns.map(isNumeric);
    yield this.mark + this.line(columns.map(({ name }) => name));
    for (const row of rows) yield this.line(row, numeric);
  }

  private get mark(): string {
    return this.options.bom && !this.options.forScreen ? '\ufeff' : '';
  }

  /** Returns a CSV line without the line feed of its CRLF, which the terminal adds. */
  private line(values: TableRow, numeric: boolean[] = []): string {
    const { escapeFormulas, forScreen } = this.options;
    const fields = values.map((value, column) => {
      if (value === null) return '';
      const text = escapeFormulas && !numeric[column] && STARTS_FORMULA.test(value) ? `'${value}` : value;
      return NEEDS_QUOTES.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
    });
    return forScreen ? safeLine(fields.join(',')) : `${fields.join(',')}\r`;
  }
}
