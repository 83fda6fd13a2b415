// Results held in memory until they are whole, already as JSON bytes.
import type { AtomicReport } from '../../api/query-answer.js';
import type { Verbosity } from '../../config/types.js';
import { writeNoticeFields } from '../../notices/notice-json.js';
import { ByteWriter } from '../../values/byte-writer.js';
import type { PgColumn, RowEncoder } from '../../values/row-encoder.js';
import type { RowEncoding } from '../../values/row-encoding.js';
import type { Severity } from '../../wire/notice-fields.js';
import { hasResults, type Outcome } from '../outcome.js';
import { valueFormatOf, type QueryRequest } from '../request.js';
import { BudgetShare, NoticeAllowance, type AnswerBudget } from './answer-budget.js';
import {
  closingFields,
  completionFields,
  coverageFields,
  Layouts,
  statusFields,
  withStringsJoined,
  type JsonParts,
} from './json.js';
import type {
  AnswerOutput,
  ComparisonGroup,
  Completion,
  Coverage,
  RowProducer,
  TargetOutput,
} from './output.js';
import { StatementLog } from './statement-log.js';

const DEFAULT_MAX_NOTICES = 100;
const COMMA = 0x2c;
const OPEN_BRACE = 0x7b;
const CLOSE_BRACE = 0x7d;

/** What a statement takes in `earlier`, beside its completion, columns and rows. */
const STATEMENT_BYTES = '{,"columns":,"rows":[]},'.length;

/** An estimate of a finished result's status, timing and parts. */
const RESULT_BYTES = 512;

/** An answer with more results than this takes the time to make each one small. */
const MANY_RESULTS = 2000;

/** Hears of every notice that the caller's level allows, whatever `max` is. */
export type NoticeListener = (target: string, ...notice: Parameters<TargetOutput['notice']>) => void;

interface ResultOptions {
  /** JSON members that come before the result's own, each with a trailing comma. */
  lead?: string;
  /** The target's rows go to a reduce, so its result has no `rows`. */
  withoutRows?: boolean;
  onFinish?: (json: JsonParts) => void;
  /** Counts the rows in place of the answer's budget. */
  rowBudget?: AnswerBudget | undefined;
}

export class CollectedOutput implements AnswerOutput {
  /** One result for each target, in the order of the request. */
  readonly results: CollectedResult[] = [];
  /** Further members of the answer, each with its leading comma. */
  readonly extras: JsonParts = [];
  readonly layouts: Layouts;
  readonly maxNotices: number;
  private readonly targetOptions: ResultOptions;

  constructor(
    request: QueryRequest,
    readonly budget: AnswerBudget,
    readonly onNotice?: NoticeListener,
  ) {
    this.layouts = new Layouts(valueFormatOf(request));
    this.maxNotices = request.notices?.max ?? DEFAULT_MAX_NOTICES;
    this.targetOptions = { withoutRows: request.reduce !== undefined };
  }

  open(producer: RowProducer): CollectedResult {
    const result = new CollectedResult(producer, this, this.targetOptions);
    this.results.push(result);
    return result;
  }

  /** A result that its caller keeps, and that is not among `results`. */
  newResult(producer: RowProducer, rowBudget: AnswerBudget): CollectedResult {
    return new CollectedResult(producer, this, { ...this.targetOptions, rowBudget });
  }

  openReduced(producer: RowProducer, coverage: Coverage, rowBudget?: AnswerBudget): CollectedResult {
    const onFinish = (json: JsonParts): void => {
      this.extras.push(',"reduced":');
      for (const part of json) this.extras.push(part);
    };
    return new CollectedResult(producer, this, { lead: coverageFields(coverage), onFinish, rowBudget });
  }

  atomic(report: AtomicReport): void {
    this.extras.push(`,"atomic":${JSON.stringify(report)}`);
  }

  groups(groups: ComparisonGroup[]): void {
    this.extras.push(`,"groups":${JSON.stringify(groups)}`);
  }
}

export class CollectedResult implements TargetOutput {
  readonly streams = false;
  /** The whole result, once it has finished. */
  json: JsonParts = [];
  encoding: RowEncoding | undefined;

  private share: BudgetShare;
  private readonly allowance: NoticeAllowance;
  private statements = new StatementLog();
  private currentColumns = '[]';
  private encoder: RowEncoder | undefined;
  /** The rows of all statements, end to end, and where those of the current one begin. */
  private rows = new ByteWriter();
  private statementStart = 0;
  private rowsDropped = false;
  private notices: ByteWriter | undefined;

