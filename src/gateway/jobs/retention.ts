import type { JobsConfig } from '../../config/types.js';
import { LinkedList, type Link } from '../../pool/linked-list.js';
import type { Job } from './job.js';

interface Kept {
  job: Job;
  expiresAt: number;
  inAll?: Link<Kept>;
  inWithResults?: Link<Kept>;
}

export type EvictionCause = 'jobs.keepMs' | 'jobs.keepBytes';

/** Keeps finished jobs within their time and their bytes. The oldest results go first, and only then whole jobs. */
export class Retention {
  bytes = 0;
  private readonly kept = new Map<Job, Kept>();
  /** Both in finishing order. */
  private readonly all = new LinkedList<Kept>();
  private readonly withResults = new LinkedList<Kept>();
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly settings: JobsConfig,
    private readonly evict: (job: Job, cause: EvictionCause) => void,
  ) {}

  keep(job: Job): void {
    const { keepMs, keepBytes } = this.settings;
    const kept: Kept = { job, expiresAt: performance.now() + keepMs };
    kept.inAll = this.all.push(kept);
    kept.inWithResults = this.withResults.push(kept);
    this.kept.set(job, kept);
    this.bytes += job.recordBytes + job.resultBytes;

    // One that cannot fit alone must not push all the others out first.
    if (job.recordBytes + job.resultBytes > keepBytes) this.dropResults(kept);
    while (this.bytes > keepBytes) {
      const oldest = this.withResults.first;
      // Old records must not fill the room and leave none for the newest results.
      if (oldest && oldest !== kept) this.dropResults(oldest);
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
  }

  private drop(job: Job, cause: EvictionCause): void {
    this.forget(job);
    this.evict(job, cause);
  }

  private dropResults(kept: Kept): void {
    if (!kept.inWithResults) return;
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
