import type { JobsConfig } from '../../config/types.js';
import { LinkedList, type ListNode } from '../../pool/linked-list.js';
import type { Job } from './job.js';

interface RetainedJob {
  job: Job;
  expiresAt: number;
  inAll?: ListNode<RetainedJob>;
  inWithResults?: ListNode<RetainedJob>;
  inWithRecordings?: ListNode<RetainedJob>;
}

export type EvictionCause = 'jobs.keepMs' | 'jobs.keepBytes';

/** Past this share of keepBytes the oldest statuses go, or they would leave no room for the newest results. */
const RECORD_SHARE = 0.5;

const NO_ROOM_FOR_CSV = 'the job kept its rows only as JSON, to stay within jobs.keepBytes';

/** Keeps finished jobs within their time and their bytes. All recordings go first, then the oldest results, and only then whole jobs. */
export class Retention {
  bytes = 0;
  private recordBytes = 0;
  private readonly kept = new Map<Job, RetainedJob>();
  /** The lists are in finishing order. */
  private readonly all = new LinkedList<RetainedJob>();
  private readonly withResults = new LinkedList<RetainedJob>();
  private readonly withRecordings = new LinkedList<RetainedJob>();
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly settings: JobsConfig,
    private readonly evict: (job: Job, cause: EvictionCause) => void,
  ) {}

  keep(job: Job): void {
    const { keepMs, keepBytes } = this.settings;
    // A job that cannot fit alone must not push all the others out first.
    if (job.recordBytes + job.resultBytes > keepBytes) job.evictResults();
    if (job.recordBytes + job.resultBytes + job.recordings.bytes > keepBytes)
      job.recordings.drop(NO_ROOM_FOR_CSV);
    if (job.recordBytes > keepBytes) return this.evict(job, 'jobs.keepBytes');

    const kept: RetainedJob = { job, expiresAt: performance.now() + keepMs };
    kept.inAll = this.all.push(kept);
    if (!job.resultsEvicted) kept.inWithResults = this.withResults.push(kept);
    if (job.recordings.bytes > 0) kept.inWithRecordings = this.withRecordings.push(kept);
    this.kept.set(job, kept);
    this.bytes += job.recordBytes + job.resultBytes + job.recordings.bytes;
    this.recordBytes += job.recordBytes;

    while (this.bytes > keepBytes && this.withRecordings.first) {
      const oldest = this.withRecordings.first;
      this.forgetRecordings(oldest);
      oldest.job.recordings.drop(NO_ROOM_FOR_CSV);
    }
    while (this.bytes > keepBytes) {
      const oldest = this.withResults.first;
      if (oldest && oldest !== kept && this.recordBytes <= keepBytes * RECORD_SHARE) this.dropResults(oldest);
      else this.drop(this.all.first!.job, 'jobs.keepBytes');
    }
    this.timer ??= setTimeout(() => this.expire(), keepMs).unref();
  }

  forget(job: Job): void {
    const kept = this.kept.get(job);
    if (!kept) return;
    this.dropResults(kept);
    this.all.remove(kept.inAll!);
    this.kept.delete(job);
    this.bytes -= job.recordBytes;
    this.recordBytes -= job.recordBytes;
  }

  close(): void {
    clearTimeout(this.timer);
  }

  private drop(job: Job, cause: EvictionCause): void {
    this.forget(job);
    this.evict(job, cause);
  }

  private forgetRecordings(kept: RetainedJob): void {
    if (!kept.inWithRecordings) return;
    this.withRecordings.remove(kept.inWithRecordings);
    kept.inWithRecordings = undefined;
    this.bytes -= kept.job.recordings.bytes;
  }

  private dropResults(kept: RetainedJob): void {
    if (!kept.inWithResults) return;
    this.forgetRecordings(kept);
    this.withResults.remove(kept.inWithResults);
    kept.inWithResults = undefined;
    this.bytes -= kept.job.resultBytes;
    kept.job.evictResults();
  }

  private expire(): void {
    this.timer = undefined;
    for (let oldest = this.all.first; oldest; oldest = this.all.first) {
      const leftMs = oldest.expiresAt - performance.now();
      if (leftMs > 0) {
        this.timer = setTimeout(() => this.expire(), leftMs).unref();
        return;
      }
      this.drop(oldest.job, 'jobs.keepMs');
    }
  }
}
