// A fan-out as one CSV table. CSV has no place for an error, so a failure is an HTTP error before the first byte,
// and ends the response abruptly after it.
import type { Writable } from 'node:stream';
import type { AtomicReport } from '../../api/query-answer.js';
import { Refusal } from '../../errors.js';
import { ByteWriter } from '../../values/byte-writer.js';
import { csvEncoder, csvHeader } from '../../values/csv.js';
import type { LineEncoder } from '../../values/delimited.js';
import type { PgColumn } from '../../values/row-encoder.js';
import type { RowEncoding } from '../../values/row-encoding.js';
import type { Outcome } from '../outcome.js';
import { migrateActionOf, type QueryRequest } from '../request.js';
import { BudgetShare, type AnswerBudget } from './answer-budget.js';
import { byteLengthOf } from './json.js';
import {
  causeOfMissingRows,
  columnDifference,
  columnSignatures,
  listMissingRows,
  type MissingRows,
} from './missing-rows.js';
import {
  TARGET_COLUMN,
  type AnswerOutput,
  type Completion,
  type Coverage,
  type FanOutControl,
  type FanOutStart,
  type RowProducer,
  type RowReservation,
  type TargetOutput,
} from './output.js';
import { StreamWriter } from './stream-writer.js';

/** Nothing is written until the table is whole or this large, so that most failures can still be refused. */
const HOLD_BYTES = 1024 * 1024;

/** The quote is never closed, so that even a saved file does not parse as a whole table. */
const CUT_MARK = '"pgfan: this table is incomplete';

const OUTCOME_NOTES = {
  committed: '. The transaction has committed on every target',
  rolledBack: '. The transaction has committed on no target',
  inDoubt: '. The outcome of the transaction is in doubt',
};

/** What a request says about its table. The journal stores this. */
export interface TableRequest {
  csv: QueryRequest['csv'];
  reduces: boolean;
  compares: boolean;
  migrates: boolean;
}

export function tableRequestOf(request: QueryRequest): TableRequest {
  const { csv, reduce, compare } = request;
  return { csv, reduces: !!reduce, compares: !!compare, migrates: !!migrateActionOf(request) };
}

export function refuseUnlessTable({ compares, migrates }: TableRequest): void {
  if (compares) throw new Refusal('invalid_request', 'compare: CSV has no place for groups; ask for JSON');
  if (migrates)
    throw new Refusal('invalid_request', 'migrations: CSV has no place for their reports; ask for JSON');
}

export function incompleteTable(
  { reduces }: TableRequest,
  missing: readonly MissingRows[],
  targetCount: number,
): Refusal {
  const subject = reduces ? 'the reduce on' : `${missing.length} of ${targetCount} targets:`;
  return new Refusal(
    'incomplete_table',
    `there is no whole table, because of ${subject} ${listMissingRows(missing)}`,
  );
}

export interface CsvDestination {
  /** Called just before the first byte. With `reduce`, `coverage` says what `allowPartial` let pass. */
  open(coverage: Coverage | undefined): Writable;
  /** The table failed after it had begun, and its last bytes have been written. */
  cut(): void;
}

const IGNORED: TargetOutput = {
  streams: true,
  columns() {},
  row() {},
  complete() {},
  notice() {},
  chargeBytes() {},
  finish() {},
};

export class CsvTable implements AnswerOutput {
  readonly escapeFormulas: boolean;
  private readonly byteOrderMark: string;
  private readonly reduces: boolean;
  private readonly sources: CsvTargetOutput[] = [];
  private header: { target: string; names: string[]; signatures: string[] } | undefined;
  private coverage: Coverage | undefined;
  private heldBytes = 0;
  private writer: StreamWriter | undefined;
  private control: FanOutControl | undefined;
  private failed = false;
  private atomicReport: AtomicReport | undefined;

  /** Throws a Refusal for a request that CSV cannot answer. */
  constructor(
    private readonly request: TableRequest,
    readonly budget: AnswerBudget,
    private readonly destination: CsvDestination,
  ) {
    refuseUnlessTable(request);
    this.escapeFormulas = request.csv?.escapeFormulas ?? true;
    this.byteOrderMark = request.csv?.bom ? '\ufeff' : '';
    this.reduces = request.reduces;
  }

  /** Why there is no whole table, once that is certain. */
  get failure(): Refusal | undefined {
    if (!this.failed) return undefined;
    const missing = this.sources.flatMap(({ target, cause }): MissingRows[] =>
      cause === undefined ? [] : [{ target, cause }],
    );
    return incompleteTable(this.request, missing, this.sources.length);
  }

  begin({ control }: Pick<FanOutStart, 'control'>): void {
    this.control = control;
  }

  open(producer: RowProducer): TargetOutput {
    return this.reduces ? IGNORED : this.addSource(producer, producer.target.name);
  }

  openReduced(producer: RowProducer, coverage: Coverage): TargetOutput {
    this.coverage = coverage;
    return this.addSource(producer, undefined);
  }

  atomic(report: AtomicReport): void {
    this.atomicReport = report;
  }