  constructor(
    private readonly producer: RowProducer,
    private readonly answer: CollectedOutput,
    private readonly options: ResultOptions,
  ) {
    this.share = this.newShare();
    this.allowance = new NoticeAllowance(answer.maxNotices);
  }

  get rowBytes(): number {
    return this.share.rowBytes;
  }

  columns(columns: PgColumn[], isoDates: boolean): void {
    const layout = this.answer.layouts.of(columns, isoDates);
    ({ encoder: this.encoder, encoding: this.encoding, json: this.currentColumns } = layout);
    this.share.charge(this.currentColumns.length);
  }

  row(bytes: Buffer, start: number, end: number): void {
    const { rows } = this;
    const before = rows.length;
    if (before > this.statementStart) rows.byte(COMMA);
    this.encoder!.write(rows, bytes, start, end);
    this.share.charge(rows.length - before);
  }

  encodedRow(chunks: Buffer[]): void {
    const { rows } = this;
    const before = rows.length;
    if (before > this.statementStart) rows.byte(COMMA);
    rows.append(chunks);
    this.share.charge(rows.length - before);
  }

  complete(completion: Completion): void {
    const { command, rowCount, truncated } = completion;
    const { statements, rows, currentColumns: columns } = this;
    const isFirst = !statements.last;
    const rowBytes = rows.length - this.statementStart;
    statements.add({ command, rowCount, truncated, columns, rowBytes });
    this.statementStart = rows.length;
    this.currentColumns = '[]';
    if (!isFirst) this.share.charge(STATEMENT_BYTES + completionFields(completion).length);
  }

  notice(bytes: Buffer, start: number, end: number, severity: Severity, verbosity: Verbosity): void {
    this.answer.onNotice?.(this.producer.target.name, bytes, start, end, severity, verbosity);
    if (!this.allowance.admit(severity, this.answer.budget.hasRoomForNotice(end - start, severity))) return;
    const notices = (this.notices ??= new ByteWriter());
    const before = notices.length;
    if (before > 0) notices.byte(COMMA);
    notices.byte(OPEN_BRACE);
    writeNoticeFields(notices, bytes, start, end, severity, verbosity);
    notices.byte(CLOSE_BRACE);
    this.answer.budget.addNotice(notices.length - before);
  }

  chargeBytes(bytes: number): void {
    this.share.charge(bytes);
  }

  settle(): void {
    this.share.settle();
  }

  restart(): void {
    this.share.giveBack();
    this.share = this.newShare();
    this.statements = new StatementLog();
    this.rows = new ByteWriter();
    this.currentColumns = '[]';
    this.statementStart = 0;
    this.rowsDropped = false;
  }

  /** Lets go of a finished result that is kept elsewhere. */
  release(): void {
    this.share.giveBack();
    this.json = [];
  }

  finish(outcome: Outcome): void {
    const { verdict } = outcome;
    if (!hasResults(verdict)) {
      this.share.giveBack();
      this.rows = new ByteWriter();
      this.statements = new StatementLog();
    }
    const { statements } = this;
    const { lead = '', withoutRows = false, onFinish } = this.options;
    const top = statements.topFields(verdict.status === 'ok' && verdict.rowsDropped);
    const status = statusFields(this.producer.target.name, outcome);
    const parts: JsonParts = [`{${lead}${status},${top},"columns":${statements.last?.columns ?? '[]'}`];
    const logBytes = this.rowsDropped ? statements.bytes : 0;
    statements.pushMembers(parts, withoutRows ? undefined : this.rowsDropped ? 'dropped' : this.rows.take());
    parts.push(',"notices":[');
    for (const chunk of this.notices?.take() ?? []) parts.push(chunk);
    const closing = `],${closingFields(outcome, this.allowance.omitted)}}`;
    parts.push(closing);
    this.answer.budget.addOverhead(RESULT_BYTES + logBytes + closing.length);
    this.json = this.answer.results.length > MANY_RESULTS ? withStringsJoined(parts) : parts;
    // A job replaces `json` with a compact copy, and the writers must not keep the original alive.
    this.rows = new ByteWriter();
    this.notices = this.encoder = this.encoding = undefined;
    onFinish?.(parts);
  }

  private newShare(): BudgetShare {
    return new BudgetShare(this.options.rowBudget ?? this.answer.budget, this.producer, () =>
      this.dropRows(),
    );
  }

  private dropRows(): void {
    this.rowsDropped = true;
    // The start moves back with the rows, so that the current statement still counts as having had some.
    this.statementStart -= this.rows.length;
    this.rows = new ByteWriter();
  }
}
