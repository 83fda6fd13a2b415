// Gathers the targets' rows, and after the last target runs the caller's SQL over them. No backend is held
// for it before then, so it cannot wait for a target that waits for it.
import { SqlError, SqlState } from '../../errors.js';
import type { EachStatement } from '../../sql/each-statement.js';
import { ByteWriter } from '../../values/byte-writer.js';
import { copyEncoder, portableType } from '../../values/copy-text.js';
import type { LineEncoder } from '../../values/delimited.js';
import type { PgColumn } from '../../values/row-encoder.js';
import type { Caller } from '../caller.js';
import type { FanOut, Phase } from '../fan-out.js';
import { hasResults, type Outcome, type TargetStatus, type Verdict } from '../outcome.js';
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
import { settingsOfReduce, type TempPlace } from '../plan/settings.js';
import type { RequestMemory } from '../request-memory.js';
import { chooseNotices, type NoticeChoice, type TargetPlan } from '../plan/target-plan.js';
import { storesAnswer, type HeldParams, type ReduceRequest, type Sql } from '../request.js';
import { PoolSource } from '../run/backend-source.js';
import type { Target } from '../targets/target.js';
import { gatherDefinitions, refuseMixedSorting } from './each-agreement.js';
import { probeCte, type CteProbe, type ProbedTarget } from './each-probe.js';
import { EachTable, NO_MODIFIER } from './each-table.js';
import { typeNameOf } from './each-types.js';
import { ReduceWrite, type ReduceEnd, type WriteJournal } from './reduce-write.js';
import { resultsLayout, ResultsTable, type TableContents } from './results-table.js';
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
  /** Set for a job in the journal. */
  journal: WriteJournal | undefined;
}

const READ_ONLY_TRANSACTION = '25006';

export class ReducePhase implements Phase {
  audit: { reduce: { on: string; status: TargetStatus; whole: boolean; write?: true } } | undefined;
  /** Set once the reduce has ended. */
  verdict: Verdict | undefined;
  private readonly notices: NoticeChoice;
  private readonly temp: TempPlace;
  private readonly file: RowFile;
  private readonly inputs: ReduceInput[] = [];
  private readonly stores: PlanStore[] = [];

  /** Throws a Refusal for a request that this caller may not make of `on`. */
  constructor(
    private readonly answer: AnswerOutput,
    private readonly options: ReduceOptions,
  ) {
    const { caller, request, reduce, on, disk, budget } = options;
    refuseOwnSearchPath(request, [on]);
    this.notices = chooseNotices(request, on, caller);
    this.temp = reduce.write || reduce.each ? 'unlisted' : 'first';
    this.file = new RowFile(disk, budget);
  }

  intercept(producer: RowProducer, next: TargetOutput): TargetOutput {
    const input = new ReduceInput(producer, next, this.file, this.options.budget);
    this.inputs.push(input);
    return input;
  }

  async run(fanOut: FanOut): Promise<boolean> {
    const { on, leftOut, budget, reduce, journal } = this.options;
    try {
      budget.close();
      await this.file.settled();
      const gathered = new GatheredRows(this.inputs, leftOut);
      const earlier = journal?.earlier;
      if (earlier) reportWithoutRun(this.answer, on.name, earlier);
      const { status } = (this.verdict = earlier?.verdict ?? (await this.reduce(fanOut, gathered)));
      const { missingTargets, truncatedTargets } = earlier?.coverage ?? gathered.coverage;
      const whole = status === 'ok' && missingTargets.length + truncatedTargets.length === 0;
      this.audit = { reduce: { on: on.name, status, whole, ...(reduce.write && { write: true }) } };
      return whole;
    } finally {
      for (const store of this.stores) store.close();
      await this.file.close();
    }
  }

  private async reduce(fanOut: FanOut, gathered: GatheredRows): Promise<Verdict> {
    const { request, reduce, on, needsSpare, journal } = this.options;
    let contents: TableContents | undefined;
    let refusal: unknown;
    await this.contentsOf(fanOut, gathered).then(
      (made) => (contents = made),
      (error: unknown) => (refusal = error),
    );
    const each = contents?.layout instanceof EachTable ? contents.layout : undefined;
    const write = storesAnswer(request) ? new ReduceWrite(on, gathered.coverage, journal) : undefined;
    const planOuter = (): TargetPlan =>
      this.planOf(on, each?.outer.sql ?? reduce.sql ?? '', reduce.params, {
        settings: settingsOfReduce(request.settings, this.temp),
        packedSettings: request.packedSettings && { ...request.packedSettings, ofReduce: this.temp },
        ...(write ? { commitsOpenTransaction: true } : reduce.write ? { dryRun: true } : { readOnly: true }),
        maxRows: reduce.maxRows,
        bound: reduce.bound,
      });
    const plan = planOuter();
    const table = new ResultsTable({
      needsSpare,
      readOnly: !reduce.write,
      write,
      contents: () => {
        if (!contents) throw refusal;
        return contents;
      },
      // The outer query's text depends on the way in which its rows were loaded.
      onLoaded: () => each && (plan.planner = planOuter().planner),
    });

    let output!: TargetOutput;
    const outcome = await fanOut.runExtra(plan, table, (producer) => {
      output = this.answer.openReduced(producer, gathered.coverage);
      // A stream's type lookup would wait for the very spare backend that this run holds.
      return new ReducedOutput(output, output.streams && !needsSpare);
    });
    const verdict = (await write?.settle(outcome.verdict)) ?? outcome.verdict;
    if (verdict.status !== 'ok' && verdict.sent)
      verdict.error = this.withWriteHint(each?.outer.locate(verdict.error) ?? verdict.error);
    // The transaction around the table is pgfan's own, not a session's to report.
    output.finish({ ...outcome, verdict, transaction: undefined });
    return verdict;
  }

