// What the routes of jobs ask of the place where jobs are kept, which is memory or the journal.
import type { JobReceipt, WaitResult } from '../../api/jobs.js';
import type { JobStatus } from '../../api/statuses.js';
import { Refusal } from '../../errors.js';
import { foreignWorkCause, type Caller } from '../caller.js';
import type { Submission } from '../dispatcher.js';
import type { JsonParts } from '../output/json.js';
import type { RecordedTable } from '../output/recorded-table.js';
import type { Pending } from '../plan/plan-store.js';
import type { Selectors } from '../targets/selection.js';
import type { WaitLimit } from '../wait-set.js';
import type { NoticePage } from './job-notices.js';
import type { JobView } from './job-view.js';

export interface JobSubmission extends Submission {
  /** The request as the JSON that its caller sent. A store that `keepsBodies` needs it. */
  body?: Uint8Array | undefined;
}

export interface JobFilter {
  status?: JobStatus | undefined;
  label?: string | undefined;
  /** The jobs created at or after this time, and before that one, in milliseconds since 1970. */
  since?: number | undefined;
  until?: number | undefined;
  limit: number;
  /** Only `summary` will be asked of the jobs. */
  summary: boolean;
}

export interface ResultPage {
  status: JobStatus;
  /** The items of the array `results`. One may hold several results, with commas between them. */
  results: JsonParts[];
  next: number;
  /** Further members of the answer, each with its leading comma, once the job has finished. */
  extras: JsonParts;
  /** Pages with the same holder lie in the same memory. */
  holder: object;
}

/** Each job belongs to the caller that submitted it, and exists only for it and for overseeing admins. Every method may throw a Refusal. */
export interface JobStore {
  readonly keepsBodies: boolean;
  /** Its jobs go on when this process has ended. */
  readonly isJournal: boolean;
  /** The jobs that this process holds in memory, and the bytes of the finished ones. */
  readonly size: number;
  readonly keptBytes: number;
  submit(submission: JobSubmission, idempotencyKey?: string): Pending<JobReceipt>;
  /** The newest first. `total` counts all that match, whatever the limit. */
  list(caller: Caller, filter: JobFilter): Pending<{ jobs: JobView[]; total: number }>;
  get(caller: Caller, id: string): Pending<JobView>;
  results(caller: Caller, id: string, after: number, limit: WaitLimit): Promise<ResultPage>;
  /** Waits for the job's end, and refuses a job that has no whole table. */
  table(caller: Caller, id: string, limit: WaitLimit): Promise<RecordedTable>;
  notices(
    caller: Caller,
    id: string,
    after: number,
    limit: WaitLimit,
  ): Promise<NoticePage & { status: JobStatus }>;
  wait(caller: Caller, ids: string[], mode: 'any' | 'all', limit: WaitLimit): Promise<WaitResult>;
  /** Resolves to the job once every target has its true status. */
  cancel(caller: Caller, id: string): Promise<JobView>;
  /** Resolves once nothing of the job runs any more. */
  delete(caller: Caller, id: string): Promise<void>;
  retry(caller: Caller, id: string, targets: Selectors | undefined): Promise<JobReceipt>;
  /** Called when the drain begins. Resolves once the store has no more use for the gateway's targets. */
  drain(): Promise<void>;
  /** Called when the drain ends early or runs out, just before the gateway cancels every fan-out. */
  cancelAll?(): void;
  /** Called when no more requests can come. */
  close(): Pending<void>;
}

export function cancelReason(caller: Caller, owner: string): string {
  return owner === caller.name ? 'the job was canceled' : 'the job was canceled by an admin';
}

/** `causes` says why there may be none, apart from whose it is. */
export function unknownJob(caller: Caller, id: string, causes: string): Refusal {
  return new Refusal(
    'unknown_job',
    `there is no job ${JSON.stringify(id)}: ${causes}. It may also ${foreignWorkCause(caller)}`,
  );
}

export function evictedJob(id: string, limit: string): Refusal {
  return new Refusal('job_evicted', `job ${id} finished and was evicted, past ${limit}`);
}

export function noTableYet(): Refusal {
  return new Refusal('job_running', 'the job has not finished, so it has no whole table yet: ask again');
}

export function idempotencyMismatch(id: string): Refusal {
  return new Refusal('idempotency_mismatch', `this Idempotency-Key made job ${id} from a different body`);
}
