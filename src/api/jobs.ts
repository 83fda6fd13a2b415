// What the routes of jobs answer.
import { mapOf, named, names, oneOf, strict } from './common.js';
import { union, array, integer, literal, optional, string, type Infer } from './json-schema.js';
/* eslint @typescript-eslint/no-empty-object-type: ['error', { allowInterfaces: 'with-single-extends' }] */
import { MIGRATE_ACTIONS } from './migrations.js';
import {
  durationMs,
  notice,
  reports,
  results,
  safeToRetry,
  type Reports,
  type TargetResult,
  type Value,
} from './query-answer.js';
import { JOB_STATUSES, TARGET_STATUSES } from './statuses.js';

const jobStatus = oneOf(JOB_STATUSES);
const next = integer({ description: 'The `after` of the next page.' });

export const jobReceipt = named('JobReceipt', { id: string(), status: jobStatus });
export interface JobReceipt extends Infer<typeof jobReceipt> {}

const jobFields = {
  ...jobReceipt.properties,
  /** With `all`: the name of the token that submitted the job. */
  caller: optional(string({ description: 'With `all`: the name of the token that submitted the job.' })),
  label: optional(string()),
  /** With `sql`: the start of the job's SQL, without parameters or passwords. */
  sql: optional(string({ description: 'With `sql`: its start, without parameters or passwords.' })),
  /** Of a job with `migrations`: its action. */
  migrate: optional(oneOf(MIGRATE_ACTIONS, 'Of a job with `migrations`: its action.')),
  /** Of a job with `migrations`: it rolls them back. */
  dryRun: optional(literal(true)),
  createdAt: string({ description: 'In ISO 8601.' }),
  durationMs: optional(durationMs),
  resultsEvicted: optional(literal(true)),
};

export const job = named('Job', {
  ...jobFields,
  targets: array(
    strict({ target: string(), status: oneOf([...TARGET_STATUSES, 'queued', 'running']), safeToRetry }),
  ),
});
export interface Job extends Infer<typeof job> {}

export const jobList = named('JobList', {
  jobs: array(job),
  /** How many match, whatever the limit. */
  total: integer({ description: 'How many match, whatever the limit.' }),
});
export interface JobList extends Infer<typeof jobList> {}

export const jobSummary = named('JobSummary', {
  ...jobFields,
  counts: mapOf<number>(integer(), 'The targets by status.'),
});
export interface JobSummary extends Infer<typeof jobSummary> {}

export const jobSummaryList = named('JobSummaryList', { ...jobList.properties, jobs: array(jobSummary) });
export interface JobSummaryList extends Infer<typeof jobSummaryList> {}

export const jobListOrSummaries = union([jobList, jobSummaryList], { title: 'JobListOrSummaries' });

export const jobResultPage = named('JobResultPage', {
  ...jobReceipt.properties,
  results,
  ...reports.properties,
  next,
});
export interface JobResultPage<Row = Value[]>
  extends Omit<Infer<typeof jobResultPage>, 'results' | keyof Reports>, Reports<Row> {
  results: TargetResult<Row>[];
}

export const jobNoticePage = named('JobNoticePage', {
  status: jobStatus,
  notices: array(named('JobNotice', { target: string(), ...notice.properties })),
  next,
  /** Notices before these that the service no longer has. */
  omitted: integer({ description: 'Notices before these that the job no longer has.' }),
});
export interface JobNoticePage extends Infer<typeof jobNoticePage> {}

export const waitResult = named('WaitResult', {
  done: names,
  pending: names,
  /** Unknown, deleted or evicted. */
  gone: names,
});
export interface WaitResult extends Infer<typeof waitResult> {}
