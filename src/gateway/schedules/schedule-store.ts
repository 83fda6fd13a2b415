// What the scheduler asks of the place that remembers how far each schedule has come, which is memory or the journal.
import type { JobReceipt } from '../../api/jobs.js';
import type { Schedule as ScheduleView, ScheduleMiss } from '../../api/schedules.js';
import type { JobSubmission } from '../jobs/job-store.js';
import type { Pending } from '../plan/plan-store.js';
import type { Schedule } from './schedule.js';

export type LastJob = NonNullable<ScheduleView['lastJob']> & { caller: string };

/** It belongs to a schedule's name, and so outlasts a change of the schedule. */
export interface ScheduleState {
  /** The latest time that has started a job or been missed. */
  settledAt?: number | undefined;
  lastJobId?: string | undefined;
  /** Undefined if that job is no longer kept. */
  lastJob?: LastJob | undefined;
  isRunning: boolean;
  lastMiss?: ScheduleMiss | undefined;
}

/** A change of a schedule's state, which is made only if nobody has settled `time` or replaced `lastJobId` meanwhile. */
export interface Claim {
  schedule: Schedule;
  /** Undefined for a job that a caller starts. */
  time: number | undefined;
  lastJobId: string | undefined;
}

/** Times are in milliseconds since 1970, by the store's clock. Every method may throw a Refusal. */
export interface ScheduleStore {
  /** Takes these as all the schedules that there are, and returns since when each has existed unchanged. */
  define(schedules: readonly Schedule[]): Pending<Map<string, number>>;
  read(names: string[]): Pending<{ now: number; states: Map<string, ScheduleState> }>;
  /** Gives undefined, with nothing run, if the claim fails. */
  start(claim: Claim, submission: JobSubmission): Promise<JobReceipt | undefined>;
  /** Returns whether the claim held. */
  miss(claim: Claim, miss: ScheduleMiss): Pending<boolean>;
}
