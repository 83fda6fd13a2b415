import { SqlError, SqlState } from '../errors.js';
import type { NoticeLog } from '../notices/logger.js';
import { newAcquireContext } from '../pool/acquire-context.js';
import { Semaphore } from '../pool/semaphore.js';
import type { Caller } from './caller.js';
import { roundMs, Stop, type FanOutStatus, type Outcome } from './outcome.js';
import type { AnswerOutput, RowProducer, TargetOutput } from './output/output.js';
import type { TargetPlan } from './plan/target-plan.js';
import type { QueryRequest } from './request.js';
import { PoolSource, type BackendSource } from './run/backend-source.js';
import { StartGate } from './run/start-gate.js';
import { HUGE_RUNS, StartWindow } from './run/start-window.js';
import { TargetRun, type RunContext } from './run/target-run.js';
import { forEachInSlices } from './targets/slices.js';
import type { Target } from './targets/target.js';
import { WaitSet } from './wait-set.js';

/** A fan-out starts this many of its targets in each turn of the event loop. */
const STARTS_PER_TURN = 64;

/** A fan-out this small starts at once, without waiting for a turn. */
const FEW_TARGETS = 8;

/** Lets one large fan-out start targets in each turn of the event loop. All gateways of a process share it. */
const startTurn = new Semaphore(1);

const startRun = (run: TargetRun): void => void run.start();

/** One stage of a fan-out, such as running the targets, `reduce` or `compare`. The stages run one after another. */
export interface Phase {
  /** Lets the phase see a target's rows and outcome on their way to `next`. It is called once for each target, in order. */
  intercept?(producer: RowProducer, next: TargetOutput): TargetOutput;
  /** Resolves to whether the phase gave all that was asked of it. If it did not, the fan-out is not `ok`. */
  run(fanOut: FanOut): Promise<boolean>;
  /** Set by a phase that runs the targets in stages: the places of each stage's targets. */
  readonly waves?: readonly number[][];
  /** Fields for the fan-out's audit line. */
  readonly audit?: object;
}

/** The phase that runs every target at once, within the limits. */
export const RUN_ALL_TARGETS: Phase = { run: (fanOut) => fanOut.runTargets(fanOut.runs) };

export interface FanOutOptions {
  id: string;
  caller: Caller;
  request: QueryRequest;
  plans: TargetPlan[];
  phases: Phase[];
  output: AnswerOutput;
  noticeLog: NoticeLog;
  /** The fan-out is a job, so no caller is waiting for it. */
  background: boolean;
  /** For a job of the journal: when its targets may start, and after a takeover, how long ago it was accepted. */
  journaling: { opened: Promise<void>; resumed: { ageMs: number } | undefined } | undefined;
  /** The limit of the request's named queue. */
  queue: Semaphore | undefined;
  /** Gives each target the backend of the request's session. Without it, backends come from the pools. */
  sourceOf: ((target: Target) => BackendSource) | undefined;
  /** Called once for each target, when it gets a backend or ends without one. */
  onDequeued: () => void;
  onInternalError: (error: unknown, queryId: string) => void;
}

/** One request's SQL on all its targets. A query and a job differ only in who keeps the output. */
export class FanOut {
  readonly id: string;
  readonly caller: Caller;
  readonly request: QueryRequest;
  readonly phases: readonly Phase[];
  readonly background: boolean;
  readonly startedAt: number;
  /** The limit of the request's named queue in this process. */
  readonly queue: Semaphore | undefined;
  /** One run for each target, in the order of the request. */
  readonly runs: readonly TargetRun[];
  readonly waitSet: WaitSet<TargetRun>;
  /** Resolves when the last phase has ended. Never rejects. */
  readonly done: Promise<void>;
  /** Set when the fan-out is done. */
  durationMs: number | undefined;
  /** Why the fan-out was stopped as a whole, if it was. */
  stopped: Stop | undefined;
  /** The fan-out is a job that another replica is to finish, so its end is not the job's. */
  isAbandoned = false;

  private readonly runContext: RunContext;
  private readonly pools = new PoolSource();
  private readonly gate = new StartGate({
    // The last go first, so that the slots that the first give up are not handed to them.
    withdraw: () => this.runs.toReversed().forEach((run) => run.withdraw()),
    requeue: () =>
      void this.inTurns(
        this.runs.filter(({ isWithdrawn }) => isWithdrawn),
        (run) => run.requeue(),
      ),
  });
  /** Set for a fan-out that is too large to open and to queue all its runs at once. */
  private readonly window: StartWindow | undefined;
  private readonly extraRuns: TargetRun[] = [];
  private started = 0;
  private succeeded = 0;
  private phasesSucceeded = true;
  private skipping = false;

