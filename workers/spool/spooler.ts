// Moves one sink's blocks from its queue to its delivery ring: directly while the sink keeps up, and otherwise through
// the disk.
import { messageOf } from '../../src/errors.js';
import type { SinkBudget } from '../../src/notices/budget.js';
import { NoticeCutter } from '../../src/notices/cutter.js';
import {
  blockOverhead,
  NOTICE_OVERHEAD_BYTES,
  NoticeBlockWriter,
  type LogPosition,
  type NoticeBlock,
} from '../../src/notices/notice-block.js';
import { RingBuffer } from '../../src/notices/ring-buffer.js';
import { Latch, SinkState } from '../../src/notices/shared-state.js';
import { backoffMs, LogThrottle } from '../../src/notices/timing.js';
import type { RecoveredRange, SinkMemory } from '../../src/notices/worker-protocol.js';
import { log } from '../supervisor-port.js';
import type { SegmentStore } from './segment-store.js';

/** A burst below this fraction of the queue waits in memory. The rest of the queue covers the disk's pauses. */
const SPILL_FILL = 0.25;
const RECORD_BYTES = 256 * 1024;
/** At most this many records go to disk before the delivery ring and the other sinks are served again. */
const RECORDS_PER_STEP = 16;

const NO_SOURCE_JSON = Buffer.alloc(0);

export class Spooler {
  readonly recoveredRange: RecoveredRange;
  private readonly name: string;
  private readonly queue: RingBuffer;
  private readonly deliveryRing: RingBuffer;
  private readonly state: SinkState;
  private readonly sinkLatch: Latch;
  private readonly deliveryWriter: DeliveryRingWriter;
  private readonly recordBytes: number;
  /**
   * The delivery ring's tail when replay last found no room. Until the tail moves, reading the disk again is
   * pointless.
   */
  private fullAtTail = -1;
  /** The delivery ring's blocks before this position are known to be on disk. */
  private deliverySpooledTo = 0;
  private failures = 0;
  private retryAt = 0;
  private readonly fullLogThrottle = new LogThrottle();

  constructor(
    memory: SinkMemory,
    private readonly segments: SegmentStore,
    budget: SinkBudget,
    isRestart: boolean,
  ) {
    this.name = memory.name;
    this.queue = new RingBuffer(memory.queue);
    this.deliveryRing = new RingBuffer(memory.deliveryRing);
    this.state = new SinkState(memory.state);
    this.sinkLatch = new Latch(memory.latch);
    this.recordBytes = Math.min(RECORD_BYTES, segments.maxBytes / 16);
    this.recoveredRange = { from: segments.recover(), to: segments.end };
    if (!isRestart) this.state.commit({ ...this.recoveredRange.from, dropped: 0, fileBytes: -1 });

    const lastQueuedLine = [...this.deliveryRing.blocks()].at(-1)?.block.endLine ?? 0;
    this.deliveryWriter = new DeliveryRingWriter(
      this.deliveryRing,
      budget,
      Math.max(lastQueuedLine, this.state.progress.line),
    );
    this.publishGauges();
  }

  /** Does a bounded amount of work, and returns whether more could be done at once. */
  step(isClosing: boolean): boolean {
    const { segments, deliveryWriter, queue } = this;
    const nextLineBefore = deliveryWriter.nextLine;
    this.replay();
    if (deliveryWriter.nextLine >= segments.end.line) this.bypassDisk();
    if (deliveryWriter.nextLine > nextLineBefore) this.sinkLatch.set();

    const isBehind = deliveryWriter.nextLine < segments.end.line || queue.used > queue.size * SPILL_FILL;
    if (!isBehind && segments.isEmpty && this.failures === 0) this.state.set('spoolRefuses', false);
    let hasMore = false;
    try {
      segments.checkpoint(this.state.progress);
      const mayTry = isClosing || performance.now() >= this.retryAt;
      if (mayTry && (isBehind || isClosing || !this.state.healthy)) hasMore = this.spill();
    } catch (error) {
      this.diskFailed(error);
    }
    this.publishGauges();
    return hasMore;
  }

  private replay(): void {
    const { segments, deliveryWriter } = this;
    const { tail } = this.deliveryRing;
    if (deliveryWriter.nextLine >= segments.end.line || tail === this.fullAtTail) return;
    try {
      if (!segments.replay(deliveryWriter.nextLine, deliveryWriter.offer)) this.fullAtTail = tail;
      else if (deliveryWriter.nextLine < segments.end.line) deliveryWriter.skipTo(segments.end);
    } catch (error) {
      this.diskFailed(error);
    }
  }

  private bypassDisk(): void {
    for (const { block, next } of this.queue.blocks()) {
      if (!this.deliveryWriter.offer(block)) return;
      this.queue.release(next);
    }
  }

  /**
   * Writes blocks to disk, and returns whether more may wait. The delivery ring's blocks are copied first, because
   * they are older than the queue's and a kill must not leave a hole.
   */
  private spill(): boolean {
    const { segments, queue } = this;
    for (let records = 0; records < RECORDS_PER_STEP; records++) {
      const undelivered = this.nextRecordOf(this.deliveryRing, this.firstUnspooledPosition());
      const blocks = undelivered.length > 0 ? undelivered : this.nextRecordOf(queue);
      // If blocks bypassed the disk since the last record, the sink is past every segment. Deleting those first keeps
      // the spool free of holes.
      segments.checkpoint(this.state.progress);
      if (blocks.length === 0) return false;
      if (!segments.append(blocks)) return this.spoolFull();
      this.diskSucceeded();
      this.releaseSpooled();
    }
    return true;
  }

