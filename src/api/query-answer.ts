// What a fan-out answers, as one JSON object or as a stream of events.
/* eslint @typescript-eslint/no-empty-object-type: ['error', { allowInterfaces: 'with-single-extends' }] */
import Type, { type Static, type TLiteral, type TOptional, type TSchema } from 'typebox';
import { SEVERITY_NAMES } from '../wire/notice-fields.js';
import { named, names, oneOf, strict } from './schema.js';
import { FAN_OUT_STATUSES, TARGET_STATUSES, TRANSACTION_STATES, type TargetStatus } from './statuses.js';

const { Optional, Integer, Literal, Null, Union, Array: List, Boolean: Flag, String: Text } = Type;

/** A number with more digits than JavaScript's can hold comes as a string of them all. */
export type Value = null | boolean | number | string | Value[] | { [key: string]: Value };
export type ObjectRow = Record<string, Value>;

const optionalText = Optional(Text());
const trueOrAbsent = (description: string): TOptional<TLiteral<true>> =>
  Optional(Literal(true, { description }));

export const durationMs = Type.Number();
export const transactionState = oneOf(TRANSACTION_STATES, "Of a session's backend.");
export const safeToRetry = Optional(
  Flag({ description: 'Of a failure: true only if nothing can have committed.' }),
);
const fanOutStatus = oneOf(FAN_OUT_STATUSES, 'ok if every target is, and error if none is.');

/** The fields that a notice and an error share. */
export const diagnosticFields = {
  /** A SQLSTATE. */
  code: Text({ description: 'A SQLSTATE.' }),
  detail: optionalText,
  hint: optionalText,
  context: optionalText,
  schema: optionalText,
  table: optionalText,
  column: optionalText,
  dataType: optionalText,
  constraint: optionalText,
  file: optionalText,
  line: Optional(Integer()),
  routine: optionalText,
};

export const notice = named('Notice', {
  severity: oneOf(SEVERITY_NAMES),
  message: Text(),
  ...diagnosticFields,
});
export interface Notice extends Static<typeof notice> {}

export const targetError = named('TargetError', {
  message: Text(),
  ...diagnosticFields,
  severity: optionalText,
  position: Optional(Integer()),
  internalPosition: Optional(Integer()),
  internalQuery: optionalText,
  /** The index of the statement that failed, where statements are sent one by one. */
  statement: Optional(Integer({ description: 'The index, from 0, of the statement that failed.' })),
});
export interface TargetError extends Static<typeof targetError> {}

const column = named('Column', {
  name: Text(),
  /** As in pg_type; null if it could not be looked up. */
  type: Union([Text(), Null()]),
  oid: Integer(),
});
export interface Column extends Static<typeof column> {}

/** A schema cannot be generic, so each type below that holds rows replaces that field with one of its `Row`. */
const row = Type.Unsafe<unknown>({
  title: 'Row',
  type: ['array', 'object'],
  description: 'By rowFormat. Its numbers may have more digits than a double holds.',
});

const completion = strict({
  command: Union([Text(), Null()], { description: 'The command tag without its numbers.' }),
  rowCount: Union([Integer(), Null()]),
  truncated: trueOrAbsent('Some rows are left out.'),
});
export interface Completion extends Static<typeof completion> {}

const statementResult = named('StatementResult', {
  ...completion.properties,
  columns: List(column),
  rows: Optional(List(row, { description: 'Left out only for the targets of a reduce.' })),
});
export interface StatementResult<Row = Value[]> extends Omit<Static<typeof statementResult>, 'rows'> {
  rows: Row[];
}

const targetOutcome = strict({
  target: Text(),
  status: oneOf(TARGET_STATUSES, 'unknown: it was sent, and may have committed.'),
  /** Whether any of the SQL was written to the server. */
  sent: Flag({ description: 'Whether any of the SQL was written to the server.' }),
  /** Unless it is `ok`. True only if nothing can have committed. */
  safeToRetry,
  /** Unless it is `ok`. */
  error: Optional(targetError),
  /** The target already had the `once` key. */
  alreadyApplied: trueOrAbsent('The target already had the `once` key.'),
  pid: Optional(Integer()),
  /** Of a session's backend, after the request. */
  transaction: Optional(transactionState),
  noticesOmitted: Integer(),
  timing: named('Timing', { queueMs: durationMs, connectMs: durationMs, runMs: durationMs }),
  ...completion.properties,
});
interface OutcomeFields extends Static<typeof targetOutcome> {}
type OkOrFailed =
  { status: 'ok' } | { status: Exclude<TargetStatus, 'ok'>; error: TargetError; safeToRetry: boolean };

