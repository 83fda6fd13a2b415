// A job of the journal while this replica owns it: its fan-out, the writes that record it, and its handover.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { JournalConfig } from '../../config/types.js';
import { messageOf } from '../../errors.js';
import { untilWoken, type AcquireContext } from '../../pool/acquire-context.js';
import type { Dispatcher, Submission } from '../dispatcher.js';
import type { FanOut, Phase } from '../fan-out.js';
import { JobNotices } from '../jobs/job-notices.js';
import { codeOf, JobTargets } from '../jobs/job-targets.js';
import { finalStatusOf } from '../jobs/job.js';
import { hasResults, type Verdict } from '../outcome.js';
import type { AnswerBudget } from '../output/answer-budget.js';
import { ComparePhase } from '../phases/compare.js';
import type { ReduceEnd, WriteAttempt } from '../phases/reduce-write.js';
import type { QueryRequest } from '../request.js';
import type { JournalDatabase } from './database.js';
import { JobOutput, type KeptBytes } from './job-output.js';
import { JobSlots } from './job-slots.js';
import { JobWriter, type JobProgress, type TargetChange, type WriterOwner } from './job-writer.js';
import { JournalTracker, type StoredTarget, type TargetsJob } from './journal-tracker.js';
import { REPLICAS_CHANGED, type Replica } from './replica.js';
import type { SharedQueues } from './shared-queues.js';
import { storeVerdict } from './stored-outcome.js';

const LEAST_PATIENCE_MS = 5000;

/** How long a target's server that is restarting is waited for. */
export function patienceOf({ takeoverMs }: JournalConfig): number {
  return Math.max(takeoverMs, LEAST_PATIENCE_MS);
}

const RELEASE = `WITH job AS (UPDATE jobs SET replica = NULL, epoch = epoch + 1 WHERE id = $1 AND epoch = $2 AND finished_at IS NULL)
SELECT pg_notify($3, $4)`;

const RECORD_WRITE =
  'UPDATE jobs SET reduced_outcome = $3 WHERE id = $1 AND epoch = $2 AND finished_at IS NULL RETURNING id';
const RECORD_RETRY_MS = 200;

export interface RunningJobParts {
  database: JournalDatabase;
  replica: Replica;
  queues: SharedQueues;
  dispatcher: Dispatcher;
  log: Logger;
  newBudget: () => AnswerBudget;
}

/** What the journal had of a job when this replica took it over. */
export interface Resumption {
  epoch: number;
  ageMs: number;
  progress: JobProgress;
  waves: readonly number[][] | undefined;
  /** By place. A target that was never started has no entry. */
  targets: ReadonlyMap<number, StoredTarget>;
  earlierWrite: ReduceEnd | undefined;
  /** The verdict of a target that is not to run, unless its earlier attempt gives it one. */
  verdictAt(place: number): Verdict | undefined;
  /** These stand in for phases that the job does not run again. */
  phasesFor(output: JobOutput): Phase[];
}

const NO_PROGRESS: JobProgress = { resultCount: 0, noticeCount: 0, noticeBytes: 0 };

/** No target starts before `open` or `lose` is called. */
export class RunningJob implements TargetsJob, WriterOwner {
  private onLost!: () => void;
  readonly epoch: number;
  readonly request: QueryRequest;
  readonly notices: JobNotices;
  readonly fanOut: FanOut;
  readonly patienceMs: number;
  readonly slots: JobSlots | undefined;
  /** Resolves once the journal has the job's end, or the job is no longer this replica's. */
  readonly done: Promise<void>;
  /** When `open` was called, by `performance.now`. */
  openedAt = Infinity;
  isLeaving = false;
  /** Resolves when `lose` is called, which may be long before the job's statements have stopped. */
  readonly lost = new Promise<void>((resolve) => (this.onLost = resolve));

  private readonly output: JobOutput;
  private readonly writer: JobWriter;
  private readonly compare: ComparePhase | undefined;
  private readonly waiters = new Set<() => void>();
  private begin!: () => void;
  private uninterruptible = 0;
  /** A finished target's rows for the reduce are on this replica alone. */
  private hasUnrecordedRows = false;
  private isHandingOver = false;
  private isLost = false;

