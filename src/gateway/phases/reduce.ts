// Gathers the targets' rows, and after the last target runs the caller's SQL over them. No backend is held
// for it before then, so it cannot wait for a target that waits for it.
import { SqlError, SqlState } from '../../errors.js';
import { ByteWriter } from '../../values/byte-writer.js';
import { copyEncoder, portableType } from '../../values/copy-text.js';
import type { LineEncoder } from '../../values/delimited.js';
import type { PgColumn } from '../../values/row-encoder.js';
import type { Caller } from '../caller.js';
import type { FanOut, Phase } from '../fan-out.js';
import { hasResults, type Outcome, type TargetStatus } from '../outcome.js';
import { BudgetShare, type AnswerBudget } from '../output/answer-budget.js';
import { prepareLargeRow, tryEncodeOnThread } from '../output/large-row.js';
import {
  causeOfMissingRows,
  columnDifference,
  columnSignatures,
  listMissingRows,
  type MissingRows,
} from '../output/missing-rows.js';
import {
  ForwardingOutput,
  type AnswerOutput,
  type Completion,
  type Coverage,
  type PreparedRow,
  type RowProducer,
  type RowReservation,
  type TargetOutput,
} from '../output/output.js';
import type { PackedRequest } from '../plan/long-fields.js';
import { PlanStore } from '../plan/plan-store.js';
import { Planner } from '../plan/planner.js';
import { refuseOwnSearchPath } from '../plan/schema-steps.js';
import { settingsOfReduce } from '../plan/settings.js';
import type { RequestMemory } from '../request-memory.js';
import { chooseNotices, type TargetPlan } from '../plan/target-plan.js';
import type { ReduceRequest } from '../request.js';
import type { Target } from '../targets/target.js';
import { ResultsTable } from './results-table.js';
import { RowFile, type Extent, type DiskBudget } from './row-file.js';

interface ReduceOptions {
  caller: Caller;
  request: PackedRequest;
  reduce: ReduceRequest;
  on: Target;
  /** The request's own session holds backends on that server, perhaps the last. */
  needsSpare: boolean;
  /** Targets of the original job that this retry does not run. */
  leftOut: string[];
  disk: DiskBudget;
  /** Counts rows on their way to the row file. The phase closes it. */
  budget: AnswerBudget;
  requestMemory: RequestMemory;
}

export class ReducePhase implements Phase {
  audit: { reduce: { on: string; status: TargetStatus; whole: boolean } } | undefined;
  private readonly plan: TargetPlan;
  private readonly file: RowFile;
  private readonly inputs: ReduceInput[] = [];

  /** Throws a Refusal for a request that this caller may not make of `on`. */
  constructor(
    private readonly answer: AnswerOutput,
    private readonly options: ReduceOptions,
  ) {
    const { caller, reduce, on, disk } = options;
    const { label, priority, settings, packedSettings } = options.request;
    refuseOwnSearchPath(options.request, [on]);
    const request = {
      label,
      priority,
      settings: settingsOfReduce(settings),
      packedSettings: packedSettings && { ...packedSettings, ofReduce: true },
      readOnly: true,
    };
    this.plan = {
      target: on,
      request,
      planner: new Planner(reduce.sql, [], request, new PlanStore(request, options.requestMemory, caller)),
      notices: chooseNotices(options.request, on, caller),
    };
    this.file = new RowFile(disk, options.budget);
  }

  intercept(producer: RowProducer, next: TargetOutput): TargetOutput {
    const input = new ReduceInput(producer, next, this.file, this.options.budget);
    this.inputs.push(input);
    return input;
  }

