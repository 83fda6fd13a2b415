// One statement's rows and notices from every target of a group, as one result in the Postgres protocol.
import type { Verbosity } from '../../config/types.js';
import { protocolViolation, SqlError, toSqlError } from '../../errors.js';
import type { RunningQuery } from '../../gateway/api.js';
import { BudgetShare, type AnswerBudget } from '../../gateway/output/answer-budget.js';
import type { AnswerOutput, Completion, RowProducer, TargetOutput } from '../../gateway/output/output.js';
import type { StreamWriter } from '../../gateway/output/stream-writer.js';
import { HeldResults } from '../../gateway/run/held-results.js';
import { ByteWriter } from '../../values/byte-writer.js';
import type { PgColumn } from '../../values/row-encoder.js';
import { FrameType } from '../../wire/messages.js';
import { warningBody, type Severity } from '../../wire/notice-fields.js';
import { int32 } from '../../wire/backend-messages.js';
import { noticeFrame } from '../notice-frame.js';
import { rowTranslator } from './binary-oids.js';
import {
  fitsDescription,
  hasModifier,
  hasOwnType,
  mergeColumns,
  shapeOf,
  withoutModifiers,
} from './columns.js';
import type { GroupDescription } from './describe.js';

const DIFFERENT_COLUMNS = '42804';

/** Rows held for the other targets' columns, past which their targets are paused. */
const HELD_BYTES = 1024 * 1024;
/** How long they then wait for a target that has no backend, since it may need one of theirs. */
const QUEUED_WAIT_MS = 1000;

export interface GatheringOptions {
  outflow: StreamWriter;
  budget: AnswerBudget;
  /** Rows are kept in `rows` instead of being sent, for a client that fetches a few at a time. */
  keepRows: boolean;
  /** How many statements run before the one whose result is wanted. */
  preludeLength: number;
  /** What the client has been told of the statement, if anything. */
  described: GroupDescription | undefined;
  /** Told of the result's columns, before any row. */
  describe(columns: PgColumn[]): void;
}

export class Gathering implements AnswerOutput {
  readonly rows = new ByteWriter();
  /** The result's, once they are settled. Until then, rows are held. */
  columns: PgColumn[] | undefined;
  /** Why the result cannot be given, though no target has failed. */
  refusal: SqlError | undefined;
  omittedNotices = 0;
  private readonly parts: Part[] = [];
  /** Those that have neither given their columns nor finished. */
  private readonly awaited = new Set<Part>();
  private shape: string | undefined;
  /** What the columns so far have in common. */
  private merged: PgColumn[] | undefined;
  private heldBytes = 0;
  private timer: NodeJS.Timeout | undefined;

  constructor(readonly options: GatheringOptions) {}

  open(producer: RowProducer): TargetOutput {
    const part = new Part(producer, this);
    this.parts.push(part);
    this.awaited.add(part);
    return part;
  }

  openReduced(): never {
    throw new Error('a statement on a group is never reduced');
  }

  /** Whether these columns can be the result's. The first to arrive decide their names and types. */
  accepts(part: Part, columns: PgColumn[]): boolean {
    const { described } = this.options;
    if (described && !fitsDescription(described.columns, columns)) {
      // Drivers know this routine, and prepare the statement again.
      this.refusal ??= new SqlError('0A000', 'cached plan must not change result type', {
        routine: 'RevalidateCachedQuery',
      });
    }
    this.shape ??= part.shape;
    if (part.shape !== this.shape || this.refusal) return false;
    const merged = this.merged ?? columns;
    this.merged = part === this.parts[0] ? mergeColumns(columns, merged) : mergeColumns(merged, columns);
    return true;
  }

  /** A modifier is true only if every target has it, and a database's own types go by the first target's OIDs. */
  heardFrom(part: Part): void {
    const { awaited, merged } = this;
    awaited.delete(part);
    if (!merged || this.columns) return;
    const needsAll = awaited.size > 0 && merged.some(hasModifier);
    const needsFirst = awaited.has(this.parts[0]!) && merged.some(hasOwnType);
    const told = this.options.described?.columns;
    if (told || !(needsAll || needsFirst)) this.settle(told ?? merged);
  }

