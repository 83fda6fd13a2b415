// Decides how a request's SQL is sent: in which messages, and inside which transaction of pgfan's own.
import { SqlError, SqlState } from '../../errors.js';
import { mayHaveSessionEffects } from '../../sql/session-state.js';
import { parseBoolean } from '../../sql/string-mode.js';
import type { ScanOptions } from '../../sql/tokenizer.js';
import { needsType, type BindValue } from '../../values/params.js';
import { tableEffectsOf, type TableEffects } from '../once/table-effects.js';
import { alwaysRollsBack, type QueryRequest, type Sql } from '../request.js';
import { refuseOwnCommit, withoutCommit } from './atomic-steps.js';
import { isBoundary, listSteps, ownStep, scriptSteps, type Round, type Step } from './round.js';
import {
  transactionForEach,
  withSchemaSteps,
  withSettingsRestored,
  type SchemaState,
} from './schema-steps.js';
import { refuseResetOfDropped, settingOf, settingSteps } from './settings.js';
import { FLOAT_DIGITS, needsSeparateParsing, withEncodingKept, withExactFloats } from './text-settings.js';
import { countBeforeSnapshot, isOneTransaction, mayTrackScript } from './tracking.js';

export interface PlanFacts {
  /** The SQL runs inside a transaction that it does not end, so CALL and DO cannot commit. */
  enclosed: boolean;
  /** SQL that leaves pgfan's own transaction or savepoint after a failure. */
  undo?: string;
  /** Whether the text shows a write. */
  writes: boolean;
  /** Whether the SQL may change client_min_messages in a way that no command tag shows. */
  maySetMessageLevel: boolean;
  /** The text shows nothing that outlasts its transaction in the session, such as a lock or a setting. */
  leavesNoState?: boolean;
  /** What the SQL may do to pgfan_applied. Only a request with `once` has this. */
  tableEffects?: TableEffects;
  /** Every statement is transaction control. */
  onlyControls: boolean;
  /** All the SQL runs in one transaction, between a round that `opensTracked` and one that `closesTracked`. */
  tracked?: boolean;
  /** That transaction surrounds a lone statement only to have an id, and the server may refuse the statement there. */
  wrapsLoneStatement?: boolean;
}

export interface Plan extends PlanFacts {
  rounds: Round[];
  dialect: ScanOptions;
}

/** What a plan is made from, beside the state of its backend. */
export interface PlanSource {
  sql: Sql;
  params: BindValue[];
  /** `params` are only the outline of values that are bound apart from the plan. */
  sharesParams: boolean;
  request: QueryRequest;
  /** The settings of the DSN that a proxy keeps from the server. */
  dropped: ReadonlyMap<string, string>;
}

/** The facts of a backend that a plan depends on. */
export interface BackendState extends SchemaState {
  standardStrings: boolean;
  /** `settings` go inside the transaction, since nothing set outside one would last or be safe to set. */
  localSettings: boolean;
  inTransaction: boolean;
  /** The server's default is to round floats, and no startup option overrides that. */
  roundsFloats: boolean;
  /** The open transaction is read-only, and outlasts the request. */
  inReadOnlyTransaction: boolean;
  /** The journal is to have the id of the SQL's transaction, where there can be one. */
  tracks?: boolean;
  /** The SQL's transaction is left open, to be prepared. */
  prepares?: boolean;
  /** With `prepares`: the backend has no lock_timeout of its own. */
  lacksLockTimeout?: boolean;
}

type PlanShape = Pick<Plan, 'rounds' | 'enclosed' | 'undo' | 'wrapsLoneStatement'>;

const SAVEPOINT = 'pgfan_request';
const BACK_TO_SAVEPOINT = [`ROLLBACK TO ${SAVEPOINT}`, `RELEASE ${SAVEPOINT}`];

