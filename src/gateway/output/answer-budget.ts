// The bounds on what answers hold in memory: all answers together, each answer, and each target's share of one.
import { SqlError, SqlState } from '../../errors.js';
import { SEVERITY_NAMES, type Severity } from '../../wire/notice-fields.js';
import type { RowProducer } from './output.js';

/** Notices may take this much of an answer, so that they cannot crowd out its rows. */
const NOTICE_SHARE = 0.5;

/** An answer below this is served however much the large ones hold. */
const SMALL_ANSWER_BYTES = 256 * 1024;

/** The memory that all answers share, from their first row until they have been read. */
export class AnswerMemory {
  used = 0;
  readonly budgets = new Set<AnswerBudget>();

  constructor(readonly limit: number) {}

  relieve(): void {
    const large = [...this.budgets].filter((budget) => budget.used > SMALL_ANSWER_BYTES);
    largestOf(large.flatMap((budget) => [...budget.unfinished]))?.overflow(
      new SqlError(
        SqlState.overLimit,
        `the answers under way are over limits.totalResponseBytes (${this.limit} bytes) together: try again, or stream this one as NDJSON`,
      ),
    );
  }
}

/** The bytes that one answer holds. Past a limit the largest unfinished result fails, not the latest to grow. */
export class AnswerBudget {
  readonly unfinished = new Set<BudgetShare>();
  used = 0;
  private noticeBytes = 0;
  private closed = false;

  constructor(
    private readonly limit: number,
    private readonly shared: AnswerMemory,
  ) {}

  /** Counts bytes that nothing can be done about, or gives some back. */
  track(bytes: number): void {
    if (this.closed) return;
    if (this.used === 0) this.shared.budgets.add(this);
    this.used += bytes;
    this.shared.used += bytes;
  }

  addRows(bytes: number): void {
    const { shared } = this;
    this.track(bytes);
    if (bytes <= 0) return;
    if (this.used > this.limit) this.failLargest();
    else if (shared.used > shared.limit && this.used > SMALL_ANSWER_BYTES) shared.relieve();
  }

  hasRoomForNotice(bytes: number, severity: Severity): boolean {
    const share = this.limit * NOTICE_SHARE * SHARE_BY_SEVERITY[severity];
    const used = this.used + bytes;
    const sharedHasRoom = used <= SMALL_ANSWER_BYTES || this.shared.used + bytes <= this.shared.limit;
    return this.noticeBytes + bytes <= share && used <= this.limit && sharedHasRoom;
  }

  addNotice(bytes: number): void {
    this.noticeBytes += bytes;
    this.track(bytes);
  }

  /** Gives everything back to the shared memory. */
  close(): void {
    this.track(-this.used);
    this.shared.budgets.delete(this);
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

function largestOf(shares: Iterable<BudgetShare>): BudgetShare | undefined {
  let largest: BudgetShare | undefined;
  for (const share of shares) if (share.rowBytes > (largest?.rowBytes ?? 0)) largest = share;
  return largest;
}

/** One target's part of an answer's budget. */
export class BudgetShare {
  rowBytes = 0;
  private givenBack = false;

  /** `onOverflow` lets go of the rows that were counted here. */
  constructor(
    private readonly budget: AnswerBudget,
    private readonly producer: RowProducer,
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
