// The output of a job in the journal. It holds each result only until the journal has it, and no more rows than that keeps.
import type { AtomicReport } from '../../api/query-answer.js';
import type { Verbosity } from '../../config/types.js';
import type { SqlError } from '../../errors.js';
import type { PgColumn } from '../../values/row-encoder.js';
import type { Severity } from '../../wire/notice-fields.js';
import type { Phase } from '../fan-out.js';
import type { Outcome } from '../outcome.js';
import { AnswerBudget, BudgetShare } from '../output/answer-budget.js';
import { SharedMemoryFull } from '../output/answer-memory.js';
import { CollectedOutput, type CollectedResult, type NoticeListener } from '../output/collected.js';
import type { JsonParts } from '../output/json.js';
import { prepareLargeRow } from '../output/large-row.js';
import type {
  AnswerOutput,
  ComparisonGroup,
  Completion,
  Coverage,
  PreparedRow,
  RowProducer,
  TargetOutput,
} from '../output/output.js';
import { RecordingOutput } from '../output/recording.js';
import { migrateActionOf, type QueryRequest } from '../request.js';
import { storeVerdict, type RecordedOutcome, type ReducedOutcome } from './stored-outcome.js';

/** How much of `journal.resultBytes` a job has used, as JSON and as recordings. */
export interface KeptBytes {
  rows: number;
  recordings: number;
}

/** One target's result, on its way to the journal. */
export interface TakenResult {
  json: JsonParts;
  recording: Buffer[] | undefined;
  unrecorded: RecordedOutcome['unrecorded'];
  /** Call it once the journal has the result. */
  release: () => void;
}

export interface JobOutputOptions {
  resultBytes: number;
  kept: KeptBytes;
  /** Whether the journal had the target's result before a takeover. */
  isRecorded(place: number): boolean;
  onNotice: NoticeListener;
}

/** As a phase it records the targets' rows, and so must be the last one, which sees them first. */
export class JobOutput implements AnswerOutput, Phase {
  readonly kept: KeptBytes;
  private readonly collected: CollectedOutput;
  private readonly results: KeptResult[] = [];
  private readonly recorders: (RecordingOutput | undefined)[] = [];
  private reduce: { result: KeptResult; recorder: RecordingOutput; coverage: Coverage } | undefined;
  private readonly budgets: AnswerBudget[];
  private readonly rowBudget: AnswerBudget;
  private readonly recordingBudget: AnswerBudget;

  /** `budget` counts all but the rows that are kept. */
  constructor(
    private readonly request: QueryRequest,
    private readonly budget: AnswerBudget,
    private readonly options: JobOutputOptions,
  ) {
    const { kept, onNotice } = options;
    this.kept = kept;
    this.collected = new CollectedOutput(request, budget, onNotice);
    this.budgets = [budget];
    this.rowBudget = this.newBudget(kept.rows);
    this.recordingBudget = this.newBudget(kept.recordings);
  }

  /** Further members of the job's last page, each with its leading comma. */
  get extras(): JsonParts {
    return this.collected.extras;
  }

  /** The end of the reduce, if there was one, and its rows if they fit. */
  get reduced(): { outcome: ReducedOutcome; recording: Buffer[] | undefined } | undefined {
    if (!this.reduce?.result.outcome) return undefined;
    const { result, recorder, coverage } = this.reduce;
    const verdict = storeVerdict(result.outcome!.verdict);
    const unrecorded = whyUnrecorded(result, recorder);
    return { outcome: { verdict, unrecorded, coverage }, recording: recorder.recording };
  }

  open(producer: RowProducer): TargetOutput {
    const open = (quiet: RowProducer): CollectedResult => this.collected.newResult(quiet, this.rowBudget);
    const result = new KeptResult(producer, this.budget, open);
    this.results.push(result);
    return result;
  }

  intercept(_: RowProducer, next: TargetOutput): TargetOutput {
    const isWanted = !migrateActionOf(this.request) && !this.options.isRecorded(this.recorders.length);
    const recorder = isWanted ? new RecordingOutput(next, this.recordingBudget) : undefined;
    this.recorders.push(recorder);
    return recorder ?? next;
  }

  run(): Promise<boolean> {
    return Promise.resolve(true);
  }

  openReduced(producer: RowProducer, coverage: Coverage): TargetOutput {
    const open = (quiet: RowProducer): CollectedResult =>
      this.collected.openReduced(quiet, coverage, this.newBudget(0));
    const result = new KeptResult(producer, this.budget, open);
    this.reduce = { result, recorder: new RecordingOutput(result, this.newBudget(0)), coverage };
    return this.reduce.recorder;
  }

