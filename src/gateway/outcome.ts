import type { MigrationReport } from '../api/migrations.js';
import type { TargetStatus, TransactionState } from '../api/statuses.js';
import type { SqlError } from '../errors.js';

export {
  TARGET_STATUSES,
  type FanOutStatus,
  type TargetStatus,
  type TransactionState,
} from '../api/statuses.js';

export type FailedStatus = Exclude<TargetStatus, 'ok'>;
export type TargetProgress = TargetStatus | 'queued' | 'running';

export interface Timing {
  queueMs: number;
  connectMs: number;
  runMs: number;
}

/** A target's status, and what its caller may conclude from it. `sent` and `safeToRetry` have no default: each failure must decide. */
export type Verdict =
  | { status: 'ok'; sent: boolean; rowsDropped: boolean; alreadyApplied: boolean }
  | { status: FailedStatus; sent: boolean; safeToRetry: boolean; error: SqlError };

/** What a procedure or the journal adds to its target's result. */
export interface OutcomeDetails {
  migration?: MigrationReport;
  /** The SQL committed, but its results went with the replica. */
  rowsLost?: true;
  /** The rows were over what the journal keeps. */
  rowsOmitted?: true;
}

export interface Outcome {
  verdict: Verdict;
  pid: number | undefined;
  timing: Timing;
  /** The state of a session's transaction after the request. */
  transaction: TransactionState | undefined;
  details?: OutcomeDetails | undefined;
}

/** pgfan's reason to stop a target, and the status it gets if the stop succeeds. */
export class Stop extends Error {
  constructor(
    readonly status: Exclude<FailedStatus, 'unknown'>,
    readonly error: SqlError,
  ) {
    super(error.message);
  }
}

export function roundMs(ms: number): number {
  return Math.round(ms * 100) / 100;
}

/** Whether the statements that were reported are this target's result. */
export function hasResults(verdict: Verdict): verdict is Verdict & { status: 'ok' } {
  return verdict.status === 'ok' && !verdict.alreadyApplied;
}
