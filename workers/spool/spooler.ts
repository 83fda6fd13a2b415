// Moves one sink's slabs from its queue to its feed: directly while the sink keeps up, and by way of the disk when not.
import { messageOf } from '../../src/errors.js';
import type { Share } from '../../src/notices/budget.js';
import { Ring } from '../../src/notices/ring.js';
import { Bell, SinkState } from '../../src/notices/shared-state.js';
import type { Slab } from '../../src/notices/slab.js';
import type { Backlog, SinkMemory } from '../../src/notices/tasks.js';
import { backoffMs, Throttle } from '../../src/notices/waiting.js';
import { log } from '../report.js';
import { Feeder } from './feeder.js';
import type { Segments } from './segments.js';

/** A burst below this much of the queue waits in memory. The rest of the queue covers the disk's pauses. */
const SPILL_FILL = 0.25;
const RECORD_BYTES = 256 * 1024;
/** How many records go to disk before the feed and the other sinks get a turn. */
const RECORDS_PER_STEP = 16;

export class Spooler {
  readonly backlog: Backlog;
  private readonly name: string;
  private readonly queue: Ring;
  private readonly feed: Ring;
  private readonly state: SinkState;
  private readonly sinkBell: Bell;
  private readonly feeder: Feeder;
  private readonly recordBytes: number;
  /** The feed's tail when replay last found no room. Until it moves, reading the disk again is pointless. */
  private fullAtTail = -1;
  /** The feed's slabs before this position are known to be on disk. */
  private feedSpooledTo = 0;
  private failures = 0;
  private retryAt = 0;
  private readonly fullReports = new Throttle();

  constructor(
    memory: SinkMemory,
    private readonly segments: Segments,
    share: Share,
    isRestart: boolean,
  ) {
    this.name = memory.name;
    this.queue = new Ring(memory.queue);
    this.feed = new Ring(memory.feed);
    this.state = new SinkState(memory.state);
    this.sinkBell = new Bell(memory.bell);
    this.recordBytes = Math.min(RECORD_BYTES, segments.maxBytes / 16);
    this.backlog = { from: segments.recover(), to: segments.end };
    if (!isRestart) this.state.commit({ ...this.backlog.from, dropped: 0, fileBytes: -1 });

    const lastFed = [...this.feed.slabs()].at(-1)?.slab.endLine ?? 0;
    this.feeder = new Feeder(this.feed, share, Math.max(lastFed, this.state.progress.line));
    this.publishGauges();
  }

  /** Does a bounded amount of work, and says whether more could be done at once. */
  step(isClosing: boolean): boolean {
    const { segments, feeder, queue } = this;
    const fedTo = feeder.nextLine;
    this.replay();
    if (feeder.nextLine >= segments.end.line) this.passDirectly();
    if (feeder.nextLine > fedTo) this.sinkBell.ring();

    const isBehind = feeder.nextLine < segments.end.line || queue.used > queue.size * SPILL_FILL;
    let hasMore = false;
    try {
      segments.settle(this.state.progress);
      const mayTry = isClosing || performance.now() >= this.retryAt;
      if (mayTry && (isBehind || isClosing || !this.state.healthy)) hasMore = this.spill();
    } catch (error) {
      this.diskFailed(error);
    }
    this.publishGauges();
    return hasMore;
  }

  private replay(): void {
    const { segments, feeder } = this;
    const { tail } = this.feed;
    if (feeder.nextLine >= segments.end.line || tail === this.fullAtTail) return;
    try {
      if (!segments.replay(feeder.nextLine, feeder.give)) this.fullAtTail = tail;
      else if (feeder.nextLine < segments.end.line) feeder.skipTo(segments.end);
    } catch (error) {
      this.diskFailed(error);
    }
  }

  private passDirectly(): void {
    for (const { slab, next } of this.queue.slabs()) {
      if (!this.feeder.give(slab)) return;
      this.queue.release(next);
    }
  }

  /** The feed goes first, though its slabs stay in it: they are older, and a kill must not leave a hole. */
  private spill(): boolean {
    const { segments, queue } = this;
    for (let records = 0; records < RECORDS_PER_STEP; records++) {
      const fed = this.nextRecordOf(this.feed, this.skipSpooledFeed());
      const slabs = fed.length > 0 ? fed : this.nextRecordOf(queue);
      // If lines went directly since the last record, the sink is past all on disk, and this leaves no hole.
      segments.settle(this.state.progress);
      if (slabs.length === 0) return false;
      if (!segments.append(slabs)) return this.reportFull();
      this.diskWorks();
      this.releaseSpooled();
    }
    return true;
  }

  private skipSpooledFeed(): number {
    const { feed } = this;
    this.feedSpooledTo = Math.max(this.feedSpooledTo, feed.tail);
    for (const { slab, next } of feed.slabs(feed.head, this.feedSpooledTo)) {
      if (slab.endLine > this.segments.end.line) break;
      this.feedSpooledTo = next;
    }
    return this.feedSpooledTo;
  }

  private nextRecordOf(ring: Ring, from?: number): Slab[] {
    const slabs: Slab[] = [];
    let bytes = 0;
    for (const { slab } of ring.slabs(ring.head, from)) {
      if (slab.endLine <= this.segments.end.line) continue;
      bytes += slab.size;
      if (bytes > this.recordBytes && slabs.length > 0) break;
      slabs.push(slab);
    }
    return slabs;
  }

  private releaseSpooled(): void {
    for (const { slab, next } of this.queue.slabs()) {
      if (slab.endLine > this.segments.end.line) return;
      this.queue.release(next);
    }
  }

  private reportFull(): false {
    if (this.fullReports.allows()) {
      log('warn', { sink: this.name, bytes: this.segments.bytes }, 'the notice spool is full');
    }
    return false;
  }

  /** While the disk fails, slabs stay in the queue, which sheds when it is full as it would without a spool. */
  private diskFailed(error: unknown): void {
    const fields = { sink: this.name, cause: messageOf(error) };
    if (this.failures === 0) log('error', fields, 'the notice spool fails, and is retried');
    if (performance.now() >= this.retryAt) this.retryAt = performance.now() + backoffMs(++this.failures);
  }

  private diskWorks(): void {
    if (this.failures > 0) log('info', { sink: this.name }, 'the notice spool works again');
    this.failures = 0;
  }

  private publishGauges(): void {
    const { state, segments } = this;
    state.setGauge('spoolBytes', segments.bytes);
    state.setGauge('spooledNotice', segments.end.notice);
    state.setGauge('spooledLine', segments.end.line);
  }
}
