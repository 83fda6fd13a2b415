// A client's messages on their way to a backend: passed on as bytes, but for the names of prepared statements.
import { serialize } from 'pg-protocol';
import { isStatelessBlock } from '../../gateway/targets/saved-settings.js';
import { backendEffectsOf } from '../../sql/backend-effects.js';
import {
  NO_EFFECTS,
  sessionEffectsOf,
  type SessionEffects,
  type StateKind,
} from '../../sql/session-state.js';
import { sessionSetsOf, settingChangesOf } from '../../sql/setting-changes.js';
import { HEADER_BYTES, int32At } from '../../wire/frames.js';
import { endOfString, FrontendType, OF_STATEMENT } from '../../wire/frontend-messages.js';
import {
  nextSequence,
  SERVER_NAME_PREFIX,
  type ClientStatement,
  type ClientStatements,
  type StatementEffects,
} from './client-statements.js';
import { SHOWN_BYTES, startOfText } from './input-queue.js';
import {
  closeMessage,
  describeMessage,
  parseMessage,
  SCRATCH,
  type LeasedBackend,
} from './leased-backend.js';
import {
  COPY_END,
  EXECUTE,
  HIDDEN_STEP,
  HIDDEN_SYNC,
  QUERY,
  SILENT_STEP,
  STEP,
  SYNC,
  type PendingResponse,
  type ResponseStatus,
} from './pending-responses.js';
import {
  closeUnnamed,
  dependsOnLexing,
  finishRecheck,
  hasLiterals,
  isOnBackend,
  learnTypes,
  prepare,
  prepareAgain,
  typedDefinition,
} from './prepare.js';
import { lostDefaultError, nullSetConfigError, sendExecuteWithReset, sendQueryWithResets } from './resets.js';
import type { SettingsFollower } from './settings-follower.js';

const EMPTY_DEFINITION = Buffer.alloc(3);

/** Literals that stand for the moment of the Parse. */
const CURRENT_TIME_LITERAL = /'\s*(?:now|today|tomorrow|yesterday)\b/i;

export interface ForwarderHost {
  readonly standardStrings: boolean;
  pin(reason: StateKind): void;
}

/**
 * What becomes of a client's message. With a response or `unanswered`, it goes on unchanged.
 * `sent` means that it has gone in another form, and `wait` that it cannot go yet.
 */
type ForwardAction = PendingResponse | 'unanswered' | 'sent' | 'wait';

export class Forwarder {
  /** The names of statements that were taken with no backend to parse them. */
  private readonly unchecked = new Set<string>();
  /** The latest statement's text as Latin-1, or its definition. It is decoded only when someone asks. */
  private sql: string | Buffer | undefined;

  constructor(
    private readonly statements: ClientStatements,
    private readonly follower: SettingsFollower,
    private readonly host: ForwarderHost,
  ) {}

  get latestSql(): string | undefined {
    const { sql } = this;
    return sql === undefined
      ? undefined
      : startOfText(typeof sql === 'string' ? Buffer.from(sql.slice(0, SHOWN_BYTES), 'latin1') : sql);
  }

  forgetSql(): void {
    this.sql = undefined;
  }

  /** On a new lease, gives unchecked statements their types before the client can change a setting or a table. */
  checkUnchecked(leased: LeasedBackend): void {
    if (this.unchecked.size === 0) return;
    for (const name of this.unchecked) {
      const prepared = this.statements.get(name);
      if (!prepared || prepared.effects.named.length > 0) continue;
      prepare(leased, prepared, SILENT_STEP);
      leased.send(serialize.sync(), HIDDEN_SYNC);
    }
    this.unchecked.clear();
    this.statements.batchStart = nextSequence();
  }

