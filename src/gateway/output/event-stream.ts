// A fan-out as NDJSON events, written as they happen.
import type { Writable } from 'node:stream';
import type { AtomicReport } from '../../api/query-answer.js';
import type { Verbosity } from '../../config/types.js';
import type { SqlError } from '../../errors.js';
import { writeNoticeFields } from '../../notices/notice-json.js';
import type { PgColumn, RowEncoder } from '../../values/row-encoder.js';
import type { RowEncoding } from '../../values/row-encoding.js';
import type { Severity } from '../../wire/notice-fields.js';
import { hasResults, type FanOutStatus, type Outcome } from '../outcome.js';
import { valueFormatOf, type QueryRequest } from '../request.js';
import { BudgetShare, NoticeAllowance, type AnswerBudget } from './answer-budget.js';
import { CollectedOutput, CollectedResult } from './collected.js';
import {
  closingFields,
  completionFields,
  coverageFields,
  Layouts,
  statusFields,
  type JsonParts,
} from './json.js';
import type {
  AnswerOutput,
  ComparisonGroup,
  Completion,
  Coverage,
  FanOutStart,
  RowProducer,
  RowReservation,
  TargetOutput,
} from './output.js';
import { StatementLog } from './statement-log.js';
import { StreamWriter, type BatchContents } from './stream-writer.js';

const EVENT_END = Buffer.from('}\n');

/** An estimate of what a `result` event holds while it waits for the reader, beside its error and its statements. */
const RESULT_BYTES = 256;

/** What the targets of one stream share. */
interface StreamState {
  readonly writer: StreamWriter;
  readonly budget: AnswerBudget;
  readonly layouts: Layouts;
  readonly maxNotices: number;
  readonly tellsProgress: boolean;
  /** Why the stream was cut, if it was. Only results and the end are written after that. */
  cutBy: SqlError | undefined;
}

export class EventStream implements AnswerOutput {
  private stream!: StreamState;
  private atomicReport: AtomicReport | undefined;
  private readonly targets = new Map<RowProducer, TargetEvents>();

  /** `openDestination` is called once the request has been accepted, so that a refusal can still be sent. */
  constructor(
    private readonly request: QueryRequest,
    private readonly budget: AnswerBudget,
    private readonly openDestination: () => Writable,
  ) {}

  begin({ id, targets, readOnly, waves, control }: FanOutStart): void {
    const { request, budget } = this;
    const writer = new StreamWriter(this.openDestination(), budget, (reason, dropped) =>
      this.cut(reason, dropped),
    );
    writer.fanOut = control;
    this.stream = {
      writer,
      budget,
      layouts: new Layouts(valueFormatOf(request)),
      maxNotices: request.notices?.max ?? Infinity,
      tellsProgress: request.progress === true,
      cutBy: undefined,
    };
    this.keepEvent({ type: 'start', id, targets, ...(readOnly && { readOnly }), waves });
  }

  open(producer: RowProducer): TargetOutput {
    const events = new TargetEvents(producer, this.stream);
    this.targets.set(producer, events);
    return events;
  }

  /** The result of `reduce` is one event, so it is held until it is whole. */
  openReduced(producer: RowProducer, coverage: Coverage): TargetOutput {
    return new CollectedResult(producer, new CollectedOutput(this.request, this.budget), {
      lead: `"type":"reduced",${coverageFields(coverage)}`,
      onFinish: (json) => this.stream.writer.keep(() => [...json, '\n'], 0),
    });
  }

  atomic(report: AtomicReport): void {
    this.atomicReport = report;
  }

  groups(groups: ComparisonGroup[]): void {
    this.keepEvent({ type: 'groups', groups });
  }

  /** A stream that a cut has left without some of its rows is not `ok`, even if every target is. */
  end(status: FanOutStatus, durationMs: number): void {
    const { stream, targets, atomicReport: atomic } = this;
    const event = (): JsonParts => {
      const error = stream.cutBy;
      const lacksRows = error && status === 'ok' && [...targets.values()].some(({ lostRows }) => lostRows);
      return [
        `${JSON.stringify({ type: 'end', status: lacksRows ? 'partial' : status, durationMs, atomic, error })}\n`,
      ];
    };
    stream.writer.keep(event, 0);
    stream.writer.end();
  }

  private keepEvent(event: object): void {
    const line = `${JSON.stringify(event)}\n`;
    this.stream.writer.keep(() => [line], line.length);
  }

  private cut(reason: SqlError, dropped: BatchContents[]): void {
    this.stream.cutBy = reason;
    for (const { producer, hasRows, notices } of dropped) {
      const events = this.targets.get(producer)!;
      events.lostRows ||= hasRows;
      events.allowance.omitted += notices;
    }
  }
}

