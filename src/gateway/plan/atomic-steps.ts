// Turns the plan of one transaction into a plan that leaves it open, for PREPARE TRANSACTION.
import { SqlError, SqlState } from '../../errors.js';
import type { ScanOptions } from '../../sql/tokenizer.js';
import { SAVE_SETTINGS } from '../targets/saved-settings.js';
import { isBoundary, ownStep, type Round, type Step } from './round.js';
import { firstTerms } from './schema-steps.js';
import { isOneTransaction } from './tracking.js';

/** Two fan-outs can deadlock across databases, where no server sees it. */
export const LIMIT_LOCK_WAITS = "SET LOCAL lock_timeout = '5s'";

/** Deferred triggers run now, as the caller's role and with their notices heard. */
const CHECK_CONSTRAINTS = 'SET CONSTRAINTS ALL IMMEDIATE';

const PLAIN_COMMIT = /^(?:commit|end)(?: work| transaction)?(?: and no chain)?(?: ;)?$/;

/** Throws a SqlError for SQL that would end a transaction of its own. */
export function refuseOwnCommit(steps: Step[], scan: ScanOptions): void {
  if (!steps.some(isBoundary)) return;
  if (isOneTransaction(steps) && PLAIN_COMMIT.test(firstTerms(steps.at(-1)!, 6, scan))) return;
  throw new SqlError(SqlState.transactionControlRefused, 'with atomic, the SQL must be one transaction', {
    hint: 'Leave out BEGIN, COMMIT, ROLLBACK and PREPARE TRANSACTION, or keep only BEGIN and COMMIT around the whole of it.',
  });
}

/** `rounds` begin with BEGIN, and their one COMMIT comes last. */
export function withoutCommit(rounds: Round[], limitsLockWaits: boolean): Round[] {
  const last = rounds.at(-1)!.steps;
  last[last.length - 1] = ownStep(CHECK_CONSTRAINTS);
  if (!limitsLockWaits) return rounds;
  // Settings that are saved are later set for the session, which the limit must not be.
  const saves = ({ own, text }: Step): boolean => own && text === SAVE_SETTINGS;
  const { steps } = rounds.find((round) => round.steps.some(saves)) ?? rounds[0]!;
  steps.splice(Math.max(steps.findIndex(saves), 0) + 1, 0, ownStep(LIMIT_LOCK_WAITS));
  return rounds;
}
