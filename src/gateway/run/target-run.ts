import { performance } from 'node:perf_hooks';
import { SqlError, SqlState, toSqlError } from '../../errors.js';
import type { NoticeLogger, NoticeLog } from '../../notices/logger.js';
import {
  Interrupt,
  interruptible,
  newAcquireContext,
  type AcquireContext,
} from '../../pool/acquire-context.js';
import { pinsInTheWay } from '../../pool/pins.js';
import type { Lease } from '../../pool/pool.js';
import type { Release, Semaphore } from '../../pool/semaphore.js';
import type { Caller } from '../caller.js';
import {
  roundMs,
  Stop,
  type Outcome,
  type OutcomeDetails,
  type TargetProgress,
  type Verdict,
} from '../outcome.js';
import type { RowProducer, TargetOutput } from '../output/output.js';
import type { TargetPlan } from '../plan/target-plan.js';
import { alwaysRollsBack } from '../request.js';
import type { Target } from '../targets/target.js';
import type { BackendSource } from './backend-source.js';
import { Execution, type ExecutionOwner } from './execution.js';
import type { StartGate } from './start-gate.js';
import type { TargetTracker } from './tracker.js';
import { fitError, judge, withoutResult, type Facts } from './verdict.js';

const PAUSED_HINT = 'An admin has paused this connection.';

/** Takes a run out of the queues without ending it. It never becomes a verdict. */
const WITHDRAWAL = new Stop(
  'skipped',
  new SqlError(SqlState.notStarted, 'withdrawn until the reader goes on'),
);

/** What a run knows of its fan-out, and tells it. */
export interface RunContext {
  readonly queryId: string;
  readonly caller: Caller;
  readonly background: boolean;
  readonly startedAt: number;
  /** The limits that a run must pass before it asks for a backend. */
  readonly limits: readonly Semaphore[];
  /** Holds the run back while the fan-out's output is jammed. */
  readonly gate: StartGate | undefined;
  /** The number of the fan-out's runs. The more there are, the shorter each one's error is cut. */
  readonly runCount: number;
  readonly noticeLog: NoticeLog;
  /** Called once for each run, when it gets a backend or ends without one. */
  dequeued(run: TargetRun): void;
  finished(run: TargetRun): void;
  /** Logs an exception that is a bug in pgfan. */
  internalError(error: unknown): void;
}

/** One target's way through a fan-out: it queues, acquires a backend, executes its plan, and reports. */
export class TargetRun implements RowProducer, ExecutionOwner {
  readonly target: Target;
  outcome: Outcome | undefined;
  details: OutcomeDetails | undefined;

  private openedOutput: TargetOutput | undefined;
  private madeContext: AcquireContext<Stop> | undefined;
  private execution: Execution | undefined;
  private wasSent = false;
  private pid: number | undefined;
  private acquiredAt: number | undefined;
  private stopped: Stop | undefined;
  private isStarted = false;
  private awaitsDecision = false;
  /** Set while the run is withdrawn: lets it queue again. */
  private wake: (() => void) | undefined;

  constructor(
    /** The run's place among the fan-out's targets. */
    readonly index: number,
    readonly plan: TargetPlan,
    readonly source: BackendSource,
    private readonly openOutput: (producer: RowProducer) => TargetOutput,
    private readonly fanOut: RunContext,
  ) {
    this.target = plan.target;
  }

  get output(): TargetOutput {
    return this.openedOutput!;
  }

  /** Made at first use, so that a run costs little until it starts. */
  get context(): AcquireContext<Stop> {
    const { fanOut, plan } = this;
    return (this.madeContext ??= newAcquireContext(
      fanOut,
      { priority: plan.request.priority, background: fanOut.background },
      fanOut.startedAt,
    ));
  }

  get queryId(): string {
    return this.fanOut.queryId;
  }

  get status(): TargetProgress {
    return this.outcome?.verdict.status ?? (this.acquiredAt === undefined ? 'queued' : 'running');
  }

