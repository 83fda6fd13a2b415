// What a fan-out answers. These schemas only describe: as Fastify's serializers they would drop what they miss.
import Type, { type TLiteral, type TObject, type TProperties } from 'typebox';
import { TARGET_STATUSES } from '../../gateway/outcome.js';
import { SEVERITY_NAMES } from '../../wire/notice-fields.js';
import { oneOf, strict } from './common.js';

const { Optional, Integer, Literal, Null, Union, Array: List, Boolean: Flag, String: Text } = Type;

/** It becomes a component of the OpenAPI document, by its title. */
export function named<Properties extends TProperties>(
  title: string,
  properties: Properties,
  description?: string,
): TObject<Properties> {
  return Type.Object(properties, { title, description, additionalProperties: false });
}

const text = Optional(Text());
const present = (description: string): Type.TOptional<TLiteral<true>> =>
  Optional(Literal(true, { description }));

export const names = List(Text());
export const durationMs = Type.Number();
export const transactionState = oneOf(['idle', 'open', 'failed', 'lost'], "Of a session's backend.");
export const safeToRetry = Optional(
  Flag({ description: 'Of a failure: true only if nothing can have committed.' }),
);
const fanOutStatus = oneOf(['ok', 'partial', 'error'], 'ok if every target is, and error if none is.');

export const serverFields = {
  code: Text({ description: 'A SQLSTATE.' }),
  detail: text,
  hint: text,
  context: text,
  schema: text,
  table: text,
  column: text,
  dataType: text,
  constraint: text,
  file: text,
  line: Optional(Integer()),
  routine: text,
};

export const severity = oneOf(SEVERITY_NAMES);
export const noticeFields = { severity, message: Text(), ...serverFields };

export const targetError = named('TargetError', {
  message: Text(),
  ...serverFields,
  severity: text,
  position: Optional(Integer()),
  internalPosition: Optional(Integer()),
  internalQuery: text,
  statement: Optional(Integer({ description: 'The index, from 0, of the statement that failed.' })),
});

const columns = List(named('Column', { name: Text(), type: Union([Text(), Null()]), oid: Integer() }));

const row = Type.Unsafe<unknown>({
  title: 'Row',
  type: ['array', 'object'],
  description: 'By rowFormat. Its numbers may have more digits than a double holds.',
});

const completionFields = {
  command: Union([Text(), Null()], { description: 'The command tag without its numbers.' }),
  rowCount: Union([Integer(), Null()]),
  truncated: present('Some rows are left out.'),
};

const statementFields = {
  ...completionFields,
  columns,
  rows: Optional(List(row, { description: 'Left out only for the targets of a reduce.' })),
};

const outcomeFields = {
  target: Text(),
  status: oneOf(TARGET_STATUSES, 'unknown: it was sent, and may have committed.'),
  sent: Flag({ description: 'Whether any of the SQL was written to the server.' }),
  safeToRetry,
  error: Optional(targetError),
  alreadyApplied: present('The target already had the `once` key.'),
  pid: Optional(Integer()),
  transaction: Optional(transactionState),
  noticesOmitted: Integer(),
  timing: named('Timing', { queueMs: durationMs, connectMs: durationMs, runMs: durationMs }),
};

const resultFields = {
  ...outcomeFields,
  ...statementFields,
  earlier: Optional(List(named('StatementResult', statementFields))),
  notices: List(named('Notice', noticeFields)),
};

const reducedFields = {
  ...resultFields,
  partial: present("Some targets' rows are missing, and the two lists say whose."),
  missingTargets: Optional(names),
  truncatedTargets: Optional(names),
};

const groups = List(named('Group', { targets: names }, 'Targets with identical results.'));

export const answerFields = {
  results: List(named('TargetResult', resultFields, "The last statement's, with the others in `earlier`.")),
  reduced: Optional(named('ReducedResult', reducedFields)),
  groups: Optional(groups),
};

export const answer = named('Answer', { id: Text(), status: fanOutStatus, durationMs, ...answerFields });

export const streamEvent = Union(
  [
    named('StartEvent', {
      type: Literal('start'),
      id: Text(),
      targets: names,
      readOnly: Optional(Literal(true)),
    }),
    named('RunningEvent', { type: Literal('running'), target: Text() }, 'With `progress`: it has a backend.'),
    named(
      'CompleteEvent',
      { type: Literal('complete'), target: Text(), ...completionFields },
      'With `progress`: a statement has ended, which is not yet its commit.',
    ),
    named('ColumnsEvent', { type: Literal('columns'), target: Text(), columns }),
    named(
      'RowEvent',
      { type: Literal('row'), target: Text(), row },
      "It counts once its target's result is ok.",
    ),
    named('NoticeEvent', { type: Literal('notice'), target: Text(), ...noticeFields }),
    named('ResultEvent', {
      type: Literal('result'),
      ...outcomeFields,
      ...completionFields,
      earlier: Optional(List(strict(completionFields))),
    }),
    named('ReducedEvent', { type: Literal('reduced'), ...reducedFields }),
    named('GroupsEvent', { type: Literal('groups'), groups }),
    named('EndEvent', { type: Literal('end'), status: fanOutStatus, durationMs }),
  ],
  { title: 'StreamEvent', description: 'One line of a stream. A stream without `end` was cut.' },
);
