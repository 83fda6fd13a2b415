// One target of a job in the journal: it records each attempt before the SQL is sent, and settles one whose end was not seen.
import { SqlError, SqlState } from '../../errors.js';
import { interruptible, type AcquireContext } from '../../pool/acquire-context.js';
import type { Lease } from '../../pool/pool.js';
import type { Release } from '../../pool/semaphore.js';
import { codeOf } from '../jobs/job-targets.js';
import { Stop, type Outcome, type Verdict } from '../outcome.js';
import { playRecording } from '../output/recording.js';
import { isAtomic, type QueryRequest } from '../request.js';
import { endAttempt, type Fate } from '../run/attempt.js';
import type { Attempt, TargetTracker, TrackedRun } from '../run/tracker.js';
import { judge, type Facts } from '../run/verdict.js';
import type { JobSlots } from './job-slots.js';
import type { TargetChange } from './job-writer.js';
import { restoreVerdict, type StoredOutcome } from './stored-outcome.js';

/** SQL that ends its own backend would otherwise run for ever. */
const MAX_LOST_ATTEMPTS = 3;

/** Ends an attempt that the journal has not recorded. It never becomes a verdict. */
const NOT_RECORDED = new Stop(
  'skipped',
  new SqlError(SqlState.notStarted, 'the journal has not recorded the start'),
);

/** What the journal had of a target when its job was taken over. */
export interface StoredTarget {
  attempt: Attempt | null;
  outcome: StoredOutcome | null;
  /** Only a job with `reduce` loads it. */
  recording: Buffer | null;
}

/** What a target needs of its job. */
export interface TargetsJob {
  readonly request: QueryRequest;
  /** How long a server is tried that cannot say what became of an attempt. */
  readonly patienceMs: number;
  /** Whether the journal would record a start now. */
  readonly mayStart: boolean;
  /** The job was stopped so that another replica can go on with it. */
  readonly isLeaving: boolean;
  /** Set for a job with a named queue. */
  readonly slots: JobSlots | undefined;
  whenMayStart(context: AcquireContext): Promise<void>;
  put(change: TargetChange): void;
  /** Told when an attempt begins or ends that another replica could not take up if it were stopped. */
  countUninterruptible(change: 1 | -1): void;
  record(place: number, verdict: Verdict, onWritten: (isWritten: boolean) => void): void;
  /** The target ends without a record, since it has one already or is left to another replica. */
  skipRecord(place: number): void;
}

export class JournalTracker implements TargetTracker {
  wraps = true;
  /** Why an earlier attempt may have committed, if one may have. */
  private doubt: string | undefined;
  /** The attempt of the running execution, from when it is on its way to the journal. */
  private attempt: Attempt | undefined;
  /** The latest attempt that sent SQL. */
  private sentAttempt: Attempt | undefined;
  private wasRefused = false;
  private lostAttempts = 0;
  private isCounted = false;
  private slot: Release | undefined;
  private fateOfLost: Promise<Fate> | undefined;
  private releaseLease: ((isRecorded: boolean) => void) | undefined;

  /** `preset` is the verdict of a target that is not to run after a takeover. */
  constructor(
    private readonly job: TargetsJob,
    private readonly place: number,
    private readonly stored: StoredTarget | undefined,
    private readonly preset: Verdict | undefined,
  ) {}

  get inDoubt(): boolean {
    return this.doubt !== undefined;
  }

  get wasRunning(): boolean {
    return Boolean(this.stored?.attempt && !this.stored.outcome);
  }

  async recover(run: TrackedRun): Promise<Verdict | undefined> {
    const { attempt, outcome } = this.stored ?? {};
    if (outcome) return this.restore(run, restoreVerdict(outcome.verdict));
    if (this.preset?.sent) {
      if (this.preset.status === 'ok' && this.preset.rowsDropped) run.details = { rowsLost: true };
      return this.preset;
    }
    if (attempt) {
      this.sentAttempt = attempt;
      if (attempt.followsDoubt) this.doubt = 'an earlier attempt was interrupted too';
      const fate = await this.endLostAttempt(run);
      if (fate.kind === 'committed') {
        run.details = { rowsLost: true };
        return { status: 'ok', sent: true, rowsDropped: true, alreadyApplied: false };
      }
      if (fate.kind === 'unknown') this.doubt = `its replica was lost while it ran, and ${fate.cause}`;
      if (fate.kind === 'unknown' && !attempt.repeatable) return this.unknown();
    }
    return this.preset;
  }

  /** Ends the attempt that the journal had at the takeover. */
  endLostAttempt(run: TrackedRun): Promise<Fate> {
    return (this.fateOfLost ??= this.fateOf(run, this.stored!.attempt!));
  }

  async whenMayStart({ context }: TrackedRun): Promise<void> {
    const { job, place } = this;
    if (!job.slots) return job.whenMayStart(context);
    // A target that cannot start keeps no slot from queries, or from the jobs of other replicas.
    while (!this.slot || !job.mayStart) {
      this.releaseSlot();
      this.slot = await job.slots.acquire(place, context);
    }
  }

  releaseSlot(): void {
    this.slot?.();
    this.slot = undefined;
  }

  async recordStart(attempt: Attempt, context: AcquireContext<Stop>): Promise<void> {
    const { job, place } = this;
    context.interrupt.throwIfTriggered();
    if (job.mayStart) {
      this.attempt = this.inDoubt ? { ...attempt, followsDoubt: true } : attempt;
      this.count(attempt.commits && attempt.xid === undefined);
      const written = new Promise<boolean>((onWritten) =>
        job.put({ place, state: codeOf('running'), attempt: this.attempt, persists: false, onWritten }),
      );
      if (await interruptible(context, written)) return context.interrupt.throwIfTriggered();
    }
    this.wasRefused = true;
    throw NOT_RECORDED;
  }

