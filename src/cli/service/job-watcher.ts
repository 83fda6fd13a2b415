import { throughOutages } from '../../client/outages.js';
import type { FollowOptions, Job, Jobs } from '../../client/types.js';
import type { UnfinishedTargets } from '../query/stragglers.js';
import { isUnderWay, targetsThatAre } from './job-status.js';

/** How often a job's statuses are read, for the progress bar and for a wait that loses its service. */
const REFRESH_MS = 500;
const SILENCE_MS = 10_000;

/** Keeps the last state of a job that the service has told. */
export class JobWatcher {
  private seenAt = performance.now();

  constructor(
    private readonly jobs: Jobs,
    public job: Job,
    private readonly all: boolean | undefined,
  ) {}

  get id(): string {
    return this.job.id;
  }

  get unfinished(): UnfinishedTargets {
    return { running: targetsThatAre('running', this.job), queued: targetsThatAre('queued', this.job) };
  }

  get ageMs(): number {
    return performance.now() - this.seenAt;
  }

  /** Calls `onSilence` when an answer is long overdue, and goes on waiting for it. */
  async untilEnded(
    signal: AbortSignal,
    onSilence: () => void,
    onOutage?: FollowOptions['onOutage'],
  ): Promise<void> {
    while (isUnderWay(this.job.status))
      await throughOutages(this.jobs, () => this.refresh(signal, onSilence), { signal, onOutage });
  }

  private async refresh(signal: AbortSignal, onSilence: () => void): Promise<void> {
    const { id, all } = this;
    const silence = setTimeout(onSilence, SILENCE_MS);
    try {
      await this.jobs.wait(id, { waitMs: REFRESH_MS, all, signal });
      this.job = await this.jobs.get(id, { all, signal });
      this.seenAt = performance.now();
    } finally {
      clearTimeout(silence);
    }
  }
}
