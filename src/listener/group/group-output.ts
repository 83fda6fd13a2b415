// One statement's rows and notices from every target of a group, as one result in the Postgres protocol.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { protocolViolation, SqlError, SqlState, toSqlError } from '../../errors.js';
import type { RunningQuery } from '../../gateway/api.js';
import { BudgetShare, type AnswerBudget } from '../../gateway/output/answer-budget.js';
import type { Outcome } from '../../gateway/outcome.js';
import type {
  AnswerOutput,
  Completion,
  FanOutStart,
  PreparedRow,
  RowProducer,
  RowReservation,
  TargetOutput,
} from '../../gateway/output/output.js';
import type { StreamWriter } from '../../gateway/output/stream-writer.js';
import { ByteWriter } from '../../values/byte-writer.js';
import type { PgColumn } from '../../values/row-encoder.js';
import { int32 } from '../../wire/backend-messages.js';
import { HEADER_BYTES } from '../../wire/frames.js';
import { FrameType } from '../../wire/messages.js';
import { noticeFrame, warningFrame } from '../notice-frame.js';
import { STALE_STATEMENT_ROUTINE } from '../sql-states.js';
import type { BackendWaits } from './backend-waits.js';
import { mayHoldOids, rowTranslator, type OidTranslator } from './binary-oids.js';
import {
  fitsDescription,
  hasModifier,
  hasOwnType,
  holdsMoney,
  mergeColumns,
  shapeOf,
  withoutModifiers,
} from './columns.js';
import type { GroupDescription } from './describe.js';

/** In an error, more targets than this that succeeded are counted and not named. */
const MAX_OK_NAMES = 10;

/** Rows are held until the result's columns are settled. Past this size, their targets are paused. */
const HELD_BYTES = 1024 * 1024;
/** How long paused targets wait for one that has no backend, since it may need one of theirs. */
const QUEUED_WAIT_MS = 1000;
/** A target with one large row ends though it is paused, so past this size they do not wait at all. */
const MAX_HELD_BYTES = 32 * HELD_BYTES;

/** How many parts of a large row's arrays and composites one turn translates. */
const PARTS_PER_TURN = 2000;

/** A DataRow's header, and its count of fields. */
const ROW_HEAD_BYTES = HEADER_BYTES + 2;

type Notice = Parameters<TargetOutput['notice']>;

export interface GroupOutputOptions {
  writer: StreamWriter;
  budget: AnswerBudget;
  waits: BackendWaits;
  /** Rows are kept in `rows` instead of being sent, for a client that fetches a few at a time. */
  keepRows: boolean;
  /** Each row ends with its target's name. */
  addsTarget: boolean;
  /** The result is that of a reduce, and the targets give only their notices. */
  reduces: boolean;
  /** How many statements run before the one whose result is wanted. */
  preludeLength: number;
  /** What the client has been told of the statement, if anything. */
  described: GroupDescription | undefined;
  /** Called with the result's columns, before any row. */
  describe(columns: PgColumn[]): void;
}

export class GroupOutput implements AnswerOutput {
  readonly rows = new ByteWriter();
  /** The result's columns, once they are settled. Until then, rows are held. */
  columns: PgColumn[] | undefined;
  /** Why the result cannot be given, though no target has failed. */
  refusal: SqlError | undefined;
  /** Why rows and notices that the client had not read were dropped, if they were. */
  cutBy: SqlError | undefined;
  omittedNotices = 0;
  /** Money has gone into the result, or into its reduce. */
  readsMoney = false;
  private readonly parts: GroupTargetOutput[] = [];
  /** The targets that have neither given their columns nor finished. */
  private readonly awaited = new Set<GroupTargetOutput>();
  private shape: string | undefined;
  /** What the columns so far have in common. */
  private merged: PgColumn[] | undefined;
  private heldBytes = 0;
  private timer: NodeJS.Timeout | undefined;
  private readonly awaitingColumns: (() => void)[] = [];

  constructor(readonly options: GroupOutputOptions) {}

  begin({ control }: FanOutStart): void {
    this.options.writer.fanOut = control;
  }

  open(producer: RowProducer): TargetOutput {
    return this.options.reduces ? new ReduceInputOutput(producer, this) : this.addPart(producer);
  }

  openReduced(producer: RowProducer): TargetOutput {
    return this.addPart(producer);
  }