/** Throws a SqlError for SQL that must not be sent. */
export function makePlan(source: PlanSource, state: BackendState): Plan {
  const { sql, params, request, dropped } = source;
  const dialect = { standardStrings: requestedStandardStrings(request) ?? state.standardStrings };
  const { script, steps } =
    typeof sql === 'string' && params.length === 0
      ? scriptSteps(sql, dialect)
      : { script: undefined, steps: listSteps(typeof sql === 'string' ? [{ sql, params }] : sql, dialect) };
  if (typeof sql !== 'string' || request.transaction === false)
    steps.forEach((step, index) => (step.index = index));
  if (request.bound) steps.at(-1)!.bound = request.bound;
  if (source.sharesParams) steps[0]!.sharesParams = true;
  const scope = state.inTransaction ? 'openTransaction' : 'newTransaction';
  const settings = state.localSettings ? settingSteps(request, scope) : [];
  if (state.prepares) refuseOwnCommit(steps, dialect);
  refuseUnsendable({ script, steps, request, hasLocalSettings: settings.length > 0 });
  if (dropped.size > 0) refuseResetOfDropped(steps, dropped, dialect);

  const commitsLocalPath = state.schemaScope === 'local' && !state.inTransaction && !alwaysRollsBack(request);
  const shape: PlanShape =
    commitsLocalPath && request.transaction === false
      ? { rounds: transactionForEach(steps, state, dialect).flatMap(groupIntoRounds), enclosed: true }
      : shapeOf(
          request,
          withSchemaSteps(steps, state, dialect),
          settings,
          script,
          typeof sql === 'string',
          state,
        );
  if (commitsLocalPath) shape.rounds = withSettingsRestored(shape.rounds, dialect);
  if (state.prepares) {
    const limitsLockWaits =
      state.lacksLockTimeout === true && settingOf(request, 'lock_timeout') === undefined;
    shape.rounds = withoutCommit(shape.rounds, limitsLockWaits);
    shape.enclosed = true;
  }
  const choosesDigits = (): boolean =>
    settingOf(request, FLOAT_DIGITS) !== undefined ||
    steps.some(({ text }) => text.toLowerCase().includes(FLOAT_DIGITS));
  const exact = state.roundsFloats && !choosesDigits() ? shape.rounds.map(withExactFloats) : shape.rounds;
  const rounds = exact.map(withEncodingKept);
  return {
    rounds,
    dialect,
    enclosed: shape.enclosed,
    undo: shape.undo,
    tracked: rounds[0]?.opensTracked !== undefined,
    wrapsLoneStatement: shape.wrapsLoneStatement,
    tableEffects: request.once === undefined ? undefined : tableEffectsOf(steps),
    writes: steps.some((step) => step.writes),
    maySetMessageLevel: steps.some(({ text }) => /client_min_messages|set_config/i.test(text)),
    leavesNoState: !request.settings && !steps.some(({ text }) => mayHaveSessionEffects(text)),
    onlyControls: rounds.every((round) => round.steps.every((step) => step.control)),
  };
}

function requestedStandardStrings(request: QueryRequest): boolean | undefined {
  return request.settings && parseBoolean(settingOf(request, 'standard_conforming_strings') ?? '');
}

