// What a fan-out answers, as one JSON object or as a stream of events.
/* eslint @typescript-eslint/no-empty-object-type: ['error', { allowInterfaces: 'with-single-extends' }] */
import { SEVERITY_NAMES } from '../wire/notice-fields.js';
import { named, names, oneOf, strict } from './common.js';
import {
  array,
  boolean,
  custom,
  integer,
  literal,
  nullable,
  number,
  optional,
  string,
  union,
  type Infer,
  type OptionalSchema,
  type Schema,
} from './json-schema.js';
import { migrationReport } from './migrations.js';
import { FAN_OUT_STATUSES, TARGET_STATUSES, TRANSACTION_STATES, type TargetStatus } from './statuses.js';

/** A number with more digits than JavaScript's can hold comes as a string of them all. */
export type Value = null | boolean | number | string | Value[] | { [key: string]: Value };
export type ObjectRow = Record<string, Value>;

const optionalText = optional(string());
const trueOrAbsent = (description: string): OptionalSchema<Schema<true>> =>
  optional(literal(true, { description }));

export const durationMs = number();
export const transactionState = oneOf(TRANSACTION_STATES, "Of a session's backend.");
export const safeToRetry = optional(
  boolean({ description: 'Of a failure: true only if nothing can have committed.' }),
);
const fanOutStatus = oneOf(FAN_OUT_STATUSES, 'ok if every target is, and error if none is.');

/** The fields that a notice and an error share. */
export const diagnosticFields = {
  /** A SQLSTATE. */
  code: string({ description: 'A SQLSTATE.' }),
  detail: optionalText,
  hint: optionalText,
  context: optionalText,
  schema: optionalText,
  table: optionalText,
  column: optionalText,
  dataType: optionalText,
  constraint: optionalText,
  file: optionalText,
  line: optional(integer()),
  routine: optionalText,
};

export const notice = named('Notice', {
  severity: oneOf(SEVERITY_NAMES),
  message: string(),
  ...diagnosticFields,
});
export interface Notice extends Infer<typeof notice> {}

export const targetError = named('TargetError', {
  message: string(),
  ...diagnosticFields,
  severity: optionalText,
  position: optional(integer()),
  internalPosition: optional(integer()),
  internalQuery: optionalText,
  /** The index of the statement that failed, where statements are sent one by one. */
  statement: optional(integer({ description: 'The index, from 0, of the statement that failed.' })),
});
export interface TargetError extends Infer<typeof targetError> {}

const column = named('Column', {
  name: string(),
  /** As in pg_type; null if it could not be looked up. */
  type: nullable(string()),
  oid: integer(),
});
export interface Column extends Infer<typeof column> {}

/** A schema cannot be generic, so each type below that holds rows replaces that field with one of its `Row`. */
const row = custom<unknown>({
  title: 'Row',
  type: ['array', 'object'],
  description: 'By rowFormat. Its numbers may have more digits than a double holds.',
});

const completion = strict({
  command: nullable(string(), { description: 'The command tag without its numbers.' }),
  rowCount: nullable(integer()),
  truncated: trueOrAbsent('Some rows are left out.'),
});
export interface Completion extends Infer<typeof completion> {}

const statementResult = named('StatementResult', {
  ...completion.properties,
  columns: array(column),
  rows: optional(array(row, { description: 'Left out only for the targets of a reduce.' })),
});
export interface StatementResult<Row = Value[]> extends Omit<Infer<typeof statementResult>, 'rows'> {
  rows: Row[];
}

const targetOutcome = strict({
  target: string(),
  status: oneOf(TARGET_STATUSES, 'unknown: it was sent, and may have committed.'),
  /** Whether any of the SQL was written to the server. */
  sent: boolean({ description: 'Whether any of the SQL was written to the server.' }),
  /** Unless it is `ok`. True only if nothing can have committed. */
  safeToRetry,
  /** Unless it is `ok`. */
  error: optional(targetError),
  /** The target already had the `once` key. */
  alreadyApplied: trueOrAbsent('The target already had the `once` key.'),
  /** With `migrations`, once the target's history has been read. */
  migration: optional(migrationReport),
  /** With `truncated`, in a job: the SQL committed, but its results went with its replica. */
  rowsLost: trueOrAbsent('In a job: the SQL committed, but its results went with its replica.'),
  /** With `truncated`, in a job: its rows were over `journal.resultBytes`. */
  rowsOmitted: trueOrAbsent('In a job: its rows were over journal.resultBytes.'),
  pid: optional(integer()),
  /** Of a session's backend, after the request. */
  transaction: optional(transactionState),
  noticesOmitted: integer(),
  timing: named('Timing', { queueMs: durationMs, connectMs: durationMs, runMs: durationMs }),
  ...completion.properties,
});
interface OutcomeFields extends Infer<typeof targetOutcome> {}
type OkOrFailed =
  { status: 'ok' } | { status: Exclude<TargetStatus, 'ok'>; error: TargetError; safeToRetry: boolean };

/** Checking `status` tells the compiler that a failure has `error` and `safeToRetry`. */
export type TargetOutcome = OutcomeFields & OkOrFailed;

