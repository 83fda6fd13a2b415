// Writes notices into one sink's ring, on the main thread. Nothing here waits for a sink or a disk: a notice that
// finds no room is dropped and counted.
import { Severity } from '../wire/notice-fields.js';
import { FILL_LIMITS, type SinkBudget } from './budget.js';
import { DropCounts } from './drop-counts.js';
import { encodeSource, type NoticeSource } from './lines.js';
import {
  ALIGNMENT,
  blockOverhead,
  NOTICE_OVERHEAD_BYTES,
  NoticeBlockWriter,
  worstLineBytes,
  type LogPosition,
} from './notice-block.js';
import type { QueueOverflow } from './overflow.js';
import type { RingBuffer } from './ring-buffer.js';
import type { Latch } from './shared-state.js';

/** Waking the consumer costs a system call, so it is deferred until this many bytes wait, or for this long. */
const WAKE_BYTES = 256 * 1024;
const WAKE_MS = 4;

/** A run of drops is over once the queue would take a notice of any severity again. */
const GAPS_FILL_LIMIT = FILL_LIMITS[0]!;
const GAPS_CHECK_MS = 50;

const RESOLVED = Promise.resolve();

export class RingWriter {
  /** The position of the next admitted notice in the sink's log. */
  readonly logPosition: LogPosition;
  /** The number of notices that found no room. */
  dropped = 0;

  private readonly queueWriter: NoticeBlockWriter;
  /** The ring that takes new blocks, which is the queue or its overflow, and that ring's writer. */
  private ring: RingBuffer;
  private writer: NoticeBlockWriter;
  private readonly unreportedDrops = new DropCounts();
  private closed = false;

  /** The source of the open block, and the other conditions that a notice must meet to join that block. */
  private source: NoticeSource | undefined;
  private minSeverity = 0;
  private blockEnd = 0;
  private lineRoom = 0;
  private sourceJsonBytes = 0;
  private blockTime = 0;

  private sealIsDue = false;
  private bytesSinceWake = 0;
  private firstPublishTime = 0;
  private wakeTimer: NodeJS.Timeout | undefined;
  private gapsTimer: NodeJS.Timeout | undefined;

  constructor(
    private readonly queue: RingBuffer,
    private readonly overflow: QueueOverflow | undefined,
    private readonly latch: Pick<Latch, 'set'>,
    private readonly budget: SinkBudget,
    start: LogPosition,
    private readonly onDropping: () => void,
  ) {
    this.ring = queue;
    this.writer = this.queueWriter = new NoticeBlockWriter(queue.memory);
    this.logPosition = { ...start };
  }

  get hasUnreportedDrops(): boolean {
    return !this.unreportedDrops.isEmpty;
  }

  add(source: NoticeSource, bytes: Buffer, start: number, end: number, severity: Severity): void {
    const length = end - start;
    const joinsOpenBlock =
      source === this.source &&
      severity >= this.minSeverity &&
      this.writer.at + NOTICE_OVERHEAD_BYTES + length <= this.blockEnd &&
      worstLineBytes(length, this.sourceJsonBytes) <= this.lineRoom;
    if (!joinsOpenBlock && !this.openBlock(source, length, severity)) return this.drop(source.target, 1);

    this.writer.add(bytes, start, end, severity);
    this.lineRoom -= worstLineBytes(length, this.sourceJsonBytes);
    this.logPosition.line++;
    this.logPosition.notice++;
  }

  drop(target: string, count: number): void {
    this.dropped += count;
    if (this.closed) return;
    this.unreportedDrops.add(target, count);
    this.gapsTimer ??= setInterval(this.checkGaps, GAPS_CHECK_MS).unref();
  }

  /** Publishes the open block and as many gap lines as there is room for, and wakes the consumer at once. */
  flush(): void {
    this.seal();
    this.overflow?.drain();
    this.addGaps(1);
    this.wake();
  }

  /** Flushes the writer. Notices that come later are counted as dropped. */
  close(): void {
    this.flush();
    this.closed = true;
    clearInterval(this.gapsTimer);
    this.overflow?.close();
  }

