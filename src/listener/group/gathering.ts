// One statement's rows and notices from every target of a group, as one result in the Postgres protocol.
import type { Verbosity } from '../../config/types.js';
import { protocolViolation, SqlError } from '../../errors.js';
import type { FanOut } from '../../gateway/fan-out.js';
import type { AnswerBudget } from '../../gateway/output/answer-budget.js';
import { HeldShare } from '../../gateway/output/held-share.js';
import type { Outflow } from '../../gateway/output/outflow.js';
import type { AnswerOutput, Completion, Producer, TargetOutput } from '../../gateway/output/output.js';
import { ByteWriter } from '../../values/byte-writer.js';
import type { Column } from '../../values/row-encoder.js';
import { FrameType } from '../../wire/messages.js';
import { warningBody, type Severity } from '../../wire/notice-fields.js';
import { int32, type FieldDescription } from '../../wire/replies.js';
import { noticeFrame } from '../notice-frame.js';

const DIFFERENT_COLUMNS = '42804';

export interface GatheringOptions {
  outflow: Outflow;
  budget: AnswerBudget;
  /** Rows are kept in `rows` instead of being sent, for a client that fetches a few at a time. */
  keepRows: boolean;
  /** Told of the first target's columns, before any row. False rejects them. */
  describe(fields: FieldDescription[]): boolean;
}

export class Gathering implements AnswerOutput {
  readonly rows = new ByteWriter();
  private readonly parts: Part[] = [];
  private shape: string | undefined;
  private rejected = false;
  omittedNotices = 0;

  constructor(readonly options: GatheringOptions) {}

  open(producer: Producer): TargetOutput {
    const part = new Part(producer, this);
    this.parts.push(part);
    return part;
  }

  openReduced(): never {
    throw new Error('a statement on a group is never reduced');
  }

  /** Whether these are the result's columns. The first to arrive decide. */
  accepts(shape: string, columns: Column[]): boolean {
    if (this.shape === undefined) {
      this.shape = shape;
      this.rejected = !this.options.describe(
        columns.map(({ name, type, binary }) => ({ name, oid: type.oid, binary })),
      );
    }
    return shape === this.shape && !this.rejected;
  }

  /** The command tag of the whole. Throws an error that names every target's outcome, unless all are sound. */
  tagOf(fanOut: FanOut): string {
    if (this.omittedNotices > 0) {
      const body = warningBody(
        `pgfan: ${this.omittedNotices} notices were left out, because this client read too slowly`,
      );
      this.options.outflow.out.copy(noticeFrame(body, 0, body.length, 'terse'));
    }
    const errors = fanOut.runs.map(({ outcome }) =>
      outcome!.verdict.status === 'ok' ? undefined : outcome!.verdict.error,
    );
    const differ = this.parts.some((part, index) => !errors[index] && part.shape !== this.shape);
    const first = errors.find((error) => error !== undefined);
    if (first || differ) throw this.failure(fanOut, first, differ);
    if (this.rejected) throw new SqlError('0A000', 'cached plan must not change result type');

    const { command = null, rowCount = null } = this.parts[0]!.completion ?? {};
    const total = this.parts.reduce((sum, part) => sum + (part.completion?.rowCount ?? 0), 0);
    return rowCount === null ? (command ?? '') : `${command}${command === 'INSERT' ? ' 0' : ''} ${total}`;
  }

  private failure({ runs }: FanOut, first: SqlError | undefined, differ: boolean): SqlError {
    const byOutcome = new Map<string, string[]>();
    let failed = 0;
    runs.forEach(({ target, outcome }, index) => {
      const { verdict } = outcome!;
      const columns = differ ? `, with the columns (${this.parts[index]!.shape ?? ''})` : '';
      const text =
        verdict.status === 'ok'
          ? `ok${columns}`
          : `${verdict.status} ${verdict.error.code} (${verdict.error.message})`;
      if (verdict.status !== 'ok') failed++;
      if (!byOutcome.get(text)?.push(target.name)) byOutcome.set(text, [target.name]);
    });
    const outcomes = [...byOutcome].map(([text, names]) => `${names.join(', ')}: ${text}`).join('; ');
    const summary = first ? `${failed} of ${runs.length} targets failed` : "the targets' columns differ";
    return new SqlError(first?.code ?? DIFFERENT_COLUMNS, `${summary}: ${outcomes}`, first?.fields);
  }
}

class Part implements TargetOutput {
  readonly streams: boolean;
  shape: string | undefined;
  completion: Completion | undefined;
  private fieldCount = -1;
  private readonly share: HeldShare;
  /** The last field of each of its rows. Text is the same in both formats. */
  private readonly nameField: Buffer;

  constructor(
    private readonly producer: Producer,
    private readonly whole: Gathering,
  ) {
    const name = Buffer.from(producer.target.name);
    this.nameField = Buffer.concat([int32(name.length), name]);
    this.share = new HeldShare(whole.options.budget, producer);
    this.streams = !whole.options.keepRows;
  }

  columns(columns: Column[]): void {
    // By name, since a database's own types have other OIDs in each.
    this.shape = columns.map(({ name, type }) => `${name} ${type.name ?? type.oid}`).join(', ');
    this.fieldCount = this.whole.accepts(this.shape, columns) ? columns.length : -1;
  }

  row(bytes: Buffer, start: number, end: number): void {
    if (this.fieldCount < 0) return;
    if (end - start < 2 || bytes.readUInt16BE(start) !== this.fieldCount)
      throw protocolViolation('a row does not match its columns');
    const { outflow, keepRows } = this.whole.options;
    const out = keepRows ? this.whole.rows : outflow.out;
    const length = 4 + end - start + this.nameField.length;
    // Reserved at once, so that a kept row lies in one chunk.
    out.reserve(1 + length);
    out.view.setUint8(out.at, FrameType.dataRow);
    out.view.setInt32(out.at + 1, length);
    out.view.setUint16(out.at + 5, this.fieldCount + 1);
    out.at += 7;
    out.copy(bytes, start + 2, end);
    out.copy(this.nameField);
    if (keepRows) this.share.charge(1 + length);
    else outflow.wroteRow(this.producer, 1 + length);
  }

  complete(completion: Completion): void {
    this.completion = completion;
  }

  notice(bytes: Buffer, start: number, end: number, severity: Severity, verbosity: Verbosity): void {
    const { outflow } = this.whole.options;
    if (!outflow.hasRoomForNotice(severity)) return void this.whole.omittedNotices++;
    const frame = noticeFrame(bytes, start, end, verbosity, `pgfan target ${this.producer.target.name}`);
    outflow.out.copy(frame);
    outflow.wroteNotice(frame.length);
  }

  holdBack(bytes: number): void {
    this.share.charge(bytes);
  }

  finish(): void {
    this.share.settle();
  }
}