  /** Call it once the fan-out is done. Ends the table, or gives the reason why there is no whole one. */
  end(): Refusal | undefined {
    if (!this.failed) (this.writer ?? this.beginWriting()).end();
    const { failure, atomicReport } = this;
    return failure && atomicReport
      ? new Refusal(failure.code, failure.message + OUTCOME_NOTES[atomicReport.outcome])
      : failure;
  }

  /** Takes the first columns as the table's, and says how any later ones differ. */
  admit(target: string, columns: PgColumn[]): string | undefined {
    const signatures = columnSignatures(columns);
    this.header ??= { target, signatures, names: columns.map(({ name }) => name) };
    const other = this.header.target === target ? 'an earlier statement' : this.header.target;
    return columnDifference(signatures, this.header.signatures, other);
  }

  write(source: CsvTargetOutput, encoder: LineEncoder, bytes: Buffer, start: number, end: number): void {
    if (this.failed) return;
    const out = this.outOf(source);
    const before = out.length;
    encoder.write(out, bytes, start, end);
    this.wroteLine(source, out.length - before);
  }

  writeEncoded(source: CsvTargetOutput, line: Buffer[]): void {
    if (this.failed) return;
    this.outOf(source).append(line);
    this.wroteLine(source, byteLengthOf(line));
  }

  fail(): void {
    if (this.failed) return;
    this.failed = true;
    this.takeHeld();
    this.writer?.breakOff(CUT_MARK, () => this.destination.cut());
  }

  private outOf(source: CsvTargetOutput): ByteWriter {
    return this.writer?.out ?? (source.held ??= new ByteWriter());
  }

  private wroteLine({ producer }: CsvTargetOutput, bytes: number): void {
    if (this.writer) return this.writer.wroteRow(producer, bytes);
    this.heldBytes += bytes;
    this.budget.track(bytes);
    if (this.heldBytes > HOLD_BYTES) this.beginWriting();
  }

  private addSource(producer: RowProducer, lead: string | undefined): CsvTargetOutput {
    const source = new CsvTargetOutput(producer, lead, this);
    this.sources.push(source);
    return source;
  }

  private beginWriting(): StreamWriter {
    const writer = (this.writer = new StreamWriter(this.destination.open(this.coverage), this.budget, () =>
      this.fail(),
    ));
    writer.fanOut = this.control;
    const names = [...(this.reduces ? [] : [TARGET_COLUMN]), ...(this.header?.names ?? [])];
    const header = names.length > 0 ? this.byteOrderMark + csvHeader(names, this.escapeFormulas) : '';
    const lines = [header, ...this.takeHeld()];
    writer.keep(() => lines, byteLengthOf(lines));
    return writer;
  }

  /** Returns the held lines in the order of the targets. */
  private takeHeld(): Buffer[] {
    const chunks = this.sources.flatMap(({ held }) => held?.take() ?? []);
    for (const source of this.sources) source.held = undefined;
    this.budget.track(-this.heldBytes);
    this.heldBytes = 0;
    return chunks;
  }
}

/** One target's part of the table. */
class CsvTargetOutput implements TargetOutput {
  readonly streams = true;
  readonly target: string;
  /** The target's lines, until the table begins. */
  held: ByteWriter | undefined;
  /** Why this target keeps the table from being whole, if it does. */
  cause: string | undefined;
  encoding: RowEncoding | undefined;
  private encoder: LineEncoder | undefined;
  private truncated = false;
  private readonly share: BudgetShare;

  constructor(
    readonly producer: RowProducer,
    private readonly lead: string | undefined,
    private readonly table: CsvTable,
  ) {
    this.target = producer.target.name;
    this.share = new BudgetShare(table.budget, producer);
  }

  columns(columns: PgColumn[]): void {
    const { escapeFormulas } = this.table;
    this.encoder = csvEncoder(columns, escapeFormulas, this.lead);
    this.encoding = { kind: 'csv', columns, escapeFormulas, lead: this.lead };
    this.failFor(this.table.admit(this.target, columns));
  }

  row(bytes: Buffer, start: number, end: number): void {
    this.table.write(this, this.encoder!, bytes, start, end);
  }

  encodedRow(chunks: Buffer[]): void {
    this.table.writeEncoded(this, chunks);
  }

  complete({ truncated }: Completion): void {
    this.truncated ||= truncated;
  }

  /** CSV has no place for notices, so they reach only the log. */
  notice(): void {}

  chargeBytes(bytes: number): void {
    this.share.charge(bytes);
  }

  reserveRow(bytes: number, onGranted: () => void): RowReservation | undefined {
    return this.table.budget.reserveRow(bytes, onGranted);
  }

  finish(outcome: Outcome): void {
    this.share.giveBack();
    this.encoder = this.encoding = undefined;
    this.failFor(causeOfMissingRows(outcome, this.truncated));
  }

  private failFor(cause: string | undefined): void {
    if (cause === undefined) return;
    this.cause = cause;
    this.table.fail();
  }
}
