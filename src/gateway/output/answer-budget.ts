import { SqlError, SqlState } from '../../errors.js';
import type { Severity } from '../../wire/notice-fields.js';
import { SHARE_BY_SEVERITY } from './notice-allowance.js';

export interface RowHolder {
  readonly rowBytes: number;
  /** Must give back all its row bytes and leave the budget. */
  overflow(error: SqlError): void;
}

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
  readonly unfinished = new Set<RowHolder>();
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

function largestOf(holders: Iterable<RowHolder>): RowHolder | undefined {
  let largest: RowHolder | undefined;
  for (const holder of holders) if (holder.rowBytes > (largest?.rowBytes ?? 0)) largest = holder;
  return largest;
}
