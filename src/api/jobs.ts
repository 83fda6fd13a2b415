// What the routes of jobs answer.
/* eslint @typescript-eslint/no-empty-object-type: ['error', { allowInterfaces: 'with-single-extends' }] */
import Type, { type Static } from 'typebox';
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
import { named, names, oneOf, strict } from './schema.js';
import { JOB_STATUSES, TARGET_STATUSES } from './statuses.js';

const { Optional, Integer, Literal, Array: List, String: Text } = Type;

const jobStatus = oneOf(JOB_STATUSES);
const next = Integer({ description: 'The `after` of the next page.' });

export const jobReceipt = named('JobReceipt', { id: Text(), status: jobStatus });
export interface JobReceipt extends Static<typeof jobReceipt> {}

export const job = named('Job', {
  ...jobReceipt.properties,
  label: Optional(Text()),
  createdAt: Text({ description: 'In ISO 8601.' }),
  durationMs: Optional(durationMs),
  resultsEvicted: Optional(Literal(true)),
  targets: List(
    strict({ target: Text(), status: oneOf([...TARGET_STATUSES, 'queued', 'running']), safeToRetry }),
  ),
});
export interface Job extends Static<typeof job> {}

export const jobList = named('JobList', {
  jobs: List(job),
  /** How many match, whatever the limit. */
  total: Integer({ description: 'How many match, whatever the limit.' }),
});
export interface JobList extends Static<typeof jobList> {}

export const jobResultPage = named('JobResultPage', {
  ...jobReceipt.properties,
  results,
  ...reports.properties,
  next,
});
export interface JobResultPage<Row = Value[]>
  extends Omit<Static<typeof jobResultPage>, 'results' | keyof Reports>, Reports<Row> {
  results: TargetResult<Row>[];
}

export const jobNoticePage = named('JobNoticePage', {
  status: jobStatus,
  notices: List(named('JobNotice', { target: Text(), ...notice.properties })),
  next,
  /** Notices before these that the service no longer has. */
  omitted: Integer({ description: 'Notices before these that the job no longer has.' }),
});
export interface JobNoticePage extends Static<typeof jobNoticePage> {}

export const waitResult = named('WaitResult', {
  done: names,
  pending: names,
  /** Unknown, deleted or evicted. */
  gone: names,
});
export interface WaitResult extends Static<typeof waitResult> {}
