// What the front doors may ask of the gateway. Only the relay goes further, and leases from a target's pool itself.
import type { Logger } from 'pino';
import type { Limits } from '../config/types.js';
import type { Conninfo } from '../conninfo/conninfo.js';
import type { NoticeLog } from '../notices/logger.js';
import type { Activity, WorkSource } from './activity/activity.js';
import type { Transactions } from './atomic/transactions.js';
import type { Caller } from './caller.js';
import type { Submission } from './dispatcher.js';
import type { FanOut } from './fan-out.js';
import type { JobStore } from './jobs/job-store.js';
import type { Uploads } from './load/upload.js';
import type { AnswerBudget } from './output/answer-budget.js';
import type { AnswerOutput } from './output/output.js';
import type { Schedules } from './schedules/schedules.js';
import type { Sessions } from './sessions/sessions.js';
import type { ConnectionAdmin } from './targets/admin.js';
import type { Fleet } from './targets/fleet.js';
import type { TargetIndex } from './targets/selection.js';
import type { Target } from './targets/target.js';

/** A fan-out, as the front door that started it sees it. */
export type RunningQuery = Pick<
  FanOut,
  'id' | 'done' | 'status' | 'durationMs' | 'runs' | 'allRuns' | 'waitSet' | 'cancel'
>;

/** What every front door needs. */
export interface QueryApi {
  readonly limits: Limits;
  readonly log: Logger;
  /** The targets that exist for this caller. */
  targetsOf(caller: Caller): TargetIndex;
  /** Starts a fan-out that its caller waits for, or throws a Refusal with nothing written to `output`. */
  query(submission: Submission, output: AnswerOutput): RunningQuery;
  /** The budget of an answer that is held whole. Close it once the answer has been read. */
  answerBudget(): AnswerBudget;
  /** The budget of a stream, which has no limit of its own but shares the memory of all answers. */
  streamBudget(): AnswerBudget;
}

export interface HttpApi extends QueryApi {
  readonly jobs: Omit<JobStore, 'drain' | 'cancelAll' | 'close'>;
  readonly schedules: Pick<Schedules, 'list' | 'run'>;
  readonly sessions: Pick<Sessions, 'open' | 'list' | 'get' | 'close'>;
  readonly transactions: Pick<Transactions, 'check' | 'list' | 'get' | 'recover' | 'forget'>;
  readonly connections: ConnectionAdmin;
  readonly uploads: Pick<Uploads, 'receive'>;
  readonly activity: Pick<Activity, 'list' | 'cancel'>;
  /** The same admin, acting on anyone's work within its targets. Throws a Refusal for any other caller. */
  overseer(caller: Caller): Caller;
  /** Cancels one of the caller's own queries, or rejects with a Refusal. */
  cancelQuery(caller: Caller, id: string): Promise<void>;
  /** Throws a Refusal while the service is starting or stopping. */
  refuseUnlessReady(): void;
  /** Rejects with a Refusal unless there is a journal, and it answers. */
  refuseUnlessJournalIsUp(): Promise<void>;
}

export interface ListenerApi extends QueryApi {
  readonly connections: Pick<ConnectionAdmin, 'pause' | 'resume' | 'reconnect'>;
  readonly fleet: Pick<Fleet, 'discoveringFor' | 'retired'>;
  openNoticeLogger: NoticeLog['open'];
  /** Makes a door's own work show in the activity, where it can be stopped. */
  addWorkSource(source: WorkSource): void;
  newId(): string;
  /** The same database with a pool of its own that logs in as `conninfo` says. The caller closes that pool. */
  targetWithLogin(target: Target, conninfo: Conninfo): Target;
}