  constructor(options: FanOutOptions) {
    const { id, caller, request, plans, phases, output, background, queue, journaling } = options;
    const ageMs = journaling?.resumed?.ageMs ?? 0;
    this.id = id;
    this.startedAt = performance.now() - ageMs;
    this.caller = caller;
    this.request = request;
    this.phases = phases;
    this.background = background;
    this.queue = queue;
    this.waitSet = new WaitSet(plans.length);
    if (plans.length > HUGE_RUNS)
      this.window = new StartWindow(STARTS_PER_TURN, (runs) => this.inTurns(runs, startRun, 0));

    const { concurrency = Infinity } = request;
    this.runContext = {
      queryId: id,
      caller,
      background,
      startedAt: this.startedAt,
      limits: [
        ...(concurrency < plans.length ? [new Semaphore(concurrency)] : []),
        // In a job of the journal, each target's tracker takes this slot.
        ...(queue && !journaling ? [queue] : []),
      ],
      gate: this.gate,
      runCount: plans.length,
      noticeLog: options.noticeLog,
      dequeued: (run) => {
        options.onDequeued();
        this.window?.dequeued(run);
      },
      finished: (run) => this.finished(run),
      internalError: (error) => options.onInternalError(error, id),
    };
    output.begin?.({
      id,
      targets: plans.map(({ target }) => target.name),
      readOnly: request.readOnly === true,
      waves: phases[0]!.waves?.map((wave) => wave.map((place) => plans[place]!.target.name)),
      control: {
        pause: () => this.gate.pause(),
        resume: () => this.gate.resume(),
        cancel: (why) => this.cancel(why),
      },
    });
    const openOutput = (producer: RowProducer): TargetOutput =>
      phases.reduce((next, phase) => phase.intercept?.(producer, next) ?? next, output.open(producer));
    this.runs = plans.map((plan, index) => {
      const source = options.sourceOf?.(plan.target) ?? this.pools;
      return new TargetRun(index, plan, source, openOutput, this.runContext);
    });
    if (!this.window) for (const run of this.runs) run.open();
    this.done = this.runPhases(ageMs, journaling?.opened);
  }

  /** The status of a fan-out that is done. */
  get status(): FanOutStatus {
    const whole = this.succeeded === this.runs.length && this.phasesSucceeded;
    return whole ? 'ok' : this.succeeded === 0 ? 'error' : 'partial';
  }

  /** The targets' runs, and those that phases have added. */
  get allRuns(): TargetRun[] {
    return this.runs.concat(this.extraRuns);
  }

  /** Starts no more targets, and cancels the running ones on their servers. */
  cancel(why: string): void {
    this.stopAll('canceled', why);
  }

  /** Stops the targets that have been sent nothing, as `onError: stop` asks. */
  skipUnsent(failed: TargetRun): void {
    if (this.skipping) return;
    this.skipping = true;
    const why = `not started, because ${failed.target.name} failed and onError is "stop"`;
    const stop = new Stop('skipped', new SqlError(SqlState.notStarted, why));
    for (const run of this.runs) if (!run.sent) run.stop(stop);
  }

  internalError(error: unknown): void {
    this.runContext.internalError(error);
  }

  /**
   * Runs some of the targets, and resolves to whether all so far are `ok`. A phase must pass every run exactly once.
   * To skip a run, stop it and pass it all the same.
   */
  async runTargets(runs: readonly TargetRun[]): Promise<boolean> {
    if (this.window) void this.window.start(runs, this.runContext.limits.concat(this.queue ?? []));
    else void this.inTurns(runs, startRun);
    await this.waitSet.whenFinished((this.started += runs.length));
    this.pools.resets.finish();
    return this.succeeded === this.started;
  }

  /** For phases: runs SQL that is no target's, outside the request's limits. It is stopped with the fan-out. */
  async runExtra(
    plan: TargetPlan,
    source: BackendSource,
    openOutput: (producer: RowProducer) => TargetOutput,
  ): Promise<Outcome> {
    const alone = { startedAt: performance.now(), limits: [], runCount: 1, dequeued() {}, finished() {} };
    const run = new TargetRun(0, plan, source, openOutput, { ...this.runContext, ...alone, gate: undefined });
    run.open();
    this.extraRuns.push(run);
    if (this.stopped) run.stop(this.stopped);
    await run.start();
    return run.outcome!;
  }

  private async runPhases(ageMs: number, opened: Promise<void> | undefined): Promise<void> {
    const { timeoutMs } = this.request;
    const timeOut = (): void => this.stopAll('timeout', `timeoutMs (${timeoutMs} ms) ran out`);
    const deadline = timeoutMs === undefined ? undefined : setTimeout(timeOut, timeoutMs - ageMs);
    if (ageMs > (timeoutMs ?? Infinity)) timeOut();
    try {
      // A run may send its SQL as it starts, so even without `opened` the fan-out's maker first gets to finish.
      await opened;
      if (this.window) await forEachInSlices(this.runs, (run) => run.open());
      for (const phase of this.phases) if (!(await phase.run(this))) this.phasesSucceeded = false;
    } catch (error) {
      this.phasesSucceeded = false;
      this.internalError(error);
    }
    clearTimeout(deadline);
    this.durationMs = roundMs(performance.now() - this.startedAt);
  }

  /**
   * Starts a slice of the runs in each turn of the event loop, one fan-out at a time. Answers are read between slices,
   * so a huge fan-out holds up no one, and a crowd of callers reuses a few warm backends instead of waking them all.
   */
  private async inTurns(
    runs: readonly TargetRun[],
    start: (run: TargetRun) => void,
    few = FEW_TARGETS,
  ): Promise<void> {
    const scheduling = { priority: this.request.priority, background: this.background };
    for (let first = 0; first < runs.length; first += STARTS_PER_TURN) {
      if (runs.length > few)
        setImmediate(
          startTurn.hasRoom ? startTurn.take() : await startTurn.acquire(newAcquireContext(this, scheduling)),
        );
      for (const run of runs.slice(first, first + STARTS_PER_TURN)) start(run);
    }
  }

  private finished(run: TargetRun): void {
    if (run.status === 'ok') this.succeeded++;
    else if (this.request.onError === 'stop') this.skipUnsent(run);
    this.waitSet.finish(run);
  }

  private stopAll(status: 'timeout' | 'canceled', why: string): void {
    if (this.durationMs !== undefined || this.stopped) return;
    const stop = (this.stopped = new Stop(status, new SqlError(SqlState.queryCanceled, why)));
    for (const run of this.allRuns) run.stop(stop);
  }
}
