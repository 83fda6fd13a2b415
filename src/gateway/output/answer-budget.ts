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

/** The bytes that one answer holds. Past the limit the largest unfinished result fails, not the latest to grow. */
export class AnswerBudget {
  readonly unfinished = new Set<RowHolder>();
  private rowBytes = 0;
  private noticeBytes = 0;

  constructor(private readonly limit: number) {}

  get used(): number {
    return this.rowBytes + this.noticeBytes;
  }

  addRows(bytes: number): void {
    this.rowBytes += bytes;
    if (bytes > 0 && this.used > this.limit) this.failLargest();
  }

  hasRoomForNotice(bytes: number, severity: Severity): boolean {
    const share = this.limit * NOTICE_SHARE * SHARE_BY_SEVERITY[severity];
    return this.noticeBytes + bytes <= share && this.used + bytes <= this.limit;
  }

  addNotice(bytes: number): void {
    this.noticeBytes += bytes;
  }

  private failLargest(): void {
    let largest: RowHolder | undefined;
    for (const holder of this.unfinished)
      if (!largest || holder.rowBytes > largest.rowBytes) largest = holder;
    largest?.overflow(
      new SqlError(
        SqlState.overLimit,
        `the answer is over limits.responseBytes (${this.limit} bytes): stream it as NDJSON, or set maxRows`,
        { hint: 'Send the header "Accept: application/x-ndjson".' },
      ),
    );
  }
}
