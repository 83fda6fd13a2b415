// Explains why some targets' rows do not make one whole table.
import type { PgColumn } from '../../values/row-encoder.js';
import type { Outcome } from '../outcome.js';

const MAX_TARGETS_NAMED = 20;
const MAX_CAUSE_LENGTH = 1000;

export interface MissingRows {
  target: string;
  cause: string;
}

/** Why a target's rows are not all there, if they are not. */
export function causeOfMissingRows(
  { verdict, details }: Pick<Outcome, 'verdict' | 'details'>,
  cutByMaxRows: boolean,
): string | undefined {
  if (verdict.status !== 'ok') return `${verdict.status} ${verdict.error.code}: ${verdict.error.message}`;
  if (details?.rowsLost) return 'it committed, but its rows were lost with the replica that ran it';
  if (details?.rowsOmitted)
    return "it completed, but its rows were omitted, since the job's were over journal.resultBytes";
  if (verdict.rowsDropped) return 'truncated: it completed, but its rows were given up';
  return cutByMaxRows ? 'truncated by maxRows' : undefined;
}

export function listMissingRows(missing: readonly MissingRows[]): string {
  const named = missing
    .slice(0, MAX_TARGETS_NAMED)
    .map(({ target, cause }) => `${target} (${cause.slice(0, MAX_CAUSE_LENGTH)})`);
  const more = missing.length - named.length;
  return named.join('; ') + (more > 0 ? `; and ${more} more` : '');
}

/** One text for each column. Types go by name, since their OIDs differ from database to database. */
export function columnSignatures(
  columns: PgColumn[],
  typeOf: (column: PgColumn) => string | null = ({ type }) => type.name,
): string[] {
  return columns.map((column) => `${JSON.stringify(column.name)} ${typeOf(column)}`);
}

/** The first place where two lists of signatures differ, if there is one. */
export function columnDifference(own: string[], theirs: string[], theirTarget: string): string | undefined {
  const index = (own.length > theirs.length ? own : theirs).findIndex((_, at) => own[at] !== theirs[at]);
  if (index < 0) return undefined;
  return `column ${index + 1} is ${own[index] ?? 'absent'}, but ${theirs[index] ?? 'absent'} on ${theirTarget}`;
}
