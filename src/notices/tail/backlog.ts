// Holds the live tail's lines once for all followers, and writes them to each as its stream takes them.
import type { TailLines } from '../worker-protocol.js';
import type { TailBatch, TailBlock, TailFollower } from './follower.js';
import { LONGEST_DELAY_MS, PACE_CHECK_MS, RateLimiter } from './pacing.js';

const KB = 1024;
const MB = 1024 * KB;

/** The backlog's limit grows with the followers, because each makes the others wait longer. */
const BASE_BYTES = 24 * MB;
const LARGEST_BYTES = 96 * MB;
/** This much may wait in a follower's stream, unless its share of `STREAMS_BYTES` is less. */
const FOLLOWER_BYTES = 2 * MB;
const STREAMS_BYTES = 64 * MB;
/** The heap that a batch and a block take. */
const BATCH_OVERHEAD_BYTES = 600;
const BLOCK_OVERHEAD_BYTES = 64;

const WRITE_BYTES = 512 * KB;
const TURN_BYTES = 16 * MB;

/** In a storm, all followers together get this rate, but for one that is behind by `URGENT_FILL` of the limit. */
const PACED_BYTES_PER_MS = 8 * KB;
const URGENT_FILL = 0.7;

/** A follower that is behind by this much of the limit slows a storm, if its stream has taken lines this recently. */
const SLOWING_FILL = 0.8;
const READING_MS = 500;

/** The notices that are on their way to the backlog. */
interface TailInflow {
  bytes: number;
  isStorm: boolean;
}

export class TailBacklog {
  /** The order is that of the next writes: a follower that has been served moves to the end. */
  readonly followers = new Set<TailFollower>();
  /** The bytes of all batches so far. */
  endOffset = 0;
  private first: TailBatch | undefined;
  private last: TailBatch | undefined;
  private readonly pace = new RateLimiter(PACED_BYTES_PER_MS);
  private writeIsDue = false;
  private paceTimer: NodeJS.Timeout | undefined;

  constructor(private readonly inflow: () => TailInflow | undefined) {}

  get bytes(): number {
    return this.endOffset - (this.first?.offset ?? this.endOffset);
  }

  private get limit(): number {
    return Math.min(BASE_BYTES + this.followers.size * FOLLOWER_BYTES, LARGEST_BYTES);
  }

  /** Whether a follower keeps reading and has lost nothing, but soon would. */
  get hasReaderAtRisk(): boolean {
    const readSince = performance.now() - READING_MS;
    for (const follower of this.followers) {
      const isReading = follower.isWriting && follower.activeAt > readSince && !follower.isLosing;
      if (isReading && this.fillOf(follower) > SLOWING_FILL) return true;
    }
    return false;
  }

  add({ lines, runs, time }: TailLines, blocks: TailBlock[]): void {
    const batch: TailBatch = {
      lines: Buffer.from(lines),
      runs,
      blocks,
      offset: this.endOffset,
      time,
      next: undefined,
    };
    this.endOffset +=
      lines.byteLength + runs.byteLength + BATCH_OVERHEAD_BYTES + blocks.length * BLOCK_OVERHEAD_BYTES;
    if (this.last) this.last.next = batch;
    this.first ??= batch;
    this.last = batch;
    for (const follower of this.followers) follower.batch ??= batch;
    while (this.bytes > this.limit) this.evictFirst();
    this.writeSoon();
  }

  remove(follower: TailFollower): void {
    this.followers.delete(follower);
    follower.batch = undefined;
    this.releaseTaken();
  }

  readonly writeSoon = (): void => {
    if (!this.writeIsDue) setImmediate(this.write);
    this.writeIsDue = true;
  };

  private evictFirst(): void {
    const bufferBytes = Math.min(FOLLOWER_BYTES, STREAMS_BYTES / this.followers.size);
    for (const follower of this.followers)
      if (follower.batch === this.first) follower.writeOrDrop(bufferBytes);
    this.releaseTaken();
  }

  private releaseTaken(): void {
    let oldest: TailBatch | undefined;
    for (const { batch } of this.followers)
      if (batch && (!oldest || batch.offset < oldest.offset)) oldest = batch;
    this.first = oldest;
    if (!oldest) this.last = undefined;
  }

  private readonly write = (): void => {
    this.writeIsDue = false;
    const now = Date.now();
    const isStorm = this.inflow()?.isStorm ?? false;
    const writeBytes = Math.min(WRITE_BYTES, STREAMS_BYTES / this.followers.size);
    // A response writes to its socket only after this function, so the turn is measured in bytes.
    let turnBytes = TURN_BYTES;
    for (const follower of [...this.followers]) {
      if (follower.isWriting || !follower.hasWork) continue;
      if (turnBytes <= 0) {
        this.writeSoon();
        break;
      }
      const isPaced = isStorm && !this.isUrgent(follower, now);
      if (isPaced && !this.pace.allows) {
        this.paceTimer ??= setTimeout(this.writeOnTime, PACE_CHECK_MS);
        continue;
      }
      const cost = follower.writeSome(writeBytes);
      turnBytes -= cost;
      if (isPaced) this.pace.charge(cost);
      if (this.followers.delete(follower)) this.followers.add(follower);
      if (!follower.isWriting && follower.hasWork) this.writeSoon();
    }
    this.releaseTaken();
  };

  private readonly writeOnTime = (): void => {
    this.paceTimer = undefined;
    this.writeSoon();
  };

  private isUrgent(follower: TailFollower, now: number): boolean {
    return now - (follower.batch?.time ?? now) > LONGEST_DELAY_MS || this.fillOf(follower) > URGENT_FILL;
  }

  /** How far the follower is behind, as a fraction of the limit. */
  private fillOf({ batch }: TailFollower): number {
    return (this.endOffset - (batch?.offset ?? this.endOffset) + (this.inflow()?.bytes ?? 0)) / this.limit;
  }
}
