import type { Logger } from 'pino';
import type { WaitResult } from '../../api/jobs.js';
import type { JobsConfig } from '../../config/types.js';
import { auditOversight } from '../audit.js';
import { mayActOn, type Caller } from '../caller.js';
import { fingerprintOf } from '../compact-request.js';
import type { Dispatcher, Submission } from '../dispatcher.js';
import { Tombstones } from '../ids.js';
import type { AnswerBudget } from '../output/answer-budget.js';
import { CollectedOutput } from '../output/collected.js';
import { tableRequestOf } from '../output/csv-table.js';
import type { RecordedTable } from '../output/recorded-table.js';
import { storesAnswer } from '../request.js';
import type { Selectors } from '../targets/selection.js';
import { waitFor, type WaitLimit } from '../wait-set.js';
import { Job } from './job.js';
import { JobRecordings } from './job-recordings.js';
import {
  cancelReason,
  evictedJob,
  idempotencyMismatch,
  unknownJob,
  type JobFilter,
  type JobStore,
  type ResultPage,
} from './job-store.js';
import { Retention, type EvictionCause } from './retention.js';
import { jobRunning, retryKeyOf, retryOf, type RetryParts } from './retry.js';

export interface JobsParts extends RetryParts {
  dispatcher: Dispatcher;
  log: Logger;
  newBudget: () => AnswerBudget;
}

/** Keeps the jobs of a process that has no journal. */
export class MemoryJobs implements JobStore {
  readonly keepsBodies = false;
  readonly isJournal = false;
  readonly retention: Retention;
  private readonly byId = new Map<string, Job>();
  private readonly keys = new IdempotencyKeys();
  private readonly evicted = new Tombstones<EvictionCause>();

  constructor(
    settings: JobsConfig,
    private readonly parts: JobsParts,
  ) {
    this.retention = new Retention(settings, (job, cause) => {
      this.forget(job);
      this.evicted.add(job.id, job.submission.caller.name, cause);
    });
  }

  get size(): number {
    return this.byId.size;
  }

  get keptBytes(): number {
    return this.retention.bytes;
  }

  submit(submission: Submission, idempotencyKey?: string): Job {
    return idempotencyKey === undefined
      ? this.start(submission)
      : this.keys.once(submission, idempotencyKey, () => this.start(submission));
  }

  list(caller: Caller, filter: JobFilter): { jobs: Job[]; total: number } {
    const jobs = [...this.byId.values()].filter((job) => isVisible(job, caller) && matches(job, filter));
    return { jobs: jobs.reverse().slice(0, filter.limit), total: jobs.length };
  }

  get(caller: Caller, id: string): Job {
    const job = this.find(caller, id);
    if (job) return job;
    const cause = this.evicted.of(id, caller.name);
    if (cause) throw evictedJob(id, cause);
    const causes = 'it was deleted or evicted, or it is from before a restart or from another instance';
    throw unknownJob(caller, id, causes);
  }

  async results(caller: Caller, id: string, after: number, limit: WaitLimit): Promise<ResultPage> {
    return this.get(caller, id).results(after, limit);
  }

  async table(caller: Caller, id: string, limit: WaitLimit): Promise<RecordedTable> {
    return this.get(caller, id).table(limit);
  }

  async notices(
    caller: Caller,
    id: string,
    after: number,
    limit: WaitLimit,
  ): ReturnType<JobStore['notices']> {
    const job = this.get(caller, id);
    return { ...(await job.noticesAfter(after, limit)), status: job.status };
  }

  async cancel(caller: Caller, id: string): Promise<Job> {
    const job = this.get(caller, id);
    auditOversight(this.parts.log, caller, 'canceled', job);
    await job.cancel(cancelReason(caller, job.caller));
    return job;
  }

  async delete(caller: Caller, id: string): Promise<void> {
    const job = this.get(caller, id);
    auditOversight(this.parts.log, caller, 'deleted', job);
    this.forget(job);
    this.retention.forget(job);
    await job.cancel('the job was deleted');
  }

