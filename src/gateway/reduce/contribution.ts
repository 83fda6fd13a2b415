import { ByteWriter } from '../../values/byte-writer.js';
import { copyEncoder } from '../../values/copy-text.js';
import type { LineEncoder } from '../../values/delimited.js';
import type { Column } from '../../values/row-encoder.js';
import { hasResults, type Outcome } from '../outcome.js';
import type { AnswerBudget } from '../output/answer-budget.js';
import { Forwarding } from '../output/forwarding.js';
import { HeldShare } from '../output/held-share.js';
import type { Completion, Producer, TargetOutput } from '../output/output.js';
import { causeOfShortfall } from '../output/shortfall.js';
import type { Extent, Spool } from './spool.js';

const EXTENT_BYTES = 64 * 1024;

/** One statement's rows, as lines for COPY in the spool. */
interface SpooledRows {
  columns: Column[];
  extents: Extent[];
  /** A column whose dates are not in ISO style. */
  misdated?: Column;
}

/** Takes one target's rows for a reduce, and passes the rest of its result on. */
export class Contribution extends Forwarding {
  readonly target: string;
  /** Those of its last statement, unless that is one that returns none. */
  rows: SpooledRows | undefined;
  /** It has finished, and its rows may count. */
  usable = false;
  /** Why its rows are not all there, if they are not. */
  cause: string | undefined;

  private current: { rows: SpooledRows; encoder: LineEncoder; lines: ByteWriter } | undefined;
  private truncated = false;
  private readonly share: HeldShare;

  constructor(
    private readonly producer: Producer,
    next: TargetOutput,
    private readonly spool: Spool,
    budget: AnswerBudget,
  ) {
    super(next, true);
    this.target = producer.target.name;
    this.share = new HeldShare(budget, producer);
  }

  override columns(columns: Column[], isoDates: boolean): void {
    const rows: SpooledRows = { columns, extents: [] };
    const encoder = copyEncoder(columns, this.target, (column) => (rows.misdated ??= column));
    this.current = { rows, encoder, lines: new ByteWriter() };
    super.columns(columns, isoDates);
  }

  override row(bytes: Buffer, start: number, end: number): void {
    const { encoder, lines } = this.current!;
    encoder.write(lines, bytes, start, end);
    if (lines.length < EXTENT_BYTES) return;
    this.spoolLines();
    if (this.spool.failure) this.producer.overflow(this.spool.failure);
  }

  override complete(completion: Completion): void {
    this.spoolLines();
    this.rows = this.current?.rows;
    this.current = undefined;
    this.truncated ||= completion.truncated;
    super.complete(completion);
  }

  override holdBack(bytes: number): void {
    this.share.charge(bytes);
  }

  override finish(outcome: Outcome): void {
    const { verdict } = outcome;
    this.share.giveBack();
    this.current = undefined;
    this.usable = hasResults(verdict);
    this.cause = causeOfShortfall(verdict, this.truncated);
    if (!this.usable) this.cause ??= 'it already had the once key, and ran nothing';
    super.finish(outcome);
  }

  private spoolLines(): void {
    const { current } = this;
    if (current?.lines.length)
      current.rows.extents.push(this.spool.append(current.lines.take(), this.producer));
  }
}
