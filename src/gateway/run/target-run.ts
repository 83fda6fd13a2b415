import { toSqlError, type SqlError } from '../../errors.js';
import type { NoticePipeline } from '../../notices/pipeline.js';
import { Interrupt } from '../../pool/claim.js';
import type { Lease } from '../../pool/pool.js';
import type { Release, Slots } from '../../pool/slots.js';
import { quoteIdentifier } from '../../sql/quote.js';
import { roundMs, Stop, type Outcome, type TargetStatus, type Verdict } from '../outcome.js';
import type { FanOutput, Producer } from '../output/output.js';
import type { QueryRequest } from '../request.js';
import type { Target } from '../target.js';
import { Execution, type Assignment } from './execution.js';
import type { Work } from './plan.js';
import { judge } from './verdict.js';

/** What the targets of one fan-out share. */
export interface RunContext {
  readonly id: string;
  readonly request: QueryRequest;
  readonly startedAt: number;
  /** Limits to pass before asking for a backend. */
  readonly gates: readonly Slots[];
  readonly pipeline: NoticePipeline;
  finished(run: TargetRun): void;
}

/** One target's way through a fan-out: it queues, leases a backend, runs, and reports. */
export class TargetRun implements Producer {
  outcome: Outcome | undefined;

  private readonly assignment: Assignment;
  private execution: Execution | undefined;
  private pid: number | undefined;
  private leasedAt: number | undefined;

  constructor(
    readonly target: Target,
    work: Work,
    output: FanOutput,
    private readonly context: RunContext,
  ) {
    const { request } = context;
    const {
      log = target.notices.log,
      client = target.notices.client,
      verbosity = target.notices.verbosity,
    } = request.notices ?? {};
    this.assignment = {
      target,
      request,
      work,
      output: output.open(this),
      claim: {
        priority: request.priority ?? 0,
        owner: context,
        background: false,
        interrupt: new Interrupt(),
        connectMs: 0,
      },
      notices: { log, client, verbosity },
      openTap: () =>
        context.pipeline.open({
          target: target.name,
          queryId: context.id,
          label: request.label,
          log,
          verbosity,
        }),
      pinned: false,
    };
  }

  get status(): TargetStatus | 'queued' | 'running' {
    return this.outcome?.verdict.status ?? (this.execution ? 'running' : 'queued');
  }

  get sent(): boolean {
    return this.outcome?.verdict.sent ?? this.execution?.sent ?? false;
  }

  /** Never rejects. */
  async start(): Promise<void> {
    const slots: Release[] = [];
    let verdict: Verdict;
    try {
      for (const gate of this.context.gates) slots.push(await gate.acquire(this.assignment.claim));
      verdict = await this.leaseAndRun();
    } catch (reason) {
      const { status, error } =
        reason instanceof Stop ? reason : { status: 'error' as const, error: toSqlError(reason) };
      verdict = { status, sent: false, safeToRetry: true, error };
    }
    this.finish(verdict);
    // Only now, so that `onError: stop` has acted before the next target starts.
    for (const release of slots) release();
  }

  stop(stop: Stop): void {
    this.assignment.claim.interrupt.trigger(stop);
  }

  pause(): void {
    this.execution?.holdForOutput(true);
  }

  resume(): void {
    this.execution?.holdForOutput(false);
  }

  overflow(error: SqlError): void {
    this.execution?.dropRows(error);
  }

  private async leaseAndRun(): Promise<Verdict> {
    const { assignment } = this;
    const { claim } = assignment;
    for (let mayRetry = true; ; mayRetry = false) {
      const lease = await this.target.pool.acquire(claim);
      if (claim.interrupt.reason) lease.release();
      claim.interrupt.throwIfTriggered();
      this.leasedAt = performance.now();
      this.pid = lease.pooled.backend.pid;

      const execution = (this.execution = new Execution(assignment, lease.pooled));
      const facts = await execution.run();
      this.execution = undefined;
      this.giveBack(lease, execution);
      // A backend that died before any of the SQL was written is the one case that pgfan retries itself.
      if (!(mayRetry && facts.lost && !facts.sent && !facts.stop)) return judge(facts);
    }
  }

  private giveBack(lease: Lease, execution: Execution): void {
    // CancelRequest names a backend, not a statement, and may land late. Reusing this one could abort the next caller.
    if (execution.cancelLanded) return lease.destroy();
    const { settings } = this.context.request;
    if (!settings || this.target.behindPooler) return lease.release();
    const resets = Object.keys(settings).map((name) => `RESET ${quoteIdentifier(name)}`);
    lease.release(resets.join('; '));
  }

  private finish(verdict: Verdict): void {
    const now = performance.now();
    const leasedAt = this.leasedAt ?? now;
    const { connectMs } = this.assignment.claim;
    const timing = {
      queueMs: roundMs(Math.max(0, leasedAt - this.context.startedAt - connectMs)),
      connectMs: roundMs(connectMs),
      runMs: roundMs(now - leasedAt),
    };
    this.outcome = { verdict, pid: this.pid, timing };
    this.assignment.output.finish(this.outcome);
    this.context.finished(this);
  }
}
