// Every type that the package exports. The types of requests and answers are derived from the schemas in src/api.
/// <reference types="node" preserve="true" />
import type { ActivityList } from '../api/activity.js';
import type { Connection, ConnectionList } from '../api/connections.js';
import type { Identity } from '../api/identity.js';
import type {
  Job,
  JobList,
  JobNoticePage,
  JobReceipt,
  JobResultPage,
  JobSummaryList,
  WaitResult,
} from '../api/jobs.js';
import type { LogLine } from '../api/notice-log.js';
import type {
  Answer,
  NoticeEvent,
  ObjectRow,
  StreamEvent,
  TargetResult,
  Value,
} from '../api/query-answer.js';
import type { ScheduleList } from '../api/schedules.js';
import type { ServerList } from '../api/servers.js';
import type { NotificationPage, SessionList, SessionState } from '../api/sessions.js';
import type { JobStatus } from '../api/statuses.js';
import type { Transaction, TransactionList } from '../api/transactions.js';
import type { NoticeLevel, NoticeSettings } from '../config/types.js';
import type {
  ConnectionRequest,
  LoadFile,
  LoadRequest,
  QueryRequest,
  Selectors,
  SessionRequest,
} from './requests.js';

export type { ActivityEntry, ActivityList, Blocker, RunningTarget } from '../api/activity.js';
export type { Connection, ConnectionList, Duration } from '../api/connections.js';
export type { Identity } from '../api/identity.js';
export type {
  Job,
  JobList,
  JobNoticePage,
  JobReceipt,
  JobResultPage,
  JobSummary,
  JobSummaryList,
  WaitResult,
} from '../api/jobs.js';
export type { MigrateOptions, Migration, MigrationReport } from '../api/migrations.js';
export type { GapLine, LogLine, NoticeLine } from '../api/notice-log.js';
export type {
  Answer,
  AtomicReport,
  Column,
  ColumnsEvent,
  CompleteEvent,
  Completion,
  EndEvent,
  Group,
  GroupsEvent,
  Notice,
  NoticeEvent,
  ObjectRow,
  ReducedEvent,
  ReducedResult,
  Reports,
  ResultEvent,
  RowEvent,
  RunningEvent,
  StartEvent,
  StatementResult,
  StreamEvent,
  TargetError,
  TargetOutcome,
  TargetResult,
  Value,
} from '../api/query-answer.js';
export type { Schedule, ScheduleList, ScheduleMiss } from '../api/schedules.js';
export type { Server, ServerList } from '../api/servers.js';
export type { NotificationPage, SessionState } from '../api/sessions.js';
export type { FanOutStatus, JobStatus, TargetStatus, TransactionState } from '../api/statuses.js';
export type { Transaction, TransactionList } from '../api/transactions.js';
export type { NoticeLevel, NoticeSettings, Verbosity } from '../config/types.js';
export type { RefusalCode as ProblemCode } from '../errors.js';
export type {
  ConnectionRequest,
  GatewaySettings,
  LoadFile,
  LoadRequest,
  Param,
  QueryRequest,
  Selectors,
  SessionRequest,
  SinkSettings,
  Size,
  Sql,
} from './requests.js';

export type JobNoticeEvent = NoticeEvent | { type: 'gap'; omitted: number };

export interface ClientOptions {
  /** Such as `http://localhost:7432`. It may have a path, where a proxy adds one. Undefined, as from an unset variable, throws. */
  url: string | URL | undefined;
  token?: string | undefined;
  /** PEM certificates to trust in place of Node's own. */
  ca?: string | Buffer | (string | Buffer)[] | undefined;
}

export interface CallOptions {
  /** Hangs up, which cancels a query on its servers. The call then throws the signal's reason. */
  signal?: AbortSignal | undefined;
}

export interface AllOptions extends CallOptions {
  /** For an admin: act on any token's work that lies within its own targets. */
  all?: boolean | undefined;
}

export interface FollowOptions extends AllOptions {
  /** Called before each new try, while the journal is down or the replica of a job in it does not answer. */
  onOutage?: ((error: Error) => void) | undefined;
}

export interface RawOptions extends CallOptions {
  /** Gives each answer, page or event a `raw` property, which is not enumerable. */
  raw?: boolean | undefined;
}

