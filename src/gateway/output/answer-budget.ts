// The bounds on what one answer holds in memory, and on each target's share of that.
import { SqlError, SqlState } from '../../errors.js';
import { SEVERITY_NAMES, type Severity } from '../../wire/notice-fields.js';
import {
  AnswerMemory,
  largestOf,
  SMALL_ANSWER_BYTES,
  type AnswerReader,
  type HeldAnswer,
} from './answer-memory.js';
import type { RowProducer, RowReservation } from './output.js';

export { AnswerMemory };

/** Notices may take this much of an answer, so that they cannot crowd out its rows. */
const NOTICE_SHARE = 0.5;

/** The notices in all results together may take this much of the shared memory, or one answer's share if that is more. */
const SHARED_NOTICE_SHARE = 0.25;

/** The bytes that one answer holds. Past a limit the largest unfinished result fails, not the latest to grow. */
export class AnswerBudget implements HeldAnswer {
  readonly unfinished = new Set<BudgetShare>();
  used = 0;
  unreadNoticeBytes = 0;
  /** Set once the answer is being sent. */
  reader: AnswerReader | undefined;
  private unreadBytes = 0;
  private noticeBytes = 0;
  private overheadBytes = 0;
  private closed = false;

  constructor(
    private limit: number,
    readonly shared: AnswerMemory,
  ) {}

  get isStream(): boolean {
    return this.limit === Infinity;
  }

  /** For rows that have left memory and still count against the answer. */
  lowerLimit(bytes: number): void {
    this.limit = Math.max(0, this.limit - bytes);
  }

  /** Counts bytes that nothing can be done about, or gives some back. */
  track(bytes: number): void {
    if (this.closed) return;
    if (this.used === 0) this.shared.answers.add(this);
    this.used += bytes;
    this.shared.add(bytes);
  }

  /** Counts bytes that every answer needs, such as its statuses, against the shared limit alone. */
  addOverhead(bytes: number): void {
    this.overheadBytes += bytes;
    this.track(bytes);
  }

  /** Counts bytes of a stream that wait to be taken, of which `noticeBytes` are notices, or gives some back. */
  trackUnread(bytes: number, noticeBytes: number = 0): void {
    if (this.closed) return;
    const { shared } = this;
    this.track(bytes);
    this.unreadBytes += bytes;
    this.unreadNoticeBytes += noticeBytes;
    shared.unreadBytes += bytes;
    shared.unreadNoticeBytes += noticeBytes;
    if (bytes > 0) shared.makeRoomForStream(this);
  }

  addRows(bytes: number): void {
    const { shared } = this;
    this.track(bytes);
    if (bytes <= 0) return;
    if (this.used - this.overheadBytes > this.limit) this.failLargest();
    else if (shared.used > shared.limit) shared.makeRoomForResults(this);
  }

  /** Queues a stream's large row. Returns undefined for one that can never fit, and so must not wait. */
  reserveRow(bytes: number, onGranted: () => void): RowReservation | undefined {
    return bytes > this.shared.limit ? undefined : this.shared.largeRows.reserve(this, bytes, onGranted);
  }

  hasRoomForNotice(bytes: number, severity: Severity): boolean {
    const { shared, limit } = this;
    const used = this.used - this.overheadBytes + bytes;
    if (used > limit || this.noticeBytes + bytes > limit * NOTICE_SHARE * SHARE_BY_SEVERITY[severity])
      return false;
    if (used <= SMALL_ANSWER_BYTES) return true;
    const sharedShare = Math.max(shared.limit * SHARED_NOTICE_SHARE, limit * NOTICE_SHARE);
    return shared.used + bytes <= shared.limit && shared.resultNoticeBytes + bytes <= sharedShare;
  }

  addNotice(bytes: number): void {
    if (this.closed) return;
    this.noticeBytes += bytes;
    this.shared.resultNoticeBytes += bytes;
    this.track(bytes);
  }

  /** Gives everything back to the shared memory. */
  close(): void {
    this.trackUnread(-this.unreadBytes, -this.unreadNoticeBytes);
    this.addNotice(-this.noticeBytes);
    this.track(-this.used);
    this.shared.answers.delete(this);
    this.closed = true;
  }

  private failLargest(): void {
    largestOf(this.unfinished)?.overflow(
      new SqlError(
        SqlState.overLimit,
        `the answer is over limits.responseBytes (${this.limit} bytes): stream it as NDJSON, or set maxRows`,
        { hint: 'Send the header "Accept: application/x-ndjson".' },
      ),
    );
  }
}

/** What a share needs of its budget. */
export type RowBudget = Pick<AnswerBudget, 'unfinished' | 'addRows'>;

/** One target's part of an answer's budget. */
export class BudgetShare {
  rowBytes = 0;
  private givenBack = false;

  /** `onOverflow` lets go of the rows that were counted here. */
  constructor(
    private readonly budget: RowBudget,
    private readonly producer: Pick<RowProducer, 'overflow'>,
    private readonly onOverflow?: () => void,
  ) {
    budget.unfinished.add(this);
  }

  charge(bytes: number): void {
    if (this.givenBack) return;
    this.rowBytes += bytes;
    this.budget.addRows(bytes);
  }

  /** Makes the share's rows final, so that no overflow takes them. */
  settle(): void {
    this.budget.unfinished.delete(this);
  }

  giveBack(): void {
    this.charge(-this.rowBytes);
    this.givenBack = true;
    this.settle();
  }

  overflow(error: SqlError): void {
    this.giveBack();
    this.onOverflow?.();
    this.producer.overflow(error);
  }
}

/** Lets through the first `max` notices of each severity, so that chatter never hides a warning. */
export class NoticeAllowance {
  omitted = 0;
  private admitted: number[] | undefined;

  constructor(private readonly max: number) {}

  admit(severity: Severity, hasRoom: boolean): boolean {
    const admitted = (this.admitted ??= SEVERITY_NAMES.map(() => 0));
    if (!hasRoom || admitted[severity]! >= this.max) {
      this.omitted++;
      return false;
    }
    admitted[severity]!++;
    return true;
  }
}

/** How much of a buffer may be full when a notice of each severity still gets in: the least severe go first. */
export const SHARE_BY_SEVERITY = [0.25, 0.5, 0.75, 0.75, 1] as const;