  private addPart(producer: RowProducer): TargetOutput {
    const part = new GroupTargetOutput(producer, this);
    this.parts.push(part);
    this.awaited.add(part);
    return part;
  }

  notice({ target }: RowProducer, ...[bytes, start, end, severity, verbosity]: Notice): void {
    const { writer } = this.options;
    if (this.cutBy || !writer.hasRoomForNotice(severity)) return void this.omittedNotices++;
    const frame = noticeFrame(bytes, start, end, verbosity, `pgfan target ${target.name}`);
    writer.out.copy(frame);
    writer.wroteNotice(frame.length);
  }

  /** Whether these columns can be the result's. The first to arrive decide their names and types. */
  accepts(part: GroupTargetOutput, columns: PgColumn[]): boolean {
    const { described, addsTarget } = this.options;
    if (described && !(described.addsTarget === addsTarget && fitsDescription(described.columns, columns))) {
      this.refusal ??= new SqlError(SqlState.notSupported, 'cached plan must not change result type', {
        routine: STALE_STATEMENT_ROUTINE,
      });
    }
    this.shape ??= part.shape;
    if (part.shape !== this.shape || this.refusal) return false;
    const merged = this.merged ?? columns;
    this.merged = part === this.parts[0] ? mergeColumns(columns, merged) : mergeColumns(merged, columns);
    return true;
  }

  /** A modifier is true only if every target has it, and a database's own types go by the first target's OIDs. */
  markReported(part: GroupTargetOutput): void {
    const { awaited, merged } = this;
    awaited.delete(part);
    if (!merged || this.columns) return;
    const needsAll = awaited.size > 0 && merged.some(hasModifier);
    const needsFirst = awaited.has(this.parts[0]!) && merged.some(hasOwnType);
    const described = this.options.described?.columns;
    if (described || !(needsAll || needsFirst)) this.settle(described ?? merged);
  }

  /** Counts a held row, and says whether its target may send more. */
  hold(bytes: number): boolean {
    this.heldBytes += bytes;
    if (this.heldBytes <= HELD_BYTES || this.options.keepRows) return true;
    this.limitWait();
    if (this.heldBytes > MAX_HELD_BYTES) this.settleIfAnyQueued();
    return this.columns !== undefined;
  }

  /** For a target that keeps its backend until the result's columns are settled. */
  async whenSettled(): Promise<void> {
    if (this.columns) return;
    this.limitWait();
    await new Promise<void>((resolve) => this.awaitingColumns.push(resolve));
  }

  private limitWait(): void {
    this.timer ??= setInterval(() => this.settleIfAnyQueued(), QUEUED_WAIT_MS);
  }

  private settleIfAnyQueued(): void {
    if ([...this.awaited].some((part) => !part.isRunning)) this.settle(withoutModifiers(this.merged!));
  }

  private settle(columns: PgColumn[]): void {
    clearInterval(this.timer);
    this.columns = columns;
    // The description goes straight to the socket, and must not land inside a notice.
    this.options.writer.flush();
    this.options.describe(columns);
    for (const part of this.parts) part.release();
    for (const wake of this.awaitingColumns.splice(0)) wake();
  }

  /** The result's command tag. Throws an error with each target's outcome unless all succeeded and agree. */
  tagOf(fanOut: RunningQuery): string {
    if (this.cutBy) throw this.cutBy;
    if (this.omittedNotices > 0) {
      const warning = `pgfan: ${this.omittedNotices} notices were left out, because this client read too slowly`;
      this.options.writer.out.copy(warningFrame(warning));
    }
    const errors = fanOut.runs.map(({ outcome }) =>
      outcome!.verdict.status === 'ok' ? undefined : outcome!.verdict.error,
    );
    const differ =
      !this.options.reduces && this.parts.some((part, index) => !errors[index] && part.shape !== this.shape);
    const first = errors.find((error) => error !== undefined);
    if (first || differ) throw this.failure(fanOut, first, differ);
    const { verdict } = this.parts[0]!.outcome!;
    if (verdict.status !== 'ok') throw verdict.error;
    if (this.refusal) throw this.refusal;

    const { command = null, rowCount = null } = this.parts[0]!.completion ?? {};
    const total = this.parts.reduce((sum, part) => sum + (part.completion?.rowCount ?? 0), 0);
    return rowCount === null ? (command ?? '') : `${command}${command === 'INSERT' ? ' 0' : ''} ${total}`;
  }

