// From what happened on a backend to what may be said of it.
import { SqlError, SqlState } from '../../errors.js';
import type { TransactionStatus } from '../../wire/messages.js';
import type { Stop, Verdict } from '../outcome.js';
import type { Plan, Round } from './plan.js';
import type { RoundReport } from './round-reader.js';

export interface Facts {
  /** Any of the caller's SQL was written to the socket. */
  sent: boolean;
  /** Every statement completed. */
  finished: boolean;
  /** The first failure, if a statement was refused or the connection ended. */
  error: SqlError | undefined;
  /** The connection ended while the server had work of the caller's. */
  lost: boolean;
  mayHaveCommitted: boolean;
  leftTransactionOpen: boolean;
  /** Why pgfan wanted it stopped, if it did. */
  stop: Stop | undefined;
  rowsDropped: boolean;
  /** The target had the `once` key, and ran nothing. */
  alreadyApplied: boolean;
  /** readOnly or dryRun. */
  alwaysRollsBack: boolean;
  /** The SQL's text shows a write. */
  writes: boolean;
}

export function noFacts(alwaysRollsBack: boolean): Facts {
  return {
    sent: false,
    finished: false,
    error: undefined,
    lost: false,
    mayHaveCommitted: false,
    leftTransactionOpen: false,
    stop: undefined,
    rowsDropped: false,
    alreadyApplied: false,
    alwaysRollsBack,
    writes: false,
  };
}

export function mayHaveCommitted(
  plan: Plan,
  round: Round,
  report: RoundReport,
  after: TransactionStatus,
): boolean {
  const { steps, script } = round;
  const { error, completed } = report;
  if (report.committed) return true;
  if (!plan.enclosed && steps.some((step, index) => step.commitsInside && index <= completed)) return true;
  if (after !== 'I' || completed === 0 || completed < steps.length) return false;
  // A lone COMMIT that was answered with ROLLBACK has completed, and kept nothing.
  if (error?.code === SqlState.rolledBack) return steps.at(-1)?.control !== 'commit';
  // A simple query commits before its last tag, so an error after that tag undoes nothing.
  return !error || script !== undefined;
}

export function judge(facts: Facts): Verdict {
  const { sent, error, stop } = facts;
  const safeToRetry = facts.alwaysRollsBack || !facts.mayHaveCommitted;

  if (facts.lost && sent) {
    if (!facts.alwaysRollsBack) return { status: 'unknown', sent, safeToRetry: false, error: error! };
    return { status: stop?.status === 'timeout' ? 'timeout' : 'error', sent, safeToRetry, error: error! };
  }
  if (!facts.finished || error) {
    const stopped = stop && (!error || !sent || error.code === SqlState.queryCanceled);
    if (!stopped) return { status: 'error', sent, safeToRetry, error: error! };
    const { context, statement } = error?.fields ?? {};
    return { status: stop.status, sent, safeToRetry, error: stop.error.with({ context, statement }) };
  }
  if (facts.leftTransactionOpen) {
    const message = 'the SQL left a transaction open, so it was rolled back';
    const hint = 'End it with COMMIT, or use a session for a transaction that spans requests.';
    return {
      status: 'error',
      sent,
      safeToRetry,
      error: new SqlError(SqlState.transactionLeftOpen, message, { hint }),
    };
  }
  // Calling a committed write failed would invite its repetition; a read without its rows is of no use.
  if (facts.rowsDropped && stop && (facts.alwaysRollsBack || !facts.writes)) {
    return { status: stop.status, sent, safeToRetry, error: stop.error };
  }
  return { status: 'ok', sent, rowsDropped: facts.rowsDropped, alreadyApplied: facts.alreadyApplied };
}