/** Checking `status` tells the compiler that a failure has `error` and `safeToRetry`. */
export type TargetOutcome = OutcomeFields & OkOrFailed;

const targetResult = named(
  'TargetResult',
  {
    ...targetOutcome.properties,
    ...statementResult.properties,
    earlier: Optional(List(statementResult)),
    notices: List(notice),
  },
  "The last statement's, with the others in `earlier`.",
);
interface ResultFields<Row> extends Omit<Static<typeof targetResult>, 'rows' | 'earlier'> {
  rows: Row[];
  earlier?: StatementResult<Row>[];
}

/** The result of the last statement, with the others in `earlier`. */
export type TargetResult<Row = Value[]> = ResultFields<Row> & OkOrFailed;

const coverage = strict({
  /** Some targets' rows are missing, and the two lists say whose. */
  partial: trueOrAbsent("Some targets' rows are missing, and the two lists say whose."),
  missingTargets: Optional(names),
  truncatedTargets: Optional(names),
});
const reducedResult = named('ReducedResult', { ...targetResult.properties, ...coverage.properties });
export type ReducedResult<Row = Value[]> = TargetResult<Row> & Static<typeof coverage>;

const group = named('Group', { targets: names }, 'Targets with identical results.');
export interface Group extends Static<typeof group> {}

export const reports = strict({
  reduced: Optional(reducedResult),
  /** With `compare`: the largest first. */
  groups: Optional(List(group)),
});
export interface Reports<Row = Value[]> extends Omit<Static<typeof reports>, 'reduced'> {
  /** With `reduce`, under which the targets' own `rows` are empty. */
  reduced?: ReducedResult<Row>;
}

export const results = List(targetResult);

export const answer = named('Answer', {
  id: Text(),
  status: fanOutStatus,
  durationMs,
  results,
  ...reports.properties,
});
export interface Answer<Row = Value[]>
  extends Omit<Static<typeof answer>, 'results' | keyof Reports>, Reports<Row> {
  results: TargetResult<Row>[];
}

const startEvent = named('StartEvent', {
  type: Literal('start'),
  id: Text(),
  targets: names,
  /** Set when the request, its session or its token makes the fan-out read-only. */
  readOnly: Optional(Literal(true)),
});
export interface StartEvent extends Static<typeof startEvent> {}

const runningEvent = named(
  'RunningEvent',
  { type: Literal('running'), target: Text() },
  'With `progress`: it has a backend.',
);
/** With `progress`: the target has got a backend. */
export interface RunningEvent extends Static<typeof runningEvent> {}

const completeEvent = named(
  'CompleteEvent',
  { type: Literal('complete'), target: Text(), ...completion.properties },
  'With `progress`: a statement has ended, which is not yet its commit.',
);
/** With `progress`: a statement has ended, which is not yet its commit. */
export interface CompleteEvent extends Static<typeof completeEvent> {}

const columnsEvent = named('ColumnsEvent', {
  type: Literal('columns'),
  target: Text(),
  columns: List(column),
});
export interface ColumnsEvent extends Static<typeof columnsEvent> {}

const rowEvent = named(
  'RowEvent',
  { type: Literal('row'), target: Text(), row },
  "It counts once its target's result is ok.",
);
/** A row counts only once its target's `result` is `ok`. */
export interface RowEvent<Row = Value[]> extends Omit<Static<typeof rowEvent>, 'row'> {
  row: Row;
}

const noticeEvent = named('NoticeEvent', { type: Literal('notice'), target: Text(), ...notice.properties });
export interface NoticeEvent extends Static<typeof noticeEvent> {}

const resultEvent = named('ResultEvent', {
  type: Literal('result'),
  ...targetOutcome.properties,
  earlier: Optional(List(completion)),
});
interface ResultEventFields extends Static<typeof resultEvent> {}
export type ResultEvent = ResultEventFields & OkOrFailed;

const reducedEvent = named('ReducedEvent', { type: Literal('reduced'), ...reducedResult.properties });
export type ReducedEvent<Row = Value[]> = ReducedResult<Row> &
  Omit<Static<typeof reducedEvent>, keyof ReducedResult>;

const groupsEvent = named('GroupsEvent', { type: Literal('groups'), groups: List(group) });
export interface GroupsEvent extends Static<typeof groupsEvent> {}

const endEvent = named('EndEvent', { type: Literal('end'), status: fanOutStatus, durationMs });
export interface EndEvent extends Static<typeof endEvent> {}

export const streamEvent: TSchema = Union(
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