  private openBlock(source: NoticeSource, length: number, severity: Severity): boolean {
    const { overflow } = this;
    this.seal();
    if (this.closed) return false;
    if (!overflow) return this.beginBlock(source, length, severity);

    overflow.makeRoom();
    if (this.useQueue() && this.beginBlock(source, length, severity)) return true;
    // An overflow that holds blocks has filled the queue, so it takes over the reserve for WARNINGs.
    const isReserved = severity === Severity.warning && overflow.ring.used > 0;
    if (overflow.spoolIsStuck && !isReserved) return false;
    this.ring = overflow.ring;
    this.writer = overflow.writer;
    overflow.drainLater();
    return this.beginBlock(source, length, severity);
  }

  /** Makes the queue take the next block. Returns false if older blocks wait in the overflow. */
  private useQueue(): boolean {
    if (this.overflow && this.overflow.ring.used > 0) return false;
    this.ring = this.queue;
    this.writer = this.queueWriter;
    return true;
  }

  private beginBlock(source: NoticeSource, length: number, severity: Severity): boolean {
    const { ring } = this;
    const { sourceJson } = source;
    const needed = blockOverhead(sourceJson) + NOTICE_OVERHEAD_BYTES + length;
    const fill = (ring.used + needed) / ring.size;
    if (fill > FILL_LIMITS[severity]!) return false;

    const size = Math.max(needed, this.budget.blockBytes);
    if (this.unreportedDrops.get(source.target) > 0) {
      // The gap and the block must both fit, or every dropped notice would get a gap line of its own. The gap's source
      // JSON is no longer than the block's.
      if (ring.reserve(blockOverhead(sourceJson) + size) < 0) return false;
      this.addGap(source.target);
    }
    const offset = ring.reserve(size);
    if (offset < 0) return false;
    this.blockTime = source.time ?? Date.now();
    this.writer.begin(offset, this.logPosition, this.blockTime, sourceJson, source.verbosity);
    this.source = source;
    this.minSeverity = FILL_LIMITS.findIndex((limit) => fill <= limit);
    this.blockEnd = offset + size - ALIGNMENT;
    this.lineRoom = this.budget.linesBytes;
    this.sourceJsonBytes = sourceJson.length;

    // Microtasks run when the socket's read has been handled, so one clock reading is right for the whole block.
    if (!this.sealIsDue) void RESOLVED.then(this.sealAfterRead);
    this.sealIsDue = true;
    return true;
  }

  private readonly sealAfterRead = (): void => {
    this.sealIsDue = false;
    this.seal();
  };

  /** Completes the open block and publishes it to the consumer. */
  private seal(): void {
    if (!this.source) return;
    this.source = undefined;
    this.publish(this.writer.finish(), this.blockTime);
  }

  private publish(bytes: number, time: number): void {
    this.ring.publish(bytes);
    if (this.bytesSinceWake === 0) this.firstPublishTime = time;
    this.bytesSinceWake += bytes;
    // A busy event loop runs timers late, so the age is checked here too.
    const isDue =
      this.bytesSinceWake >= Math.min(WAKE_BYTES, this.queue.size / 16) ||
      time - this.firstPublishTime >= WAKE_MS;
    if (isDue) this.wake();
    else this.wakeTimer ??= setTimeout(this.wakeOnTime, WAKE_MS).unref();
  }

  private readonly wakeOnTime = (): void => {
    this.wakeTimer = undefined;
    this.wake();
  };

  private wake(): void {
    if (this.bytesSinceWake > 0) this.latch.set();
    this.bytesSinceWake = 0;
  }

  private readonly checkGaps = (): void => {
    this.onDropping();
    this.addGaps(GAPS_FILL_LIMIT);
    if (!this.unreportedDrops.isEmpty) return;
    clearInterval(this.gapsTimer);
    this.gapsTimer = undefined;
  };

  private addGaps(fillLimit: number): void {
    if (!this.useQueue()) return;
    for (const target of this.unreportedDrops.targets()) {
      if (this.ring.used > this.ring.size * fillLimit || !this.addGap(target)) return;
    }
  }

  /** Queues the gap line for the unreported drops of `target`. Returns false if there is no room. */
  private addGap(target: string): boolean {
    const sourceJson = encodeSource(target);
    const offset = this.ring.reserve(blockOverhead(sourceJson));
    if (offset < 0) return false;
    const time = Date.now();
    this.writer.begin(offset, this.logPosition, time, sourceJson, 'terse');
    this.publish(this.writer.finish(this.unreportedDrops.get(target)), time);
    this.logPosition.line++;
    this.unreportedDrops.delete(target);
    return true;
  }
}
