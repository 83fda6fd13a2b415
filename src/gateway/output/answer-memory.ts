// The memory that all answers share, and who gives way when it runs short.
import { SqlError, SqlState } from '../../errors.js';
import { LargeRowQueue } from './large-row-queue.js';

const MB = 1024 * 1024;

/** An answer below this is served however much the large ones hold. */
export const SMALL_ANSWER_BYTES = 256 * 1024;

/** An answer below this may use a headroom above the limit, so that large ones at the limit do not fail it. */
const MODEST_ANSWER_BYTES = MB;
const HEADROOM_SHARE = 1 / 16;

/** How long a reader must have taken nothing before it is cut. The less its memory is needed, the longer it gets. */
const STALLED_MS = { overLimit: 200, overShare: 1000, forLargeRow: 5000 };

/** A reader that is disconnected cannot be told why, so it gets at least this long. */
const DISCONNECT_AFTER_MS = 2000;

/** The reader of an answer that is being sent. */
export interface AnswerReader {
  /** Since when it has taken nothing of what waits for it, by `performance.now`. */
  readonly unreadSince: number | undefined;
  /** So many rows wait for it that no more should be made. */
  readonly jammed: boolean;
  /** Gives up what waits for it, and tells it why. Absent where the answer has no way to, or has been cut. */
  readonly cut: ((reason: SqlError) => void) | undefined;
  disconnect(): void;
}

/** A result that can still be failed for its size. */
export interface UnfinishedResult {
  readonly rowBytes: number;
  overflow(error: SqlError): void;
}

/** One answer, as the shared memory sees it. */
export interface HeldAnswer {
  readonly used: number;
  readonly unreadNoticeBytes: number;
  readonly isStream: boolean;
  readonly unfinished: ReadonlySet<UnfinishedResult>;
  readonly reader: AnswerReader | undefined;
  track(bytes: number): void;
  close(): void;
}

/** A running job's notices, of which the oldest may be given up. */
export interface NoticeRing {
  readonly bytes: number;
  shrink(): void;
}

/** A running job's recordings, which are given up before anything else is. */
export interface DroppableRecordings {
  bytes: number;
  /** Must call `forgetRecordings`. */
  drop(why: string): void;
}

/** A result fails for the sake of all answers together, and not for its own answer's size. */
export class SharedMemoryFull extends SqlError {}

/** Counts every answer from its first byte until it has been read, and the notice rings of running jobs. */
export class AnswerMemory {
  used = 0;
  /** The part of `used` that waits for the readers of streams, and the notices among it. */
  unreadBytes = 0;
  unreadNoticeBytes = 0;
  /** The part of `used` that is notices inside results. */
  resultNoticeBytes = 0;
  /** Apart from `used`, so that recordings never count against anything else. Both together stay within the limit. */
  recordingBytes = 0;
  readonly answers = new Set<HeldAnswer>();
  readonly largeRows: LargeRowQueue<HeldAnswer> = new LargeRowQueue(this);
  /** What streams may hold together, and what their notices and the jobs' rings may. */
  readonly streamLimit: number;
  private readonly noticeLimit: number;
  private readonly rings = new Set<NoticeRing>();
  private ringBytes = 0;
  private readonly recordings = new Set<DroppableRecordings>();

  constructor(readonly limit: number) {
    this.streamLimit = Math.max(limit / 2, Math.min(limit, 256 * MB));
    this.noticeLimit = Math.max(limit / 8, Math.min(limit / 2, 64 * MB));
  }

  get hasRoomForNotices(): boolean {
    return this.unreadNoticeBytes + this.ringBytes <= this.noticeLimit;
  }

  /** Whether the answer holds so much that its reader, if it stalls, may be disconnected for the sake of others. */
  isWorthDisconnecting({ used }: HeldAnswer): boolean {
    return used > Math.max(MODEST_ANSWER_BYTES, this.limit / 64);
  }

  add(bytes: number): void {
    this.used += bytes;
    if (this.recordingBytes > 0) this.fitRecordings();
  }

  trackRecordings(recordings: DroppableRecordings, bytes: number): void {
    if (recordings.bytes === 0) this.recordings.add(recordings);
    recordings.bytes += bytes;
    this.recordingBytes += bytes;
    this.fitRecordings();
  }

  forgetRecordings(recordings: DroppableRecordings): void {
    if (this.recordings.delete(recordings)) this.recordingBytes -= recordings.bytes;
  }

  /** Call it after `ring.bytes` has changed by `bytes`. */
  trackRing(ring: NoticeRing, bytes: number): void {
    this.add(bytes);
    this.ringBytes += bytes;
    if (ring.bytes === 0) this.rings.delete(ring);
    else if (ring.bytes === bytes) this.rings.add(ring);
    if (bytes > 0 && !this.hasRoomForNotices) this.makeRoomForNotices(undefined, ring.bytes);
  }

  /** Stops counting a ring, whose job has finished. */
  forgetRing(ring: NoticeRing): void {
    if (!this.rings.delete(ring)) return;
    this.used -= ring.bytes;
    this.ringBytes -= ring.bytes;
  }