  /** Rejects with a SqlError that says why the rows make no table. */
  private async contentsOf(fanOut: FanOut, gathered: GatheredRows): Promise<TableContents> {
    const { each, write, allowPartial = false } = this.options.reduce;
    if (this.file.failure) throw this.file.failure;
    const { columns, extents } = gathered.table(allowPartial, each ? typeNameOf : portableType);
    const layout = each ? await this.eachTable(fanOut, each, gathered.usable) : resultsLayout(columns);
    return { layout, temp: this.temp, lines: this.file.read(extents), isForWrite: write };
  }

  private async eachTable(fanOut: FanOut, each: EachStatement, usable: ReduceInput[]): Promise<EachTable> {
    const { request, on } = this.options;
    const targets = new Map(fanOut.runs.map(({ target }) => [target.name, target]));
    const probed = usable.map(({ target, rows }) => this.probed(fanOut, targets.get(target)!, rows!.columns));
    const sample = probed.find(({ name }) => name === on.name) ?? probed[0]!;
    // As in a UNION, a modifier holds only where every target has it.
    const columns = sample.columns.map((column, index) =>
      probed.every((other) => other.columns[index]!.typmod === column.typmod)
        ? column
        : { ...column, typmod: NO_MODIFIER },
    );
    const others = probed.filter((other) => other !== sample);
    const probe = (target: ProbedTarget): Promise<CteProbe> => probeCte(each, target, !request.readOnly);
    const { collations, locales, paramTypes } = await probe(sample);
    await refuseMixedSorting(each, [sample, ...others], locales, probe);
    const baseTypes = paramTypes.flatMap((type) => type?.base ?? type ?? []);
    const definitions = await gatherDefinitions(sample, others, baseTypes);
    const hasLocalOids = sample.name === on.name;
    const locale = hasLocalOids ? undefined : locales.find((own, at) => own && !collations[at]);
    return new EachTable(each, { columns, collations, paramTypes, hasLocalOids, definitions, locale });
  }

  private probed(fanOut: FanOut, target: Target, columns: PgColumn[]): ProbedTarget {
    const { settings, packedSettings, readOnly, targetTimeoutMs, bound, params } = this.options.request;
    const run = async (plan: TargetPlan, output: TargetOutput): Promise<void> => {
      const source = new PoolSource();
      const { verdict } = await fanOut.runExtra(plan, source, () => output);
      source.resets.finish();
      if (verdict.status === 'ok') return;
      const { code, message } = verdict.error;
      throw new SqlError(code, `${target.name} could not describe pgfan_each: ${message}`);
    };
    const likeCte = { settings, packedSettings, readOnly, dryRun: !readOnly, targetTimeoutMs, bound };
    return {
      name: target.name,
      columns,
      runLikeCte: (sql, output) =>
        run(this.planOf(target, sql, typeof sql === 'string' ? params : [], likeCte), output),
      readCatalog: (sql, output) =>
        run(this.planOf(target, sql, [], { readOnly: true, targetTimeoutMs }), output),
    };
  }

  private planOf(target: Target, own: Sql, params: HeldParams = [], fields: PackedRequest): TargetPlan {
    const { caller, reduce, requestMemory } = this.options;
    const { label, priority, sql } = this.options.request;
    const request = { label, priority, ...fields };
    const store = new PlanStore(request, requestMemory, caller);
    this.stores.push(store);
    // A group's client has statements before the CTE that put its settings in force.
    const statements = reduce.each && Array.isArray(sql) ? sql.slice(0, -1).concat(own) : own;
    return {
      target,
      request,
      planner: new Planner(statements, params, request, store),
      notices: this.notices,
    };
  }

  private withWriteHint(error: SqlError): SqlError {
    const { caller, reduce } = this.options;
    const mayAsk = !reduce.write && caller.access !== 'read' && !caller.isWireUser;
    return error.code === READ_ONLY_TRANSACTION && mayAsk
      ? error.with({ hint: 'Set reduce.write to let it write.' })
      : error;
  }
}

/** Gives the answer a reduce that this replica does not run. */
export function reportWithoutRun(answer: AnswerOutput, on: string, { verdict, coverage }: ReduceEnd): void {
  const producer = { target: { name: on }, pause() {}, resume() {}, overflow() {} };
  answer.openReduced(producer, coverage).finish({
    verdict,
    pid: undefined,
    timing: { queueMs: 0, connectMs: 0, runMs: 0 },
    transaction: undefined,
    details: verdict.status === 'ok' ? { rowsLost: true } : undefined,
  });
}

/** Passes on all but the outcome, which the phase has yet to settle. */
class ReducedOutput extends ForwardingOutput {
  prepareLargeRow(row: Buffer, signal: AbortSignal): Promise<PreparedRow> {
    return prepareLargeRow(this.next, row, signal);
  }

  override finish(): void {}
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

const INVALID_DATETIME_FORMAT = '22007';

interface GatheredTable {
  columns: PgColumn[];
  extents: Extent[];
}

/** Decides whether the targets' rows make one table, and which. */
class GatheredRows {
  readonly coverage: Coverage;
  readonly usable: ReduceInput[];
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

  /** Throws a SqlError that says why there is none. */
  table(allowPartial: boolean, typeOf: (column: PgColumn) => string | null): GatheredTable {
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
    const signatures = columnSignatures(columns, typeOf);
    this.refuseAny(SqlState.datatypeMismatch, "the targets' columns differ", ({ rows }) =>
      columnDifference(columnSignatures(rows!.columns, typeOf), signatures, first.target),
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
