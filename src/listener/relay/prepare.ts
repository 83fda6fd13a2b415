// Prepares a client's statements on whichever backend it has, with the types that they had at their first Parse.
import { SqlError, SqlState } from '../../errors.js';
import { LEXING_SETTINGS, LITERAL_SETTINGS } from '../../sql/setting-changes.js';
import { HIDDEN_STEP, type PendingResponse, type ResponseStatus } from './pending-responses.js';
import { closeMessage, describeMessage, parseMessage, type LeasedBackend } from './leased-backend.js';
import { literal, setConfig, type BackendStatement } from './backend-session-state.js';
import { sendInBatch } from './resets.js';
import { StatementTypes, nextSequence, type ClientStatement } from './client-statements.js';
import { STALE_STATEMENT_ROUTINE } from '../sql-states.js';

const MAX_PER_BACKEND = 500;

/** The start of the custom settings that hold other settings' values for a moment. */
const KEPT = 'pgfan.kept_';

/** This much of a statement is searched for its verb. */
const HEAD_BYTES = 4096;

const resultChanged = (): SqlError =>
  new SqlError(SqlState.notSupported, 'cached plan must not change result type');

const lexingChanged = (): SqlError =>
  new SqlError(
    SqlState.notSupported,
    'this statement was prepared under another standard_conforming_strings or client_encoding',
    { hint: 'Prepare it again, or give these settings as startup parameters.' },
  );

/** The server reads a literal when it parses, by the settings of that moment. */
export const hasLiterals = (definition: Buffer): boolean =>
  /'|\$\w*\$|null/i.test(definition.toString('latin1'));

