import { SqlError, SqlState } from '../errors.js';
import type { NoticePipeline } from '../notices/pipeline.js';
import { Postponement } from '../pool/postponement.js';
import { Slots } from '../pool/slots.js';
import type { Task } from './assign.js';
import type { Caller } from './caller.js';
import { roundMs, Stop, type FanOutStatus } from './outcome.js';
import type { FanOutput, Reduction } from './output/output.js';
import type { QueryRequest } from './request.js';
import { TargetRun, type RunContext } from './run/target-run.js';
import { startInTurns } from './start-turns.js';
import { WaitSet } from './wait-set.js';

export interface FanOutOptions {
  id: string;
  caller: Caller;
  request: QueryRequest;
  tasks: Task[];
  output: FanOutput;
  pipeline: NoticePipeline;
  /** No caller is waiting on it: it is a job. */
  background: boolean;
  /** The named queue's limit. */
  queue: Slots | undefined;
  dequeued: () => void;
  onInternalError: (error: unknown, queryId: string) => void;
}

/** One request's SQL on all its targets. A query and a job differ only in who keeps the output. */
export class FanOut implements RunContext {
  readonly id: string;
  readonly caller: Caller;
  readonly request: QueryRequest;
  readonly pipeline: NoticePipeline;
  readonly background: boolean;
  readonly dequeued: () => void;
  readonly startedAt = performance.now();
  readonly gates: Slots[] = [];
  readonly resets = new Postponement();
  /** In the order of the request's targets. */
  readonly runs: TargetRun[];
  readonly waitSet: WaitSet<TargetRun>;
  /** Resolves when every target has finished and the output has concluded. Never rejects. */
  readonly done: Promise<void>;
  /** Set when it is done. */
  durationMs: number | undefined;
  /** Why it was stopped as a whole, if it was. */
  stopped: Stop | undefined;
  /** How its `reduce` ended, once it has. */
  reduction: Reduction | undefined;

  private readonly output: FanOutput;
  private readonly onInternalError: FanOutOptions['onInternalError'];
  private succeeded = 0;
  private concluded = true;
  private skipping = false;

  constructor(options: FanOutOptions) {
    const { id, request, tasks, output, queue } = options;
    this.id = id;
    this.request = request;
    this.output = output;
    this.caller = options.caller;
    this.pipeline = options.pipeline;
    this.background = options.background;
    this.dequeued = options.dequeued;
    this.onInternalError = options.onInternalError;
    const { concurrency = Infinity } = request;
    if (concurrency < tasks.length) this.gates.push(new Slots(concurrency));
    if (queue) this.gates.push(queue);
    this.waitSet = new WaitSet(tasks.length);
    output.begin?.({
      id,
      targets: tasks.map(({ target }) => target.name),
      readOnly: request.readOnly === true,
    });
    this.runs = tasks.map((task, index) => new TargetRun(index, task, output, this));
    this.done = this.runAll();
  }

  /** Of a fan-out that is done. One whose `reduce` gave no whole answer is never `ok`. */
  get status(): FanOutStatus {
    const whole = this.succeeded === this.runs.length && this.concluded && (this.reduction?.whole ?? true);
    return whole ? 'ok' : this.succeeded === 0 ? 'error' : 'partial';
  }

  /** Starts no more targets, and cancels the running ones on their servers. */
  cancel(why: string): void {
    this.stopAll('canceled', why);
  }

  finished(run: TargetRun): void {
    if (run.status === 'ok') this.succeeded++;
    else if (this.request.onError === 'stop') this.skipUnsent(run);
    this.waitSet.finish(run);
  }

  internalError(error: unknown): void {
    this.onInternalError(error, this.id);
  }

  private async runAll(): Promise<void> {
    const { timeoutMs } = this.request;
    const timeOut = (): void => this.stopAll('timeout', `timeoutMs (${timeoutMs} ms) ran out`);
    const deadline = timeoutMs === undefined ? undefined : setTimeout(timeOut, timeoutMs);
    void startInTurns(this.runs, this, { priority: this.request.priority, background: this.background });
    await this.waitSet.allFinished;
    try {
      this.resets.end();
      if (this.output.conclude) this.reduction = await this.output.conclude(this);
    } catch (error) {
      this.concluded = false;
      this.internalError(error);
    }
    clearTimeout(deadline);
    this.durationMs = roundMs(performance.now() - this.startedAt);
  }

  private stopAll(status: 'timeout' | 'canceled', why: string): void {
    if (this.durationMs !== undefined || this.stopped) return;
    const stop = (this.stopped = new Stop(status, new SqlError(SqlState.queryCanceled, why)));
    for (const run of this.runs) run.stop(stop);
    this.output.stop?.(stop);
  }

  private skipUnsent(failed: TargetRun): void {
    if (this.skipping) return;
    this.skipping = true;
    const why = `not started, because ${failed.target.name} failed and onError is "stop"`;
    const stop = new Stop('skipped', new SqlError(SqlState.notStarted, why));
    for (const run of this.runs) if (!run.sent) run.stop(stop);
  }
}
