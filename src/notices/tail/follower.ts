// One reader of the live tail: its place in the shared backlog, and the lines that it has lost.
import type { Writable } from 'node:stream';
import type { NoticeLevel } from '../../config/types.js';
import { thresholdOf } from '../../wire/notice-fields.js';
import { FILL_LIMITS } from '../budget.js';
import { DropCounts } from '../drop-counts.js';
import { GapCause, gapLine } from '../lines.js';
import { TailRun, type TailLines } from '../worker-protocol.js';

/** For pacing, a write and a run of lines count as this many bytes beyond their own. */
const WRITE_COST_BYTES = 16 * 1024;
const RUN_COST_BYTES = 16;

export interface TailFilter {
  accepts(target: string, owner: string | undefined): boolean;
  min: NoticeLevel;
}

/** The followers whose filters accepted a source, and the lowest of their thresholds. */
export interface Audience {
  followers: Set<TailFollower>;
  threshold: number;
}

/** What the main thread remembers of a block while it is formatted. */
export interface TailBlock {
  target: string;
  audience: Audience;
  /** A block without notices stands for those that found no room in the formatter's ring. */
  drops?: Map<TailFollower, DropCounts>;
}

/** Lines that were formatted together. All followers share them. */
export interface TailBatch extends Pick<TailLines, 'runs' | 'time'> {
  lines: Buffer;
  blocks: TailBlock[];
  /** The bytes of all earlier batches. */
  offset: number;
  next: TailBatch | undefined;
}

export class TailFollower {
  readonly threshold: number;
  /** The first batch that the follower has not taken. */
  batch: TailBatch | undefined;
  /** When a write last began or ended. */
  activeAt = 0;
  /** Whether the follower has stopped, and its stream has taken all that was due. */
  isComplete = false;
  /** Whether the follower has lost lines since it last caught up. */
  isLosing = false;
  private writesUnderWay = 0;
  readonly unreportedDrops = new DropCounts();

  constructor(
    readonly filter: TailFilter,
    private readonly stream: Writable,
    private readonly onReady: () => void,
  ) {
    this.threshold = thresholdOf(filter.min);
  }

  get isClosed(): boolean {
    return this.stream.writableEnded || this.stream.destroyed;
  }

  /** Whether the stream has yet to take what was written. */
  get isWriting(): boolean {
    return this.writesUnderWay > 0;
  }

  get hasWork(): boolean {
    return this.batch !== undefined || !this.unreportedDrops.isEmpty;
  }

  /** Whether the stream has taken a line or a gap for all that comes before the backlog's `offset`. */
  hasWrittenTo(offset: number): boolean {
    return !this.isWriting && this.unreportedDrops.isEmpty && (this.batch?.offset ?? offset) >= offset;
  }

  /** Writes batches until their cost reaches `bytes`, and returns the cost. Gap lines follow the last batch. */
  writeSome(bytes: number): number {
    const parts: Buffer[] = [];
    let cost = 0;
    while (this.batch && cost < bytes) cost += this.takeBatch(parts, Infinity);
    if (!this.batch) {
      this.isLosing = false;
      for (const target of this.unreportedDrops.targets()) {
        if (cost > bytes) break;
        cost += this.takeGap(parts, target);
      }
    }
    this.write(parts);
    return parts.length > 0 ? cost + WRITE_COST_BYTES : cost;
  }

  /** Writes the next batch although the stream is busy. Lines that do not fit in `bufferBytes` are dropped. */
  writeOrDrop(bufferBytes: number): void {
    const parts: Buffer[] = [];
    this.takeBatch(parts, this.isWriting ? bufferBytes : Infinity);
    this.write(parts);
  }

  /** Adds the follower's lines of the next batch to `parts`, and returns the cost. */
  private takeBatch(parts: Buffer[], bufferBytes: number): number {
    const { lines, runs, blocks, next } = this.batch!;
    const { unreportedDrops } = this;
    this.batch = next;
    const waiting = this.stream.writableLength;
    let taken = 0;
    // Neighbouring runs become one part, which lies between `from` and `to`.
    let [from, to] = [0, 0];
    const endPart = (nextStart: number): void => {
      if (to > from) parts.push(lines.subarray(from, to));
      from = to = nextStart;
    };

    for (let at = 0, start = 0; at < runs.length; start = runs[at + TailRun.end]!, at += TailRun.length) {
      const { target, audience, drops } = blocks[runs[at + TailRun.block]!]!;
      const severity = runs[at + TailRun.severity]!;
      if (drops) this.addDrops(drops.get(this));
      if (severity < this.threshold || !audience.followers.has(this)) continue;
      if (waiting + taken > bufferBytes * FILL_LIMITS[severity]!) {
        unreportedDrops.add(target, runs[at + TailRun.count]!);
        this.isLosing = true;
        continue;
      }
      const followsGap = !unreportedDrops.isEmpty && unreportedDrops.get(target) > 0;
      if (followsGap || start !== to) endPart(start);
      if (followsGap) taken += this.takeGap(parts, target);
      to = runs[at + TailRun.end]!;
      taken += to - start;
    }
    endPart(0);
    return taken + (runs.length / TailRun.length) * RUN_COST_BYTES;
  }

  private addDrops(drops: DropCounts | undefined): void {
    for (const target of drops?.targets() ?? []) this.unreportedDrops.add(target, drops!.get(target));
  }

  private takeGap(parts: Buffer[], target: string): number {
    const line = Buffer.from(gapLine(target, this.unreportedDrops.get(target), GapCause.slowFollower));
    this.unreportedDrops.delete(target);
    parts.push(line);
    return line.length;
  }

  /** A large part is written as it is. Small ones are joined, which saves writes and keeps no batch in memory. */
  private write(parts: Buffer[]): void {
    if (this.isClosed) return;
    const small: Buffer[] = [];
    for (const part of parts) {
      if (part.length < WRITE_COST_BYTES || part.length < part.buffer.byteLength / 2) {
        small.push(part);
        continue;
      }
      if (small.length > 0) this.writeChunk(Buffer.concat(small.splice(0)));
      this.writeChunk(part);
    }
    if (small.length > 0) this.writeChunk(Buffer.concat(small));
  }

  private writeChunk(chunk: Buffer): void {
    if (this.writesUnderWay++ === 0) this.activeAt = performance.now();
    this.stream.write(chunk, this.afterWrite);
  }

  private readonly afterWrite = (): void => {
    this.activeAt = performance.now();
    if (--this.writesUnderWay === 0 && this.hasWork) this.onReady();
  };
}