  /** The server process that the run is using, and for how long it has. Undefined while it has none. */
  get running(): { pid: number; runMs: number } | undefined {
    if (this.outcome || this.awaitsDecision || this.acquiredAt === undefined) return undefined;
    return { pid: this.pid!, runMs: roundMs(performance.now() - this.acquiredAt) };
  }

  get sent(): boolean {
    return this.execution?.sent ?? this.wasSent;
  }

  get isWithdrawn(): boolean {
    return this.wake !== undefined;
  }

  /** Opens the run's output. Call it once, before `start`. */
  open(): void {
    this.openedOutput = this.openOutput(this);
  }

  /** Resolves when the run has its outcome. Never rejects. */
  start(): Promise<void> {
    this.isStarted = true;
    if (this.stopped) this.context.interrupt.trigger(this.stopped);
    else if (this.fanOut.gate?.state === 'withdrawn')
      return new Promise<void>((wake) => (this.wake = wake)).then(() => this.start());
    return this.attempt();
  }

  stop(stop: Stop): void {
    this.stopped ??= stop;
    if (!this.isStarted || this.outcome) return;
    this.logIfThrows(() => this.context.interrupt.trigger(stop));
    this.requeue();
  }

  /** Makes a run that has not begun give up its slots and its place in the queues, until `requeue` or `stop`. */
  withdraw(): void {
    if (this.isStarted && this.status === 'queued' && !this.wake)
      this.logIfThrows(() => this.context.interrupt.trigger(WITHDRAWAL));
  }

  requeue(): void {
    this.wake?.();
    this.wake = undefined;
  }

  pause(): void {
    this.execution?.flow.set('slowReader', true);
  }

  resume(): void {
    this.execution?.flow.set('slowReader', false);
  }

  overflow(error: SqlError): void {
    this.execution?.abortOnOverflow(error);
  }

  openNoticeLogger(): NoticeLogger {
    const { noticeLog, queryId, caller } = this.fanOut;
    const { request, notices } = this.plan;
    return noticeLog.open({
      target: this.target.name,
      queryId,
      label: request.label,
      owner: caller.name,
      log: notices.log,
      verbosity: notices.logVerbosity,
    });
  }

  /** Finishes the run, or starts it anew if it is withdrawn. */
  private async attempt(): Promise<void> {
    const slots: Release[] = [];
    let verdict: Verdict | undefined;
    try {
      const { tracker } = this.plan;
      const { limits } = this.fanOut;
      // A target that was running at a takeover still may be, so it keeps its slots.
      if (tracker?.wasRunning) for (const limit of limits) slots.push(limit.take());
      if (tracker) verdict = await tracker.recover(this);
      if (!verdict && slots.length === 0)
        for (const limit of limits) slots.push(await limit.acquire(this.context));
      if (tracker) verdict ??= await this.executeUntilSettled(tracker);
      // Another backend would lack the transaction or the state that the source keeps.
      for (let mayRetry = !this.source.transaction; !verdict; mayRetry = false) {
        const lease = this.source.acquire(this.context, this.plan);
        const facts = await this.execute(lease instanceof Promise ? await lease : lease);
        // A backend that died before it could run any of the SQL is the one case that pgfan retries itself.
        if (!(mayRetry && facts.lost && !facts.sent && !facts.stop)) verdict = judge(facts);
      }
    } catch (reason) {
      if (reason !== WITHDRAWAL) verdict = this.verdictOf(reason);
    }
    verdict &&= this.plan.tracker?.amend(this, verdict) ?? verdict;
    const decided = verdict && this.plan.participant?.vote(verdict);
    if (verdict && !decided) this.finish(verdict);
    // The slots are freed last, so that `onError: stop` has acted before the next target starts.
    for (const release of slots) release();
    this.plan.tracker?.releaseSlot();
    if (decided) {
      this.awaitsDecision = true;
      this.finish(await decided);
    }
    if (verdict) return;
    this.context.interrupt = new Interrupt();
    return this.start();
  }

