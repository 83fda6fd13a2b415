// What a run and its execution ask of the journal, for a job that has one.
import type { AcquireContext } from '../../pool/acquire-context.js';
import type { Lease } from '../../pool/pool.js';
import type { Outcome, OutcomeDetails, Stop, Verdict } from '../outcome.js';
import type { TargetOutput } from '../output/output.js';
import type { Target } from '../targets/target.js';
import type { AttemptIdentity } from './attempt.js';
import type { Participant } from './participant.js';
import type { Facts } from './verdict.js';

/** What the journal knows of SQL that has been started on a target. It stores this as it is. */
export interface Attempt extends AttemptIdentity {
  /** Something of it may commit. */
  commits: boolean;
  /** The target itself keeps the work from being applied twice. */
  repeatable: boolean;
  /** An earlier attempt may have committed. */
  followsDoubt?: boolean;
}

export interface TrackedRun {
  readonly target: Target;
  readonly plan: { participant?: Participant };
  readonly output: TargetOutput;
  readonly context: AcquireContext<Stop>;
  details: OutcomeDetails | undefined;
}

/** Follows one target of a job through its attempts. */
export interface TargetTracker {
  /** The SQL may be put in a transaction of pgfan's own, whose id is recorded. */
  readonly wraps: boolean;
  /** An earlier attempt may have committed. */
  readonly inDoubt: boolean;
  /** The target had an attempt under way when its job was taken over. */
  readonly wasRunning: boolean;
  /** The verdict that follows from what happened before a takeover. Undefined if the target is to run. */
  recover(run: TrackedRun): Promise<Verdict | undefined>;
  /** Resolves when an attempt may start. The target then has its slot in the job's named queue, until `releaseSlot`. */
  whenMayStart(run: TrackedRun): Promise<void>;
  releaseSlot(): void;
  /** Resolves once the journal has the attempt. If this rejects, no SQL may be sent. */
  recordStart(attempt: Attempt, context: AcquireContext<Stop>): Promise<void>;
  /** Takes the release of the attempt's backend over, and says so, if a takeover could still end that backend. */
  keepsLease(lease: Lease, release: () => unknown): boolean;
  /** The verdict of an attempt, or undefined if the target is to run again. */
  settle(run: TrackedRun, facts: Facts): Promise<Verdict | undefined>;
  /** The last attempt's verdict, corrected for those before it. */
  amend(run: TrackedRun, verdict: Verdict): Verdict;
  finished(outcome: Outcome): void;
}
