// The live tail. It formats its own lines, so it depends on no sink and no worker.
import type { Writable } from 'node:stream';
import type { NoticeLevel } from '../config/types.js';
import { ByteWriter } from '../values/byte-writer.js';
import { thresholdOf, type Severity } from '../wire/notice-fields.js';
import { FILL_LIMITS } from './budget.js';
import { Gaps } from './gaps.js';
import { GapCause, gapLine, LineFormatter } from './lines.js';
import type { Source } from './source.js';

/** A follower takes no further line while this much waits for it. */
const BUFFER_BYTES = 2 * 1024 * 1024;
const GAPS_BUFFER_BYTES = BUFFER_BYTES * FILL_LIMITS[0]!;

export interface TailFilter {
  accepts(target: string, owner: string | undefined): boolean;
  min: NoticeLevel;
}

export interface OwnedSource extends Source {
  readonly owner: string | undefined;
}

export class Follower {
  private readonly threshold: number;
  private readonly formatter = new LineFormatter();
  private readonly out = new ByteWriter();
  private readonly gaps = new Gaps();
  /** Whose notices the current read holds, and whether the filter lets them through. */
  private source: OwnedSource | undefined;
  private accepted = false;
  private flushIsDue = false;
  private stopped = false;

  constructor(
    private readonly filter: TailFilter,
    private readonly output: Writable,
  ) {
    this.threshold = thresholdOf(filter.min);
  }

  add(source: OwnedSource, bytes: Buffer, start: number, end: number, severity: Severity): void {
    if (severity < this.threshold) return;
    if (source !== this.source) this.turnTo(source);
    if (!this.accepted) return;
    if (this.waitingBytes > BUFFER_BYTES * FILL_LIMITS[severity]!) return this.gaps.add(source.target, 1);
    if (!this.gaps.isEmpty) this.writeGap(source.target);
    this.formatter.write(this.out, bytes, start, end, severity);
  }

  stop(): void {
    this.flush();
    this.stopped = true;
  }

  private get waitingBytes(): number {
    return this.output.writableLength + this.out.length;
  }

  private turnTo(source: OwnedSource): void {
    this.source = source;
    this.accepted = this.filter.accepts(source.target, source.owner);
    if (this.accepted) this.formatter.begin(Date.now(), source.members, source.verbosity);
    if (!this.flushIsDue) queueMicrotask(this.flush);
    this.flushIsDue = true;
  }

  /** Runs after each read, and again when the output has taken a chunk, which is when gap lines find room. */
  private readonly flush = (): void => {
    const { output } = this;
    this.flushIsDue = false;
    this.source = undefined;
    if (this.stopped || output.writableEnded || output.destroyed) return;
    for (const target of this.gaps.targets()) {
      if (this.waitingBytes > GAPS_BUFFER_BYTES) break;
      this.writeGap(target);
    }
    for (const chunk of this.out.take()) output.write(chunk, this.afterWrite);
  };

  private readonly afterWrite = (error?: Error | null): void => {
    if (!error && !this.gaps.isEmpty) this.flush();
  };

  private writeGap(target: string): void {
    const dropped = this.gaps.of(target);
    if (dropped > 0) this.out.text(gapLine(target, dropped, GapCause.slowFollower));
    this.gaps.settle(target);
  }
}
