// A client's messages on their way to a backend: passed on as bytes, but for the names of prepared statements.
import { serialize } from 'pg-protocol';
import { backendEffectsOf } from '../../sql/backend-effects.js';
import {
  NO_EFFECTS,
  sessionEffectsOf,
  type SessionEffects,
  type StateKind,
} from '../../sql/session-state.js';
import { settingChangesOf } from '../../sql/setting-changes.js';
import { HEADER_BYTES, int32At } from '../../wire/frames.js';
import { endOfString, OF_STATEMENT, FrontendType } from '../../wire/frontend-messages.js';
import { sendExecuteWithReset, sendQueryWithResets, unrestorable, unrestorableCall } from './defaults.js';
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
import {
  closeOf,
  closeUnnamed,
  dependsOnLexing,
  describeOf,
  hasLiterals,
  isOnBackend,
  learnTypes,
  parseOf,
  passRecheck,
  prepare,
  prepareAgain,
  refuse,
  SCRATCH,
  send,
  typedDefinition,
  type Line,
} from './line.js';
import { SERVER_NAME_PREFIX, Statements, tick, type Effects, type Prepared } from './statements.js';

const EMPTY_DEFINITION = Buffer.alloc(3);

/** Literals that stand for the moment of the Parse. */
const MOMENT = /'\s*(?:now|today|tomorrow|yesterday)\b/i;

export interface ForwarderHost {
  readonly standardStrings: boolean;
  pin(reason: StateKind): void;
}

/** What to expect of a message that goes on as it is; or that it has gone in another form; or that it cannot yet. */
type Verdict = Expectation | 'unanswered' | 'sent' | 'wait';

export class Forwarder {
  private readonly statements: Statements;
  /** The names of statements that were taken with no backend to parse them. */
  private readonly unchecked = new Set<string>();

  constructor(
    signature: string,
    private readonly host: ForwarderHost,
  ) {
    this.statements = new Statements(signature);
  }

  /** The `parsedAt` of the client's unnamed statement. */
  get unnamed(): number | undefined {
    return this.statements.get('')?.parsedAt;
  }

  /** On a new line, gives unchecked statements their types, before the client can change a setting or a table. */
  checkUnchecked(line: Line): void {
    if (this.unchecked.size === 0) return;
    for (const name of this.unchecked) {
      const prepared = this.statements.get(name);
      if (!prepared || prepared.effects.named.length > 0) continue;
      prepare(line, prepared, SILENT_STEP);
      send(line, serialize.sync(), HIDDEN_SYNC);
    }
    this.unchecked.clear();
    this.statements.batchStart = tick();
  }

  /**
   * `bytes[start..end)` is the body, or the head of a Bind or CopyData whose rest follows.
   * False means that it was not sent, because its meaning depends on answers that the backend still owes.
   */
  forward(line: Line, type: number, bytes: Buffer, start: number, end: number): boolean {
    if (line.restoring > 0 && line.expectations.owesAnswers) return false;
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
    if (type === FrontendType.close) {
      if (bytes[start] !== OF_STATEMENT) return;
      const closed = nameAt(bytes, start + 1, end);
      this.unchecked.delete(closed);
      return statements.set(closed, undefined);
    }
    const name = nameAt(bytes, start, end);
    const sqlAt = start + name.length + 1;
    const definition = Buffer.from(bytes.subarray(sqlAt, end));
    statements.set(name, this.draft(undefined, name, definition, this.effectsOf(bytes, sqlAt, end)));
    this.unchecked.add(name);
  }

