// The main thread's side of the thread that formats the live tail. Each notice is copied once into that thread's ring.
import type { Logger } from 'pino';
import { SEVERITY_NAMES, type Severity } from '../../wire/notice-fields.js';
import { DropCounts } from '../drop-counts.js';
import type { NoticeSource } from '../lines.js';
import { blockOverhead, NOTICE_OVERHEAD_BYTES, NoticeBlockWriter, worstLineBytes } from '../notice-block.js';
import { allocateRing, RingBuffer } from '../ring-buffer.js';
import { Latch } from '../shared-state.js';
import { WorkerSupervisor } from '../supervisor.js';
import { pauseGathering, ThreadMonitor } from '../thread-monitor.js';
import { TAIL_BATCH_BYTES, type TailLines, type TailTask } from '../worker-protocol.js';
import type { TailBacklog } from './backlog.js';
import type { Audience, TailBlock, TailFollower } from './follower.js';
import { QUIET_MS } from './pacing.js';

const MB = 1024 * 1024;

/** The ring's pages take memory only once the thread has been that far behind. */
const RING_BYTES = 56 * MB;
/** In a storm, this much of the ring may wait unformatted for each follower. The backlog has room for its lines. */
const DEFERRED_BYTES_PER_FOLLOWER = MB;
const LARGEST_DEFERRED_BYTES = 32 * MB;
/** The main thread gives way to a thread that is this much further behind. */
const GIVE_WAY_BYTES = 8 * MB;
/** After a drop, the ring takes notices again below this size. */
const RESUME_BYTES = LARGEST_DEFERRED_BYTES + GIVE_WAY_BYTES;
const WAKE_MS = 4;

/**
 * A storm that outgrows the backlog pauses this long while a reader is at risk. The pause is fixed, so readers that
 * are slower, or many, still lose lines and cannot hold up the gathering.
 */
const PAUSE_MS_PER_MB = 5;
const PAUSE_CHECK_BYTES = 48 * 1024;

/** The tail's lines are not numbered. */
const NO_POSITION = { line: 0, notice: 0 };
const NO_SOURCE_JSON = Buffer.alloc(0);
const NOBODY: Audience = { followers: new Set(), threshold: Infinity };

export class TailFormatter {
  readonly supervisor: WorkerSupervisor;
  /** The number of blocks that have been published, and of those that have come back as lines. */
  published = 0;
  formatted = 0;