  async retry(caller: Caller, id: string, targets: Selectors | undefined): Promise<Job> {
    const job = this.get(caller, id);
    if (!job.finished) throw jobRunning();
    const retried = { ...job.submission, caller: job.caller, targets: job.targets, reduced: job.reduced };
    const submission = await retryOf(retried, caller, targets, this.parts);
    const key = retryKeyOf(targets, storesAnswer(submission.request));
    const earlier = job.retries?.get(key);
    if (earlier) return this.get(caller, earlier);
    const retry = this.start(submission);
    auditOversight(this.parts.log, caller, 'retried', job);
    (job.retries ??= new Map()).set(key, retry.id);
    return retry;
  }

  async wait(caller: Caller, ids: string[], mode: 'any' | 'all', limit: WaitLimit): Promise<WaitResult> {
    const jobs = [...new Set(ids)].map((id) => ({ id, job: this.find(caller, id) }));
    const tally = (): WaitResult => {
      const result: WaitResult = { done: [], pending: [], gone: [] };
      for (const { id, job } of jobs) {
        result[!job || job.deleted ? 'gone' : job.finished ? 'done' : 'pending'].push(id);
      }
      return result;
    };
    const first = tally();
    let left = first.pending.length;
    if (left === 0 || first.gone.length > 0 || (mode === 'any' && first.done.length > 0)) return first;

    await waitFor((wake) => {
      const stops = jobs.map(({ job }) =>
        job!.ended.listen(() => (mode === 'any' || job!.deleted || --left === 0) && wake()),
      );
      return () => stops.forEach((stop) => stop());
    }, limit);
    return tally();
  }

  async drain(): Promise<void> {
    await Promise.all([...this.byId.values()].map(({ done }) => done));
  }

  close(): void {
    this.retention.close();
  }

  private find(caller: Caller, id: string): Job | undefined {
    const job = this.byId.get(id);
    return job && isVisible(job, caller) ? job : undefined;
  }

  private start(submission: Submission): Job {
    const budget = this.parts.newBudget();
    const recordings = new JobRecordings(tableRequestOf(submission.request), budget.shared);
    const job = new Job(submission, recordings, (onNotice) => {
      const output = new CollectedOutput(submission.request, budget, onNotice);
      return { output, fanOut: this.parts.dispatcher.start(submission, recordings.before(output), true) };
    });
    this.byId.set(job.id, job);
    // Only a finished job is retained, and so only a finished one can be evicted.
    const stop = job.ended.listen(() => {
      stop();
      if (!job.deleted) this.retention.keep(job);
    });
    return job;
  }

  private forget(job: Job): void {
    job.deleted = true;
    this.byId.delete(job.id);
    this.keys.forget(job);
    job.ended.fire();
  }
}

function matches(job: Job, { status, label, since = -Infinity, until = Infinity }: JobFilter): boolean {
  if (job.createdAt < since || job.createdAt >= until) return false;
  return (
    (label === undefined || job.submission.request.label === label) && (!status || job.status === status)
  );
}

function isVisible(job: Job, caller: Caller): boolean {
  const { caller: owner, request } = job.submission;
  const touched = (): string[] => [
    ...job.targets.map(({ target }) => target),
    ...(request.reduce?.on ? [request.reduce.on] : []),
  ];
  return mayActOn(caller, owner.name, touched);
}

/** Which job each caller's Idempotency-Key made. A key lasts as long as its job. */
class IdempotencyKeys {
  private readonly byKey = new Map<string, { job: Job; fingerprint: string }>();
  private readonly keyOf = new Map<Job, string>();

  /** No await lies between the lookup and the record, so simultaneous repeats cannot both start. */
  once(submission: Submission, key: string, start: () => Job): Job {
    const scopedKey = JSON.stringify([submission.caller.name, key]);
    const fingerprint = fingerprintOf(submission.request);
    const known = this.byKey.get(scopedKey);
    if (known?.fingerprint === fingerprint) return known.job;
    if (known) throw idempotencyMismatch(known.job.id);
    const job = start();
    this.byKey.set(scopedKey, { job, fingerprint });
    this.keyOf.set(job, scopedKey);
    return job;
  }

  forget(job: Job): void {
    this.byKey.delete(this.keyOf.get(job) ?? '');
    this.keyOf.delete(job);
  }
}