  keepsLease({ pooled }: Lease, release: () => unknown): boolean {
    if (this.attempt?.backendAt === undefined || pooled.backend.closedBy) return false;
    this.releaseLease = (isRecorded): void => {
      this.releaseLease = undefined;
      // Unless the journal has the target's end, a takeover will end this backend, whoever has it by then.
      if (!isRecorded) pooled.retire();
      release();
    };
    return true;
  }

  async settle(run: TrackedRun, facts: Facts): Promise<Verdict | undefined> {
    const { attempt, wasRefused } = this;
    this.attempt = undefined;
    this.wasRefused = false;
    this.count(false);
    if (attempt && facts.sent && !wasRefused) this.sentAttempt = attempt;
    else if (attempt) this.withdrawRecord();
    if (facts.refusedWrapping) this.wraps = false;
    if (wasRefused || facts.refusedWrapping || facts.lost) this.releaseLease?.(false);
    if (wasRefused || facts.refusedWrapping) return undefined;
    // A PREPARE that went unheard may have succeeded, and only the decision can settle it.
    if (!facts.lost || run.plan.participant?.mayBePrepared) return judge(facts);

    const mayRunAgain =
      ++this.lostAttempts < MAX_LOST_ATTEMPTS && !facts.stop && this.job.request.session === undefined;
    if (!attempt || !facts.sent) return mayRunAgain ? undefined : judge(facts);
    const commits = attempt.commits && (attempt.xid === undefined || facts.commitSent !== undefined);
    const fate = await this.fateOf(run, { ...attempt, commits });
    if (fate.kind === 'committed') {
      if (facts.commitSent === 'callers' && !facts.mayHaveCommitted)
        run.output.complete({ command: 'COMMIT', rowCount: null, truncated: false });
      return { status: 'ok', sent: true, rowsDropped: facts.rowsDropped, alreadyApplied: false };
    }
    if (fate.kind === 'aborted') {
      if (mayRunAgain) return undefined;
      const { status = 'error', error = facts.error! } = facts.stop ?? {};
      return { status, sent: true, safeToRetry: true, error };
    }
    if (!attempt.repeatable || !mayRunAgain) {
      const error = facts.error!.with({ detail: `The outcome is not known, since ${fate.cause}.` });
      return { status: 'unknown', sent: true, safeToRetry: false, error };
    }
    this.doubt = `its connection was lost while it ran, and ${fate.cause}`;
    return undefined;
  }

  amend(run: TrackedRun, verdict: Verdict): Verdict {
    if (this.stored?.outcome || !this.sentAttempt) return verdict;
    if (verdict.status === 'ok' || verdict.status === 'unknown' || !this.inDoubt)
      return { ...verdict, sent: true };
    // A migration has read the history, and SQL under `once` is sent only where the key is missing.
    if (run.details?.migration) return { ...verdict, sent: true, safeToRetry: false };
    return verdict.sent && this.job.request.transaction !== false ? verdict : this.unknown(verdict.error);
  }

  finished({ verdict }: Outcome): void {
    const { job, place, sentAttempt } = this;
    this.count(false);
    const wasStopped = isAtomic(job.request)
      ? verdict.status !== 'ok'
      : verdict.status === 'canceled' || verdict.status === 'unknown';
    const mayGoOn = !sentAttempt?.commits || sentAttempt.repeatable || sentAttempt.xid !== undefined;
    const isLeft = !this.stored?.outcome && job.isLeaving && wasStopped && mayGoOn;
    if (!this.stored?.outcome && !isLeft)
      return job.record(place, verdict, (isWritten) => this.releaseLease?.(isWritten));
    job.skipRecord(place);
    this.releaseLease?.(false);
  }

  /** A reduce needs the rows of a finished target again. */
  private async restore(run: TrackedRun, verdict: Verdict): Promise<Verdict> {
    const { recording, outcome } = this.stored!;
    run.details = outcome!.unrecorded;
    this.stored!.recording = null;
    if (recording) await playRecording([recording], run.output);
    else if (this.job.request.reduce && verdict.status === 'ok' && !verdict.alreadyApplied)
      return { ...verdict, rowsDropped: true };
    return verdict;
  }

  /** Also ends the attempt's backend, whose locks the next attempt would wait for. */
  private async fateOf({ target, context }: TrackedRun, attempt: Attempt): Promise<Fate> {
    const { job } = this;
    const decides = attempt.commits && attempt.xid !== undefined;
    const runsAgain = !attempt.commits || attempt.repeatable;
    // A server that is restarting is waited for if it has an answer to give, or if the target is to run there again.
    const isWanted = (): boolean =>
      !job.isLeaving && !target.unavailable && (decides || (runsAgain && !context.interrupt.reason));
    const fate = await endAttempt(target, attempt, job.patienceMs, isWanted);
    return attempt.commits ? fate : { kind: 'aborted' };
  }

  /** Takes back the record of an attempt that sent nothing, which a takeover would count as sent. */
  private withdrawRecord(): void {
    this.job.put({ place: this.place, state: codeOf('queued'), attempt: this.sentAttempt, persists: true });
  }

  private unknown(later?: SqlError): Verdict {
    const error = new SqlError(SqlState.outcomeUnknown, `the outcome is not known: ${this.doubt}`, {
      detail: later && `It was not run again: ${later.message}.`,
      hint: 'Look at the target before you retry it.',
    });
    return { status: 'unknown', sent: true, safeToRetry: false, error };
  }

  private count(isUninterruptible: boolean): void {
    if (isUninterruptible !== this.isCounted) this.job.countUninterruptible(isUninterruptible ? 1 : -1);
    this.isCounted = isUninterruptible;
  }
}