function shapeOf(
  request: QueryRequest,
  steps: Step[],
  settings: Step[],
  script: string | undefined,
  isText: boolean,
  state: BackendState,
): PlanShape {
  if (alwaysRollsBack(request)) return rolledBackShape(request, steps, settings, state);
  if (request.commitsOpenTransaction)
    return {
      rounds: [...groupIntoRounds([...settings, ...steps]), { steps: [ownStep('COMMIT')] }],
      enclosed: true,
    };
  const hasControl = steps.some(isBoundary);
  const enclosed = state.inTransaction && !hasControl;
  const hasSchemaSteps = state.schemaScope !== undefined && steps.some((step) => step.schemaAction);
  // DISCARD ALL cannot run after a BEGIN.
  const isLoneReset = hasSchemaSteps && steps.length === 2 && !state.localSettings;
  if (request.transaction === false) return { rounds: roundForEach(steps), enclosed };
  const needsNoTransaction = isText && settings.length === 0 && request.once === undefined && !state.prepares;
  const tracks =
    state.tracks === true &&
    !state.inTransaction &&
    (needsNoTransaction ? mayTrackScript(steps) : !hasControl || isOneTransaction(steps));
  if (needsNoTransaction && !tracks) {
    if (!hasSchemaSteps && !needsSeparateParsing(steps, state.inTransaction))
      return { rounds: [{ steps, script }], enclosed };
    // Up to its Sync, a pipeline has the implicit transactions of a simple query.
    if (hasControl || isLoneReset) return { rounds: [{ steps }], enclosed };
  }
  if (state.inTransaction) return { rounds: groupIntoRounds(steps), enclosed };
  if (steps[0]?.control === 'begin')
    return { rounds: roundsWithOpening(request, [steps[0]], steps.slice(1), tracks), enclosed };

  const rounds = roundsWithOpening(
    request,
    [ownStep('BEGIN'), ...settings],
    hasControl ? steps : [...steps, ownStep('COMMIT')],
    tracks,
  );
  const wrapsLoneStatement = tracks && needsNoTransaction && steps.filter(({ own }) => !own).length === 1;
  return { rounds, enclosed: !hasControl, undo: 'ROLLBACK', wrapsLoneStatement };
}

/**
 * For readOnly and dryRun. Everything goes through the extended protocol,
 * which takes one statement at a time: text that the
 * scanner misread as one cannot smuggle in a COMMIT. And after a failed BEGIN the server skips the rest.
 */
function rolledBackShape(
  request: QueryRequest,
  steps: Step[],
  settings: Step[],
  { inTransaction, inReadOnlyTransaction, tracks }: BackendState,
): PlanShape {
  const { readOnly } = request;
  const own = (texts: string[]): Step[] => texts.map((text) => ownStep(text));
  const begin = inTransaction
    ? [`SAVEPOINT ${SAVEPOINT}`, ...(readOnly ? ['SET LOCAL transaction_read_only = on'] : [])]
    : [readOnly ? 'BEGIN READ ONLY' : 'BEGIN'];
  const undo = inTransaction ? BACK_TO_SAVEPOINT : ['ROLLBACK'];
  // A read-only session keeps its cursors from one request to the next, and is rolled back at its end.
  const closing = own(inReadOnlyTransaction ? [`RELEASE ${SAVEPOINT}`] : undo);
  const opening = [...own(begin), ...settings];
  // A dry run rolls back in a round of its own, so that the types it created can be looked up first.
  const rounds = readOnly
    ? roundsWithOpening(request, opening, [...steps, ...closing])
    : [
        // A dry run commits nothing, but by its id a takeover finds the backend that holds its locks.
        ...roundsWithOpening(
          request,
          opening,
          [...steps, ownStep('SET CONSTRAINTS ALL IMMEDIATE')],
          tracks && !inTransaction,
        ),
        { steps: closing },
      ];
  return { rounds, enclosed: true, undo: undo.join('; ') };
}

/** A schema's step shares the round of the statement that it follows up, so that no cancel comes between them. */
function roundForEach(steps: Step[]): Round[] {
  const rounds: Round[] = [];
  for (const step of steps) {
    if (step.schemaAction && step.index !== undefined) rounds.at(-1)!.steps.push(step);
    else rounds.push({ steps: [step] });
  }
  return rounds;
}

/** With `once` or `tracks`, pgfan has queries of its own to send after the opening and before the last step, which commits. */
function roundsWithOpening(request: QueryRequest, opening: Step[], rest: Step[], tracks = false): Round[] {
  const once = request.once !== undefined;
  if (!once && !tracks) return groupIntoRounds([...opening, ...rest]);
  // SET TRANSACTION must come before any query, the one that records the key included.
  const leading = once ? rest.findIndex((step) => step.control !== 'mode') : countBeforeSnapshot(rest);
  const steps = [...opening, ...rest.slice(0, leading)];
  const hasCallersSql = steps.some(({ own, control }) => !own && !control);
  const first: Round = { steps, opensOnce: once, opensTracked: tracks ? { hasCallersSql } : undefined };
  if (alwaysRollsBack(request)) return [first, ...groupIntoRounds(rest.slice(leading))];
  const last = { steps: rest.slice(-1), closesOnce: once, closesTracked: tracks };
  return [first, ...groupIntoRounds(rest.slice(leading, -1)), last];
}

