// The gathering thread's end of one sink's queue. Nothing here waits, and a drop costs less than a copy.
import type { Severity } from '../wire/notice-fields.js';
import { FILL_LIMITS, type Share } from './budget.js';
import { Gaps } from './gaps.js';
import type { Ring } from './ring.js';
import type { Bell } from './shared-state.js';
import {
  ALIGNMENT,
  NOTICE_OVERHEAD_BYTES,
  slabOverhead,
  SlabWriter,
  worstLineBytes,
  type Place,
} from './slab.js';
import { membersOf, type Source } from './source.js';

/** Waking a thread costs a system call, so it is put off until this much waits, or for this long. */
const WAKE_BYTES = 256 * 1024;
const WAKE_MS = 4;

/** A run of drops is over once the queue would take a notice of any severity again. */
const GAPS_FILL_LIMIT = FILL_LIMITS[0]!;
const GAPS_CHECK_MS = 50;

const RESOLVED = Promise.resolve();

export class Intake {
  /** Where the next admitted notice goes in the sink's stream. */
  readonly place: Place;
  /** Notices that found no room. */
  dropped = 0;

  private readonly writer: SlabWriter;
  private readonly gaps = new Gaps();
  private closed = false;

  /** The source of the open slab, and what else a notice must satisfy to join it. */
  private source: Source | undefined;
  private leastSeverity = 0;
  private slabEnd = 0;
  private lineRoom = 0;
  private membersBytes = 0;
  private slabTime = 0;

  private sealIsDue = false;
  private unannouncedBytes = 0;
  private unannouncedSince = 0;
  private wakeTimer: NodeJS.Timeout | undefined;
  private gapsTimer: NodeJS.Timeout | undefined;

  constructor(
    private readonly ring: Ring,
    private readonly bell: Bell,
    private readonly share: Share,
    start: Place,
    private readonly onShedding: () => void,
  ) {
    this.writer = new SlabWriter(ring.memory);
    this.place = { ...start };
  }

  get owesGaps(): boolean {
    return !this.gaps.isEmpty;
  }

  add(source: Source, bytes: Buffer, start: number, end: number, severity: Severity): void {
    const length = end - start;
    const joinsOpenSlab =
      source === this.source &&
      severity >= this.leastSeverity &&
      this.writer.at + NOTICE_OVERHEAD_BYTES + length <= this.slabEnd &&
      worstLineBytes(length, this.membersBytes) <= this.lineRoom;
    if (!joinsOpenSlab && !this.openSlab(source, length, severity)) return this.drop(source);

    this.writer.add(bytes, start, end, severity);
    this.lineRoom -= worstLineBytes(length, this.membersBytes);
    this.place.line++;
    this.place.notice++;
  }

  /** Hands over everything at once, with as many of the gap lines as there is room for. */
  flush(): void {
    this.seal();
    this.addGaps(1);
    this.wake();
  }

  /** Later notices are counted as dropped. */
  close(): void {
    this.flush();
    this.closed = true;
    clearInterval(this.gapsTimer);
  }

  private openSlab(source: Source, length: number, severity: Severity): boolean {
    const { ring } = this;
    this.seal();
    const { members } = source;
    const needed = slabOverhead(members) + NOTICE_OVERHEAD_BYTES + length;
    const fill = (ring.used + needed) / ring.size;
    if (fill > FILL_LIMITS[severity]! || this.closed) return false;

    const size = Math.max(needed, this.share.slabBytes);
    if (this.gaps.of(source.target) > 0) {
      // Room for the gap alone would end the run of drops at every notice. Its members are no longer than these.
      if (ring.reserve(slabOverhead(members) + size) < 0) return false;
      this.addGap(source.target);
    }
    const offset = ring.reserve(size);
    if (offset < 0) return false;
    this.slabTime = Date.now();
    this.writer.begin(offset, this.place, this.slabTime, members, source.verbosity);
    this.source = source;
    this.leastSeverity = FILL_LIMITS.findIndex((limit) => fill <= limit);
    this.slabEnd = offset + size - ALIGNMENT;
    this.lineRoom = this.share.linesBytes;
    this.membersBytes = members.length;

    // Microtasks run when the socket's read has been handled, so one clock reading is right for the whole slab.
    if (!this.sealIsDue) void RESOLVED.then(this.sealAfterRead);
    this.sealIsDue = true;
    return true;
  }

  private readonly sealAfterRead = (): void => {
    this.sealIsDue = false;
    this.seal();
  };

  private seal(): void {
    if (!this.source) return;
    this.source = undefined;
    this.publish(this.writer.finish(), this.slabTime);
  }

  private publish(bytes: number, time: number): void {
    this.ring.publish(bytes);
    if (this.unannouncedBytes === 0) this.unannouncedSince = time;
    this.unannouncedBytes += bytes;
    // A busy event loop runs timers late, so the age is checked here too.
    const isDue =
      this.unannouncedBytes >= Math.min(WAKE_BYTES, this.ring.size / 16) ||
      time - this.unannouncedSince >= WAKE_MS;
    if (isDue) this.wake();
    else this.wakeTimer ??= setTimeout(this.wakeOnTime, WAKE_MS).unref();
  }

  private readonly wakeOnTime = (): void => {
    this.wakeTimer = undefined;
    this.wake();
  };

  private wake(): void {
    if (this.unannouncedBytes > 0) this.bell.ring();
    this.unannouncedBytes = 0;
  }

  private drop(source: Source): void {
    this.dropped++;
    if (this.closed) return;
    this.gaps.add(source.target, 1);
    this.gapsTimer ??= setInterval(this.checkGaps, GAPS_CHECK_MS).unref();
  }

  private readonly checkGaps = (): void => {
    this.onShedding();
    this.addGaps(GAPS_FILL_LIMIT);
    if (!this.gaps.isEmpty) return;
    clearInterval(this.gapsTimer);
    this.gapsTimer = undefined;
  };

  private addGaps(fillLimit: number): void {
    for (const target of this.gaps.targets()) {
      if (this.ring.used > this.ring.size * fillLimit || !this.addGap(target)) return;
    }
  }

  /** Queues the gap line that `target` is owed. False means that there is no room for it. */
  private addGap(target: string): boolean {
    const members = membersOf(target);
    const offset = this.ring.reserve(slabOverhead(members));
    if (offset < 0) return false;
    const time = Date.now();
    this.writer.begin(offset, this.place, time, members, 'terse');
    this.publish(this.writer.finish(this.gaps.of(target)), time);
    this.place.line++;
    this.gaps.settle(target);
    return true;
  }
}
