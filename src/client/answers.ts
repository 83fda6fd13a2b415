// What the service sends. docs/api.md gives each field's meaning.
import type { NoticeSettings, PoolSettings } from '../config/types.js';
import type { ErrorFields, RefusalCode } from '../errors.js';

export type ProblemCode = RefusalCode;

/** A number with more digits than JavaScript's can hold comes as a string of them all. */
export type Value = null | boolean | number | string | Value[] | { [key: string]: Value };
export type ObjectRow = Record<string, Value>;

export type FanOutStatus = 'ok' | 'partial' | 'error';
export type TargetStatus = 'ok' | 'error' | 'timeout' | 'canceled' | 'skipped' | 'unknown';
export type JobStatus = FanOutStatus | 'queued' | 'running' | 'canceled';
export type TransactionState = 'idle' | 'open' | 'failed' | 'lost';

export interface Column {
  name: string;
  /** As in pg_type; null if it could not be looked up. */
  type: string | null;
  oid: number;
}

export interface TargetError extends ErrorFields {
  /** A SQLSTATE. */
  code: string;
  message: string;
}

export interface Notice {
  severity: 'DEBUG' | 'LOG' | 'INFO' | 'NOTICE' | 'WARNING';
  code: string;
  message: string;
  detail?: string;
  hint?: string;
  context?: string;
  schema?: string;
  table?: string;
  column?: string;
  dataType?: string;
  constraint?: string;
  file?: string;
  line?: number;
  routine?: string;
}

export interface Completion {
  command: string | null;
  rowCount: number | null;
  truncated?: true;
}

export interface StatementResult<Row = Value[]> extends Completion {
  columns: Column[];
  rows: Row[];
}

interface OutcomeFields extends Completion {
  target: string;
  status: TargetStatus;
  /** Whether any of the SQL was written to the server. */
  sent: boolean;
  /** Unless it is `ok`. True only if nothing can have committed. */
  safeToRetry?: boolean;
  /** Unless it is `ok`. */
  error?: TargetError;
  /** The target already had the `once` key. */
  alreadyApplied?: true;
  pid?: number;
  /** Of a session's backend, after the request. */
  transaction?: TransactionState;
  noticesOmitted: number;
  timing: { queueMs: number; connectMs: number; runMs: number };
}

/** Checking `status` tells the compiler that a failure has `error` and `safeToRetry`. */
export type TargetOutcome = OutcomeFields &
  ({ status: 'ok' } | { status: Exclude<TargetStatus, 'ok'>; error: TargetError; safeToRetry: boolean });

/** That of the last statement, with the others in `earlier`. */
export type TargetResult<Row = Value[]> = TargetOutcome &
  StatementResult<Row> & {
    earlier?: StatementResult<Row>[];
    notices: Notice[];
  };

export type ReducedResult<Row = Value[]> = TargetResult<Row> & {
  /** Some targets' rows are missing, and the two lists say whose. */
  partial?: true;
  missingTargets?: string[];
  truncatedTargets?: string[];
};

export interface Group {
  targets: string[];
}

export interface Reports<Row = Value[]> {
  /** With `reduce`, under which the targets' own `rows` are empty. */
  reduced?: ReducedResult<Row>;
  /** With `compare`: the largest first. */
  groups?: Group[];
}

export interface Answer<Row = Value[]> extends Reports<Row> {
  id: string;
  status: FanOutStatus;
  durationMs: number;
  results: TargetResult<Row>[];
}

export interface StartEvent {
  type: 'start';
  id: string;
  targets: string[];
  /** Set when the request, its session or its token makes the fan-out read-only. */
  readOnly?: true;
}

/** With `progress`: the target has got a backend. */
export interface RunningEvent {
  type: 'running';
  target: string;
}

/** With `progress`: a statement has ended, which is not yet its commit. */
export interface CompleteEvent extends Completion {
  type: 'complete';
  target: string;
}

export interface ColumnsEvent {
  type: 'columns';
  target: string;
  columns: Column[];
}

/** It counts only once its target's `result` is `ok`. */
export interface RowEvent<Row = Value[]> {
  type: 'row';
  target: string;
  row: Row;
}

export interface NoticeEvent extends Notice {
  type: 'notice';
  target: string;
}

export type ResultEvent = TargetOutcome & {
  type: 'result';
  earlier?: Completion[];
};

export type ReducedEvent<Row = Value[]> = ReducedResult<Row> & {
  type: 'reduced';
};

export interface GroupsEvent {
  type: 'groups';
  groups: Group[];
}

export interface EndEvent {
  type: 'end';
  status: FanOutStatus;
  durationMs: number;
}

export type StreamEvent<Row = Value[]> =
  | StartEvent
  | RunningEvent
  | CompleteEvent
  | ColumnsEvent
  | RowEvent<Row>
  | NoticeEvent
  | ResultEvent
  | ReducedEvent<Row>
  | GroupsEvent
  | EndEvent;

export interface JobReceipt {
  id: string;
  status: JobStatus;
}

export interface Job extends JobReceipt {
  label?: string;
  createdAt: string;
  durationMs?: number;
  resultsEvicted?: true;
  targets: { target: string; status: TargetStatus | 'queued' | 'running'; safeToRetry?: boolean }[];
}

export interface JobList {
  jobs: Job[];
  /** How many match, whatever the limit. */
  total: number;
}

export interface JobResultPage<Row = Value[]> extends JobReceipt, Reports<Row> {
  results: TargetResult<Row>[];
  next: number;
}

export interface JobNoticePage {
  status: JobStatus;
  notices: (Notice & { target: string })[];
  next: number;
  /** Notices before these that the service no longer has. */
  omitted: number;
}

export type JobNoticeEvent = NoticeEvent | { type: 'gap'; omitted: number };

export interface WaitResult {
  done: string[];
  pending: string[];
  /** Unknown, deleted or evicted. */
  gone: string[];
}

export interface SessionState {
  id: string;
  targets: string[];
  idleTimeoutMs: number;
  readOnly: boolean;
  busy: boolean;
  backends: { target: string; pid: number; transaction: TransactionState }[];
}

export interface NotificationPage {
  notifications: { target: string; channel: string; payload: string; pid: number }[];
  /** How many were dropped unread since the last page. */
  dropped: number;
  /** Targets whose backend was lost, from which no more will come. */
  lost: string[];
}

export interface Connection {
  name: string;
  groups: string[];
  notices: NoticeSettings;
  pool: PoolSettings & { open: number; idle: number; waiting: number };
  pooler: 'none' | 'transaction';
  /** The `discover` connection that found it. */
  discoveredBy?: string;
  /** Of a `discover` connection itself. */
  discover?: { targets: number | null; refreshedAt: string | null; error?: TargetError };
}

export interface ConnectionList {
  connections: Connection[];
  discovery: Connection[];
}

interface LogEntry {
  /** pino's. */
  level: number;
  time: number;
  target: string;
  msg: string;
}

export interface NoticeLine extends LogEntry, Omit<Notice, 'message'> {
  queryId: string;
  label?: string;
}

/** Stands for notices that the reader was too slow for. */
export interface GapLine extends LogEntry {
  dropped: number;
}

export type LogLine = NoticeLine | GapLine;
