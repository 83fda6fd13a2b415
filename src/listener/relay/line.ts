// The way to the backend that a client has now, and the messages that put the client's statements on it.
import type { SqlError } from '../../errors.js';
import type { BackendEffects } from '../../sql/backend-effects.js';
import { FrameType } from '../../wire/messages.js';
import { message, replies } from '../../wire/backend-messages.js';
import { Description, lexingChanged, resultChanged, STALE_STATEMENT_ROUTINE } from './description.js';
import { HIDDEN_STEP, type Expectation, type Expectations, type Outcome } from './expectations.js';
import type { Outbox } from './outbox.js';
import type { Preparation, Residue } from './residue.js';
import { SERVER_NAME_PREFIX, tick, type Effects, type Prepared } from './statements.js';

/** The name of a statement or portal that pgfan needs for a moment. */
export const SCRATCH = `${SERVER_NAME_PREFIX}scratch`;

const MAX_PER_BACKEND = 500;

export interface Line {
  readonly outbox: Outbox;
  readonly expectations: Expectations;
  readonly residue: Residue;
  /** The backend's unnamed statement, or its lack of one, is known to be this client's. */
  ownsUnnamed: boolean;
  /** Statements put on the backend under the client's own names, for SQL that names them. */
  lent: Set<string> | undefined;
  /** By name, the portals whose SQL names or drops statements, or changes settings. */
  watchedPortals: Map<string, Effects> | undefined;
  /** SQL sent on this line may have changed what literals stand for. */
  altersLiterals: boolean;
  /** When SQL sent on this line last may have changed how a text is read, by `tick`; or 0. */
  lexingChangedAt: number;
  /** A statement that was parsed again for the waiting message, which goes on only if the result is the same. */
  recheck: Preparation | undefined;
  /** Requests under way that give startup parameters back. The client's messages wait for them. */
  restoring: number;
  /** Ends the client, which would go on with the wrong settings. */
  failRestoring(): void;
  /** Tells the pool of SQL that is about to run. */
  willRun(effects: BackendEffects): void;
}

/** Names are bytes in the client's encoding, kept one character a byte. */
const nameBytes = (name: string): Buffer => Buffer.from(`${name}\0`, 'latin1');

export const closeOf = (name: string): Buffer => message('C', 'S', nameBytes(name));
export const parseOf = (name: string, definition: Buffer): Buffer =>
  message('P', nameBytes(name), definition);

export function send(line: Line, bytes: Buffer, expectation: Expectation): void {
  line.outbox.add(bytes);
  line.expectations.expect(expectation);
}

export const describeOf = (name: string): Buffer => (name ? message('D', `S${name}\0`) : DESCRIBE_UNNAMED);

const DESCRIBE_UNNAMED = message('D', 'S\0');
const DESCRIBE_MISSING = describeOf(`${SERVER_NAME_PREFIX}refused`);
const UNPARSABLE_QUERY = message('Q', 'pgfan refused a query\0');

/** Has the server fail, so that the batch and the transaction do as well, and gives the client `error` for it. */
export function refuse(line: Line, error: SqlError, expectation: Expectation, routine?: string): void {
  const body = replies.error(error, 'ERROR').subarray(5, -1);
  const frame = message('E', body, routine ? `R${routine}\0\0` : '\0');
  const rewrite: Expectation['rewrite'] = (type, bytes, start, end) =>
    // Any other error, such as a FATAL one, is the server's own.
    type === FrameType.error && /\0C(?:26000|42601)\0/.test(bytes.toString('latin1', start, end))
      ? frame
      : undefined;
  send(line, expectation.kind === 'query' ? UNPARSABLE_QUERY : DESCRIBE_MISSING, { ...expectation, rewrite });
}

/** The server reads a literal when it parses, by the settings of that moment. */
export const hasLiterals = (definition: Buffer): boolean =>
  /'|\$\w*\$|null/i.test(definition.toString('latin1'));

export const dependsOnLexing = (definition: Buffer): boolean =>
  /[\\\x80-\xff]/.test(definition.toString('latin1', 0, definition.indexOf(0)));

/** The body of a Parse that gives the statement the parameter types that it had. */
export function typedDefinition({ definition, description }: Prepared): Buffer {
  if (!description) return definition;
  const sql = definition.subarray(0, definition.indexOf(0) + 1);
  return Buffer.concat([sql, Buffer.from(description.parameters, 'latin1')]);
}

