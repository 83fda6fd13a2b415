// A table as CSV, by the same rules as the service's. It is made from the rows in hand, so no SQL runs again.
import { isNumeric, textOf, type GridTable } from '../ui/grid/table.js';
import { Slices } from '../ui/slices.js';

export async function* csvOf({ columns, rows }: GridTable): AsyncGenerator<string> {
  const slices = new Slices();
  const isGuarded = columns.map((column) => !isNumeric(column) && column.type !== 'money');

  let text = `${columns.map(({ name }) => field(name, true)).join(',')}\r\n`;
  for (const row of rows) {
    text += `${row.map((value, index) => field(textOf(value), isGuarded[index]!)).join(',')}\r\n`;
    if (!slices.isDue) continue;
    yield text;
    text = '';
    await slices.pause();
  }
  yield text;
}

/** A guarded field that a spreadsheet would run as a formula gets a leading apostrophe. */
function field(text: string | null, isGuarded: boolean): string {
  if (text === null) return '';
  const safe = isGuarded && /^[=+\-@\t\r\n]/.test(text) ? `'${text}` : text;
  return /^$|^\\\.$|[",\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}