  private firstUnspooledPosition(): number {
    const { deliveryRing } = this;
    this.deliverySpooledTo = Math.max(this.deliverySpooledTo, deliveryRing.tail);
    for (const { block, next } of deliveryRing.blocks(deliveryRing.head, this.deliverySpooledTo)) {
      if (block.endLine > this.segments.end.line) break;
      this.deliverySpooledTo = next;
    }
    return this.deliverySpooledTo;
  }

  private nextRecordOf(ring: RingBuffer, from?: number): NoticeBlock[] {
    const blocks: NoticeBlock[] = [];
    let bytes = 0;
    for (const { block } of ring.blocks(ring.head, from)) {
      if (block.endLine <= this.segments.end.line) continue;
      bytes += block.size;
      if (bytes > this.recordBytes && blocks.length > 0) break;
      blocks.push(block);
    }
    return blocks;
  }

  private releaseSpooled(): void {
    for (const { block, next } of this.queue.blocks()) {
      if (block.endLine > this.segments.end.line) return;
      this.queue.release(next);
    }
  }

  private spoolFull(): false {
    this.state.set('spoolRefuses', true);
    if (this.fullLogThrottle.allows()) {
      log('warn', { sink: this.name, bytes: this.segments.bytes }, 'the notice spool is full');
    }
    return false;
  }

  /** While the disk fails, blocks stay in the queue. A full queue drops notices, as it would without a spool. */
  private diskFailed(error: unknown): void {
    const fields = { sink: this.name, cause: messageOf(error) };
    this.state.set('spoolRefuses', true);
    if (this.failures === 0) log('error', fields, 'the notice spool fails, and is retried');
    if (performance.now() >= this.retryAt) this.retryAt = performance.now() + backoffMs(++this.failures);
  }

  private diskSucceeded(): void {
    if (this.failures > 0) log('info', { sink: this.name }, 'the notice spool works again');
    this.failures = 0;
    this.state.set('spoolRefuses', false);
  }

  private publishGauges(): void {
    const { state, segments } = this;
    state.setGauge('spoolBytes', segments.bytes);
    state.setGauge('spooledNotice', segments.end.notice);
    state.setGauge('spooledLine', segments.end.line);
  }
}

/** Puts blocks in a sink's delivery ring, each line once and in order, whether they come from the queue or from disk. */
class DeliveryRingWriter {
  private readonly writer: NoticeBlockWriter;
  private readonly cutter: NoticeCutter;

  constructor(
    private readonly deliveryRing: RingBuffer,
    private readonly budget: SinkBudget,
    /** The first line that has not been put in the ring. */
    public nextLine: number,
  ) {
    this.writer = new NoticeBlockWriter(deliveryRing.memory);
    this.cutter = new NoticeCutter(budget.noticeBytes);
  }

  /** Returns false if the ring is full. The block must then be offered again. */
  readonly offer = (block: NoticeBlock): boolean => {
    if (block.endLine <= this.nextLine) return true;
    const isTooLarge =
      block.worstLineBytes > this.budget.linesBytes || block.size > this.deliveryRing.size / 2;
    if (isTooLarge) return this.offerEachNotice(block);
    if (!this.deliveryRing.add(block.bytes)) return false;
    this.nextLine = block.endLine;
    return true;
  };

  /** Tells the sink, with an empty block, that the lines before `logPosition` will never come. */
  skipTo(logPosition: LogPosition): void {
    const offset = this.deliveryRing.reserve(blockOverhead(NO_SOURCE_JSON));
    if (offset < 0) return;
    this.writer.begin(offset, logPosition, 0, NO_SOURCE_JSON, 'terse');
    this.deliveryRing.publish(this.writer.finish());
    this.nextLine = logPosition.line;
  }

  /** Splits a block that was spooled under a larger notices.bufferBytes into one block for each notice. */
  private offerEachNotice(block: NoticeBlock): boolean {
    const { deliveryRing, writer, cutter } = this;
    const { sourceJson } = block;
    let index = -1;
    let isFull = false;
    block.forEachNotice((bytes, start, end, severity) => {
      const logPosition = { line: block.firstLine + ++index, notice: block.firstNotice + index };
      if (isFull || logPosition.line < this.nextLine) return;
      const body = end - start > cutter.limit ? cutter.cut(bytes, start, end) : bytes.subarray(start, end);
      const offset = deliveryRing.reserve(blockOverhead(sourceJson) + NOTICE_OVERHEAD_BYTES + body.length);
      isFull = offset < 0;
      if (isFull) return;
      writer.begin(offset, logPosition, block.time, sourceJson, block.verbosity);
      writer.add(body, 0, body.length, severity);
      deliveryRing.publish(writer.finish());
      this.nextLine = logPosition.line + 1;
    });
    return !isFull;
  }
}
