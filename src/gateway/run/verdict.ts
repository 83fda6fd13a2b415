// From what happened on a backend to what may be said of it.
import { SqlError, SqlState } from '../../errors.js';
import type { Stop, Verdict } from '../outcome.js';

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
  /** readOnly or dryRun. */
  alwaysRollsBack: boolean;
  /** The SQL's text shows a write. */
  writes: boolean;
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
  return { status: 'ok', sent, rowsDropped: facts.rowsDropped };
}