  async run(fanOut: FanOut): Promise<boolean> {
    const { on, needsSpare, leftOut, budget, reduce } = this.options;
    try {
      budget.close();
      await this.file.settled();
      const gathered = new GatheredRows(this.inputs, leftOut);
      const table = new ResultsTable(needsSpare, () => {
        if (this.file.failure) throw this.file.failure;
        const { columns, extents } = gathered.table(reduce.allowPartial ?? false);
        return { columns, lines: this.file.read(extents) };
      });
      const { verdict } = await fanOut.runExtra(this.plan, table, (producer) => {
        const output = this.answer.openReduced(producer, gathered.coverage);
        // A stream's type lookup would wait for the very spare backend that this run holds.
        return new ReducedOutput(output, output.streams && !needsSpare);
      });
      const whole = verdict.status === 'ok' && gathered.whole;
      this.audit = { reduce: { on: on.name, status: verdict.status, whole } };
      return whole;
    } finally {
      this.plan.planner.store.close();
      await this.file.close();
    }
  }
}

class ReducedOutput extends ForwardingOutput {
  prepareLargeRow(row: Buffer, signal: AbortSignal): Promise<PreparedRow> {
    return prepareLargeRow(this.next, row, signal);
  }

  /** The transaction around `results` is pgfan's own, not a session's to report. */
  override finish(outcome: Outcome): void {
    super.finish({ ...outcome, transaction: undefined });
  }
}

const EXTENT_BYTES = 64 * 1024;

/** One statement's rows, as lines for COPY in the row file. */
interface StoredRows {
  columns: PgColumn[];
  extents: Extent[];
  /** A column whose dates are not in ISO style. */
  nonIsoColumn?: PgColumn;
}

/** Takes one target's rows for a reduce, and passes the rest of its result on. */
class ReduceInput extends ForwardingOutput {
  readonly target: string;
  /** The rows of the target's last statement, unless that is one that returns none. */
  rows: StoredRows | undefined;
  /** The target has finished, and its rows may count. */
  usable = false;
  /** Not even its columns are known, as after a takeover. */
  isResultLost = false;
  /** Why its rows are not all there, if they are not. */
  cause: string | undefined;

  private current: { rows: StoredRows; encoder: LineEncoder; lines: ByteWriter } | undefined;
  private truncated = false;
  private share: BudgetShare;

  constructor(
    private readonly producer: RowProducer,
    next: TargetOutput,
    private readonly file: RowFile,
    private readonly budget: AnswerBudget,
  ) {
    super(next, true);
    this.target = producer.target.name;
    this.share = new BudgetShare(budget, producer);
  }

  override columns(columns: PgColumn[], isoDates: boolean): void {
    const rows: StoredRows = { columns, extents: [] };
    const encoder = copyEncoder(columns, this.target, (column) => (rows.nonIsoColumn ??= column));
    this.current = { rows, encoder, lines: new ByteWriter() };
    super.columns(columns, isoDates);
  }

  override row(bytes: Buffer, start: number, end: number): void {
    const { encoder, lines } = this.current!;
    encoder.write(lines, bytes, start, end);
    if (lines.length >= EXTENT_BYTES) this.storeOrOverflow();
  }

  async prepareLargeRow(row: Buffer, signal: AbortSignal): Promise<PreparedRow> {
    const { rows, lines } = this.current!;
    const encoded = await tryEncodeOnThread(
      { kind: 'copy', columns: rows.columns, lead: this.target },
      row,
      signal,
    );
    if (!encoded) return () => this.row(row, 0, row.length);
    return () => {
      rows.nonIsoColumn ??= encoded.nonIsoColumn;
      lines.append(encoded.chunks);
      this.storeOrOverflow();
    };
  }

  override complete(completion: Completion): void {
    this.storeLines();
    this.rows = this.current?.rows;
    this.current = undefined;
    this.truncated ||= completion.truncated;
    super.complete(completion);
  }

  override chargeBytes(bytes: number): void {
    this.share.charge(bytes);
  }

  override reserveRow(bytes: number, onGranted: () => void): RowReservation | undefined {
    return this.budget.reserveRow(bytes, onGranted);
  }

  override restart(): void {
    this.share.giveBack();
    this.share = new BudgetShare(this.budget, this.producer);
    this.current = this.rows = undefined;
    this.truncated = false;
    super.restart();
  }