  /** The name in a Parse, if a statement has it already. */
  takenName(bytes: Buffer, start: number, end: number): string | undefined {
    const name = nameAt(bytes, start, end);
    return name !== '' && this.statements.get(name) ? name : undefined;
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
      case FrontendType.query:
        return this.query(line, bytes, start, end);
      case FrontendType.parse:
        return this.parse(line, bytes, start, end);
      case FrontendType.bind:
        return this.bind(line, bytes, start, end);
      case FrontendType.describe:
        return bytes[start] === OF_STATEMENT ? this.describe(line, nameAt(bytes, start + 1, end)) : STEP;
      case FrontendType.close:
        return bytes[start] === OF_STATEMENT ? this.close(line, nameAt(bytes, start + 1, end)) : STEP;
      case FrontendType.execute:
        return this.execute(line, bytes, start, end);
      case FrontendType.sync:
        this.statements.batchStart = tick();
        return SYNC;
      case FrontendType.functionCall:
        this.host.pin('unsure');
        return QUERY;
      case FrontendType.copyDone:
      case FrontendType.copyFail:
        return COPY_END;
      default:
        return 'unanswered';
    }
  }

  private effectsOf(bytes: Buffer, start: number, end: number): Effects {
    const sql = bytes.toString('latin1', start, endOfString(bytes, start, end));
    const effects = sessionEffectsOf(sql, this.host);
    const settings = effects === NO_EFFECTS ? undefined : settingChangesOf(sql, this.host);
    const backend = backendEffectsOf(sql, this.host);
    return (settings ?? backend) ? { ...effects, settings, backend } : effects;
  }

  private draft(line: Line | undefined, name: string, definition: Buffer, effects: Effects): Prepared {
    const lexing = line?.lexingChangedAt ?? 0;
    // No other backend would read its text as this one does.
    if (lexing > 0 && name !== '' && dependsOnLexing(definition)) this.host.pin('set');
    const isOwn =
      name !== '' &&
      ((line?.altersLiterals === true && hasLiterals(definition)) ||
        MOMENT.test(definition.toString('latin1')));
    return this.statements.draft(name, definition, effects, !isOwn, lexing);
  }

  private query(line: Line, bytes: Buffer, start: number, end: number): Verdict {
    const effects = this.effectsOf(bytes, start, end);
    const { settings } = effects;
    let refusal = settings && unrestorable(line, settings.nestedResets);
    if (effects !== NO_EFFECTS && line.residue.mayLoseDefaults)
      refusal ??= unrestorableCall(line, bytes.subarray(start, end), this.host);
    if (refusal) {
      refuse(line, refusal, { kind: 'query', settled: this.changeUnnamed(line, undefined) });
      return 'sent';
    }
    const { expectations } = line;
    if (effects.named.length > 0) {
      if (expectations.owesAnswers) return 'wait';
      // Without a Sync, an error in what is lent would make the server skip the query unanswered.
      const inBatch = expectations.unsynced;
      this.lend(line, effects, inBatch ? HIDDEN_STEP : SILENT_STEP);
      if (expectations.unsynced && !inBatch) send(line, serialize.sync(), HIDDEN_SYNC);
    }
    if (effects.state) this.host.pin(effects.state);
    if (effects.backend) line.willRun(effects.backend);
    // A simple query destroys the unnamed statement.
    const settled = this.statements.hasUnnamed ? this.changeUnnamed(line, undefined) : undefined;
    const plain: Expectation = settled ? { kind: 'query', settled } : QUERY;
    const expectation = dropsStatements(effects) ? this.dropping('query', effects, settled) : plain;
    if (!settings) return expectation;
    noteSettings(line, effects);
    return sendQueryWithResets(line, bytes.subarray(start, end), settings, expectation)
      ? 'sent'
      : expectation;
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
    if (name === '') {
      const prepared = this.draft(line, '', definition, effects);
      line.outbox.forward(bytes, start - HEADER_BYTES, end);
      line.expectations.expect({ kind: 'step', settled: this.changeUnnamed(line, prepared) });
      learnTypes(line, prepared);
    } else if (statements.get(name)) {
      // The server is the one to refuse, so that the transaction fails as it would.
      parseScratch(line, EMPTY_DEFINITION);
      send(line, parseOf(SCRATCH, definition), STEP);
    } else {
      const prepared = this.draft(line, name, Buffer.from(definition), effects);
      const settle = statements.propose(name, prepared);
      prepare(line, prepared, { kind: 'step', settled: (outcome) => settle(outcome === 'done') });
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
    if (prepared && effects !== NO_EFFECTS && line.residue.mayLoseDefaults) {
      const bindTail = bytes.subarray(nameStart + name.length + 1, end);
      const refusal = unrestorableCall(line, prepared.definition, this.host, bindTail);
      if (refusal) {
        // The Bind still goes, since more of it may follow, and the server skips it.
        refuse(line, refusal, HIDDEN_STEP);
        return STEP;
      }
    }
    if (effects?.state) this.host.pin(effects.state);
    if (effects?.backend) line.willRun(effects.backend);
    if (effects && (effects.settings || dropsStatements(effects)))
      (line.watchedPortals ??= new Map()).set(portal, effects);
    else line.watchedPortals?.delete(portal);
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
    if (line.expectations.owesAnswers && this.isInDoubt(name, prepared)) return 'wait';
    const description = prepared?.description;
    if (description && !description.returnsRows) {
      // Postgres does not look at such a statement's text again, which may no longer parse.
      parseScratch(line, Buffer.from(`\0${description.parameters}`, 'latin1'));
      send(line, describeOf(SCRATCH), STEP);
      send(line, closeOf(SCRATCH), HIDDEN_STEP);
      return 'sent';
    }
    if (!this.putOnBackend(line, name, prepared)) return 'wait';
    if (!prepared?.serverName) return STEP;
    send(line, describeOf(prepared.serverName), STEP);
    return 'sent';
  }

  private execute(line: Line, bytes: Buffer, start: number, end: number): Verdict {
    const effects = line.watchedPortals?.get(nameAt(bytes, start, end));
    if (!effects) return EXECUTE;
    if (effects.named.length > 0 && line.expectations.owesAnswers) return 'wait';
    const refusal = effects.settings && unrestorable(line, effects.settings.nestedResets);
    if (refusal) {
      refuse(line, refusal, STEP);
      return 'sent';
    }
    this.lend(line, effects, HIDDEN_STEP);
    noteSettings(line, effects);
    const expectation = dropsStatements(effects) ? this.dropping('execute', effects, undefined) : EXECUTE;
    const reset = effects.settings?.resets[0];
    return reset && sendExecuteWithReset(line, bytes.subarray(start, end), reset, expectation)
      ? 'sent'
      : expectation;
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
    if (line.expectations.owesAnswers && this.isInDoubt(name, prepared)) return false;
    if (!prepared) {
      if (name === '' && !line.ownsUnnamed && !statements.isChanging('')) closeUnnamed(line);
      return true;
    }
    if (line.recheck) {
      passRecheck(line, prepared, line.recheck);
      return true;
    }
    const isThere =
      (name === '' && statements.isChanging('')) || isOnBackend(line, prepared, statements.batchStart);
    // Its types may be among the answers.
    if (!isThere && !prepared.description && line.expectations.owesAnswers) return false;
    if (runsStatements(prepared.effects)) this.lend(line, prepared.effects, HIDDEN_STEP);
    return isThere || prepareAgain(line, prepared);
  }

  private isInDoubt(name: string, prepared: Prepared | undefined): boolean {
    return (prepared !== undefined && runsStatements(prepared.effects)) || this.statements.isInDoubt(name);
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
      send(
        line,
        parseOf(name, running.has(name) ? typedDefinition(prepared) : EMPTY_DEFINITION),
        expectation,
      );
    }
  }
}

function parseScratch(line: Line, definition: Buffer): void {
  send(line, closeOf(SCRATCH), HIDDEN_STEP);
  send(line, parseOf(SCRATCH, definition), HIDDEN_STEP);
}

function noteSettings(line: Line, { settings }: Effects): void {
  if (settings?.altersLiterals) line.altersLiterals = true;
  if (settings?.altersLexing) line.lexingChangedAt = tick();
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
