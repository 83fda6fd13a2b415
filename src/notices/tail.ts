// The live tail formats its own lines on the main thread, so it depends on no sink and no worker.
import type { Writable } from 'node:stream';
import type { NoticeLevel } from '../config/types.js';
import { ByteWriter } from '../values/byte-writer.js';
import { thresholdOf, type Severity } from '../wire/notice-fields.js';
import { FILL_LIMITS } from './budget.js';
import { DropCounts } from './drop-counts.js';
import { GapCause, gapLine, LineFormatter, type NoticeSource } from './lines.js';

/** A follower takes no further line while this much waits for it. */
const BUFFER_BYTES = 2 * 1024 * 1024;
const GAPS_BUFFER_BYTES = BUFFER_BYTES * FILL_LIMITS[0]!;

export interface TailFilter {
  accepts(target: string, owner: string | undefined): boolean;
  min: NoticeLevel;
}

export class TailFollower {
  private readonly threshold: number;
  private readonly formatter = new LineFormatter();
  private readonly out = new ByteWriter();
  private readonly unreportedDrops = new DropCounts();
  /** The source of the current socket read, and whether the filter accepts that source. */
  private source: NoticeSource | undefined;
  private accepted = false;
  private flushIsDue = false;
  private stopped = false;

  constructor(
    private readonly filter: TailFilter,
    private readonly stream: Writable,
  ) {
    this.threshold = thresholdOf(filter.min);
  }

  add(source: NoticeSource, bytes: Buffer, start: number, end: number, severity: Severity): void {
    if (severity < this.threshold) return;
    if (source !== this.source) this.switchSource(source);
    if (!this.accepted) return;
    if (this.waitingBytes > BUFFER_BYTES * FILL_LIMITS[severity]!)
      return this.unreportedDrops.add(source.target, 1);
    if (!this.unreportedDrops.isEmpty) this.writeGap(source.target);
    this.formatter.write(this.out, bytes, start, end, severity);
  }

  stop(): void {
    this.flush();
    this.stopped = true;
  }

  private get waitingBytes(): number {
    return this.stream.writableLength + this.out.length;
  }

  private switchSource(source: NoticeSource): void {
    this.source = source;
    this.accepted = this.filter.accepts(source.target, source.owner);
    if (this.accepted) this.formatter.begin(Date.now(), source.sourceJson, source.verbosity);
    if (!this.flushIsDue) queueMicrotask(this.flush);
    this.flushIsDue = true;
  }

  /** Runs after each socket read, and again when the stream has taken a chunk, which is when gap lines find room. */
  private readonly flush = (): void => {
    const { stream } = this;
    this.flushIsDue = false;
    this.source = undefined;
    if (this.stopped || stream.writableEnded || stream.destroyed) return;
    for (const target of this.unreportedDrops.targets()) {
      if (this.waitingBytes > GAPS_BUFFER_BYTES) break;
      this.writeGap(target);
    }
    for (const chunk of this.out.take()) stream.write(chunk, this.afterWrite);
  };

  private readonly afterWrite = (error?: Error | null): void => {
    if (!error && !this.unreportedDrops.isEmpty) this.flush();
  };

  private writeGap(target: string): void {
    const dropped = this.unreportedDrops.get(target);
    if (dropped > 0) this.out.text(gapLine(target, dropped, GapCause.slowFollower));
    this.unreportedDrops.delete(target);
  }
}