/** The statements whose literals are read at the Parse. The others' are read when they run. */
const ANALYZED =
  /^(?:[\s(]|--.*\n|\/\*(?:[^*]|\*(?!\/))*\*\/)*(?:select|insert|update|delete|merge|with|values)\b/i;

/** Whether the server, if it read the statement's literals now, might read other values than at the client's Parse. */
function mayMisread(leased: LeasedBackend, { readUnder, definition }: ClientStatement): boolean {
  const differs = readUnder?.signature !== leased.sessionState.followed.ofLiterals.signature;
  return (leased.altersLiterals || differs) && hasLiterals(definition);
}

export const dependsOnLexing = (definition: Buffer): boolean =>
  /[\\\x80-\xff]/.test(definition.toString('latin1', 0, definition.indexOf(0)));

/** The body of a Parse that gives the statement the parameter types that it had. */
export function typedDefinition({ definition, description }: ClientStatement): Buffer {
  if (!description) return definition;
  const sql = definition.subarray(0, definition.indexOf(0) + 1);
  return Buffer.concat([sql, Buffer.from(description.parameters, 'latin1')]);
}

/** Whether the backend has a statement with the types that its client was told, for the next message to use. */
export function isOnBackend(leased: LeasedBackend, prepared: ClientStatement, batchStart: number): boolean {
  if (prepared.serverName === '') return leased.ownsUnnamed;
  const { statements } = leased.sessionState;
  const onBackend = statements.get(prepared.serverName);
  if (!onBackend || !canServe(onBackend, prepared, batchStart)) return false;
  // Running the statement may make the server read its literals again.
  if (mayMisread(leased, prepared)) {
    onBackend.reserved = true;
    onBackend.madeFor = prepared.parsedAt;
  }
  if (statements.size >= MAX_PER_BACKEND / 2) {
    statements.delete(prepared.serverName);
    statements.set(prepared.serverName, onBackend);
  }
  return true;
}

function canServe(onBackend: BackendStatement, prepared: ClientStatement, batchStart: number): boolean {
  const isOwn = onBackend.madeFor === prepared.parsedAt;
  // A statement whose Parse is unanswered will do within its batch, since the server skips the rest if it fails.
  if (!onBackend.description) return isOwn && onBackend.parsedAt > batchStart;
  if (!isOwn && (onBackend.reserved || onBackend.parsedAt < prepared.parsedAt)) return false;
  const { description } = prepared;
  return (
    description?.parameters === onBackend.description.parameters &&
    keepsResult(prepared, onBackend.description)
  );
}

function keepsResult({ description, definition }: ClientStatement, now: StatementTypes): boolean {
  if (!description || description.hasResultOf(now)) return true;
  // Postgres lets the result of a FETCH or an EXECUTE change, since it is another statement's.
  return /^\s*(?:fetch|execute)\b/i.test(definition.toString('latin1'));
}

/**
 * Parses a statement again for the next message, or makes that message fail as it would in Postgres.
 * False means that the message must wait for the server's description, and then comes to `finishRecheck`.
 */
export function prepareAgain(leased: LeasedBackend, prepared: ClientStatement): boolean {
  if (prepared.lexing !== leased.lexingChangedAt && dependsOnLexing(prepared.definition)) {
    leased.refuse(lexingChanged(), HIDDEN_STEP, STALE_STATEMENT_ROUTINE);
    return true;
  }
  const onBackend = underSettingsOf(prepared, leased, () => prepare(leased, prepared, HIDDEN_STEP));
  if (!prepared.description?.returnsRows || !leased.pending.owesAnswers) return true;
  leased.recheck = onBackend;
  return false;
}

/** Calls `parse` with the backend in the settings by which the statement was first read, if the client has changed them. */
function underSettingsOf<Result>(
  { readUnder, definition }: ClientStatement,
  leased: LeasedBackend,
  parse: () => Result,
): Result {
  const { sessionState, touched = [] } = leased;
  const now = sessionState.followed.ofLiterals;
  if (!readUnder || (readUnder.signature === now.signature && !leased.altersLiterals)) return parse();
  const readsLiterals =
    hasLiterals(definition) && ANALYZED.test(definition.toString('latin1', 0, HEAD_BYTES));
  const matters = (name: string): boolean =>
    LEXING_SETTINGS.test(name) ? dependsOnLexing(definition) : readsLiterals && LITERAL_SETTINGS.test(name);
  const names = [...new Set([...readUnder.values.keys(), ...now.values.keys(), ...touched])].filter(matters);
  if (names.length === 0) return parse();

  // The server keeps the present values meanwhile, since only it knows those of an open transaction.
  const copy = (from: string, to: string): string =>
    `pg_catalog.set_config(${literal(to)}, pg_catalog.current_setting(${literal(from)}), true)`;
  const run = (calls: string[]): void =>
    sendInBatch(leased, [`SELECT WHERE ${calls.map((call) => `${call} IS NULL`).join(' OR ')}`]);
  const valueThen = (name: string): string | null =>
    readUnder.values.get(name) ?? sessionState.defaults.get(name) ?? null;
  run(names.flatMap((name) => [copy(name, KEPT + name), setConfig(name, valueThen(name), true)]));
  const result = parse();
  run(names.map((name) => copy(KEPT + name, name)));
  return result;
}

export function finishRecheck(
  leased: LeasedBackend,
  prepared: ClientStatement,
  { description }: BackendStatement,
): void {
  leased.recheck = undefined;
  if (description && !keepsResult(prepared, description))
    leased.refuse(resultChanged(), HIDDEN_STEP, STALE_STATEMENT_ROUTINE);
}

/** Parses a statement afresh and learns its types. `response` is for the Parse. */
export function prepare(
  leased: LeasedBackend,
  prepared: ClientStatement,
  response: PendingResponse,
): BackendStatement {
  const { serverName } = prepared;
  const onBackend = unparsed();
  onBackend.parsedAt = nextSequence();
  onBackend.madeFor = prepared.parsedAt;
  if (serverName) {
    const { statements } = leased.sessionState;
    onBackend.reserved = mayMisread(leased, prepared);
    statements.delete(serverName);
    evictStatements(leased);
    statements.set(serverName, onBackend);
    // Closing what may not exist is no error, and makes the Parse right whatever the backend holds.
    leased.send(closeMessage(serverName), HIDDEN_STEP);
  }
  leased.send(parseMessage(serverName, typedDefinition(prepared)), response);
  learnTypes(
    leased,
    prepared,
    (description) => {
      onBackend.description = description;
      if (!description) onBackend.parsedAt = 0;
      if (!serverName && description) leased.ownsUnnamed = keepsResult(prepared, description);
    },
    response.silent,
  );
  return onBackend;
}

/** Describes the statement whose Parse has just been sent. */
export function learnTypes(
  leased: LeasedBackend,
  prepared: ClientStatement,
  then?: (description: StatementTypes | undefined) => void,
  silent = false,
): void {
  const description = new StatementTypes();
  leased.send(describeMessage(prepared.serverName), {
    kind: 'step',
    hidden: true,
    silent,
    rewrite: (type, bytes, start, end) => void description.read(type, bytes, start, end),
    settled: (status) => {
      if (status === 'done') prepared.description ??= description;
      then?.(status === 'done' ? description : undefined);
    },
  });
}

/** A client that has no unnamed statement must not run the last client's. */
export function closeUnnamed(leased: LeasedBackend): void {
  const settled = (status: ResponseStatus): void => void (leased.ownsUnnamed ||= status === 'done');
  leased.send(closeMessage(''), { kind: 'step', hidden: true, settled });
}

function unparsed(): BackendStatement {
  return { parsedAt: 0, description: undefined, madeFor: 0, reserved: false };
}

function evictStatements(leased: LeasedBackend): void {
  const { statements } = leased.sessionState;
  if (statements.size < MAX_PER_BACKEND) return;
  for (const name of [...statements.keys()].slice(0, statements.size - MAX_PER_BACKEND + 1)) {
    statements.delete(name);
    // A statement whose Close was skipped is still there, and must be closed another time.
    const settled = (status: ResponseStatus): void => {
      if (status !== 'done' && !statements.has(name)) statements.set(name, unparsed());
    };
    leased.send(closeMessage(name), { kind: 'step', hidden: true, settled });
  }
}
