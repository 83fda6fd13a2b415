// Gathers the targets' rows, and after the last target runs the caller's SQL over them. No backend is held
// for it before then, so it cannot wait for a target that waits for it.
import type { Task } from '../assign.js';
import { chooseNotices, type Caller } from '../caller.js';
import type { FanOut } from '../fan-out.js';
import type { Outcome, Stop } from '../outcome.js';
import type { AnswerBudget } from '../output/answer-budget.js';
import { Forwarding } from '../output/forwarding.js';
import type {
  AnswerOutput,
  FanOutput,
  FanStart,
  Producer,
  Reduction,
  TargetOutput,
} from '../output/output.js';
import type { QueryRequest, ReduceRequest } from '../request.js';
import { Work } from '../run/plan.js';
import { isTransactionMode } from '../run/settings.js';
import { TargetRun } from '../run/target-run.js';
import type { Target } from '../targets/target.js';
import { Contribution } from './contribution.js';
import { Gathering } from './gathering.js';
import { ResultsTable, type TableContents } from './results-table.js';
import { Spool, type SpoolSpace } from './spool.js';

interface ReduceOptions {
  caller: Caller;
  request: QueryRequest;
  reduce: ReduceRequest;
  on: Target;
  /** The request's own session holds backends on that server, perhaps the last. */
  needsSpare: boolean;
  /** Targets of the original job that this retry does not run. */
  leftOut: string[];
  space: SpoolSpace;
  /** For rows on their way to the spool. It is closed with the reduce. */
  budget: AnswerBudget;
}

export class Reducing implements FanOutput {
  private readonly request: QueryRequest;
  private readonly task: Task;
  private readonly spool: Spool;
  private readonly contributions: Contribution[] = [];
  private run: TargetRun | undefined;

  /** Throws a Refusal for a request that this caller may not make of `on`. */
  constructor(
    private readonly answer: AnswerOutput,
    private readonly options: ReduceOptions,
  ) {
    const { caller, request, reduce, on, space } = options;
    const { label, priority, settings } = request;
    this.request = { label, priority, settings: settingsOfReduce(settings), readOnly: true };
    this.task = {
      target: on,
      work: new Work(reduce.sql, [], this.request),
      notices: chooseNotices(request, on, caller),
    };
    this.spool = new Spool(space);
  }

  begin(start: FanStart): void {
    this.answer.begin?.(start);
  }

  open(producer: Producer): TargetOutput {
    const contribution = new Contribution(
      producer,
      this.answer.open(producer),
      this.spool,
      this.options.budget,
    );
    this.contributions.push(contribution);
    return contribution;
  }

  async conclude(fanOut: FanOut): Promise<Reduction> {
    try {
      return await this.reduce(fanOut);
    } finally {
      await this.spool.close();
    }
  }

  stop(stop: Stop): void {
    this.run?.stop(stop);
  }

  private async reduce(fanOut: FanOut): Promise<Reduction> {
    const { on, needsSpare, leftOut, budget } = this.options;
    budget.close();
    await this.spool.settled();
    const gathering = new Gathering(this.contributions, leftOut);
    const source = new ResultsTable(on, needsSpare, () => this.contentsOf(gathering));
    const open = (producer: Producer): TargetOutput => {
      const output = this.answer.openReduced(producer, gathering.coverage);
      // A stream's type lookup would wait for the very spare that this run holds.
      return new ReducedOutput(output, output.streams && !needsSpare);
    };
    const run = (this.run = runAlone(fanOut, this.request, { ...this.task, source }, { open }));
    if (fanOut.stopped) run.stop(fanOut.stopped);
    await run.start();
    const { status } = run.outcome!.verdict;
    return { on: on.name, status, whole: status === 'ok' && gathering.whole };
  }

  private contentsOf(gathering: Gathering): TableContents {
    if (this.spool.failure) throw this.spool.failure;
    const { columns, extents } = gathering.table(this.options.reduce.allowPartial ?? false);
    return { columns, lines: this.spool.read(extents) };
  }
}

/** A run under the fan-out's name, but outside its queues and its count of targets. */
function runAlone(fanOut: FanOut, request: QueryRequest, task: Task, output: FanOutput): TargetRun {
  const { id, caller, background, pipeline, resets } = fanOut;
  const internalError = (error: unknown): void => fanOut.internalError(error);
  const runs: TargetRun[] = [];
  const context = { id, caller, background, pipeline, resets, request, runs, startedAt: performance.now() };
  runs.push(
    new TargetRun(0, task, output, { ...context, gates: [], internalError, dequeued() {}, finished() {} }),
  );
  return runs[0]!;
}

class ReducedOutput extends Forwarding {
  /** The transaction around `results` is pgfan's own, not a session's to report. */
  override finish(outcome: Outcome): void {
    super.finish({ ...outcome, transaction: undefined });
  }
}

/** The request's search_path must not hide `results`, and the transaction that holds it already has its modes. */
function settingsOfReduce(settings: QueryRequest['settings'] = {}): QueryRequest['settings'] {
  return Object.fromEntries(
    Object.entries(settings)
      .filter(([name]) => !isTransactionMode(name))
      .map(([name, value]) => [
        name,
        name.toLowerCase() === 'search_path' && value !== '' ? `pg_temp,${value}` : value,
      ]),
  );
}
