// The way to the backend that a client has now, and the messages that put the client's statements on it.
import type { SessionEffects } from '../../sql/session-state.js';
import { message } from '../../wire/replies.js';
import { HIDDEN_STEP, type Expectation, type Expectations, type Outcome } from './expectations.js';
import type { Outbox } from './outbox.js';
import type { Preparation, Residue } from './residue.js';
import { tick, type Prepared } from './statements.js';

const MAX_PER_BACKEND = 500;

export interface Line {
  readonly outbox: Outbox;
  readonly expectations: Expectations;
  readonly residue: Residue;
  /** The backend's unnamed statement, or its lack of one, is known to be this client's. */
  ownsUnnamed: boolean;
  /** Statements put on the backend under the client's own names, for SQL that names them. */
  lent: Set<string> | undefined;
  /** By name, the portals whose SQL names or drops statements. */
  watchedPortals: Map<string, SessionEffects> | undefined;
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

/** Makes sure that the backend has a named statement before the next message uses it. */
export function ensure(line: Line, prepared: Prepared, batchStart: number): void {
  const { statements } = line.residue;
  const there = statements.get(prepared.serverName);
  // One parsed before this client asked may be from before some DDL, and so have other columns.
  if (!there || there.parsedAt < prepared.parsedAt || !(there.confirmed || there.parsedAt > batchStart))
    return prepare(line, prepared);
  if (statements.size < MAX_PER_BACKEND / 2) return;
  statements.delete(prepared.serverName);
  statements.set(prepared.serverName, there);
}

/** Parses a named statement afresh. The answer is hidden, unless there is a `settledForClient`. */
export function prepare(
  line: Line,
  prepared: Prepared,
  settledForClient?: (happened: boolean) => void,
): void {
  const { statements } = line.residue;
  const { serverName } = prepared;
  statements.delete(serverName);
  makeRoom(line);
  const there: Preparation = { parsedAt: tick(), confirmed: false };
  statements.set(serverName, there);
  const settled = (outcome: Outcome): void => {
    there.confirmed = outcome === 'done';
    if (!there.confirmed) there.parsedAt = 0;
    settledForClient?.(there.confirmed);
  };
  // Closing what may not exist is no error, and makes the Parse right whatever the backend holds.
  send(line, closeOf(serverName), HIDDEN_STEP);
  send(line, parseOf(serverName, prepared.definition), { kind: 'step', hidden: !settledForClient, settled });
}

/** The same for the unnamed statement. A client that has none must not run the last client's. */
export function ensureUnnamed(line: Line, unnamed: Prepared | undefined): void {
  if (line.ownsUnnamed) return;
  const settled = (outcome: Outcome): void => void (line.ownsUnnamed ||= outcome === 'done');
  send(line, unnamed ? parseOf('', unnamed.definition) : closeOf(''), {
    kind: 'step',
    hidden: true,
    settled,
  });
}

function makeRoom(line: Line): void {
  const { statements } = line.residue;
  if (statements.size < MAX_PER_BACKEND) return;
  for (const name of [...statements.keys()].slice(0, statements.size - MAX_PER_BACKEND + 1)) {
    statements.delete(name);
    // One whose Close was skipped is still there, and must be closed another time.
    const settled = (outcome: Outcome): void => {
      if (outcome !== 'done' && !statements.has(name))
        statements.set(name, { parsedAt: 0, confirmed: false });
    };
    send(line, closeOf(name), { kind: 'step', hidden: true, settled });
  }
}
