import { TARGET_COLUMN, type GridRow, type GridTable } from '../ui/grid/table.js';
import { Slices } from '../ui/slices.js';

export interface Difference {
  /** Rows that only the other table has, without their target. */
  extra: GridRow[];
  /** Rows that only the reference has. */
  missing: GridRow[];
}

/** Compares two targets' rows in any order, counting repeats. Undefined if their columns differ. */
export async function differenceOf(
  reference: GridTable,
  other: GridTable,
  signal?: AbortSignal,
): Promise<Difference | undefined> {
  if (reference.columns !== other.columns) return undefined;
  const slices = new Slices(signal);
  const start = reference.columns[0] === TARGET_COLUMN ? 1 : 0;
  const unmatched = new Map<string, GridRow[]>();
  for (const row of reference.rows) {
    const values = row.slice(start);
    const key = JSON.stringify(values);
    if (!unmatched.get(key)?.push(values)) unmatched.set(key, [values]);
    if (slices.isDue) await slices.pause();
  }
  const extra: GridRow[] = [];
  for (const row of other.rows) {
    const values = row.slice(start);
    if (!unmatched.get(JSON.stringify(values))?.pop()) extra.push(values);
    if (slices.isDue) await slices.pause();
  }
  return { extra, missing: [...unmatched.values()].flat() };
}
