// A client's messages on their way to a backend: passed on as bytes, but for the names of prepared statements.
import { serialize } from 'pg-protocol';
import { sessionEffectsOf, type SessionEffects, type StateKind } from '../../sql/session-state.js';
import { HEADER_BYTES, int32At } from '../../wire/frames.js';
import { describeFrameType } from '../../wire/messages.js';
import { message } from '../../wire/replies.js';
import { badRequest, endOfString, OF_STATEMENT, Request } from '../../wire/requests.js';
import { COPY_END, EXECUTE, HIDDEN_SYNC, QUERY, STEP, SYNC, type Expectation } from './expectations.js';
import { now, send, SERVER_NAME_PREFIX, Statements, type Line } from './statements.js';

export interface ForwarderHost {
  readonly standardStrings: boolean;
  pin(reason: StateKind): void;
}

export class Forwarder {
  readonly statements: Statements;

  constructor(
    signature: string,
    private readonly host: ForwarderHost,
  ) {
    this.statements = new Statements(signature);
  }

  /** `bytes[start..end)` is the body, or the head of a Bind or CopyData whose rest follows. */
  forward(line: Line, type: number, bytes: Buffer, start: number, end: number): void {
    let expectation: Expectation | undefined;
    switch (type) {
      case Request.query:
        this.beforeQuery(line, this.effectsOf(bytes, start, end));
        expectation = QUERY;
        break;
      case Request.parse:
        expectation = this.parse(line, bytes, start, end);
        if (!expectation) return;
        break;
      case Request.bind:
        if (this.bindRenamed(line, bytes, start, end)) return;
        expectation = STEP;
        break;
      case Request.describe:
        if (bytes[start] === OF_STATEMENT && this.describeRenamed(line, nameAt(bytes, start + 1, end)))
          return;
        expectation = STEP;
        break;
      case Request.close:
        expectation = bytes[start] === OF_STATEMENT ? this.close(nameAt(bytes, start + 1, end)) : STEP;
        break;
      case Request.execute:
        expectation = EXECUTE;
        break;
      case Request.sync:
        line.batchStart = now();
        expectation = SYNC;
        break;
      case Request.functionCall:
        this.host.pin('unsure');
        expectation = QUERY;
        break;
      case Request.copyDone:
      case Request.copyFail:
        expectation = COPY_END;
        break;
      case Request.copyData:
      case Request.flush:
        break;
      default:
        throw badRequest(`unknown message type ${describeFrameType(type)}`);
    }
    line.outbox.forward(bytes, start - HEADER_BYTES, end);
    if (expectation) line.expectations.expect(expectation);
  }

  /** Takes a Parse or a Close with no backend to check it. Any error comes when the statement is first used. */
  takeUnchecked(type: number, bytes: Buffer, start: number, end: number): void {
    if (type === Request.close) {
      if (bytes[start] === OF_STATEMENT) this.statements.forget(nameAt(bytes, start + 1, end));
      return;
    }
    const sqlAt = endOfString(bytes, start, end) + 1;
    const definition = Buffer.from(bytes.subarray(sqlAt, end));
    this.statements.define(
      nameAt(bytes, start, end),
      definition,
      this.effectsOf(bytes, sqlAt, end),
    ).confirmed = true;
  }

  private effectsOf(bytes: Buffer, start: number, end: number): SessionEffects {
    return sessionEffectsOf(bytes.toString('latin1', start, endOfString(bytes, start, end)), this.host);
  }

  private beforeQuery(line: Line, effects: SessionEffects): void {
    const wasUnsynced = line.expectations.unsynced;
    this.apply(line, effects);
    // Without a Sync, an error in what was handed over would make the server skip the query unanswered.
    if (line.expectations.unsynced && !wasUnsynced) send(line, serialize.sync(), HIDDEN_SYNC);
    // A simple query destroys the unnamed statement.
    this.statements.forget('');
    line.ownsUnnamed = true;
    line.batchStart = now();
  }

  private apply(line: Line, { state, named, deallocatesAll }: SessionEffects): void {
    if (state) this.host.pin(state);
    for (const { name, runs } of named) this.statements.handOver(line, name, runs);
    if (deallocatesAll) line.residue.statements.clear();
  }

  /** Returns what to expect if the message is to go on as it is. */
  private parse(line: Line, bytes: Buffer, start: number, end: number): Expectation | undefined {
    const { statements } = this;
    const sqlAt = endOfString(bytes, start, end) + 1;
    const effects = this.effectsOf(bytes, sqlAt, end);
    const definition = bytes.subarray(sqlAt, end);
    // The server describes an EXECUTE by the statement that it names, so that must be there already.
    if (effects.named.length > 0) this.apply(line, effects);
    if (sqlAt > start + 1) return void statements.parse(line, nameAt(bytes, start, end), definition, effects);

    line.ownsUnnamed = true;
    const confirm = statements.confirmer('', statements.define('', definition, effects));
    const settled = (succeeded: boolean): void => {
      confirm(succeeded);
      line.ownsUnnamed &&= succeeded;
    };
    return { kind: 'step', settled };
  }

  private bindRenamed(line: Line, bytes: Buffer, start: number, end: number): boolean {
    const nameStart = endOfString(bytes, start, end) + 1;
    const nameEnd = endOfString(bytes, nameStart, end);
    const name = nameEnd === nameStart ? '' : bytes.toString('latin1', nameStart, nameEnd);
    const serverName = this.readyOnBackend(line, name);
    const effects = this.statements.get(name)?.effects;
    if (effects) this.apply(line, effects);
    if (!serverName) return false;

    const head = Buffer.allocUnsafe(HEADER_BYTES + nameStart - start + serverName.length);
    bytes.copy(head, 0, start - HEADER_BYTES, nameStart);
    head.write(serverName, head.length - serverName.length, 'latin1');
    head.writeInt32BE(int32At(bytes, start - 4) + serverName.length - name.length, 1);
    send(line, head, STEP);
    line.outbox.forward(bytes, nameEnd, end);
    return true;
  }

  private describeRenamed(line: Line, name: string): boolean {
    const serverName = this.readyOnBackend(line, name);
    if (serverName) send(line, message('D', `S${serverName}\0`), STEP);
    return Boolean(serverName);
  }

  /** The statement's name on the server, if that is another. An unknown name is the server's to find or refuse. */
  private readyOnBackend(line: Line, name: string): string | undefined {
    if (name === '') return void this.statements.ensureUnnamed(line);
    const prepared = this.statements.get(name);
    if (prepared) this.statements.ensure(line, prepared);
    return prepared?.serverName;
  }

  /** It goes on under the client's name, which closes nothing that other clients use. */
  private close(name: string): Expectation {
    if (name.startsWith(SERVER_NAME_PREFIX)) this.host.pin('prepare');
    return this.statements.close(name);
  }
}

function nameAt(bytes: Buffer, start: number, end: number): string {
  return bytes.toString('latin1', start, endOfString(bytes, start, end));
}
