import { isNumeric, type GridColumn } from '../ui/grid/table.js';
import { sqlName } from './completion.js';

/** A first query for the totals: it sums the numbers by the other columns. An id is no quantity, so it is grouped by. */
export function suggestTotals(columns: readonly GridColumn[]): string {
  const isQuantity = (column: GridColumn): boolean =>
    isNumeric(column) && !/(^|_)(o|p)?id$/.test(column.name);
  const keys = columns.filter((column) => !isQuantity(column)).map(({ name }) => sqlName(name));
  const sums = columns.filter(isQuantity).map(({ name }) => `sum(${sqlName(name)}) as ${sqlName(name)}`);
  const select = `select ${[...keys, ...(sums.length > 0 ? sums : ['count(*)'])].join(', ')} from results`;
  return keys.length === 0
    ? select
    : `${select} group by ${keys.map((_, index) => index + 1).join(', ')} order by ${keys.length + 1} desc`;
}
