// Where a target stands: its history, compared with the request's files.
import { compareKeys, isRepeatable, keyOf, labelOf } from '../../sql/migration-versions.js';
import type { MigrationFile } from './files.js';
import type { History, HistoryRow } from './history-table.js';

export interface Standing {
  /** The newest version that is applied, as its file spells it. */
  version: string | null;
  pending: MigrationFile[];
  problems: string[];
}

export interface StandingOptions {
  outOfOrder?: boolean | undefined;
  ignoreMissing?: boolean | undefined;
  /** Another runner holds the lock, so a file that has started may yet finish. */
  isRunning?: boolean;
}

/** A wrong folder makes a problem of every row, on every target. */
const MAX_PROBLEMS = 50;

/** `files` is by key, in the order in which they run. */
export function standingOf(
  files: ReadonlyMap<string, MigrationFile>,
  history: History,
  { outOfOrder, ignoreMissing, isRunning }: StandingOptions,
): Standing {
  const problems: string[] = [];
  let newest: string | undefined;
  for (const [key, row] of history) {
    if (row.state === 'started') {
      if (!isRunning) problems.push(halfApplied(row));
      continue;
    }
    if (!files.has(key) && !ignoreMissing) problems.push(missing(row));
    const isNumbered = !isRepeatable(key) && (files.has(key) || keyOf(key) !== undefined);
    if (isNumbered && (newest === undefined || compareKeys(key, newest) > 0)) newest = key;
  }
  problems.sort();
  const version = newest === undefined ? null : (files.get(newest) ?? history.get(newest)!).version;

  const pending: MigrationFile[] = [];
  for (const file of files.values()) {
    const row = history.get(file.key);
    if (row && isEdited(row, file))
      problems.push(`${labelOf(file)} was edited after it was applied: restore it, or accept it with repair`);
    else if (!row || row.state === 'started' || row.checksum !== file.checksum) pending.push(file);
    if (!row && !outOfOrder && newest !== undefined && compareKeys(file.key, newest) < 0) {
      problems.push(
        `${labelOf(file)} is pending, but older than the applied ${version}: renumber it, or allow that with --out-of-order`,
      );
    }
  }
  return { version, pending, problems: shortened(problems) };
}

export function isEdited(row: HistoryRow, file: MigrationFile): boolean {
  return row.state !== 'started' && row.checksum !== file.checksum && !isRepeatable(file.key);
}

export function halfApplied(file: { version: string; name: string }): string {
  return `${labelOf(file)} is half-applied, since it stopped midway outside a transaction: check what it did, then let it run again with repair`;
}

export function shortened(problems: string[]): string[] {
  if (problems.length <= MAX_PROBLEMS) return problems;
  return [...problems.slice(0, MAX_PROBLEMS), `${problems.length - MAX_PROBLEMS} more problems are left out`];
}

function missing(row: HistoryRow): string {
  const wayOut = isRepeatable(row.version) ? 'restore it, or forget it with repair' : 'restore it';
  return `${labelOf(row)} was applied, but its file is missing: ${wayOut}`;
}
