// A client's prepared statements, which are prepared again on whichever backend it gets next.
import { createHash } from 'node:crypto';
import { SqlError, SqlState } from '../../errors.js';
import type { SessionEffects } from '../../sql/session-state.js';
import { message } from '../../wire/replies.js';
import { HIDDEN_STEP, type Expectation, type Expectations } from './expectations.js';
import type { Outbox } from './outbox.js';
import type { Preparation, Residue } from './residue.js';

export const SERVER_NAME_PREFIX = 'pgfan_';

const MAX_PER_BACKEND = 500;
const MAX_BYTES_PER_CLIENT = 64 * 1024 * 1024;
const RECORD_BYTES = 512;

const EMPTY_DEFINITION = Buffer.alloc(3);

/** Orders Parses, so that no client is given a statement planned before it asked, and so before some DDL. */
let clock = 0;

export interface Prepared {
  /** The body of its Parse after the name: the SQL and the parameters' types. */
  definition: Buffer;
  effects: SessionEffects;
  /** The same for every client with the same definition and settings. Empty for the unnamed statement. */
  serverName: string;
  parsedAt: number;
  confirmed: boolean;
}

/** The way to the backend that the client has now. */
export interface Line {
  outbox: Outbox;
  expectations: Expectations;
  residue: Residue;
  /** The backend's unnamed statement is this client's. */
  ownsUnnamed: boolean;
  /** When the batch that is being sent began. A Parse from an earlier one may yet turn out to have been skipped. */
  batchStart: number;
}

/** Names are bytes in the client's encoding, kept one character a byte. */
const nameBytes = (name: string): Buffer => Buffer.from(`${name}\0`, 'latin1');
const closeOf = (name: string): Buffer => message('C', 'S', nameBytes(name));

export function now(): number {
  return clock;
}

export class Statements {
  private readonly byName = new Map<string, Prepared>();
  private bytes = 0;

  /** `signature` is that of the client's settings, on which the meaning of its SQL depends. */
  constructor(private readonly signature: string) {}

  get(name: string): Prepared | undefined {
    return this.byName.get(name);
  }

  /** Records a statement without sending it. `definition` must be the caller's to give away. */
  define(name: string, definition: Buffer, effects: SessionEffects): Prepared {
    const digest = name && createHash('sha256').update(this.signature).update(definition).digest('hex');
    const prepared = {
      definition,
      effects,
      serverName: name && SERVER_NAME_PREFIX + digest.slice(0, 32),
      parsedAt: ++clock,
      confirmed: false,
    };
    this.forget(name);
    this.remember(name, prepared);
    if (this.bytes > MAX_BYTES_PER_CLIENT) {
      throw new SqlError(
        SqlState.overLimit,
        `this client's prepared statements are over ${MAX_BYTES_PER_CLIENT} bytes; close some`,
      );
    }
    return prepared;
  }

  forget(name: string): Prepared | undefined {
    const prepared = this.byName.get(name);
    if (!prepared) return undefined;
    this.bytes -= prepared.definition.length + name.length + RECORD_BYTES;
    this.byName.delete(name);
    return prepared;
  }

  /** After DEALLOCATE ALL. Statements whose Parse is still on its way come after it. */
  forgetConfirmed(): void {
    for (const [name, { confirmed }] of this.byName) if (confirmed && name !== '') this.forget(name);
  }

  /** The client's Parse of a named statement. The server checks it, and refuses a name that is taken. */
  parse(line: Line, name: string, definition: Buffer, effects: SessionEffects): void {
    const taken = this.byName.get(name);
    if (taken) {
      this.ensure(line, taken);
      return send(line, message('P', nameBytes(taken.serverName), definition), { kind: 'step' });
    }
    const prepared = this.define(name, Buffer.from(definition), effects);
    this.prepare(line, prepared, false, this.confirmer(name, prepared));
  }

  /** What the answer to the client's own Parse settles. */
  confirmer(name: string, prepared: Prepared): (succeeded: boolean) => void {
    return (succeeded) => {
      prepared.confirmed = succeeded;
      if (!succeeded && this.byName.get(name) === prepared) this.forget(name);
    };
  }

  /** What the answer to the client's Close settles: one that was skipped closed nothing. */
  close(name: string): Expectation {
    const prepared = this.forget(name);
    const settled = (succeeded: boolean): void => {
      if (!succeeded && prepared?.confirmed && !this.byName.has(name)) this.remember(name, prepared);
    };
    return { kind: 'step', settled };
  }

  /** Makes sure that the backend has the statement before the next message uses it. */
  ensure(line: Line, prepared: Prepared): void {
    const { statements } = line.residue;
    const there = statements.get(prepared.serverName);
    if (
      !there ||
      there.parsedAt < prepared.parsedAt ||
      !(there.confirmed || there.parsedAt > line.batchStart)
    ) {
      return this.prepare(line, prepared, true);
    }
    if (statements.size < MAX_PER_BACKEND / 2) return;
    statements.delete(prepared.serverName);
    statements.set(prepared.serverName, there);
  }

  /** The same for the unnamed statement. A client that has none must not run the last client's. */
  ensureUnnamed(line: Line): void {
    if (line.ownsUnnamed) return;
    const unnamed = this.byName.get('');
    line.ownsUnnamed = true;
    const settled = (succeeded: boolean): void => void (line.ownsUnnamed &&= succeeded);
    send(line, unnamed ? message('P', nameBytes(''), unnamed.definition) : closeOf(''), {
      kind: 'step',
      hidden: true,
      settled,
    });
  }

  /** For SQL that names it: prepares it under the client's own name, and leaves it to that backend from then on. */
  handOver(line: Line, name: string, runs: boolean): void {
    const prepared = name === '' ? undefined : this.forget(name);
    // What is about to be dropped needs no text, and its own may no longer parse.
    if (prepared)
      send(line, message('P', nameBytes(name), runs ? prepared.definition : EMPTY_DEFINITION), HIDDEN_STEP);
  }

  private remember(name: string, prepared: Prepared): void {
    this.byName.set(name, prepared);
    this.bytes += prepared.definition.length + name.length + RECORD_BYTES;
  }

  private prepare(
    line: Line,
    prepared: Prepared,
    hidden: boolean,
    also?: (succeeded: boolean) => void,
  ): void {
    const { statements } = line.residue;
    const { serverName } = prepared;
    statements.delete(serverName);
    if (statements.size >= MAX_PER_BACKEND) {
      const oldest = statements.keys().next().value!;
      statements.delete(oldest);
      send(line, closeOf(oldest), HIDDEN_STEP);
    }
    const there: Preparation = { parsedAt: ++clock, confirmed: false };
    statements.set(serverName, there);
    const settled = (succeeded: boolean): void => {
      there.confirmed = succeeded;
      if (!succeeded && statements.get(serverName) === there) statements.delete(serverName);
      also?.(succeeded);
    };
    // Closing what may not exist is no error, and makes the Parse right whatever the backend holds.
    send(line, closeOf(serverName), HIDDEN_STEP);
    send(line, message('P', nameBytes(serverName), prepared.definition), { kind: 'step', hidden, settled });
  }
}

export function send(line: Line, bytes: Buffer, expectation: Expectation): void {
  line.outbox.add(bytes);
  line.expectations.expect(expectation);
}