  /** Throws a Refusal as the dispatcher does. */
  constructor(
    readonly id: string,
    submission: Submission,
    private readonly parts: RunningJobParts,
    private readonly resumption?: Resumption,
  ) {
    const { database, replica, dispatcher } = parts;
    const { resultBytes } = database.settings;
    const stored = resumption?.targets;
    const budget = parts.newBudget();
    this.epoch = resumption?.epoch ?? 1;
    this.request = submission.request;
    this.patienceMs = patienceOf(database.settings);
    this.notices = new JobNotices(budget.shared);
    this.writer = new JobWriter(this, resumption?.progress ?? NO_PROGRESS, database, replica);
    this.output = new JobOutput(this.request, budget, {
      resultBytes,
      kept: keptBytesOf(stored?.values() ?? []),
      isRecorded: (place) => Boolean(stored?.get(place)?.outcome),
      onNotice: (...notice) => {
        this.notices.add(...notice);
        this.writer.noticeAdded();
      },
    });
    this.fanOut = dispatcher.start(submission, this.output, true, {
      id,
      epoch: this.epoch,
      resumed: resumption,
      opened: new Promise((resolve) => (this.begin = resolve)),
      trackerAt: (place) => new JournalTracker(this, place, stored?.get(place), resumption?.verdictAt(place)),
      lastPhases: [...(resumption?.phasesFor(this.output) ?? []), this.output],
      reduceWrite: { earlier: resumption?.earlierWrite, record: (...args) => this.recordWrite(...args) },
    });
    const { queue } = this.request;
    this.slots = queue && new JobSlots(this, queue.name, this.fanOut.queue!, parts.queues);
    this.compare = this.fanOut.phases.find((phase) => phase instanceof ComparePhase);
    // Runs start a slice at a time, so a failure from before the takeover could come too late to stop the others.
    for (const [place, { outcome }] of this.request.onError === 'stop' ? (stored ?? []) : [])
      if (outcome && outcome.verdict.status !== 'ok') this.fanOut.skipUnsent(this.fanOut.runs[place]!);
    this.done = this.runToEnd();
  }

  get mayStart(): boolean {
    return !this.isHandingOver && !this.isStalled;
  }

  /** The journal is not taking the job's writes. */
  get isStalled(): boolean {
    return this.parts.replica.isUp !== true || this.writer.isFailing;
  }

  get cancelReason(): string | undefined {
    const { stopped } = this.fanOut;
    return stopped?.status === 'canceled' && !this.isLeaving ? stopped.error.message : undefined;
  }

  /** Lets the targets start, now that the journal counts the job as this replica's. */
  open(): void {
    this.openedAt = performance.now();
    if (this.resumption) this.slots?.inherit(this.endLostAttempts(this.resumption));
    this.begin();
  }

  cancel(why: string): void {
    this.fanOut.cancel(why);
  }

  /** Starts no more targets, and leaves as soon as another replica could go on with all that is under way. */
  handOver(): void {
    if (this.request.session !== undefined || this.hasUnrecordedRows) return;
    this.isHandingOver = true;
    if (this.uninterruptible === 0) this.leave();
  }

  /** Stops what runs, without recording that as the targets' outcome. A job that is already ending just ends. */
  leave(): void {
    const { fanOut } = this;
    if (fanOut.stopped || fanOut.durationMs !== undefined) return;
    this.isLeaving = fanOut.isAbandoned = true;
    fanOut.cancel('the job has passed to another replica');
  }

  /** The journal does not count the job as this replica's, so nothing more of it is run or written. */
  lose(): void {
    this.leave();
    this.isLost = this.isLeaving = true;
    this.fanOut.isAbandoned ||= this.fanOut.durationMs === undefined;
    this.writer.close();
    this.begin();
    this.onLost();
  }

  writeFailed(error: unknown): void {
    if (this.parts.replica.isUp)
      this.parts.log.warn({ queryId: this.id, cause: messageOf(error) }, 'a write to the journal failed');
  }

  async whenMayStart(context: AcquireContext): Promise<void> {
    while (!this.mayStart) await untilWoken(context, this.waiters);
  }