const targetResult = named(
  'TargetResult',
  {
    ...targetOutcome.properties,
    ...statementResult.properties,
    earlier: optional(array(statementResult)),
    notices: array(notice),
  },
  "The last statement's, with the others in `earlier`.",
);
interface ResultFields<Row> extends Omit<Infer<typeof targetResult>, 'rows' | 'earlier'> {
  rows: Row[];
  earlier?: StatementResult<Row>[];
}

/** The result of the last statement, with the others in `earlier`. */
export type TargetResult<Row = Value[]> = ResultFields<Row> & OkOrFailed;

const coverage = strict({
  /** Some targets' rows are missing, and the two lists say whose. */
  partial: trueOrAbsent("Some targets' rows are missing, and the two lists say whose."),
  missingTargets: optional(names),
  truncatedTargets: optional(names),
});
const reducedResult = named('ReducedResult', { ...targetResult.properties, ...coverage.properties });
export type ReducedResult<Row = Value[]> = TargetResult<Row> & Infer<typeof coverage>;

const group = named('Group', { targets: names }, 'Targets with identical results.');
export interface Group extends Infer<typeof group> {}

const atomicReport = named('AtomicReport', {
  /** `inDoubt`: the journal was lost at the moment of decision. */
  outcome: oneOf(['committed', 'rolledBack', 'inDoubt']),
  /** The targets where the outcome is not yet carried out. pgfan goes on trying. */
  pending: names,
});
export interface AtomicReport extends Infer<typeof atomicReport> {}

export const reports = strict({
  /** With `atomic`, unless the request only reads or is a dry run. */
  atomic: optional(atomicReport),
  reduced: optional(reducedResult),
  /** With `compare`: the largest first. */
  groups: optional(array(group)),
});
export interface Reports<Row = Value[]> extends Omit<Infer<typeof reports>, 'reduced'> {
  /** With `reduce`, under which the targets' own `rows` are empty. */
  reduced?: ReducedResult<Row>;
}

export const results = array(targetResult);

export const answer = named('Answer', {
  id: string(),
  status: fanOutStatus,
  durationMs,
  results,
  ...reports.properties,
});
export interface Answer<Row = Value[]>
  extends Omit<Infer<typeof answer>, 'results' | keyof Reports>, Reports<Row> {
  results: TargetResult<Row>[];
}

const startEvent = named('StartEvent', {
  type: literal('start'),
  id: string(),
  targets: names,
  /** Set when the request, its session or its token makes the fan-out read-only. */
  readOnly: optional(literal(true)),
  /** With `waves`: the targets of each. */
  waves: optional(array(names)),
});
export interface StartEvent extends Infer<typeof startEvent> {}

const runningEvent = named(
  'RunningEvent',
  { type: literal('running'), target: string() },
  'With `progress`: it has a backend.',
);
/** With `progress`: the target has got a backend. */
export interface RunningEvent extends Infer<typeof runningEvent> {}

const completeEvent = named(
  'CompleteEvent',
  { type: literal('complete'), target: string(), ...completion.properties },
  'With `progress`: a statement has ended, which is not yet its commit.',
);
/** With `progress`: a statement has ended, which is not yet its commit. */
export interface CompleteEvent extends Infer<typeof completeEvent> {}

const columnsEvent = named('ColumnsEvent', {
  type: literal('columns'),
  target: string(),
  columns: array(column),
});
export interface ColumnsEvent extends Infer<typeof columnsEvent> {}

const rowEvent = named(
  'RowEvent',
  { type: literal('row'), target: string(), row },
  "It counts once its target's result is ok.",
);
/** A row counts only once its target's `result` is `ok`. */
export interface RowEvent<Row = Value[]> extends Omit<Infer<typeof rowEvent>, 'row'> {
  row: Row;
}

const noticeEvent = named('NoticeEvent', { type: literal('notice'), target: string(), ...notice.properties });
export interface NoticeEvent extends Infer<typeof noticeEvent> {}

const resultEvent = named('ResultEvent', {
  type: literal('result'),
  ...targetOutcome.properties,
  earlier: optional(array(completion)),
});
interface ResultEventFields extends Infer<typeof resultEvent> {}
export type ResultEvent = ResultEventFields & OkOrFailed;

const reducedEvent = named('ReducedEvent', { type: literal('reduced'), ...reducedResult.properties });
export type ReducedEvent<Row = Value[]> = ReducedResult<Row> &
  Omit<Infer<typeof reducedEvent>, keyof ReducedResult>;

const groupsEvent = named('GroupsEvent', { type: literal('groups'), groups: array(group) });
export interface GroupsEvent extends Infer<typeof groupsEvent> {}

const endEvent = named('EndEvent', {
  type: literal('end'),
  status: fanOutStatus,
  durationMs,
  atomic: reports.properties.atomic,
  /** Why the stream was cut, if it was. */
  error: optional(targetError),
});
export interface EndEvent extends Infer<typeof endEvent> {}

export const streamEvent: Schema = union(
  [
    startEvent,
    runningEvent,
    completeEvent,
    columnsEvent,
    rowEvent,
    noticeEvent,
    resultEvent,
    reducedEvent,
    groupsEvent,
    endEvent,
  ],
  { title: 'StreamEvent', description: 'One line of a stream. A stream without `end` was cut.' },
);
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