  private failure({ runs }: RunningQuery, first: SqlError | undefined, differ: boolean): SqlError {
    const byOutcome = new Map<string, string[]>();
    let failed = 0;
    runs.forEach(({ target, outcome }, index) => {
      const { verdict } = outcome!;
      const error = verdict.status === 'ok' ? undefined : verdict.error;
      const columns = differ ? `, with the columns (${this.parts[index]!.shape ?? ''})` : '';
      const message = error?.message === first?.message ? '' : ` (${error?.message})`;
      const text = error ? `${verdict.status} ${error.code}${message}` : `ok${columns}`;
      if (error) failed++;
      if (!byOutcome.get(text)?.push(target.name)) byOutcome.set(text, [target.name]);
    });
    // The cause comes first and the failures next, since a fleet's names would push them out of sight.
    const outcomes = [...byOutcome]
      .sort(([a], [b]) => Number(a === 'ok') - Number(b === 'ok'))
      .map(
        ([text, names]) =>
          `${text === 'ok' && names.length > MAX_OK_NAMES ? `${names.length} others` : names.join(', ')}: ${text}`,
      )
      .join('; ');
    const summary = first
      ? `${first.message}; ${failed} of ${runs.length} targets failed`
      : "the targets' columns differ";
    return new SqlError(first?.code ?? SqlState.datatypeMismatch, `${summary}: ${outcomes}`, first?.fields);
  }
}

/** A target whose rows go to a reduce. */
class ReduceInputOutput implements TargetOutput {
  readonly streams = true;

  constructor(
    private readonly producer: RowProducer,
    private readonly group: GroupOutput,
  ) {
    group.options.waits.want(this);
  }

  running(): void {
    this.group.options.waits.hold(this);
  }

  columns(columns: PgColumn[]): void {
    this.group.readsMoney ||= columns.some(holdsMoney);
  }

  notice(...notice: Notice): void {
    this.group.notice(this.producer, ...notice);
  }

  finish(): void {
    this.group.options.waits.end(this);
  }

  row(): void {}
  complete(): void {}
  chargeBytes(): void {}
}

class GroupTargetOutput implements TargetOutput {
  readonly streams: boolean;
  shape: string | undefined;
  completion: Completion | undefined;
  outcome: Outcome | undefined;
  isRunning = false;
  /** The target's columns, if they fit the result. */
  private accepted: PgColumn[] | undefined;
  private completed = 0;
  /** The target's DataRow frames, not yet translated, until the result's columns are settled. */
  private held: ByteWriter | undefined;
  private translate: OidTranslator | undefined;
  private readonly share: BudgetShare;
  /** The target's name, as the last field of each row, or else empty. Text is the same in both formats. */
  private readonly nameField: Buffer;

  constructor(
    private readonly producer: RowProducer,
    private readonly group: GroupOutput,
  ) {
    const name = Buffer.from(producer.target.name);
    this.nameField = Buffer.concat(group.options.addsTarget ? [int32(name.length), name] : []);
    this.share = new BudgetShare(group.options.budget, producer, () => (this.held = undefined));
    this.streams = !group.options.keepRows;
    group.options.waits.want(this);
  }

  running(): void {
    this.isRunning = true;
    this.group.options.waits.hold(this);
  }

  columns(columns: PgColumn[]): void {
    const { group } = this;
    if (this.completed < group.options.preludeLength) return;
    this.shape = shapeOf(columns);
    group.readsMoney ||= columns.some(holdsMoney);
    if (group.accepts(this, columns)) this.accepted = columns;
    if (group.columns) this.release();
    group.markReported(this);
  }

  row(bytes: Buffer, start: number, end: number): void {
    if (!this.accepted) return;
    this.checkFieldCount(bytes, start, end);
    this.copyRow(bytes, start, end);
  }