  /** Counts a held row, and says whether its target may send more. */
  hold(bytes: number): boolean {
    this.heldBytes += bytes;
    if (this.heldBytes <= HELD_BYTES || this.options.keepRows) return true;
    this.timer ??= setInterval(() => {
      if ([...this.awaited].some((part) => !part.isRunning)) this.settle(withoutModifiers(this.merged!));
    }, QUEUED_WAIT_MS);
    return false;
  }

  private settle(columns: PgColumn[]): void {
    clearInterval(this.timer);
    this.columns = columns;
    this.options.describe(columns);
    for (const part of this.parts) part.release();
  }

  /** The command tag of the whole. Throws an error that names every target's outcome, unless all are sound. */
  tagOf(fanOut: RunningQuery): string {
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
  isRunning = false;
  /** Set if they fit the result. */
  private accepted: PgColumn[] | undefined;
  private completed = 0;
  private held: HeldResults | undefined;
  private translate: ((fields: Buffer) => void) | undefined;
  private readonly share: BudgetShare;
  /** The last field of each of its rows. Text is the same in both formats. */
  private readonly nameField: Buffer;

  constructor(
    private readonly producer: RowProducer,
    private readonly whole: Gathering,
  ) {
    const name = Buffer.from(producer.target.name);
    this.nameField = Buffer.concat([int32(name.length), name]);
    this.share = new BudgetShare(whole.options.budget, producer, () => (this.held = undefined));
    this.streams = !whole.options.keepRows;
  }

  running(): void {
    this.isRunning = true;
  }

  columns(columns: PgColumn[]): void {
    const { whole } = this;
    if (this.completed < whole.options.preludeLength) return;
    this.shape = shapeOf(columns);
    if (whole.accepts(this, columns)) this.accepted = columns;
    if (whole.columns) this.release();
    whole.heardFrom(this);
  }

  row(bytes: Buffer, start: number, end: number): void {
    const { accepted, whole } = this;
    if (!accepted) return;
    if (end - start < 2 || bytes.readUInt16BE(start) !== accepted.length)
      throw protocolViolation('a row does not match its columns');
    if (whole.columns) return this.send(bytes, start, end);
    (this.held ??= new HeldResults()).row(bytes, start, end);
    this.share.charge(end - start);
    if (!whole.hold(end - start)) this.producer.pause();
  }

  /** The result's columns are settled. */
  release(): void {
    const { accepted, held } = this;
    this.translate = accepted && rowTranslator(accepted, this.whole.columns!);
    if (!held) return;
    this.held = undefined;
    this.share.charge(-held.bytes);
    this.producer.resume();
    const ignore = (): void => undefined;
    held.play({
      describe: ignore,
      complete: ignore,
      row: (bytes, start, end) => this.send(bytes, start, end),
    });
  }

  private send(bytes: Buffer, start: number, end: number): void {
    const { whole } = this;
    if (whole.refusal) return;
    const { outflow, keepRows } = whole.options;
    const out = keepRows ? whole.rows : outflow.out;
    const length = 4 + end - start + this.nameField.length;
    // Reserved at once, so that a row lies in one chunk.
    out.reserve(1 + length);
    const { at } = out;
    out.view.setUint8(at, FrameType.dataRow);
    out.view.setInt32(at + 1, length);
    out.view.setUint16(at + 5, this.accepted!.length + 1);
    out.at += 7;
    out.copy(bytes, start + 2, end);
    try {
      this.translate?.(out.bytes.subarray(at + 7, out.at));
    } catch (error) {
      whole.refusal = toSqlError(error);
      out.at = at;
      return;
    }
    out.copy(this.nameField);
    if (keepRows) this.share.charge(1 + length);
    else if (this.isRunning) outflow.wroteRow(this.producer, 1 + length);
  }

  complete(completion: Completion): void {
    this.completed++;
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
    this.isRunning = false;
    this.whole.heardFrom(this);
    this.share.settle();
  }
}