  /** A job in the journal runs a target again if it is known that nothing of the last attempt was kept. */
  private async executeUntilSettled(tracker: TargetTracker): Promise<Verdict> {
    for (;;) {
      await tracker.whenMayStart(this);
      const facts = await this.execute(await this.source.acquire(this.context, this.plan));
      const verdict = await tracker.settle(this, facts);
      if (verdict) return verdict;
      this.wasSent = false;
      this.details = undefined;
      this.output.restart?.();
    }
  }

  /** Releases the lease, whatever happens. */
  private async execute(lease: Lease): Promise<Facts> {
    const { fanOut, output } = this;
    const { backend, login } = lease.pooled;
    try {
      const isFirst = this.acquiredAt === undefined;
      while (isFirst && fanOut.gate?.opened) await interruptible(this.context, fanOut.gate.opened);
      this.context.interrupt.throwIfTriggered();
      this.acquiredAt = performance.now();
      this.pid = login.pid;
      if (isFirst) {
        fanOut.dequeued(this);
        output.running?.();
      }
      this.execution = new Execution(this, lease);
      return await this.execution.run();
    } catch (error) {
      // An execution that threw may have left anything under way on its backend.
      if (this.execution) backend.destroy(toSqlError(error));
      throw error;
    } finally {
      const { execution } = this;
      this.wasSent = this.sent;
      this.execution = undefined;
      if (execution) this.logIfThrows(() => output.settle?.());
      try {
        const release = (): Promise<void> | void =>
          this.source.release(lease, execution?.leftovers ?? {}, this.plan);
        const releasing = this.plan.tracker?.keepsLease(lease, release) ? undefined : release();
        if (releasing) await releasing;
      } catch (error) {
        fanOut.internalError(error);
        backend.destroy(toSqlError(error));
      }
    }
  }

  /** The verdict for a run that ended with no facts to judge. */
  private verdictOf(reason: unknown): Verdict {
    const { sent } = this;
    if (!(reason instanceof Stop || reason instanceof SqlError)) this.fanOut.internalError(reason);
    const { status, error } =
      reason instanceof Stop ? reason : { status: 'error' as const, error: toSqlError(reason) };
    const safeToRetry = !sent || alwaysRollsBack(this.plan.request) || this.plan.participant !== undefined;
    const hint = status === 'timeout' && !sent ? waitHint(this.target) : undefined;
    if (hint) return { status, sent, safeToRetry, error: error.with({ hint }) };
    return { status: safeToRetry ? status : 'unknown', sent, safeToRetry, error };
  }

  private finish(verdict: Verdict): void {
    const { fanOut, output } = this;
    const { connectMs } = this.context;
    if (this.acquiredAt === undefined) fanOut.dequeued(this);
    if (verdict.status !== 'ok') verdict.error = fitError(verdict.error, fanOut.runCount);
    const now = performance.now();
    const acquiredAt = this.acquiredAt ?? now;
    const timing = {
      queueMs: roundMs(Math.max(0, acquiredAt - fanOut.startedAt - connectMs)),
      connectMs: roundMs(connectMs),
      runMs: roundMs(now - acquiredAt),
    };
    const { pid, source, details } = this;
    this.outcome = { verdict, pid, timing, transaction: source.transaction, details };
    try {
      output.finish(this.outcome);
    } catch (error) {
      fanOut.internalError(error);
      const outcome = (this.outcome = { ...this.outcome, verdict: withoutResult(verdict, error) });
      this.logIfThrows(() => output.finish(outcome));
    }
    if (this.plan.tracker) this.logIfThrows(() => this.plan.tracker!.finished(this.outcome!));
    this.logIfThrows(() => fanOut.finished(this));
  }

  /** Runs a step whose exception must change no verdict, and keep no later step from running. */
  private logIfThrows(step: () => void): void {
    try {
      step();
    } catch (error) {
      this.fanOut.internalError(error);
    }
  }
}

/** Why a target may have had no backend to give. */
function waitHint({ paused, pool, config }: Target): string | undefined {
  if (paused) return PAUSED_HINT;
  const pins = pool.hasRoom ? undefined : pinsInTheWay(pool, config.pool);
  return pins && `The pooler's ${pins.cause}. ${pins.hint}`;
}