export interface Raw {
  /** With the `raw` option: the JSON as the service wrote it, without a closing line break. */
  readonly raw?: string;
}

export interface WaitOptions extends CallOptions {
  /** How long the service waits if there is nothing to tell yet. */
  waitMs?: number | undefined;
}

export interface PageOptions extends WaitOptions, RawOptions, AllOptions {
  /** The `next` of the last page. */
  after?: number | undefined;
}

export interface TailOptions extends RawOptions {
  /** Called once the service is following, so that no later notice is missed. */
  onOpen?: (() => void) | undefined;
}

type WithObjectRows = QueryRequest & { rowFormat: 'object' };

export interface Querier {
  /** Resolves whenever the fan-out ran, even if every target failed: look at `status`. */
  query<Row = ObjectRow>(request: WithObjectRows, options?: RawOptions): Promise<Answer<Row> & Raw>;
  query<Row = Value[]>(request: QueryRequest, options?: RawOptions): Promise<Answer<Row> & Raw>;
  /** Starts with the loop over it. Leaving the loop cancels the query; a stream cut before `end` throws. */
  stream<Row = ObjectRow>(
    request: WithObjectRows,
    options?: RawOptions,
  ): AsyncIterable<StreamEvent<Row> & Raw>;
  stream<Row = Value[]>(request: QueryRequest, options?: RawOptions): AsyncIterable<StreamEvent<Row> & Raw>;
  /** One table, in chunks that need not end with a line. It throws if the table is incomplete. */
  csv(request: QueryRequest, options?: CallOptions): AsyncIterable<Buffer>;
}

export interface Client extends Querier {
  /** Copies a CSV file into a table of every target. Like `query`, it resolves even if targets fail. */
  load(request: LoadRequest, file: LoadFile, options?: RawOptions): Promise<Answer & Raw>;
  /** The same, answered as `stream` is. */
  loadStream(request: LoadRequest, file: LoadFile, options?: RawOptions): AsyncIterable<StreamEvent & Raw>;
  /** Cancels a stream's query by the id in its `start`. The stream goes on to tell each target's outcome. */
  cancel(id: string, options?: CallOptions): Promise<void>;
  /** The live notice log, until the service ends it. */
  notices(
    filter?: { targets?: Selectors | undefined; min?: NoticeLevel | undefined },
    options?: TailOptions,
  ): AsyncIterable<LogLine & Raw>;
  /** The token's name and rights. */
  whoami(options?: CallOptions): Promise<Identity>;
  readonly jobs: Jobs;
  readonly schedules: Schedules;
  readonly transactions: Transactions;
  readonly activity: Activity;
  readonly sessions: Sessions;
  readonly connections: Connections;
}

export interface JobFilter {
  status?: JobStatus | undefined;
  label?: string | undefined;
  /** The jobs created at this time or later. Text is in ISO 8601, with an offset. */
  since?: Date | string | undefined;
  /** The jobs created before this time. */
  until?: Date | string | undefined;
  limit?: number | undefined;
  /** Gives each job the start of its `sql`. */
  sql?: boolean | undefined;
  all?: boolean | undefined;
}

export interface Jobs {
  /** Whether the service keeps its jobs in a journal. Undefined until it has answered a call about jobs. */
  readonly hasJournal: boolean | undefined;
  submit(
    request: QueryRequest,
    options?: CallOptions & { idempotencyKey?: string | undefined },
  ): Promise<JobReceipt>;
  /** The newest first. With `summary`, each job has `counts` by status in place of `targets`. */
  list(filter: JobFilter & { summary: true }, options?: AllOptions): Promise<JobSummaryList>;
  list(filter?: JobFilter & { summary?: false | undefined }, options?: AllOptions): Promise<JobList>;
  get(id: string, options?: AllOptions & Pick<JobFilter, 'sql'>): Promise<Job>;
  /** One page of finished targets, in finishing order. */
  results<Row = Value[]>(id: string, options?: PageOptions): Promise<JobResultPage<Row> & Raw>;
  /** The job's table, as `csv` gives a query's. It waits for the job's end: without `waitMs`, for as long as it takes. */
  csv(id: string, options?: WaitOptions & FollowOptions): AsyncIterable<Buffer>;
  notices(id: string, options?: PageOptions): Promise<JobNoticePage & Raw>;
  /** Each target's result as it finishes, to the job's end. Leaving the loop leaves the job running. */
  followResults<Row = Value[]>(id: string, options?: FollowOptions): AsyncIterable<TargetResult<Row>>;
  /** The same for notices, with a `gap` where the service no longer has some. */
  followNotices(id: string, options?: FollowOptions): AsyncIterable<JobNoticeEvent>;
  /** For `any` of the jobs, the default, or `all`. Without `waitMs`, for as long as it takes. */
  wait(
    ids: string | readonly string[],
    options?: WaitOptions & FollowOptions & { mode?: 'any' | 'all' | undefined },
  ): Promise<WaitResult>;
  /** Resolves once every target has its true status. */
  cancel(id: string, options?: AllOptions): Promise<Job>;
  delete(id: string, options?: AllOptions): Promise<void>;
  /** A new job on the targets that are safe to retry, or on `targets`, safe or not. */
  retry(id: string, options?: AllOptions & { targets?: Selectors | undefined }): Promise<JobReceipt>;
}