  /** The row is not copied: its frame is three chunks, of which the second is the row's own memory. */
  async prepareLargeRow(row: Buffer, signal: AbortSignal): Promise<PreparedRow> {
    if (!this.accepted) return () => undefined;
    this.checkFieldCount(row, 0, row.length);
    const fields = row.subarray(2);
    // Held rows are translated in one step, so this one is not among them.
    if (mayHoldOids(this.accepted)) await this.group.whenSettled();
    let parts = 0;
    try {
      for (const steps = this.translate?.(fields)[Symbol.iterator](); steps && !steps.next().done;)
        if (++parts % PARTS_PER_TURN === 0) await nextTurn(undefined, { signal });
    } catch (error) {
      signal.throwIfAborted();
      this.group.refusal ??= toSqlError(error);
    }
    return () => {
      const out = this.destination();
      if (!out) return;
      const frameBytes = this.writeHead(out, fields.length, 0);
      out.append([fields]);
      out.copy(this.nameField);
      this.wrote(frameBytes);
    };
  }

  /** Sends the held rows, once the result's columns are settled. */
  release(): void {
    const { accepted, held, nameField } = this;
    this.translate = accepted && rowTranslator(accepted, this.group.columns!);
    if (!held) return;
    const { length } = held;
    this.held = undefined;
    this.share.charge(-length);
    this.producer.resume();
    const out = this.destination();
    if (!out) return;
    if (!this.translate) {
      out.append(held.take());
      return this.wrote(length);
    }
    for (const chunk of held.take()) {
      for (let at = 0; at < chunk.length;) {
        const start = at + HEADER_BYTES;
        at += 1 + chunk.readInt32BE(at + 1);
        this.copyRow(chunk, start, at - nameField.length);
      }
    }
  }

  private checkFieldCount(bytes: Buffer, start: number, end: number): void {
    if (end - start < 2 || bytes.readUInt16BE(start) !== this.accepted!.length)
      throw protocolViolation('a row does not match its columns');
  }

  /** Where the next frames go. Undefined if the result has failed. */
  private destination(): ByteWriter | undefined {
    const { group } = this;
    if (!group.columns) return (this.held ??= new ByteWriter());
    if (group.refusal || group.cutBy) return undefined;
    return group.options.keepRows ? group.rows : group.options.writer.out;
  }

  private copyRow(bytes: Buffer, start: number, end: number): void {
    const out = this.destination();
    if (!out) return;
    const fieldBytes = end - start - 2;
    // The whole row is reserved at once, so that it lies in one chunk.
    const frameBytes = this.writeHead(out, fieldBytes, fieldBytes + this.nameField.length);
    const { at } = out;
    out.copy(bytes, start + 2, end);
    try {
      if (this.translate) Array.from(this.translate(out.bytes.subarray(at, out.at)));
    } catch (error) {
      this.group.refusal = toSqlError(error);
      out.at = at - ROW_HEAD_BYTES;
      return;
    }
    out.copy(this.nameField);
    this.wrote(frameBytes);
  }

  /** Begins a frame in a chunk that has room for `moreBytes` after the head. Returns the size of the whole frame. */
  private writeHead(out: ByteWriter, fieldBytes: number, moreBytes: number): number {
    const frameBytes = ROW_HEAD_BYTES + fieldBytes + this.nameField.length;
    out.reserve(ROW_HEAD_BYTES + moreBytes);
    const { at, view } = out;
    view.setUint8(at, FrameType.dataRow);
    view.setInt32(at + 1, frameBytes - 1);
    view.setUint16(at + HEADER_BYTES, this.accepted!.length + Number(this.nameField.length > 0));
    out.at += ROW_HEAD_BYTES;
    return frameBytes;
  }

  /** Counts frames that have been written to the destination. */
  private wrote(bytes: number): void {
    const { group, producer } = this;
    if (!group.columns) {
      this.share.charge(bytes);
      if (!group.hold(bytes)) producer.pause();
    } else if (group.options.keepRows) this.share.charge(bytes);
    else group.options.writer.wroteRow(producer, bytes);
  }

  complete(completion: Completion): void {
    this.completed++;
    this.completion = completion;
  }

  notice(...notice: Notice): void {
    this.group.notice(this.producer, ...notice);
  }

  chargeBytes(bytes: number): void {
    this.share.charge(bytes);
  }

  reserveRow(bytes: number, onGranted: () => void): RowReservation | undefined {
    return this.streams ? this.group.options.budget.reserveRow(bytes, onGranted) : undefined;
  }

  finish(outcome: Outcome): void {
    this.outcome = outcome;
    this.isRunning = false;
    this.group.options.waits.end(this);
    this.group.markReported(this);
    this.share.settle();
  }
}