  override finish(outcome: Outcome): void {
    const { verdict } = outcome;
    this.share.giveBack();
    this.current = undefined;
    this.usable = hasResults(verdict);
    this.isResultLost = hasResults(verdict) && verdict.rowsDropped && !this.rows;
    this.cause = causeOfMissingRows(outcome, this.truncated);
    if (!this.usable) this.cause ??= 'it already had the once key, and ran nothing';
    super.finish(outcome);
  }

  private storeOrOverflow(): void {
    this.storeLines();
    if (this.file.failure) this.producer.overflow(this.file.failure);
  }

  private storeLines(): void {
    const { current } = this;
    if (current?.lines.length)
      current.rows.extents.push(this.file.append(current.lines.take(), this.producer));
  }
}

const DATATYPE_MISMATCH = '42804';
const INVALID_DATETIME_FORMAT = '22007';

interface GatheredTable {
  columns: PgColumn[];
  extents: Extent[];
}

/** Decides whether the targets' rows make one table, and which. */
class GatheredRows {
  readonly coverage: Coverage;
  private readonly usable: ReduceInput[];
  private readonly missing: MissingRows[];
  private readonly total: number;

  /** `leftOut` are targets of the original job that this retry does not run. */
  constructor(inputs: ReduceInput[], leftOut: string[]) {
    const names = (list: ReduceInput[]): string[] => list.map(({ target }) => target);
    this.total = inputs.length + leftOut.length;
    this.usable = inputs.filter(({ usable, isResultLost }) => usable && !isResultLost);
    this.missing = [
      ...inputs.flatMap(({ target, cause }) => (cause === undefined ? [] : [{ target, cause }])),
      ...leftOut.map((target) => ({ target, cause: 'not part of this retry' })),
    ];
    this.coverage = {
      missingTargets: [...names(inputs.filter(({ usable }) => !usable)), ...leftOut],
      truncatedTargets: names(inputs.filter(({ usable, cause }) => usable && cause !== undefined)),
    };
  }

  get whole(): boolean {
    return this.missing.length === 0;
  }

  /** Throws a SqlError that says why there is none. */
  table(allowPartial: boolean): GatheredTable {
    const { usable, missing } = this;
    const [first] = usable;
    if (!first || (missing.length > 0 && !allowPartial)) {
      const message = `reduce was refused, since rows are missing from ${missing.length} of ${this.total} targets: ${listMissingRows(missing)}`;
      const hint = first && 'Set reduce.allowPartial to reduce the rows that are there.';
      throw new SqlError(SqlState.notStarted, message, { hint });
    }
    this.refuseAny(SqlState.notStarted, 'there are no rows to gather', ({ rows }) =>
      rows ? undefined : 'its last statement is not one that returns rows',
    );
    const { columns } = first.rows!;
    const signatures = columnSignatures(columns, portableType);
    this.refuseAny(DATATYPE_MISMATCH, "the targets' columns differ", ({ rows }) =>
      columnDifference(columnSignatures(rows!.columns, portableType), signatures, first.target),
    );
    this.refuseAny(INVALID_DATETIME_FORMAT, 'days and months could be confused', ({ rows }) => {
      const { nonIsoColumn } = rows!;
      return nonIsoColumn && `column ${JSON.stringify(nonIsoColumn.name)} came in a DateStyle other than ISO`;
    });
    return { columns, extents: usable.flatMap(({ rows }) => rows!.extents) };
  }

  private refuseAny(code: string, reason: string, causeOf: (each: ReduceInput) => string | undefined): void {
    const faults = this.usable.flatMap((input) => {
      const cause = causeOf(input);
      return cause === undefined ? [] : [{ target: input.target, cause }];
    });
    if (faults.length > 0)
      throw new SqlError(code, `reduce was refused, since ${reason}: ${listMissingRows(faults)}`);
  }
}