  put(change: TargetChange): void {
    this.writer.put(change);
  }

  countUninterruptible(change: 1 | -1): void {
    this.uninterruptible += change;
    // The target's verdict comes first, and with it the knowledge whether its rows were recorded.
    if (this.isHandingOver && this.uninterruptible === 0) setImmediate(() => this.leaveIfIdle());
  }

  record(place: number, verdict: Verdict, onWritten: (isWritten: boolean) => void): void {
    const { json, recording, unrecorded, release } = this.output.take(place);
    const { rows, recordings } = this.output.kept;
    if (this.request.reduce && hasResults(verdict) && !recording) this.hasUnrecordedRows = true;
    const fingerprint = this.compare?.fingerprintAt(place);
    this.writer.put({
      place,
      state: codeOf(verdict),
      result: {
        outcome: { verdict: storeVerdict(verdict), unrecorded, fingerprint, kept: [rows, recordings] },
        json,
        recording,
      },
      persists: true,
      onWritten: (isWritten) => {
        if (isWritten) release();
        onWritten(isWritten);
      },
    });
  }

  skipRecord(place: number): void {
    this.output.drop(place);
    const { fingerprint, unrecorded } = this.resumption?.targets.get(place)?.outcome ?? {};
    this.compare?.restore(place, fingerprint, unrecorded?.rowsLost === true);
  }

  /** Waits out a journal that is down. Only the job's owner can record the write of its reduce, and so send it. */
  private async recordWrite(attempt: WriteAttempt, context: AcquireContext): Promise<void> {
    for (;;) {
      context.interrupt.throwIfTriggered();
      await this.whenMayStart(context);
      const rows = await this.parts.database
        .write(RECORD_WRITE, [this.id, this.epoch, JSON.stringify(attempt)])
        .catch((error: unknown) => this.writeFailed(error));
      if (rows?.length) return;
      if (rows) this.lose();
      await sleep(RECORD_RETRY_MS);
    }
  }

  /** These attempts do not wait for their runs' turns, since the runs before them may be waiting for their slots. */
  private endLostAttempts({ targets }: Resumption): Promise<unknown>[] {
    return [...targets]
      .filter(([, { attempt, outcome }]) => attempt && !outcome)
      .map(([place]) => this.fanOut.runs[place]!)
      .map((run) => (run.plan.tracker as JournalTracker).endLostAttempt(run));
  }

  private leaveIfIdle(): void {
    if (this.uninterruptible > 0) return;
    this.isHandingOver = false;
    this.handOver();
    this.wakeWaiters();
  }

  private readonly wakeWaiters = (): void => {
    if (!this.mayStart) return;
    for (const wake of this.waiters) wake();
    this.slots?.resume();
  };

  private async runToEnd(): Promise<void> {
    const { fanOut, writer, output } = this;
    const { database, replica } = this.parts;
    const stops = [replica.beaten.listen(this.wakeWaiters), writer.recovered.listen(this.wakeWaiters)];
    try {
      await fanOut.done;
      if (!this.isLeaving) {
        const { extras, reduced } = output;
        const targets = JobTargets.ofRuns(fanOut.runs);
        const end = { status: finalStatusOf(fanOut), durationMs: fanOut.durationMs!, targets, extras };
        return await writer.flush({ ...end, reduced });
      }
      await writer.flush();
      // If this fails, the job is taken over once the replica has left or gone silent.
      if (!this.isLost)
        await database
          .write(RELEASE, [this.id, this.epoch, replica.channel, REPLICAS_CHANGED])
          .catch(() => undefined);
    } catch (error) {
      fanOut.internalError(error);
    } finally {
      for (const stop of stops) stop();
      writer.close();
      this.slots?.close();
      this.notices.finish();
      output.close();
    }
  }
}

function keptBytesOf(targets: Iterable<StoredTarget>): KeptBytes {
  const kept = { rows: 0, recordings: 0 };
  for (const { outcome } of targets) {
    kept.rows = Math.max(kept.rows, outcome?.kept[0] ?? 0);
    kept.recordings = Math.max(kept.recordings, outcome?.kept[1] ?? 0);
  }
  return kept;
}
