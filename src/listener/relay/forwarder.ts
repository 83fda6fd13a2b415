// A client's messages on their way to a backend: passed on as bytes, but for the names of prepared statements.
import { serialize } from 'pg-protocol';
import { sessionEffectsOf, type SessionEffects, type StateKind } from '../../sql/session-state.js';
import { HEADER_BYTES, int32At } from '../../wire/frames.js';
import { message } from '../../wire/replies.js';
import { endOfString, OF_STATEMENT, Request } from '../../wire/requests.js';
import {
  COPY_END,
  EXECUTE,
  HIDDEN_STEP,
  HIDDEN_SYNC,
  QUERY,
  SILENT_STEP,
  STEP,
  SYNC,
  type Expectation,
  type Outcome,
} from './expectations.js';
import { closeOf, ensure, ensureUnnamed, parseOf, prepare, send, type Line } from './line.js';
import { SERVER_NAME_PREFIX, Statements, tick, type Prepared } from './statements.js';

const EMPTY_DEFINITION = Buffer.alloc(3);

export interface ForwarderHost {
  readonly standardStrings: boolean;
  pin(reason: StateKind): void;
}

/** What to expect of a message that goes on as it is; or that it has gone in another form; or that it cannot yet. */
type Verdict = Expectation | 'unanswered' | 'sent' | 'wait';

export class Forwarder {
  private readonly statements: Statements;

  constructor(
    signature: string,
    private readonly host: ForwarderHost,
  ) {
    this.statements = new Statements(signature);
  }

  /**
   * `bytes[start..end)` is the body, or the head of a Bind or CopyData whose rest follows.
   * False means that it was not sent, because its meaning depends on answers that the backend still owes.
   */
  forward(line: Line, type: number, bytes: Buffer, start: number, end: number): boolean {
    const verdict = this.judge(line, type, bytes, start, end);
    if (verdict === 'wait') return false;
    if (verdict === 'sent') return true;
    line.outbox.forward(bytes, start - HEADER_BYTES, end);
    if (verdict !== 'unanswered') line.expectations.expect(verdict);
    return true;
  }

  /** Takes a Parse or a Close with no backend to check it. Any error comes when the statement is first used. */
  takeUnchecked(type: number, bytes: Buffer, start: number, end: number): void {
    const { statements } = this;
    if (type === Request.close) {
      if (bytes[start] === OF_STATEMENT) statements.set(nameAt(bytes, start + 1, end), undefined);
      return;
    }
    const name = nameAt(bytes, start, end);
    const sqlAt = start + name.length + 1;
    const definition = Buffer.from(bytes.subarray(sqlAt, end));
    statements.set(name, statements.draft(name, definition, this.effectsOf(bytes, sqlAt, end)));
  }

  /** The server has run a DEALLOCATE of `name`, or with none of everything. */
  dropped(line: Line, name: string | undefined): void {
    if (name !== undefined) {
      line.lent?.delete(name);
      return this.statements.set(name, undefined);
    }
    line.lent = undefined;
    line.residue.statements.clear();
    this.statements.dropAllNamed();
  }

  private judge(line: Line, type: number, bytes: Buffer, start: number, end: number): Verdict {
    switch (type) {
      case Request.query:
        return this.query(line, this.effectsOf(bytes, start, end));
      case Request.parse:
        return this.parse(line, bytes, start, end);
      case Request.bind:
        return this.bind(line, bytes, start, end);
      case Request.describe:
        return bytes[start] === OF_STATEMENT ? this.describe(line, nameAt(bytes, start + 1, end)) : STEP;
      case Request.close:
        return bytes[start] === OF_STATEMENT ? this.close(line, nameAt(bytes, start + 1, end)) : STEP;
      case Request.execute:
        return this.execute(line, line.watchedPortals?.get(nameAt(bytes, start, end)));
      case Request.sync:
        this.statements.batchStart = tick();
        return SYNC;
      case Request.functionCall:
        this.host.pin('unsure');
        return QUERY;
      case Request.copyDone:
      case Request.copyFail:
        return COPY_END;
      default:
        return 'unanswered';
    }
  }

  private effectsOf(bytes: Buffer, start: number, end: number): SessionEffects {
    return sessionEffectsOf(bytes.toString('latin1', start, endOfString(bytes, start, end)), this.host);
  }

  private query(line: Line, effects: SessionEffects): Verdict {
    const { expectations } = line;
    if (effects.named.length > 0) {
      if (expectations.owesAnswers) return 'wait';
      // Without a Sync, an error in what is lent would make the server skip the query unanswered.
      const inBatch = expectations.unsynced;
      this.lend(line, effects, inBatch ? HIDDEN_STEP : SILENT_STEP);
      if (expectations.unsynced && !inBatch) send(line, serialize.sync(), HIDDEN_SYNC);
    }
    if (effects.state) this.host.pin(effects.state);
    // A simple query destroys the unnamed statement.
    const settled = this.statements.hasUnnamed ? this.changeUnnamed(line, undefined) : undefined;
    if (dropsStatements(effects)) return this.dropping('query', effects, settled);
    return settled ? { kind: 'query', settled } : QUERY;
  }