/** Whether the backend has a statement with the types that its client was told, for the next message to use. */
export function isOnBackend(line: Line, prepared: Prepared, batchStart: number): boolean {
  if (prepared.serverName === '') return line.ownsUnnamed;
  const { statements } = line.residue;
  const there = statements.get(prepared.serverName);
  if (!there || !serves(there, prepared, batchStart)) return false;
  // Using it may make the server read its literals again.
  if (line.altersLiterals && hasLiterals(prepared.definition)) {
    there.reserved = true;
    there.madeFor = prepared.parsedAt;
  }
  if (statements.size >= MAX_PER_BACKEND / 2) {
    statements.delete(prepared.serverName);
    statements.set(prepared.serverName, there);
  }
  return true;
}

function serves(there: Preparation, prepared: Prepared, batchStart: number): boolean {
  const isOwn = there.madeFor === prepared.parsedAt;
  // If its Parse fails, the server skips the rest of this batch.
  if (!there.description) return isOwn && there.parsedAt > batchStart;
  if (!isOwn && (there.reserved || there.parsedAt < prepared.parsedAt)) return false;
  const { description } = prepared;
  return description?.parameters === there.description.parameters && keepsResult(prepared, there.description);
}

function keepsResult({ description, definition }: Prepared, now: Description): boolean {
  if (!description || description.hasResultOf(now)) return true;
  // Postgres does not hold these to their result, which is another statement's.
  return /^\s*(?:fetch|execute)\b/i.test(definition.toString('latin1'));
}

/**
 * Parses a statement again for the next message, or makes that message fail as it would in Postgres.
 * False means that the message must wait for the server's description, and then comes to `passRecheck`.
 */
export function prepareAgain(line: Line, prepared: Prepared): boolean {
  if (prepared.lexing !== line.lexingChangedAt && dependsOnLexing(prepared.definition)) {
    refuse(line, lexingChanged(), HIDDEN_STEP, STALE_STATEMENT_ROUTINE);
    return true;
  }
  const there = prepare(line, prepared, HIDDEN_STEP);
  if (!prepared.description?.returnsRows || !line.expectations.owesAnswers) return true;
  line.recheck = there;
  return false;
}

export function passRecheck(line: Line, prepared: Prepared, { description }: Preparation): void {
  line.recheck = undefined;
  if (description && !keepsResult(prepared, description))
    refuse(line, resultChanged(), HIDDEN_STEP, STALE_STATEMENT_ROUTINE);
}

/** Parses a statement afresh and learns its types. `expectation` is for the Parse. */
export function prepare(line: Line, prepared: Prepared, expectation: Expectation): Preparation {
  const { serverName } = prepared;
  const there = unparsed();
  there.parsedAt = tick();
  there.madeFor = prepared.parsedAt;
  if (serverName) {
    const { statements } = line.residue;
    there.reserved = line.altersLiterals && hasLiterals(prepared.definition);
    statements.delete(serverName);
    makeRoom(line);
    statements.set(serverName, there);
    // Closing what may not exist is no error, and makes the Parse right whatever the backend holds.
    send(line, closeOf(serverName), HIDDEN_STEP);
  }
  send(line, parseOf(serverName, typedDefinition(prepared)), expectation);
  learnTypes(
    line,
    prepared,
    (description) => {
      there.description = description;
      if (!description) there.parsedAt = 0;
      if (!serverName && description) line.ownsUnnamed = keepsResult(prepared, description);
    },
    expectation.silent,
  );
  return there;
}

/** Describes the statement whose Parse has just been sent. */
export function learnTypes(
  line: Line,
  prepared: Prepared,
  then?: (description: Description | undefined) => void,
  silent = false,
): void {
  const description = new Description();
  send(line, describeOf(prepared.serverName), {
    kind: 'step',
    hidden: true,
    silent,
    rewrite: (type, bytes, start, end) => void description.read(type, bytes, start, end),
    settled: (outcome) => {
      if (outcome === 'done') prepared.description ??= description;
      then?.(outcome === 'done' ? description : undefined);
    },
  });
}

/** A client that has no unnamed statement must not run the last client's. */
export function closeUnnamed(line: Line): void {
  const settled = (outcome: Outcome): void => void (line.ownsUnnamed ||= outcome === 'done');
  send(line, closeOf(''), { kind: 'step', hidden: true, settled });
}

function unparsed(): Preparation {
  return { parsedAt: 0, description: undefined, madeFor: 0, reserved: false };
}

function makeRoom(line: Line): void {
  const { statements } = line.residue;
  if (statements.size < MAX_PER_BACKEND) return;
  for (const name of [...statements.keys()].slice(0, statements.size - MAX_PER_BACKEND + 1)) {
    statements.delete(name);
    // One whose Close was skipped is still there, and must be closed another time.
    const settled = (outcome: Outcome): void => {
      if (outcome !== 'done' && !statements.has(name)) statements.set(name, unparsed());
    };
    send(line, closeOf(name), { kind: 'step', hidden: true, settled });
  }
}
