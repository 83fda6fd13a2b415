import type { Job, Jobs } from '../../client/types.js';
import { isUnderWay } from './job-status.js';

/** How often a job's statuses are read, for the progress bar and for a wait that loses its service. */
const REFRESH_MS = 500;

/** Keeps the last state of a job that the service has told. */
export class JobWatcher {
  private seenAt = performance.now();

  constructor(
    private readonly jobs: Jobs,
    public job: Job,
  ) {}

  get ageMs(): number {
    return performance.now() - this.seenAt;
  }

  async untilEnded(signal: AbortSignal): Promise<void> {
    const { id } = this.job;
    while (isUnderWay(this.job.status)) {
      await this.jobs.wait(id, { waitMs: REFRESH_MS, signal });
      this.job = await this.jobs.get(id, { signal });
      this.seenAt = performance.now();
    }
  }
}
