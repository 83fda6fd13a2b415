import { SqlError, toSqlError } from '../../errors.js';
import type { NoticePipeline } from '../../notices/pipeline.js';
import { newClaim } from '../../pool/claim.js';
import type { Postponement } from '../../pool/postponement.js';
import type { Release, Slots } from '../../pool/slots.js';
import type { Task } from '../assign.js';
import type { Caller } from '../caller.js';
import { roundMs, Stop, type Outcome, type Progress, type Verdict } from '../outcome.js';
import type { FanOutput, Producer } from '../output/output.js';
import { alwaysRollsBack, type QueryRequest } from '../request.js';
import type { Target } from '../targets/target.js';
import { borrowFromPool, type Loan } from './backend-source.js';
import { Execution, type Assignment } from './execution.js';
import { fitError } from './error-size.js';
import { judge, type Facts } from './verdict.js';

/** What the targets of one fan-out share. */
export interface RunContext {
  readonly id: string;
  readonly caller: Caller;
  readonly request: QueryRequest;
  readonly background: boolean;
  readonly startedAt: number;
  /** Limits to pass before asking for a backend. */
  readonly gates: readonly Slots[];
  readonly pipeline: NoticePipeline;
  readonly resets: Postponement;
  /** Only their number counts here: they share the room for errors. */
  readonly runs: readonly unknown[];
  /** Called once for each target, when it gets a backend or ends without one. */
  dequeued(): void;
  finished(run: TargetRun): void;
  /** Logs an exception that is a bug in pgfan. */
  internalError(error: unknown): void;
}

/** One target's way through a fan-out: it queues, borrows a backend, runs, and reports. */
export class TargetRun implements Producer {
  readonly target: Target;
  outcome: Outcome | undefined;

  private readonly assignment: Assignment;
  private execution: Execution | undefined;
  private wasSent = false;
  private pid: number | undefined;
  private borrowedAt: number | undefined;

  constructor(
    /** Its place among the fan-out's targets. */
    readonly index: number,
    { target, work, notices, source }: Task,
    output: FanOutput,
    private readonly context: RunContext,
  ) {
    const { id, request, caller, background } = context;
    this.target = target;
    this.assignment = {
      id,
      target,
      request,
      work,
      notices,
      source,
      output: output.open(this),
      claim: newClaim(context, { priority: request.priority, background }, context.startedAt),
      openTap: () =>
        context.pipeline.open({
          target: target.name,
          queryId: id,
          label: request.label,
          owner: caller.name,
          log: notices.log,
          verbosity: notices.logVerbosity,
        }),
    };
  }

  get status(): Progress {
    return this.outcome?.verdict.status ?? (this.borrowedAt === undefined ? 'queued' : 'running');
  }

  get sent(): boolean {
    return this.execution?.sent ?? this.wasSent;
  }

  /** Never rejects. */
  async start(): Promise<void> {
    const slots: Release[] = [];
    let verdict: Verdict;
    try {
      for (const gate of this.context.gates) slots.push(await gate.acquire(this.assignment.claim));
      verdict = await this.borrowAndRun();
    } catch (reason) {
      verdict = this.verdictOf(reason);
    }
    this.finish(verdict);
    // Only now, so that `onError: stop` has acted before the next target starts.
    for (const release of slots) release();
  }

  stop(stop: Stop): void {
    this.guard(() => this.assignment.claim.interrupt.trigger(stop));
  }

  pause(): void {
    this.execution?.flow.set('slowReader', true);
  }

  resume(): void {
    this.execution?.flow.set('slowReader', false);
  }

  overflow(error: SqlError): void {
    this.execution?.dropRows(error);
  }

  private async borrowAndRun(): Promise<Verdict> {
    const { assignment } = this;
    const { claim, source, request } = assignment;
    for (let mayRetry = !source; ; mayRetry = false) {
      const loan = await (source
        ? source.borrow(claim, request)
        : borrowFromPool(this.target, claim, request, this.context.resets));
      const facts = await this.runOn(loan);
      // A backend that died before any of the SQL was written is the one case that pgfan retries itself.
      if (!(mayRetry && facts.lost && !facts.sent && !facts.stop)) return judge(facts);
    }
  }

  /** Gives the loan back, whatever happens. */
  private async runOn(loan: Loan): Promise<Facts> {
    const { assignment, context } = this;
    const { backend } = loan.pooled;
    try {
      assignment.claim.interrupt.throwIfTriggered();
      const isFirst = this.borrowedAt === undefined;
      this.borrowedAt = performance.now();
      this.pid = loan.pooled.login.pid;
      if (isFirst) {
        context.dequeued();
        assignment.output.running?.();
      }
      this.execution = new Execution(assignment, loan.pooled);
      return await this.execution.run();
    } catch (error) {
      // No one knows what an execution that threw has left under way.
      if (this.execution) backend.destroy(toSqlError(error));
      throw error;
    } finally {
      const { execution } = this;
      this.wasSent = this.sent;
      this.execution = undefined;
      if (execution) this.guard(() => assignment.output.settle?.());
      try {
        const tidying = loan.giveBack(execution);
        if (tidying) await tidying;
      } catch (error) {
        context.internalError(error);
        backend.destroy(toSqlError(error));
      }
    }
  }

  /** For a run that ended with no facts to judge. */
  private verdictOf(reason: unknown): Verdict {
    const { sent } = this;
    if (!(reason instanceof Stop || reason instanceof SqlError)) this.context.internalError(reason);
    const { status, error } =
      reason instanceof Stop ? reason : { status: 'error' as const, error: toSqlError(reason) };
    const safeToRetry = !sent || alwaysRollsBack(this.assignment.request);
    return { status: safeToRetry ? status : 'unknown', sent, safeToRetry, error };
  }

  private finish(verdict: Verdict): void {
    const { claim, source, output } = this.assignment;
    if (this.borrowedAt === undefined) this.context.dequeued();
    if (verdict.status !== 'ok') verdict.error = fitError(verdict.error, this.context.runs.length);
    const now = performance.now();
    const borrowedAt = this.borrowedAt ?? now;
    const timing = {
      queueMs: roundMs(Math.max(0, borrowedAt - this.context.startedAt - claim.connectMs)),
      connectMs: roundMs(claim.connectMs),
      runMs: roundMs(now - borrowedAt),
    };
    this.outcome = { verdict, pid: this.pid, timing, transaction: source?.transaction };
    try {
      output.finish(this.outcome);
    } catch (error) {
      this.context.internalError(error);
      const outcome = (this.outcome = { ...this.outcome, verdict: withoutResult(verdict, error) });
      this.guard(() => output.finish(outcome));
    }
    this.guard(() => this.context.finished(this));
  }

  /** For a step whose exception must change no verdict, and keep no later step from running. */
  private guard(step: () => void): void {
    try {
      step();
    } catch (error) {
      this.context.internalError(error);
    }
  }
}

/** The verdict for a target whose result could not be written. What it says of the SQL stays true. */
function withoutResult(verdict: Verdict, cause: unknown): Verdict {
  if (verdict.status !== 'ok') return verdict;
  const error = toSqlError(cause).with({ detail: 'The SQL succeeded, but its result was lost.' });
  return { status: 'error', sent: verdict.sent, safeToRetry: !verdict.sent, error };
}