  atomic(report: AtomicReport): void {
    this.collected.atomic(report);
  }

  groups(groups: ComparisonGroup[]): void {
    this.collected.groups(groups);
  }

  /** The result of a target that has finished. */
  take(place: number): TakenResult {
    const result = this.results[place]!;
    const recorder = this.recorders[place];
    const [rows, recordings] = [result.bytes, recorder?.bytes ?? 0];
    this.kept.rows += rows;
    this.kept.recordings += recordings;
    const release = (): void => {
      this.drop(place);
      this.rowBudget.lowerLimit(rows);
      this.recordingBudget.lowerLimit(recordings);
    };
    return {
      json: result.json,
      recording: recorder?.recording,
      unrecorded: whyUnrecorded(result, recorder),
      release,
    };
  }

  /** Lets go of a result that is not for the journal. */
  drop(place: number): void {
    this.results[place]!.release();
    this.recorders[place]?.release();
  }

  close(): void {
    for (const budget of this.budgets) budget.close();
  }

  private newBudget(usedBytes: number): AnswerBudget {
    const budget = new AnswerBudget(Math.max(0, this.options.resultBytes - usedBytes), this.budget.shared);
    this.budgets.push(budget);
    return budget;
  }
}

function whyUnrecorded(
  { outcome }: KeptResult,
  recorder: RecordingOutput | undefined,
): RecordedOutcome['unrecorded'] {
  if (outcome?.details?.rowsLost) return { rowsLost: true };
  return recorder?.isOverBudget ? { rowsOmitted: true } : undefined;
}

/** A result whose rows are left out, with the statement running on, when they are over what the journal keeps. */
class KeptResult implements TargetOutput {
  readonly streams = false;
  outcome: Outcome | undefined;
  private made: CollectedResult | undefined;
  /** Counts rows that are arriving or wait for their types, which fail the target as in any answer if they have no room. */
  private arriving: BudgetShare | undefined;
  private isFull = false;
  /** The rows gave way to other answers, before they were over what the journal keeps. */
  private lacksMemory = false;
  private hasRows = false;

  constructor(
    private readonly producer: RowProducer,
    private readonly budget: AnswerBudget,
    private readonly open: (producer: RowProducer) => CollectedResult,
  ) {}

  get json(): JsonParts {
    return this.result.json;
  }

  get bytes(): number {
    return this.result.rowBytes;
  }

  columns(columns: PgColumn[], isoDates: boolean): void {
    this.result.columns(columns, isoDates);
  }

  row(bytes: Buffer, start: number, end: number): void {
    this.hasRows = true;
    if (!this.isFull) this.result.row(bytes, start, end);
  }

  async prepareLargeRow(row: Buffer, signal: AbortSignal): Promise<PreparedRow> {
    this.hasRows = true;
    const addRow = this.isFull ? undefined : await prepareLargeRow(this.result, row, signal);
    return () => (this.isFull ? undefined : addRow!());
  }

  complete(completion: Completion): void {
    this.result.complete(completion);
  }

  notice(bytes: Buffer, start: number, end: number, severity: Severity, verbosity: Verbosity): void {
    this.result.notice(bytes, start, end, severity, verbosity);
  }

  chargeBytes(bytes: number): void {
    if (bytes !== 0) (this.arriving ??= new BudgetShare(this.budget, this.producer)).charge(bytes);
  }

  settle(): void {
    this.arriving?.giveBack();
    this.arriving = undefined;
  }

  restart(): void {
    this.isFull = this.hasRows = false;
    this.made?.restart();
  }

  finish(outcome: Outcome): void {
    const { verdict, details } = outcome;
    this.outcome = outcome;
    this.result.settle();
    if (verdict.status !== 'ok' || !this.isFull || !this.hasRows) return this.result.finish(outcome);
    this.result.finish({
      ...outcome,
      verdict: { ...verdict, rowsDropped: true },
      details: this.lacksMemory ? details : { ...details, rowsOmitted: true },
    });
  }

  release(): void {
    this.made?.release();
    this.made = undefined;
  }

  /** Made at first use, since a budget that overflows looks through all of its unfinished results. */
  private get result(): CollectedResult {
    const overflow = (error: SqlError): void => {
      this.isFull = true;
      this.lacksMemory = error instanceof SharedMemoryFull;
    };
    return (this.made ??= this.open({ target: this.producer.target, pause() {}, resume() {}, overflow }));
  }
}