  private readonly memory = allocateRing(RING_BYTES);
  private readonly ring = new RingBuffer(this.memory);
  private readonly writer = new NoticeBlockWriter(this.ring.memory);
  private readonly latch = new Latch();
  private readonly monitor = new ThreadMonitor();
  private readonly deferredBytes = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));
  private readonly blocks: TailBlock[] = [];

  /** The source of the current socket read, and its audience. */
  private source: NoticeSource | undefined;
  private audience = NOBODY;
  private sourceJsonBytes = 0;
  private isBlockOpen = false;
  private lineRoom = 0;
  /** By severity, the current source's notices that found no room. */
  private readonly droppedOfSource = SEVERITY_NAMES.map(() => 0);
  private drops: Map<TailFollower, DropCounts> | undefined;

  private lastBlockTime = 0;
  private endIsDue = false;
  private bytesSinceWake = 0;
  private bytesSincePause = 0;
  private wakeTimer: NodeJS.Timeout | undefined;

  constructor(
    noticeBytes: number,
    private readonly audienceOf: (source: NoticeSource) => Audience,
    private readonly backlog: TailBacklog,
    log: Logger,
  ) {
    const task: TailTask = {
      ring: this.memory,
      latch: this.latch.memory,
      monitor: this.monitor.memory,
      deferredBytes: this.deferredBytes,
      noticeBytes,
    };
    this.supervisor = new WorkerSupervisor(
      { worker: 'tail', title: 'the live tail', createTask: () => task, onLines: this.receive },
      log,
    );
    // Nothing waits for the start, so a thread that fails to start is retried like one that crashes.
    this.supervisor.retryFailedStart();
  }

  get bytes(): number {
    return this.ring.used;
  }

  get hasUnreportedDrops(): boolean {
    return this.drops !== undefined;
  }

  get isStorm(): boolean {
    return Math.abs(Date.now() - this.lastBlockTime) < QUIET_MS;
  }

  setFollowerCount(count: number): void {
    Atomics.store(
      this.deferredBytes,
      0,
      Math.min(count * DEFERRED_BYTES_PER_FOLLOWER, LARGEST_DEFERRED_BYTES),
    );
  }

  add(source: NoticeSource, bytes: Buffer, start: number, end: number, severity: Severity): void {
    if (source !== this.source) this.beginSource(source);
    if (severity < this.audience.threshold) return;
    const lineBytes = worstLineBytes(end - start, this.sourceJsonBytes);
    if (lineBytes > this.lineRoom && !this.openBlock(source, end - start)) {
      this.droppedOfSource[severity]!++;
      return;
    }
    this.writer.add(bytes, start, end, severity);
    this.lineRoom -= lineBytes;
  }

  /** Publishes the current source's notices, so that the next notice's audience is chosen anew. */
  endSource(): void {
    this.seal();
    if (this.drops) this.countDrops(this.drops);
    this.source = undefined;
    this.audience = NOBODY;
  }

  stop(): Promise<void> {
    clearTimeout(this.wakeTimer);
    return this.supervisor.stop(0);
  }

  private beginSource(source: NoticeSource): void {
    this.endSource();
    this.source = source;
    this.audience = this.audienceOf(source);
    if (this.audience.followers.size > 0) this.sourceJsonBytes = source.sourceJson.length;
    if (!this.endIsDue) queueMicrotask(this.endAfterRead);
    this.endIsDue = true;
  }

  private readonly endAfterRead = (): void => {
    this.endIsDue = false;
    this.endSource();
  };

  private openBlock({ sourceJson, verbosity, time }: NoticeSource, length: number): boolean {
    this.seal();
    if (this.drops) return false;
    if (this.bytesSincePause >= PAUSE_CHECK_BYTES) this.pauseForReaders();
    if (this.isBehind()) {
      this.wake();
      this.monitor.giveWay(this.isBehind);
    }
    // Notices are smaller than their worst lines, so `lineRoom` also keeps a block within its reservation.
    const size = blockOverhead(sourceJson) + Math.max(NOTICE_OVERHEAD_BYTES + length, TAIL_BATCH_BYTES);
    const offset = this.ring.reserve(size);
    if (offset < 0) {
      this.drops = new Map();
      return false;
    }
    this.lastBlockTime = Date.now();
    this.writer.begin(offset, NO_POSITION, time ?? this.lastBlockTime, sourceJson, verbosity);
    this.isBlockOpen = true;
    this.lineRoom = TAIL_BATCH_BYTES;
    return true;
  }

  private pauseForReaders(): void {
    if (this.backlog.hasReaderAtRisk) pauseGathering((PAUSE_MS_PER_MB * this.bytesSincePause) / MB);
    this.bytesSincePause = 0;
  }

  private readonly isBehind = (): boolean => this.ring.used > this.deferredBytes[0]! + GIVE_WAY_BYTES;

  private seal(): void {
    if (!this.isBlockOpen) return;
    this.isBlockOpen = false;
    this.lineRoom = 0;
    this.publish({ target: this.source!.target, audience: this.audience });
  }

  private publish(block: TailBlock): void {
    const bytes = this.writer.finish();
    this.ring.publish(bytes);
    this.blocks.push(block);
    this.published++;
    this.bytesSinceWake += bytes;
    this.bytesSincePause += bytes;
    if (this.bytesSinceWake >= TAIL_BATCH_BYTES) this.wake();
    else this.wakeTimer ??= setTimeout(this.wakeOnTime, WAKE_MS);
  }

  private readonly wakeOnTime = (): void => {
    this.wakeTimer = undefined;
    this.wake();
  };

  private wake(): void {
    this.latch.set();
    this.bytesSinceWake = 0;
  }

  private countDrops(drops: Map<TailFollower, DropCounts>): void {
    for (const follower of this.audience.followers) {
      const dropped = this.droppedOfSource.slice(follower.threshold).reduce((sum, count) => sum + count, 0);
      if (dropped === 0) continue;
      if (!drops.has(follower)) drops.set(follower, new DropCounts());
      drops.get(follower)!.add(this.source!.target, dropped);
    }
    this.droppedOfSource.fill(0);
  }

  /** The drops travel as an empty block, so that their gap lines follow the lines that came before them. */
  private publishDrops(): void {
    this.endSource();
    const offset = this.ring.reserve(blockOverhead(NO_SOURCE_JSON));
    if (offset < 0) return;
    this.writer.begin(offset, NO_POSITION, Date.now(), NO_SOURCE_JSON, 'terse');
    this.publish({ target: '', audience: NOBODY, drops: this.drops });
    this.drops = undefined;
  }

  /** Only the main thread frees the ring, so a thread that replaces a crashed one repeats and skips nothing. */
  private readonly receive = (lines: TailLines): void => {
    this.ring.release(lines.to);
    this.formatted += lines.blockCount;
    this.backlog.add(lines, this.blocks.splice(0, lines.blockCount));
    if (this.drops && this.ring.used < RESUME_BYTES) this.publishDrops();
  };
}