class TargetEvents implements TargetOutput {
  readonly streams = true;
  readonly allowance: NoticeAllowance;
  /** A cut has dropped some of the events that make up the target's results. */
  lostRows = false;
  encoding: RowEncoding | undefined;
  private readonly share: BudgetShare;
  private statements = new StatementLog();
  private encoder: RowEncoder | undefined;
  private rowPrefix: Buffer | undefined;
  private noticePrefix: Buffer | undefined;
  private readonly targetField: string;

  constructor(
    private readonly producer: RowProducer,
    private readonly stream: StreamState,
  ) {
    this.allowance = new NoticeAllowance(stream.maxNotices);
    this.share = new BudgetShare(stream.budget, producer);
    this.targetField = `"target":${JSON.stringify(producer.target.name)}`;
  }

  running(): void {
    const { tellsProgress, cutBy, writer } = this.stream;
    if (tellsProgress && !cutBy) writer.text(`{"type":"running",${this.targetField}}\n`);
  }

  columns(columns: PgColumn[], isoDates: boolean): void {
    const { encoder, encoding, json } = this.stream.layouts.of(columns, isoDates);
    this.encoder = encoder;
    this.encoding = encoding;
    this.rowPrefix ??= Buffer.from(`${this.opening('row')}"row":`);
    this.writeEvent(`${this.opening('columns')}"columns":${json}}\n`);
  }

  row(bytes: Buffer, start: number, end: number): void {
    const { writer, cutBy } = this.stream;
    if (cutBy) return void (this.lostRows = true);
    const { out } = writer;
    const before = out.length;
    this.encoder!.write(out, bytes, start, end, this.rowPrefix);
    out.copy(EVENT_END);
    writer.wroteRow(this.producer, out.length - before);
  }

  encodedRow(chunks: Buffer[]): void {
    const { writer, cutBy } = this.stream;
    if (cutBy) return void (this.lostRows = true);
    const { out } = writer;
    const before = out.length;
    out.append([this.rowPrefix!, ...chunks, EVENT_END]);
    writer.wroteRow(this.producer, out.length - before);
  }

  complete(completion: Completion): void {
    const { command, rowCount, truncated } = completion;
    const { statements } = this;
    const before = statements.bytes;
    statements.add({ command, rowCount, truncated, columns: undefined, rowBytes: 0 });
    if (statements.bytes > before) this.share.charge(statements.bytes - before);
    if (this.stream.tellsProgress)
      this.writeEvent(`${this.opening('complete')}${completionFields(completion)}}\n`);
  }

  notice(bytes: Buffer, start: number, end: number, severity: Severity, verbosity: Verbosity): void {
    const { writer, cutBy } = this.stream;
    if (!this.allowance.admit(severity, !cutBy && writer.hasRoomForNotice(severity))) return;
    const { out } = writer;
    const before = out.length;
    out.copy((this.noticePrefix ??= Buffer.from(this.opening('notice'))));
    writeNoticeFields(out, bytes, start, end, severity, verbosity);
    out.copy(EVENT_END);
    writer.wroteNotice(out.length - before, this.producer);
  }

  chargeBytes(bytes: number): void {
    this.share.charge(bytes);
  }

  reserveRow(bytes: number, onGranted: () => void): RowReservation | undefined {
    return this.stream.budget.reserveRow(bytes, onGranted);
  }

  /** The event is made when its turn comes, so that it tells what a cut has dropped before it. */
  finish(outcome: Outcome): void {
    const { verdict } = outcome;
    this.share.giveBack();
    const statements = hasResults(verdict) ? this.statements : new StatementLog();
    this.statements = new StatementLog();
    this.encoder = this.encoding = this.rowPrefix = this.noticePrefix = undefined;
    const status = statusFields(this.producer.target.name, outcome);
    const event = (): JsonParts => {
      const top = statements.topFields(verdict.status === 'ok' && (verdict.rowsDropped || this.lostRows));
      const parts: JsonParts = [`{"type":"result",${status},${top}`];
      statements.pushMembers(parts);
      parts.push(`,${closingFields(outcome, this.allowance.omitted)}}\n`);
      return parts;
    };
    const errorBytes = verdict.status === 'ok' ? 0 : JSON.stringify(verdict.error).length;
    this.stream.writer.keep(event, RESULT_BYTES + errorBytes + statements.bytes);
  }

  private writeEvent(line: string): void {
    const { writer, cutBy } = this.stream;
    if (cutBy) return void (this.lostRows = true);
    writer.out.text(line);
    writer.wroteRow(this.producer, line.length);
  }

  private opening(type: string): string {
    return `{"type":"${type}",${this.targetField},`;
  }
}
