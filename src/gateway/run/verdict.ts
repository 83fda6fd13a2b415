// Decides a target's status from the facts that its Execution recorded.
import { SqlError, SqlState, toSqlError } from '../../errors.js';
import type { TransactionStatus } from '../../wire/messages.js';
import type { Stop, Verdict } from '../outcome.js';
import type { EncodedPlan, EncodedRound } from '../plan/encoded-plan.js';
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
  /** The fan-out is atomic, so only its decision commits the SQL. */
  prepares: boolean;
  /** The SQL's text shows a write. */
  writes: boolean;
  /** Set once the COMMIT of a tracked transaction has been written, to whose statement it is. */
  commitSent?: 'own' | 'callers';
  /** The server refused a lone statement only for the transaction that pgfan put around it. */
  refusedWrapping?: boolean;
}

export function noFacts(alwaysRollsBack: boolean, prepares: boolean = false): Facts {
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
    prepares,
    writes: false,
  };
}

export function mayHaveCommitted(
  plan: EncodedPlan,
  round: EncodedRound,
  report: RoundReport,
  after: TransactionStatus,
): boolean {
  const { steps, scriptLength, firstToCommitInside = Infinity } = round;
  const { error, completed } = report;
  if (report.committed) return true;
  if (!plan.enclosed && firstToCommitInside <= completed) return true;
  if (after !== 'I' || completed === 0 || completed < steps.length) return false;
  // A lone COMMIT that was answered with ROLLBACK has completed, and kept nothing.
  if (error?.code === SqlState.rolledBack) return steps.at(-1)?.control !== 'commit';
  // A simple query commits before its last tag, so an error after that tag undoes nothing.
  return !error || scriptLength !== undefined;
}

export function judge(facts: Facts): Verdict {
  const { sent, error, stop } = facts;
  const safeToRetry = facts.alwaysRollsBack || !facts.mayHaveCommitted;

  if (facts.lost && sent) {
    if (!facts.alwaysRollsBack && !facts.prepares)
      return { status: 'unknown', sent, safeToRetry: false, error: error! };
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
  // A committed write that lost its rows stays `ok`, so that nobody repeats it. A read that lost its rows fails.
  if (facts.rowsDropped && stop && (facts.alwaysRollsBack || !facts.writes)) {
    return { status: stop.status, sent, safeToRetry, error: stop.error };
  }
  return { status: 'ok', sent, rowsDropped: facts.rowsDropped, alreadyApplied: facts.alreadyApplied };
}

/** The characters that one field may take in all the errors of a fan-out together. */
const SHARED_CHARACTERS = 16 * 1024 * 1024;
const LEAST_CHARACTERS = 4096;

/** Cuts each text of `error` to its target's share: an error can quote a huge value, and every target can fail with one. */
export function fitError(error: SqlError, targets: number): SqlError {
  const limit = Math.max(LEAST_CHARACTERS, Math.floor(SHARED_CHARACTERS / targets));
  const isLong = (value: unknown): value is string => typeof value === 'string' && value.length > limit;
  const long = Object.entries(error.fields).filter((field): field is [string, string] => isLong(field[1]));
  if (long.length === 0 && !isLong(error.message)) return error;

  // Copied through a Buffer, since a slice would keep the whole string alive.
  const cut = (text: string): string =>
    isLong(text) ? `${Buffer.from(text.slice(0, limit)).toString()}... (cut by pgfan)` : text;
  const fields = Object.fromEntries(long.map(([name, text]) => [name, cut(text)]));
  return new SqlError(error.code, cut(error.message), { ...error.fields, ...fields });
}

/** The verdict for a target whose result could not be written. What it says of the SQL stays true. */
export function withoutResult(verdict: Verdict, cause: unknown): Verdict {
  if (verdict.status !== 'ok') return verdict;
  const error = toSqlError(cause).with({ detail: 'The SQL succeeded, but its result was lost.' });
  return { status: 'error', sent: verdict.sent, safeToRetry: !verdict.sent, error };
}
