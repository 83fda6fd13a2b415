// Finished jobs are counted as they end, by label and by the hour of their creation, so that no list's total takes a pass over them.
const HOUR_MS = 3_600_000;

/** The keys of the rows that count jobs whatever their label, and whatever their hour. */
const ANY_LABEL = `''::bytea`;
const ANY_HOUR = -1;

const labelKey = (label: string): string => `sha256(convert_to(${label}, 'UTF8'))`;

/** Counts the rows of `jobs`, a FROM clause, or takes them out. The order keeps two such statements from a deadlock. */
export function countJobs(jobs: string, change: 1 | -1): string {
  return `INSERT INTO job_counts SELECT label_key, hour, caller, status, ${change} * count(*)
  FROM (SELECT label, created_at, caller, status FROM ${jobs}) jobs,
    LATERAL (VALUES (${ANY_LABEL}), (${labelKey('label')})) labels (label_key),
    LATERAL (VALUES (${ANY_HOUR}), (floor(extract(epoch FROM created_at) / 3600)::int)) hours (hour)
  WHERE label_key IS NOT NULL GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4
  ON CONFLICT (label_key, hour, caller, status) DO UPDATE SET jobs = job_counts.jobs + excluded.jobs`;
}

export const REMOVE_EMPTY_COUNTS = `DELETE FROM job_counts
WHERE ctid = ANY (ARRAY (SELECT ctid FROM job_counts WHERE jobs = 0 FOR UPDATE SKIP LOCKED))`;

/** OFFSET keeps the planner from reading a caller's whole history to find these few. */
const UNFINISHED =
  '(SELECT caller, status, label, created_at, deleted FROM jobs WHERE finished_at IS NULL OFFSET 0)';

export interface CountedList {
  /** The list's conditions on `caller` and `status`. */
  conditions: string[];
  /** The label as the journal stores it. */
  label: string | undefined;
  since: number | undefined;
  until: number | undefined;
  /** The FROM and WHERE clauses of the list, over these jobs. */
  matches: (jobs: string) => string;
  /** Adds a parameter, and gives its placeholder. */
  param: (value: string | number) => string;
}

/** SQL for the number of jobs that match. Only unfinished ones, and those of an hour that the list cuts, are read. */
export function totalOf({ conditions, label, since, until, matches, param }: CountedList): string {
  const firstHour = Math.max(0, Math.ceil((since ?? 0) / HOUR_MS));
  const endHour = Math.floor((until ?? Infinity) / HOUR_MS);
  if (firstHour >= endHour) return `(SELECT count(*) FROM ${matches('jobs')})`;

  const keys = [...conditions, `label_key = ${label === undefined ? ANY_LABEL : labelKey(param(label))}`];
  const counts = [`(SELECT count(*) FROM ${matches(UNFINISHED)})`];
  const countFinished = (operator: '<' | '>=', hour: string): number =>
    counts.push(`(SELECT count(finished_at) FROM ${matches('jobs')}
      AND created_at ${operator} to_timestamp(${hour} * 3600.0))`);
  if (since === undefined && until === undefined) keys.push(`hour = ${ANY_HOUR}`);
  else {
    const first = `${param(firstHour)}::int`;
    keys.push(`hour >= ${first}`);
    if (since !== undefined) countFinished('<', first);
  }
  if (until !== undefined) {
    const end = `${param(endHour)}::int`;
    keys.push(`hour < ${end}`);
    countFinished('>=', end);
  }
  return [
    `(SELECT coalesce(sum(jobs), 0)::int8 FROM job_counts WHERE ${keys.join(' AND ')})`,
    ...counts,
  ].join(' + ');
}
