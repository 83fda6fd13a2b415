import type { Backend } from '../../connection/backend.js';
import type { Interrupt } from '../../pool/acquire-context.js';
import type { Lease } from '../../pool/pool.js';
import type { OutcomeDetails, Stop } from '../outcome.js';
import type { TargetOutput } from '../output/output.js';
import type { EncodedRound } from '../plan/encoded-plan.js';
import type { Planner } from '../plan/planner.js';
import type { Target } from '../targets/target.js';
import type { Leftovers } from './leftovers.js';
import type { NoticeRouter } from './round-reader.js';
import type { Facts } from './verdict.js';

/**
 * Work that decides what to send from a target's answers, and so runs in place of a request's fixed SQL. It has the
 * target's backend under the usual limits, deadlines and cancels. It throws a SqlError to fail the target.
 */
export type Procedure = (context: ProcedureContext) => Promise<void>;

/** What a procedure may use of its target's execution. */
export interface ProcedureContext {
  readonly queryId: string;
  readonly target: Target;
  readonly lease: Lease;
  readonly backend: Backend;
  readonly interrupt: Interrupt<Stop>;
  readonly output: TargetOutput;
  readonly notices: NoticeRouter;
  /** The procedure sets `mayHaveCommitted` for a commit of its own. The verdict follows from these. */
  readonly facts: Facts;
  readonly leftovers: Leftovers;
  /** Fields for the target's result, which it gets whether it succeeds or fails. */
  readonly details: OutcomeDetails;
  /** An earlier attempt of the same job may have done part of the work. */
  readonly resumes: boolean;
  /** Call it just before sending anything that may write. It throws if the run has been stopped. */
  markSent(): void;
  /** SQL to run after BEGIN, which is empty unless the fan-out is atomic. */
  readonly limitLockWaits: string;
  /** Commits the procedure's one transaction, or in an atomic fan-out prepares it. Deferred constraints must have been checked. */
  commit(): Promise<void>;
  /**
   * Puts the settings of the target and the request in force, a schema target's search_path among them, and throws if
   * that schema is gone. Call it first, and again after a reset of the session.
   * Behind a transaction pooler they last for one transaction, so there call it after each BEGIN.
   */
  applySettings(): Promise<void>;
  /** Sends a planner's SQL as a request's would be sent, and throws its error. `around` may repeat a round. */
  send(
    planner: Planner,
    around?: (round: EncodedRound, send: () => Promise<void>) => Promise<void>,
  ): Promise<void>;
  /** Keeps the results of `send` from the output, and calls `onComplete` as each of its statements ends. */
  discardResults(onComplete: () => void): void;
}
