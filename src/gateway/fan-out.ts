import { SqlError, SqlState } from '../errors.js';
import type { NoticePipeline } from '../notices/pipeline.js';
import { Slots } from '../pool/slots.js';
import type { Task } from './assign.js';
import { roundMs, Stop, type FanOutStatus } from './outcome.js';
import type { FanOutput } from './output/output.js';
import type { QueryRequest } from './request.js';
import { TargetRun, type RunContext } from './run/target-run.js';
import { WaitSet } from './wait-set.js';

/** Targets started in one turn of the event loop, so that a huge fan-out does not hold up other callers. */
const STARTS_PER_TURN = 200;

export interface FanOutOptions {
  id: string;
  request: QueryRequest;
  tasks: Task[];
  output: FanOutput;
  pipeline: NoticePipeline;
}

/** One request's SQL on all its targets. */
export class FanOut implements RunContext {
  readonly id: string;
  readonly request: QueryRequest;
  readonly pipeline: NoticePipeline;
  readonly startedAt = performance.now();
  readonly gates: Slots[] = [];
  /** In the order of the request's targets. */
  readonly runs: TargetRun[];
  readonly waitSet: WaitSet<TargetRun>;
  /** Set when the last target finishes. */
  durationMs = 0;

  private succeeded = 0;
  private skipping = false;
  private readonly deadline: NodeJS.Timeout | undefined;

  constructor({ id, request, tasks, output, pipeline }: FanOutOptions) {
    this.id = id;
    this.request = request;
    this.pipeline = pipeline;
    const { concurrency = Infinity, timeoutMs } = request;
    if (concurrency < tasks.length) this.gates.push(new Slots(concurrency));
    this.waitSet = new WaitSet(tasks.length);
    output.begin?.(
      id,
      tasks.map(({ target }) => target.name),
    );
    this.runs = tasks.map(({ target, work }) => new TargetRun(target, work, output, this));
    if (timeoutMs !== undefined) {
      this.deadline = setTimeout(
        () => this.stopAll('timeout', `timeoutMs (${timeoutMs} ms) ran out`),
        timeoutMs,
      );
    }
    this.startFrom(0);
  }

  /** Of a fan-out that has finished. */
  get status(): FanOutStatus {
    return this.succeeded === this.runs.length ? 'ok' : this.succeeded === 0 ? 'error' : 'partial';
  }

  /** Starts no more targets, and cancels the running ones on their servers. */
  cancel(why: string): void {
    this.stopAll('canceled', why);
  }

  finished(run: TargetRun): void {
    if (run.status === 'ok') this.succeeded++;
    else if (this.request.onError === 'stop') this.skipUnsent(run);
    if (this.waitSet.finished.length + 1 === this.runs.length) {
      clearTimeout(this.deadline);
      this.durationMs = roundMs(performance.now() - this.startedAt);
    }
    this.waitSet.finish(run);
  }

  private startFrom(first: number): void {
    const next = first + STARTS_PER_TURN;
    for (const run of this.runs.slice(first, next)) void run.start();
    if (next < this.runs.length) setImmediate(() => this.startFrom(next));
  }

  private stopAll(status: 'timeout' | 'canceled', why: string): void {
    if (this.waitSet.done) return;
    const stop = new Stop(status, new SqlError(SqlState.queryCanceled, why));
    for (const run of this.runs) run.stop(stop);
  }

  private skipUnsent(failed: TargetRun): void {
    if (this.skipping) return;
    this.skipping = true;
    const why = `not started, because ${failed.target.name} failed and onError is "stop"`;
    const stop = new Stop('skipped', new SqlError(SqlState.notStarted, why));
    for (const run of this.runs) if (!run.sent) run.stop(stop);
  }
}
