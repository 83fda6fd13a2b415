// Keeps a sink's queue from dropping notices while the spool's thread lacks CPU. The main thread gives way to that
// thread, but only briefly in each turn, so what the turn still reads waits in a ring of its own.
import { NoticeBlockWriter } from './notice-block.js';
import { allocateRing, RingBuffer } from './ring-buffer.js';
import type { Latch, SinkState } from './shared-state.js';
import type { ThreadMonitor } from './thread-monitor.js';

/** The main thread gives way above this fill of the queue. The spool starts to write well below it. */
const GIVE_WAY_FILL = 0.5;
const DRAIN_MS = 2;
const STUCK_DRAIN_MS = 50;

export class QueueOverflow {
  readonly ring: RingBuffer;
  readonly writer: NoticeBlockWriter;
  private drainTimer: NodeJS.Timeout | undefined;

  constructor(
    bytes: number,
    private readonly queue: RingBuffer,
    private readonly state: SinkState,
    private readonly spool: { latch: Latch; monitor: ThreadMonitor },
  ) {
    this.ring = new RingBuffer(allocateRing(bytes));
    this.writer = new NoticeBlockWriter(this.ring.memory);
  }

  /** Whether the spool is full, fails or waits for a stalled disk, so that more CPU would not help it. */
  get spoolIsStuck(): boolean {
    return this.state.get('spoolRefuses') !== 0 || this.spool.monitor.state === 'stalled';
  }

  /** Gives way to the spool's thread if it is behind. */
  makeRoom(): void {
    if (this.ring.used === 0 && this.queue.used <= this.queue.size * GIVE_WAY_FILL) return;
    this.drain();
    if (this.spoolIsStuck) return;
    this.spool.latch.set();
    this.spool.monitor.giveWay(this.isBehind);
  }

  /** Moves blocks to the queue while it has room, and goes on later if any are left. */
  drain(): void {
    const { ring, queue } = this;
    const { tail } = ring;
    for (const { block, next } of ring.blocks()) {
      if (!queue.add(block.bytes)) break;
      ring.release(next);
    }
    if (ring.tail !== tail) this.spool.latch.set();
    if (ring.used > 0) this.drainLater();
  }

  drainLater(): void {
    this.drainTimer ??= setTimeout(this.drainOnTime, this.spoolIsStuck ? STUCK_DRAIN_MS : DRAIN_MS).unref();
  }

  close(): void {
    clearTimeout(this.drainTimer);
  }

  private readonly drainOnTime = (): void => {
    this.drainTimer = undefined;
    this.drain();
  };

  private readonly isBehind = (): boolean => {
    this.drain();
    return this.queue.used > this.queue.size * GIVE_WAY_FILL && !this.state.get('spoolRefuses');
  };
}
