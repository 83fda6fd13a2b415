// Takes a child's notices to the primary, which has the sinks. As with a sink, they wait in a ring, and the child never waits.
import type { Writable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { NoticesConfig } from '../config/types.js';
import { sinkBudgetOf } from '../notices/budget.js';
import { NoticeCutter } from '../notices/cutter.js';
import { NoticeLogger, type NoticeLog, type NoticeLogOptions, type NoticeRoute } from '../notices/logger.js';
import { allocateRing, RingBuffer } from '../notices/ring-buffer.js';
import { RingWriter } from '../notices/ring-writer.js';
import { LogThrottle } from '../notices/timing.js';

/** With a spool a small buffer must lose nothing, so the ring has at least this size. */
const LEAST_RING_BYTES_WITH_SPOOL = 64 * 1024 * 1024;
const MAX_WRITE_BYTES = 1024 * 1024;
const FLUSH_CHECK_MS = 2;

/** Stands between the target and the owner in a block's source, so that a gap has an owner too. */
export const OWNER_MARK = '\0';

/** What a child has received from its servers since it started. */
export interface NoticeCounts {
  received: number;
  filtered: number;
}

export class NoticeSender implements NoticeLog {
  private readonly ring: RingBuffer;
  private readonly ringWriter: RingWriter;
  private readonly route: NoticeRoute;
  private isWriting = false;

  constructor(
    config: NoticesConfig,
    private readonly socket: Writable,
    log: Logger,
  ) {
    const budget = sinkBudgetOf(config);
    const throttle = new LogThrottle();
    const logDrops = (): void => {
      if (throttle.allows())
        log.warn({ dropped: this.ringWriter.dropped }, 'the primary is too slow, so notices are dropped');
    };
    const bytes = Math.max(budget.queueBytes, config.spool ? LEAST_RING_BYTES_WITH_SPOOL : 0);
    const start = { line: 0, notice: 0 };
    this.ring = new RingBuffer(allocateRing(bytes));
    this.ringWriter = new RingWriter(this.ring, undefined, { set: this.write }, budget, start, logDrops);
    this.route = {
      received: 0,
      filtered: 0,
      cutter: new NoticeCutter(budget.noticeBytes),
      ringWriters: [this.ringWriter],
      tail: { formatter: undefined },
    };
    socket.on('error', () => undefined);
  }

  get counts(): NoticeCounts {
    return { received: this.route.received, filtered: this.route.filtered };
  }

  open(options: NoticeLogOptions): NoticeLogger {
    const { target, owner } = options;
    return new NoticeLogger(
      this.route,
      owner === undefined ? options : { ...options, target: target + OWNER_MARK + owner },
    );
  }

  /** Resolves when the socket has taken every notice and gap, or has closed. */
  async flush(): Promise<void> {
    const { ring, ringWriter, socket } = this;
    for (
      ringWriter.flush();
      socket.writable && (ring.used > 0 || ringWriter.hasUnreportedDrops);
      ringWriter.flush()
    )
      await sleep(FLUSH_CHECK_MS);
  }

  /** Writes the oldest blocks that lie side by side in the ring. */
  private readonly write = (): void => {
    const { ring } = this;
    if (this.isWriting || ring.used === 0) return;
    let [start, end, position] = [-1, -1, 0];
    for (const { block, next } of ring.blocks()) {
      if (start < 0) start = end = block.start;
      if (block.start !== end || end - start >= MAX_WRITE_BYTES) break;
      end += block.size;
      position = next;
    }
    this.isWriting = true;
    this.socket.write(ring.memory.subarray(start, end), (error) => {
      if (error) return;
      this.isWriting = false;
      ring.release(position);
      this.write();
    });
  };
}
