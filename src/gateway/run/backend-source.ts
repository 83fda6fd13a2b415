import type { Claim } from '../../pool/claim.js';
import type { Lease } from '../../pool/pool.js';
import type { PooledBackend } from '../../pool/pooled-backend.js';
import type { Postponement } from '../../pool/postponement.js';
import { quoteIdentifier } from '../../sql/quote.js';
import type { TransactionState } from '../outcome.js';
import type { QueryRequest } from '../request.js';
import type { Target } from '../targets/target.js';
import { acceptsFor } from './backend-needs.js';
import type { Execution } from './execution.js';
import { sessionNameOf } from './settings.js';

export interface Loan {
  readonly pooled: PooledBackend;
  /** With the execution that used it, if one did. */
  giveBack(execution: Execution | undefined): Promise<void> | void;
}

/** A backend that outlasts the request, and keeps its state and its transaction. */
export interface BackendSource {
  readonly transaction: TransactionState;
  /** It is in a read-only transaction that the SQL may not leave. */
  readonly guarded: boolean;
  borrow(claim: Claim, request: QueryRequest): Promise<Loan>;
}

/** A promise only if there is something to wait for. */
export function borrowFromPool(
  target: Target,
  claim: Claim,
  request: QueryRequest,
  resets: Postponement,
): Loan | Promise<Loan> {
  if (target.unavailable) throw target.unavailable;
  claim.interrupt.throwIfTriggered();
  const accepts = acceptsFor(request, target);
  const lease = claim.background ? undefined : target.pool.tryAcquire(undefined, undefined, accepts);
  if (lease) return loanOf(lease, request, resets);
  return target.pool.acquire(claim, { accepts }).then((lease) => loanOf(lease, request, resets));
}

function loanOf(lease: Lease, request: QueryRequest, resets: Postponement): Loan {
  return {
    pooled: lease.pooled,
    giveBack(execution) {
      // CancelRequest names a backend, not a statement, and may land late. Reusing this one could abort the next caller.
      if (execution?.cancelLanded) lease.destroy();
      else lease.release(execution && cleanUpAfter(execution, request), resets);
    },
  };
}

/** For a pool that does not reset: what pgfan itself changed is still put back. */
function cleanUpAfter(execution: Execution, { settings = {} }: QueryRequest): string | undefined {
  const unlock = execution.once?.unlock;
  if (!execution.appliedSettings) return unlock;
  return [
    ...Object.keys(settings).map((name) => `RESET ${quoteIdentifier(sessionNameOf(name))}`),
    unlock ?? '',
  ].join('; ');
}