  private parse(line: Line, bytes: Buffer, start: number, end: number): Verdict {
    const { statements } = this;
    const name = nameAt(bytes, start, end);
    const sqlAt = start + name.length + 1;
    const effects = this.effectsOf(bytes, sqlAt, end);
    const definition = bytes.subarray(sqlAt, end);
    // The server describes an EXECUTE by the statement that it names, so that must be there already.
    const lends = runsStatements(effects);
    if (
      line.expectations.owesAnswers &&
      (lends || statements.isCongested || (name && statements.isInDoubt(name)))
    )
      return 'wait';
    if (lends) this.lend(line, effects, HIDDEN_STEP);
    if (name === '')
      return { kind: 'step', settled: this.changeUnnamed(line, statements.draft('', definition, effects)) };

    const taken = statements.get(name);
    if (taken) {
      // The server is the one to refuse, so that the transaction fails as it would.
      ensure(line, taken, statements.batchStart);
      send(line, parseOf(taken.serverName, definition), STEP);
    } else {
      const prepared = statements.draft(name, Buffer.from(definition), effects);
      prepare(line, prepared, statements.propose(name, prepared));
    }
    return 'sent';
  }

  private bind(line: Line, bytes: Buffer, start: number, end: number): Verdict {
    const portal = nameAt(bytes, start, end);
    const nameStart = start + portal.length + 1;
    const name = nameAt(bytes, nameStart, end);
    const prepared = this.statements.get(name);
    if (!this.putOnBackend(line, name, prepared)) return 'wait';
    const effects = prepared?.effects;
    if (effects?.state) this.host.pin(effects.state);
    if (effects && dropsStatements(effects)) (line.watchedPortals ??= new Map()).set(portal, effects);
    if (!prepared?.serverName) return STEP;

    const { serverName } = prepared;
    const head = Buffer.allocUnsafe(HEADER_BYTES + nameStart - start + serverName.length);
    bytes.copy(head, 0, start - HEADER_BYTES, nameStart);
    head.write(serverName, head.length - serverName.length, 'latin1');
    head.writeInt32BE((int32At(bytes, start - 4) + serverName.length - name.length) | 0, 1);
    send(line, head, STEP);
    line.outbox.forward(bytes, nameStart + name.length, end);
    return 'sent';
  }

  private describe(line: Line, name: string): Verdict {
    const prepared = this.statements.get(name);
    if (!this.putOnBackend(line, name, prepared)) return 'wait';
    if (!prepared?.serverName) return STEP;
    send(line, message('D', `S${prepared.serverName}\0`), STEP);
    return 'sent';
  }

  private execute(line: Line, effects: SessionEffects | undefined): Verdict {
    if (!effects) return EXECUTE;
    if (effects.named.length > 0 && line.expectations.owesAnswers) return 'wait';
    this.lend(line, effects, HIDDEN_STEP);
    return this.dropping('execute', effects, undefined);
  }

  /** It goes on under the client's name, which closes nothing that other clients use. */
  private close(line: Line, name: string): Verdict {
    if (name === '') return { kind: 'step', settled: this.changeUnnamed(line, undefined) };
    if (name.startsWith(SERVER_NAME_PREFIX)) this.host.pin('prepare');
    const settle = this.statements.propose(name, undefined);
    return { kind: 'step', settled: (outcome) => settle(outcome === 'done') };
  }

  /** False if that must wait. An unknown name is the server's to find or refuse. */
  private putOnBackend(line: Line, name: string, prepared: Prepared | undefined): boolean {
    const { statements } = this;
    const lends = prepared !== undefined && runsStatements(prepared.effects);
    if (line.expectations.owesAnswers && (lends || statements.isInDoubt(name))) return false;
    if (lends) this.lend(line, prepared.effects, HIDDEN_STEP);
    if (name !== '' && prepared) ensure(line, prepared, statements.batchStart);
    if (name === '' && !statements.isChanging('')) ensureUnnamed(line, prepared);
    return true;
  }

  private changeUnnamed(line: Line, prepared: Prepared | undefined): (outcome: Outcome) => void {
    const settle = this.statements.propose('', prepared);
    return (outcome) => {
      // The server drops the old one before it can fail.
      if (outcome === 'failed') this.statements.set('', undefined);
      line.ownsUnnamed ||= outcome !== 'skipped';
      settle(outcome === 'done');
    };
  }

  private dropping(
    kind: 'query' | 'execute',
    { named }: SessionEffects,
    also: Expectation['settled'],
  ): Expectation {
    this.statements.unansweredDrops++;
    const settled = (outcome: Outcome): void => {
      this.statements.unansweredDrops--;
      also?.(outcome);
    };
    return { kind, settled, drops: named.filter(({ runs }) => !runs).map(({ name }) => name) };
  }

  /** For SQL that names statements: prepares them under the client's own names. */
  private lend(line: Line, { named }: SessionEffects, expectation: Expectation): void {
    const running = new Set(named.filter(({ runs }) => runs).map(({ name }) => name));
    for (const name of new Set(named.map(({ name }) => name))) {
      if (name.startsWith(SERVER_NAME_PREFIX)) this.host.pin('prepare');
      const prepared = name === '' ? undefined : this.statements.get(name);
      if (!prepared) continue;
      if (prepared.effects.state && running.has(name)) this.host.pin(prepared.effects.state);
      (line.lent ??= new Set()).add(name);
      send(line, closeOf(name), HIDDEN_STEP);
      // What is about to be dropped needs no text, and its own may no longer parse.
      send(line, parseOf(name, running.has(name) ? prepared.definition : EMPTY_DEFINITION), expectation);
    }
  }
}

function dropsStatements({ named, deallocatesAll }: SessionEffects): boolean {
  return deallocatesAll || (named.length > 0 && named.some(({ runs }) => !runs));
}

function runsStatements({ named }: SessionEffects): boolean {
  return named.length > 0 && named.some(({ runs }) => runs);
}

function nameAt(bytes: Buffer, start: number, end: number): string {
  const nul = endOfString(bytes, start, end);
  return nul === start ? '' : bytes.toString('latin1', start, nul);
}
