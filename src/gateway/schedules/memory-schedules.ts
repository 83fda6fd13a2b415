import type { JobReceipt } from '../../api/jobs.js';
import type { ScheduleMiss } from '../../api/schedules.js';
import type { JobSubmission } from '../jobs/job-store.js';
import type { Job } from '../jobs/job.js';
import type { MemoryJobs } from '../jobs/memory-jobs.js';
import { unpackTargetFields } from '../plan/long-fields.js';
import type { Fleet } from '../targets/fleet.js';
import type { Claim, LastJob, ScheduleState, ScheduleStore } from './schedule-store.js';
import type { Schedule } from './schedule.js';

interface Entry extends Omit<ScheduleState, 'isRunning'> {
  digest?: string;
  /** The last job, until it ends. Holding it longer would keep its results from being evicted. */
  running?: Job | undefined;
}

/** Keeps the state of the schedules of a process that has no journal. */
export class MemorySchedules implements ScheduleStore {
  private readonly entries = new Map<string, Entry>();

  constructor(
    private readonly jobs: MemoryJobs,
    private readonly fleet: Fleet,
  ) {}

  define(schedules: readonly Schedule[]): Map<string, number> {
    const names = new Set(schedules.map(({ name }) => name));
    for (const [name, { running }] of this.entries)
      if (!names.has(name) && !running) this.entries.delete(name);
    for (const { name, digest } of schedules) {
      const entry = this.entries.get(name) ?? {};
      if (entry.digest !== digest)
        this.entries.set(name, Object.assign(entry, { digest, lastMiss: undefined }));
    }
    return new Map(schedules.map(({ name, definedAt, ageMs }) => [name, definedAt ?? Date.now() - ageMs]));
  }

  read(): { now: number; states: Map<string, ScheduleState> } {
    const states = new Map<string, ScheduleState>();
    for (const [name, { running, ...state }] of this.entries) {
      const isRunning = running?.finished === false;
      states.set(name, { ...state, lastJob: running ? lastJobOf(running) : state.lastJob, isRunning });
    }
    return { now: Date.now(), states };
  }

  async start(claim: Claim, submission: JobSubmission): Promise<JobReceipt | undefined> {
    const { request, caller } = submission;
    const targetFields = await unpackTargetFields(request, () => this.fleet.visibleTo(caller));
    const entry = this.entryFor(claim);
    if (!entry) return undefined;
    const job = this.jobs.submit({ ...submission, targetFields });
    entry.settledAt = claim.time ?? entry.settledAt;
    entry.lastJobId = job.id;
    entry.running = job;
    void job.done.then(() => {
      if (entry.running === job) Object.assign(entry, { running: undefined, lastJob: lastJobOf(job) });
    });
    return job;
  }

  miss(claim: Claim, lastMiss: ScheduleMiss): boolean {
    const entry = this.entryFor(claim);
    if (entry) Object.assign(entry, { settledAt: claim.time, lastMiss });
    return entry !== undefined;
  }

  /** Undefined if the claim fails. Only the scheduler settles times here, so none is claimed twice. */
  private entryFor({ schedule, lastJobId }: Claim): Entry | undefined {
    const entry = this.entries.get(schedule.name);
    return entry?.lastJobId === lastJobId ? entry : undefined;
  }
}

function lastJobOf({ id, status, createdAt, caller }: Job): LastJob {
  return { id, status, createdAt: new Date(createdAt).toISOString(), caller };
}