  /** Makes room for a stream that has grown. No result fails for it, since the stream's targets can wait. */
  makeRoomForStream(stream: HeldAnswer): void {
    this.makeRoomForNotices(stream, stream.unreadNoticeBytes);
    if (stream.used <= SMALL_ANSWER_BYTES) return;
    this.reclaim(stream);
    while (this.unreadBytes > this.streamLimit) if (!this.dropReader(stream, STALLED_MS.overShare)) return;
  }

  /** Takes one step towards room for a large row, and says whether there was one to take. */
  makeRoomForLargeRow(stream: HeldAnswer): boolean {
    return (
      (this.used - this.unreadBytes > this.limit - this.streamLimit && this.shrinkLargestRing()) ||
      this.dropReader(stream, STALLED_MS.forLargeRow)
    );
  }

  /** Makes room for results that cannot wait. If rings and stalled readers do not yield enough, the largest one fails. */
  makeRoomForResults(answer: HeldAnswer): void {
    if (answer.used <= SMALL_ANSWER_BYTES) return;
    const allowed = this.limit * (answer.used <= MODEST_ANSWER_BYTES ? 1 + HEADROOM_SHARE : 1);
    this.reclaim(answer);
    if (this.used <= allowed) return;
    const large = [...this.answers].filter(({ used }) => used > SMALL_ANSWER_BYTES);
    const largest = largestOf(large.flatMap(({ unfinished }) => [...unfinished]));
    if (!largest) return;
    const isStream = large.some((each) => each.isStream && each.unfinished.has(largest));
    const remedy = isStream ? 'try again, or raise the limit' : 'try again, or stream this one as NDJSON';
    const message = `the answers under way are over limits.totalResponseBytes (${this.limit} bytes) together: ${remedy}`;
    largest.overflow(new SharedMemoryFull(SqlState.overLimit, message));
  }

  private fitRecordings(): void {
    while (this.recordingBytes > 0 && this.used + this.recordingBytes > this.limit) {
      const largest = [...this.recordings].reduce((one, other) => (other.bytes > one.bytes ? other : one));
      largest.drop('the job kept its rows only as JSON, to stay within limits.totalResponseBytes');
    }
  }

  private reclaim(needy: HeldAnswer): void {
    while (this.used > this.limit)
      if (!this.shrinkLargestRing() && !this.dropReader(needy, STALLED_MS.overLimit)) return;
  }

  /** The rings always get half of the notices' share, and no stream is cut for the sake of a few notices. */
  private makeRoomForNotices(needy: HeldAnswer | undefined, neededBytes: number): void {
    while (!this.hasRoomForNotices) {
      if (this.ringBytes > this.noticeLimit / 2 && this.shrinkLargestRing()) continue;
      if (neededBytes < SMALL_ANSWER_BYTES / 2) return;
      const holdsNotices = ({ unreadNoticeBytes }: HeldAnswer): boolean =>
        unreadNoticeBytes > 2 * SMALL_ANSWER_BYTES;
      if (!this.cutStream(needy, STALLED_MS.overShare, holdsNotices)) return;
    }
  }

  private shrinkLargestRing(): boolean {
    let largest: NoticeRing | undefined;
    for (const ring of this.rings) if (ring.bytes > (largest?.bytes ?? 0)) largest = ring;
    largest?.shrink();
    return largest !== undefined;
  }

  /** Cuts a stream, or failing that disconnects the reader of a large answer that cannot be cut. */
  private dropReader(needy: HeldAnswer, stalledMs: number): boolean {
    if (this.cutStream(needy, stalledMs, ({ used }) => used > 2 * SMALL_ANSWER_BYTES)) return true;
    const answer = this.unreadLongest(needy, Math.max(stalledMs, DISCONNECT_AFTER_MS), (each) =>
      this.isWorthDisconnecting(each),
    );
    answer?.reader!.disconnect();
    answer?.close();
    return answer !== undefined;
  }

  private cutStream(
    needy: HeldAnswer | undefined,
    stalledMs: number,
    holdsEnough: (answer: HeldAnswer) => boolean,
  ): boolean {
    const stream = this.unreadLongest(needy, stalledMs, (each) => !!each.reader!.cut && holdsEnough(each));
    if (!stream) return false;
    const { unreadSince, cut } = stream.reader!;
    const seconds = ((performance.now() - unreadSince!) / 1000).toFixed(1);
    const message = `the stream was cut, because its reader took nothing for ${seconds} s while other callers needed its part of limits.totalResponseBytes (${this.limit} bytes)`;
    cut!(new SqlError(SqlState.overLimit, message, { hint: 'Read a stream as it comes, or use a job.' }));
    return true;
  }

  private unreadLongest(
    except: HeldAnswer | undefined,
    stalledMs: number,
    qualifies: (answer: HeldAnswer) => boolean,
  ): HeldAnswer | undefined {
    let longest: HeldAnswer | undefined;
    let earliest = performance.now() - stalledMs;
    for (const answer of this.answers) {
      const since = answer.reader?.unreadSince;
      if (since === undefined || since > earliest || answer === except || !qualifies(answer)) continue;
      longest = answer;
      earliest = since;
    }
    return longest;
  }
}

export function largestOf(results: Iterable<UnfinishedResult>): UnfinishedResult | undefined {
  let largest: UnfinishedResult | undefined;
  for (const result of results) if (result.rowBytes > (largest?.rowBytes ?? 0)) largest = result;
  return largest;
}