  /**
   * `bytes[start..end)` is a message's body, or the head of a Bind or CopyData, or with no type more of that body.
   * False means that it was not sent, because its meaning depends on responses that are still pending.
   */
  forward(
    leased: LeasedBackend,
    type: number | undefined,
    bytes: Buffer,
    start: number,
    end: number,
  ): boolean {
    leased.startMessage();
    if (type === undefined) {
      leased.toBackend.forward(bytes, start, end);
      return true;
    }
    if (leased.restoring > 0 && leased.pending.owesAnswers) return false;
    const action = this.translate(leased, type, bytes, start, end);
    if (action === 'wait') return false;
    if (action === 'sent') return true;
    leased.toBackend.forward(bytes, start - HEADER_BYTES, end);
    if (action !== 'unanswered') leased.pending.expect(action);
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

  private translate(
    leased: LeasedBackend,
    type: number,
    bytes: Buffer,
    start: number,
    end: number,
  ): ForwardAction {
    switch (type) {
      case FrontendType.query:
        return this.query(leased, bytes, start, end);
      case FrontendType.parse:
        return this.parse(leased, bytes, start, end);
      case FrontendType.bind:
        return this.bind(leased, bytes, start, end);
      case FrontendType.describe:
        return bytes[start] === OF_STATEMENT ? this.describe(leased, nameAt(bytes, start + 1, end)) : STEP;
      case FrontendType.close:
        return bytes[start] === OF_STATEMENT ? this.close(leased, nameAt(bytes, start + 1, end)) : STEP;
      case FrontendType.execute:
        return this.execute(leased, bytes, start, end);
      case FrontendType.sync:
        this.statements.batchStart = nextSequence();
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

  private effectsOf(bytes: Buffer, start: number, end: number): StatementEffects {
    const sql = bytes.toString('latin1', start, endOfString(bytes, start, end));
    this.sql = sql;
    if (isStatelessBlock(sql)) return NO_EFFECTS;
    const effects = sessionEffectsOf(sql, this.host);
    const settings = effects === NO_EFFECTS ? undefined : settingChangesOf(sql, this.host);
    const backend = backendEffectsOf(sql, this.host);
    const sets = effects.state && sessionSetsOf(sql, this.host);
    return (settings ?? sets ?? backend) ? { ...effects, settings, sets, backend } : effects;
  }

  private draft(
    leased: LeasedBackend | undefined,
    name: string,
    definition: Buffer,
    effects: StatementEffects,
  ): ClientStatement {
    const lexing = leased?.lexingChangedAt ?? 0;
    // No other backend would lex the statement's text as this one does.
    if (lexing > 0 && name !== '' && dependsOnLexing(definition)) this.host.pin('set');
    const isOwn =
      name !== '' &&
      ((leased?.altersLiterals === true && hasLiterals(definition)) ||
        CURRENT_TIME_LITERAL.test(definition.toString('latin1')));
    const { followed } = this.follower;
    const readUnder = leased?.altersLiterals ? undefined : followed.ofLiterals;
    return this.statements.draft(name, definition, effects, { followed, shared: !isOwn, lexing, readUnder });
  }

  /** Takes note of SQL that is about to run. `sql` ends with a NUL, and `bindTail` is its Bind after the two names. */
  private willRun(leased: LeasedBackend, effects: StatementEffects, sql: Buffer, bindTail?: Buffer): void {
    const reason = this.follower.note(leased, effects, sql, bindTail);
    if (reason) this.host.pin(reason);
    if (effects.backend) leased.willRun(effects.backend);
  }

  private query(leased: LeasedBackend, bytes: Buffer, start: number, end: number): ForwardAction {
    const effects = this.effectsOf(bytes, start, end);
    const { settings } = effects;
    let refusal = settings && lostDefaultError(leased, settings.nestedResets);
    if (effects !== NO_EFFECTS && leased.sessionState.mayLoseDefaults)
      refusal ??= nullSetConfigError(leased, bytes.subarray(start, end), this.host);
    if (refusal) {
      leased.refuse(refusal, { kind: 'query', settled: this.changeUnnamed(leased, undefined) });
      return 'sent';
    }
    const { pending } = leased;
    if (effects.named.length > 0) {
      if (pending.owesAnswers) return 'wait';
      // Without a Sync, an error in these Parses would make the server skip the query unanswered.
      const inBatch = pending.unsynced;
      this.prepareNamedInSql(leased, effects, inBatch ? HIDDEN_STEP : SILENT_STEP);
      if (pending.unsynced && !inBatch) leased.send(serialize.sync(), HIDDEN_SYNC);
    }
    if (effects !== NO_EFFECTS || this.follower.sentOnlySets)
      this.willRun(leased, effects, bytes.subarray(start, end));
    leased.keepSql(this.sql!, this.host);
    // A simple query destroys the unnamed statement.
    const settled = this.statements.hasUnnamed ? this.changeUnnamed(leased, undefined) : undefined;
    const plain: PendingResponse = settled ? { kind: 'query', settled } : QUERY;
    const response = dropsStatements(effects) ? this.dropping('query', effects, settled) : plain;
    if (!settings) return response;
    noteSettings(leased, effects);
    return sendQueryWithResets(leased, bytes.subarray(start, end), settings, response) ? 'sent' : response;
  }

  private parse(leased: LeasedBackend, bytes: Buffer, start: number, end: number): ForwardAction {
    const { statements } = this;
    const name = nameAt(bytes, start, end);
    const sqlAt = start + name.length + 1;
    const effects = this.effectsOf(bytes, sqlAt, end);
    const definition = bytes.subarray(sqlAt, end);
    // The server describes an EXECUTE by the statement that it names, so that must be there already.
    const needsNamed = runsStatements(effects);
    if (
      leased.pending.owesAnswers &&
      (needsNamed || statements.isCongested || (name && statements.isInDoubt(name)))
    )
      return 'wait';
    if (needsNamed) this.prepareNamedInSql(leased, effects, HIDDEN_STEP);
    if (name === '') {
      const prepared = this.draft(leased, '', definition, effects);
      leased.toBackend.forward(bytes, start - HEADER_BYTES, end);
      leased.pending.expect({ kind: 'step', settled: this.changeUnnamed(leased, prepared) });
      learnTypes(leased, prepared);
    } else if (statements.get(name)) {
      // The server is the one to refuse, so that the transaction fails as it would.
      parseScratch(leased, EMPTY_DEFINITION);
      leased.send(parseMessage(SCRATCH, definition), STEP);
    } else {
      const prepared = this.draft(leased, name, Buffer.from(definition), effects);
      const settle = statements.propose(name, prepared);
      prepare(leased, prepared, { kind: 'step', settled: (status) => settle(status === 'done') });
    }
    return 'sent';
  }

  private bind(leased: LeasedBackend, bytes: Buffer, start: number, end: number): ForwardAction {
    const portal = nameAt(bytes, start, end);
    const nameStart = start + portal.length + 1;
    const name = nameAt(bytes, nameStart, end);
    const prepared = this.statements.get(name);
    this.sql = prepared?.definition;
    if (!this.ensurePrepared(leased, name, prepared)) return 'wait';
    const effects = prepared?.effects;
    if (prepared && effects !== NO_EFFECTS && leased.sessionState.mayLoseDefaults) {
      const bindTail = bytes.subarray(nameStart + name.length + 1, end);
      const refusal = nullSetConfigError(leased, prepared.definition, this.host, bindTail);
      if (refusal) {
        // The Bind still goes, since more of it may follow, and the server skips it.
        leased.refuse(refusal, HIDDEN_STEP);
        return STEP;
      }
    }
    if (prepared && (effects !== NO_EFFECTS || this.follower.sentOnlySets))
      this.willRun(
        leased,
        prepared.effects,
        prepared.definition,
        bytes.subarray(nameStart + name.length + 1, end),
      );
    if (prepared) leased.keepSql(prepared.definition, this.host);
    if (effects && (effects.settings || dropsStatements(effects)))
      (leased.watchedPortals ??= new Map()).set(portal, effects);
    else leased.watchedPortals?.delete(portal);
    if (!prepared?.serverName) return STEP;

    const { serverName } = prepared;
    const head = Buffer.allocUnsafe(HEADER_BYTES + nameStart - start + serverName.length);
    bytes.copy(head, 0, start - HEADER_BYTES, nameStart);
    head.write(serverName, head.length - serverName.length, 'latin1');
    head.writeInt32BE((int32At(bytes, start - 4) + serverName.length - name.length) | 0, 1);
    leased.send(head, STEP);
    leased.toBackend.forward(bytes, nameStart + name.length, end);
    return 'sent';
  }

  private describe(leased: LeasedBackend, name: string): ForwardAction {
    const prepared = this.statements.get(name);
    if (leased.pending.owesAnswers && this.isInDoubt(name, prepared)) return 'wait';
    const description = prepared?.description;
    if (description && !description.returnsRows) {
      // Postgres does not look at such a statement's text again, which may no longer parse.
      parseScratch(leased, Buffer.from(`\0${description.parameters}`, 'latin1'));
      leased.send(describeMessage(SCRATCH), STEP);
      leased.send(closeMessage(SCRATCH), HIDDEN_STEP);
      return 'sent';
    }
    if (!this.ensurePrepared(leased, name, prepared)) return 'wait';
    if (!prepared?.serverName) return STEP;
    leased.send(describeMessage(prepared.serverName), STEP);
    return 'sent';
  }

  private execute(leased: LeasedBackend, bytes: Buffer, start: number, end: number): ForwardAction {
    const effects = leased.watchedPortals?.get(nameAt(bytes, start, end));
    if (!effects) return EXECUTE;
    if (effects.named.length > 0 && leased.pending.owesAnswers) return 'wait';
    const refusal = effects.settings && lostDefaultError(leased, effects.settings.nestedResets);
    if (refusal) {
      leased.refuse(refusal, STEP);
      return 'sent';
    }
    this.prepareNamedInSql(leased, effects, HIDDEN_STEP);
    noteSettings(leased, effects);
    const response = dropsStatements(effects) ? this.dropping('execute', effects, undefined) : EXECUTE;
    const reset = effects.settings?.resets[0];
    return reset && sendExecuteWithReset(leased, bytes.subarray(start, end), reset, response)
      ? 'sent'
      : response;
  }

  /** A Close goes on under the client's name, and so closes nothing that other clients use. */
  private close(leased: LeasedBackend, name: string): ForwardAction {
    if (name === '') return { kind: 'step', settled: this.changeUnnamed(leased, undefined) };
    if (name.startsWith(SERVER_NAME_PREFIX)) this.host.pin('prepare');
    const settle = this.statements.propose(name, undefined);
    return { kind: 'step', settled: (status) => settle(status === 'done') };
  }

  /** Returns false if the message must wait. An unknown name is left for the server to find or refuse. */
  private ensurePrepared(
    leased: LeasedBackend,
    name: string,
    prepared: ClientStatement | undefined,
  ): boolean {
    const { statements } = this;
    if (leased.pending.owesAnswers && this.isInDoubt(name, prepared)) return false;
    if (!prepared) {
      if (name === '' && !leased.ownsUnnamed && !statements.isChanging('')) closeUnnamed(leased);
      return true;
    }
    if (leased.recheck) {
      finishRecheck(leased, prepared, leased.recheck);
      return true;
    }
    const isPrepared =
      (name === '' && statements.isChanging('')) || isOnBackend(leased, prepared, statements.batchStart);
    // The statement's types may be among the pending responses.
    if (!isPrepared && !prepared.description && leased.pending.owesAnswers) return false;
    if (runsStatements(prepared.effects)) this.prepareNamedInSql(leased, prepared.effects, HIDDEN_STEP);
    return isPrepared || prepareAgain(leased, prepared);
  }

  private isInDoubt(name: string, prepared: ClientStatement | undefined): boolean {
    return (prepared !== undefined && runsStatements(prepared.effects)) || this.statements.isInDoubt(name);
  }

  private changeUnnamed(
    leased: LeasedBackend,
    prepared: ClientStatement | undefined,
  ): (status: ResponseStatus) => void {
    const settle = this.statements.propose('', prepared);
    return (status) => {
      // The server drops the old unnamed statement before the new one can fail.
      if (status === 'failed') this.statements.set('', undefined);
      leased.ownsUnnamed ||= status !== 'skipped';
      settle(status === 'done');
    };
  }

  private dropping(
    kind: 'query' | 'execute',
    { named }: SessionEffects,
    also: PendingResponse['settled'],
  ): PendingResponse {
    this.statements.unansweredDrops++;
    const settled = (status: ResponseStatus): void => {
      this.statements.unansweredDrops--;
      also?.(status);
    };
    return { kind, settled, drops: named.filter(({ runs }) => !runs).map(({ name }) => name) };
  }

  /** Prepares the statements that SQL names in EXECUTE or DEALLOCATE, under the client's own names. */
  private prepareNamedInSql(
    leased: LeasedBackend,
    { named }: SessionEffects,
    response: PendingResponse,
  ): void {
    const running = new Set(named.filter(({ runs }) => runs).map(({ name }) => name));
    for (const name of new Set(named.map(({ name }) => name))) {
      if (name.startsWith(SERVER_NAME_PREFIX)) this.host.pin('prepare');
      const prepared = name === '' ? undefined : this.statements.get(name);
      if (!prepared) continue;
      if (prepared.effects.state && running.has(name)) this.host.pin(prepared.effects.state);
      (leased.namedInSql ??= new Set()).add(name);
      leased.send(closeMessage(name), HIDDEN_STEP);
      // A statement that is about to be dropped needs no text, and its own may no longer parse.
      leased.send(
        parseMessage(name, running.has(name) ? typedDefinition(prepared) : EMPTY_DEFINITION),
        response,
      );
    }
  }
}

function parseScratch(leased: LeasedBackend, definition: Buffer): void {
  leased.send(closeMessage(SCRATCH), HIDDEN_STEP);
  leased.send(parseMessage(SCRATCH, definition), HIDDEN_STEP);
}

function noteSettings(leased: LeasedBackend, { settings }: StatementEffects): void {
  if (settings?.altersLiterals) leased.altersLiterals = true;
  if (settings?.altersLexing) leased.lexingChangedAt = nextSequence();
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
