// What the other routes answer.
import Type from 'typebox';
import { NOTICE_LEVELS, VERBOSITIES } from '../../config/types.js';
import type { RefusalCode } from '../../errors.js';
import { TARGET_STATUSES } from '../../gateway/outcome.js';
import { STATUS_BY_CODE } from '../problem.js';
import {
  answerFields,
  durationMs,
  named,
  names,
  noticeFields,
  safeToRetry,
  serverFields,
  severity,
  targetError,
  transactionState,
} from './answers-query.js';
import { oneOf, strict } from './common.js';
import { JOB_STATUSES } from './jobs.js';

const { Optional, Integer, Literal, Null, Union, Array: List, Boolean: Flag, String: Text } = Type;

const jobStatus = oneOf(JOB_STATUSES);
const next = Integer({ description: 'The `after` of the next page.' });

export const jobReceipt = named('JobReceipt', { id: Text(), status: jobStatus });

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

export const jobList = named('JobList', {
  jobs: List(job),
  total: Integer({ description: 'How many match, whatever the limit.' }),
});

export const jobResultPage = named('JobResultPage', { ...jobReceipt.properties, ...answerFields, next });

export const jobNoticePage = named('JobNoticePage', {
  status: jobStatus,
  notices: List(named('JobNotice', { target: Text(), ...noticeFields })),
  next,
  omitted: Integer({ description: 'Notices before these that the job no longer has.' }),
});

export const waitResult = named('WaitResult', { done: names, pending: names, gone: names });

export const session = named('Session', {
  id: Text(),
  targets: names,
  idleTimeoutMs: Integer(),
  readOnly: Flag(),
  busy: Flag(),
  backends: List(strict({ target: Text(), pid: Integer(), transaction: transactionState })),
});

export const sessionList = named('SessionList', { sessions: List(session) });

export const notificationPage = named('NotificationPage', {
  notifications: List(strict({ target: Text(), channel: Text(), payload: Text(), pid: Integer() })),
  dropped: Integer({ description: 'How many were dropped unread since the last page.' }),
  lost: List(Text(), { description: 'Targets whose backend was lost, from which no more will come.' }),
});

export const connection = named('Connection', {
  name: Text(),
  groups: names,
  notices: strict({ log: oneOf(NOTICE_LEVELS), client: oneOf(NOTICE_LEVELS), verbosity: oneOf(VERBOSITIES) }),
  pool: strict({
    max: Integer(),
    idleMs: Integer(),
    connectTimeoutMs: Integer(),
    reset: oneOf(['discard', 'none']),
    open: Integer(),
    idle: Integer(),
    waiting: Integer(),
  }),
  pooler: oneOf(['none', 'transaction']),
  discoveredBy: Optional(Text({ description: 'The `discover` connection that found it.' })),
  discover: Optional(
    strict(
      {
        targets: Union([Integer(), Null()]),
        refreshedAt: Union([Text(), Null()]),
        error: Optional(targetError),
      },
      "A `discover` connection's last good list, and why the latest refresh failed, if it did.",
    ),
  ),
});

export const connectionList = named('ConnectionList', {
  connections: List(connection),
  discovery: List(connection),
});

const logFields = { level: Integer(), time: Integer(), target: Text(), msg: Text() };

export const logLine = Union(
  [
    named('NoticeLine', {
      ...logFields,
      queryId: Text(),
      label: Optional(Text()),
      severity,
      ...serverFields,
    }),
    named(
      'GapLine',
      { ...logFields, dropped: Integer() },
      'Stands for notices that the reader was too slow for.',
    ),
  ],
  { title: 'LogLine', description: "One line of the notice log, in pino's format." },
);

export const problem = named(
  'Problem',
  {
    type: Text(),
    title: Text(),
    status: Integer(),
    code: oneOf(Object.keys(STATUS_BY_CODE) as RefusalCode[], 'Stable, for programs.'),
    detail: Text({ description: 'The cause, for people.' }),
  },
  'As in RFC 9457.',
);