/** Groups steps into as few rounds as possible. A new one starts where parameter types must be asked for, after earlier statements ran. */
function groupIntoRounds(steps: Step[]): Round[] {
  const rounds: Round[] = [];
  for (const step of steps) {
    const current = rounds.at(-1);
    if (current && !step.params.some(needsType)) current.steps.push(step);
    else rounds.push({ steps: [step] });
  }
  return rounds;
}

interface UnsentSql {
  /** The whole text, where it is sent as it is, comments included. */
  script: string | undefined;
  steps: Step[];
  request: QueryRequest;
  hasLocalSettings: boolean;
}

/** Throws a SqlError for SQL that must fail its target before any of it is sent. */
function refuseUnsendable(sql: UnsentSql): void {
  const { script = '', steps, request } = sql;
  const whole = faultIn(script) ?? (enclosingModeOf(request) ? undefined : faultInTransactions(sql));
  if (whole) throw whole;
  for (const step of steps) {
    const fault = faultIn(step.text) ?? faultInStep(step, request);
    if (fault) throw fault.with({ statement: step.index });
  }
}

export function copyFromClientRefusal(): SqlError {
  return new SqlError(SqlState.notSupported, 'COPY FROM STDIN has no data, or its data has no end', {
    hint: 'In a script, put the data on the lines after the semicolon, and close it with a line that holds only \\.',
  });
}

/** A NUL would end the text early on the wire, and half a surrogate pair would be replaced in silence. */
function faultIn(sql: string): SqlError | undefined {
  if (sql.includes('\0')) return new SqlError(SqlState.nulCharacter, 'the SQL has a NUL character');
  if (!/\p{Surrogate}/u.test(sql)) return undefined;
  return new SqlError(SqlState.nulCharacter, 'the SQL has a lone surrogate, which is not valid Unicode');
}

function faultInStep(step: Step, request: QueryRequest): SqlError | undefined {
  if (step.copiesFromClient) {
    const data = step.copyData?.text;
    return (data === undefined ? copyFromClientRefusal() : faultIn(data))?.with({
      position: step.offset + 1,
    });
  }
  const mode = enclosingModeOf(request);
  if (!step.control || !mode) return undefined;
  return new SqlError(
    SqlState.transactionControlRefused,
    `transaction control is not allowed under ${mode}`,
    {
      detail: `The statement ends: ${step.text.slice(-80).trim()}`,
    },
  );
}

/** The field under which the SQL's transaction is pgfan's alone to end, if there is one. */
function enclosingModeOf({ readOnly, dryRun, commitsOpenTransaction }: QueryRequest): string | undefined {
  if (readOnly) return 'readOnly';
  if (dryRun) return 'dryRun';
  return commitsOpenTransaction ? 'reduce.write' : undefined;
}

function faultInTransactions({ steps, request, hasLocalSettings }: UnsentSql): SqlError | undefined {
  const boundaries = steps.filter(isBoundary).length;
  if (hasLocalSettings && (request.transaction === false || boundaries > 0)) {
    return new SqlError(
      SqlState.notSupported,
      'behind a transaction pooler, settings last for one transaction, so they cannot go with transaction: false, BEGIN or COMMIT',
      {
        hint: "That holds for the DSN's options too, where the pooler drops them. Connect past the pooler, or use ALTER ROLE ... SET.",
      },
    );
  }
  if (request.once === undefined || request.transaction === false || boundaries === 0) return undefined;
  if (isOneTransaction(steps)) return undefined;
  return new SqlError(SqlState.transactionControlRefused, 'with once, the SQL must be one transaction', {
    hint: 'Keep BEGIN and COMMIT only around the whole of it, or set transaction: false.',
  });
}
