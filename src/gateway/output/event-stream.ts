// A fan-out as NDJSON events, written as they happen.
import type { Writable } from 'node:stream';
import type { Verbosity } from '../../config/types.js';
import { writeNoticeFields } from '../../notices/notice-json.js';
import type { PgColumn, RowEncoder } from '../../values/row-encoder.js';
import type { Severity } from '../../wire/notice-fields.js';
import { hasResults, type FanOutStatus, type Outcome } from '../outcome.js';
import { valueFormatOf, type QueryRequest } from '../request.js';
import { BudgetShare, NoticeAllowance, type AnswerBudget } from './answer-budget.js';
import { CollectedOutput, CollectedResult } from './collected.js';
import {
  closingFields,
  completionFields,
  coverageFields,
  lastCompletion,
  Layouts,
  statusFields,
} from './json.js';
import type {
  AnswerOutput,
  ComparisonGroup,
  Completion,
  Coverage,
  FanOutStart,
  RowProducer,
  TargetOutput,
} from './output.js';
import { StreamWriter } from './stream-writer.js';

const EVENT_END = Buffer.from('}\n');

export class EventStream implements AnswerOutput {
  private writer!: StreamWriter;
  private readonly layouts: Layouts;
  private readonly maxNotices: number;

  /** `openDestination` is called once the request has been accepted, so that a refusal can still be sent. */
  constructor(
    private readonly request: QueryRequest,
    private readonly budget: AnswerBudget,
    private readonly openDestination: () => Writable,
  ) {
    this.layouts = new Layouts(valueFormatOf(request));
    this.maxNotices = request.notices?.max ?? Infinity;
  }

  begin({ id, targets, readOnly }: FanOutStart): void {
    this.writer = new StreamWriter(this.openDestination(), this.budget);
    this.writer.text(`${JSON.stringify({ type: 'start', id, targets, ...(readOnly && { readOnly }) })}\n`);
  }

  open(producer: RowProducer): TargetOutput {
    return new TargetEvents(
      producer,
      this.writer,
      this.layouts,
      new NoticeAllowance(this.maxNotices),
      new BudgetShare(this.budget, producer),
      this.request.progress === true,
    );
  }

  /** The result of `reduce` is one event, so it is held until it is whole. */
  openReduced(producer: RowProducer, coverage: Coverage): TargetOutput {
    return new CollectedResult(producer, new CollectedOutput(this.request, this.budget), {
      lead: `"type":"reduced",${coverageFields(coverage)}`,
      onFinish: (json) => this.writer.parts([...json, '\n']),
    });
  }

  groups(groups: ComparisonGroup[]): void {
    this.writer.text(`${JSON.stringify({ type: 'groups', groups })}\n`);
  }

  end(status: FanOutStatus, durationMs: number): void {
    this.writer.text(`${JSON.stringify({ type: 'end', status, durationMs })}\n`);
    this.writer.end();
  }
}

class TargetEvents implements TargetOutput {
  readonly streams = true;
  private readonly completions: Completion[] = [];
  private encoder: RowEncoder | undefined;
  private rowPrefix: Buffer | undefined;
  private noticePrefix: Buffer | undefined;

  constructor(
    private readonly producer: RowProducer,
    private readonly writer: StreamWriter,
    private readonly layouts: Layouts,
    private readonly allowance: NoticeAllowance,
    private readonly share: BudgetShare,
    private readonly tellsProgress: boolean,
  ) {}

  running(): void {
    if (this.tellsProgress) this.writer.text(`${this.opening('running').slice(0, -1)}}\n`);
  }

  columns(columns: PgColumn[], isoDates: boolean): void {
    const { encoder, json } = this.layouts.of(columns, isoDates);
    this.encoder = encoder;
    this.rowPrefix ??= Buffer.from(`${this.opening('row')}"row":`);
    this.writer.text(`${this.opening('columns')}"columns":${json}}\n`);
  }

  row(bytes: Buffer, start: number, end: number): void {
    const { out } = this.writer;
    const before = out.length;
    this.encoder!.write(out, bytes, start, end, this.rowPrefix);
    out.copy(EVENT_END);
    this.writer.wroteRow(this.producer, out.length - before);
  }

  complete(completion: Completion): void {
    this.completions.push(completion);
    if (this.tellsProgress) this.writer.text(`${this.opening('complete')}${completionFields(completion)}}\n`);
  }

  notice(bytes: Buffer, start: number, end: number, severity: Severity, verbosity: Verbosity): void {
    if (!this.allowance.admit(severity, this.writer.hasRoomForNotice(severity))) return;
    const { out } = this.writer;
    const before = out.length;
    out.copy((this.noticePrefix ??= Buffer.from(this.opening('notice'))));
    writeNoticeFields(out, bytes, start, end, severity, verbosity);
    out.copy(EVENT_END);
    this.writer.wroteNotice(out.length - before);
  }

  holdBack(bytes: number): void {
    this.share.charge(bytes);
  }

  finish(outcome: Outcome): void {
    const { verdict } = outcome;
    this.share.giveBack();
    const completions = hasResults(verdict) ? this.completions : [];
    const earlier = completions.slice(0, -1).map((completion) => `{${completionFields(completion)}}`);
    const fields = [
      statusFields(this.producer.target.name, outcome),
      completionFields(lastCompletion(completions, verdict.status === 'ok' && verdict.rowsDropped)),
      ...(earlier.length > 0 ? [`"earlier":[${earlier.join(',')}]`] : []),
      closingFields(outcome, this.allowance.omitted),
    ];
    this.writer.text(`{"type":"result",${fields.join(',')}}\n`);
  }

  private opening(type: string): string {
    return `{"type":"${type}","target":${JSON.stringify(this.producer.target.name)},`;
  }
}