export interface Schedules {
  /** Those that run as this token. An embedded gateway has none. */
  list(options?: AllOptions): Promise<ScheduleList>;
  /** Starts a schedule's job now. It throws `job_running` while the last one runs. */
  run(name: string, options?: AllOptions): Promise<JobReceipt>;
}

/** The transactions of requests with `atomic`. An admin reaches every token's. */
export interface Transactions {
  /** Those that are unfinished, the oldest first. */
  list(options?: CallOptions): Promise<TransactionList>;
  /** By the id of its query, job or load, finished or not. */
  get(id: string, options?: CallOptions): Promise<Transaction>;
  /** Tries now to finish those whose coordinator is gone, and resolves to all that are still unfinished. */
  recover(options?: CallOptions): Promise<TransactionList>;
  /** Stops trying a decided one. Whatever it still has prepared must then be finished by hand. */
  forget(id: string, options?: CallOptions): Promise<void>;
}

export interface Activity {
  /** Running work, the oldest first. With `blockers`, the servers are asked what each running target waits for. */
  list(
    filter?: { all?: boolean | undefined; blockers?: boolean | undefined; id?: string | undefined },
    options?: AllOptions,
  ): Promise<ActivityList>;
  /** Stops a query, a job, a session or a client of the listener. */
  cancel(id: string, options?: AllOptions): Promise<void>;
}

export interface Sessions {
  open(request: SessionRequest, options?: CallOptions): Promise<Session>;
  list(options?: CallOptions): Promise<SessionList>;
}

/** Pinned backends, one for each target. It runs one query at a time. */
export interface Session extends Querier {
  readonly id: string;
  readonly targets: string[];
  state(options?: CallOptions): Promise<SessionState>;
  /** Takes the unread notifications. */
  notifications(options?: WaitOptions): Promise<NotificationPage>;
  /** Rolls back what is open. A session that has already ended is no error. */
  close(options?: CallOptions): Promise<void>;
}

export interface Connections {
  list(options?: CallOptions): Promise<ConnectionList>;
  /** The servers of this token's targets, with their budgets and states. */
  servers(options?: CallOptions): Promise<ServerList>;
  get(name: string, options?: CallOptions): Promise<Connection>;
  setNotices(name: string, notices: Partial<NoticeSettings>, options?: CallOptions): Promise<Connection>;
  put(name: string, connection: ConnectionRequest, options?: CallOptions): Promise<Connection>;
  delete(name: string, options?: CallOptions): Promise<void>;
  /** Runs a `discover` connection's discovery now. */
  refresh(name: string, options?: CallOptions): Promise<Connection>;
  /** Makes new work wait, and resolves once all backends are closed. Past `timeoutMs` it throws, and the pause stays. */
  pause(name: string, options?: CallOptions & { timeoutMs?: number | undefined }): Promise<Connection>;
  resume(name: string, options?: CallOptions): Promise<Connection>;
  /** Closes idle backends now, and the others when they come back. */
  reconnect(name: string, options?: CallOptions): Promise<Connection>;
}

/** pgfan inside this process. */
export interface Gateway extends Client {
  /** Gives running work `drainMs` (by default `limits.drainMs`), cancels the rest, and flushes the notices. */
  close(options?: { drainMs?: number | undefined }): Promise<void>;
}
