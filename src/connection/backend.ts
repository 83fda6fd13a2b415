import { serialize } from 'pg-protocol';
import { protocolViolation, SqlError, SqlState, toSqlError } from '../errors.js';
import { FrameScanner, HEADER_BYTES } from '../wire/frames.js';
import {
  describeFrameType,
  frameOf,
  FrameType,
  isRow,
  parseMessage,
  readyStatusOf,
  type ServerMessage,
  type TransactionStatus,
} from '../wire/messages.js';
import { closeCutFields, fieldsAreTerminated } from '../wire/notice-fields.js';
import { PacedWriter, PIECE_BYTES } from './paced-writer.js';
import { awaitTurn, BULK_READ_BYTES, turnIsOver } from './read-turns.js';
import { SocketWriter } from './socket-writer.js';
import type { Transport } from './transport.js';

/** How long a server gets to close its end after Terminate. */
const TERMINATE_TIMEOUT_MS = 2000;

/**
 * The size limit of every message but a row. A larger notice or error is truncated, so that many cannot exhaust
 * memory.
 */
const MAX_NON_ROW_BYTES = 16 * 1024 * 1024;

export type BodyListener = (bytes: Buffer, start: number, end: number) => void;

/**
 * Receives the answer to one request, up to its ReadyForQuery. Exactly one of `ready` and `lost` ends it.
 * Bytes are valid only during a call. Throwing destroys the backend with that error.
 */
export interface ResponseHandler {
  row(bytes: Buffer, start: number, end: number): void;
  /** Called before a large row is buffered. Returning false skips the row, and otherwise its bytes are the handler's. */
  wantsLargeRow?(bodyBytes: number): boolean;
  /** Called for a row that was skipped, because it was over the size limit or not wanted. */
  oversizedRow(bodyBytes: number): void;
  /** If this method is absent, notices go to the backend's `onUnclaimedNotice`. */
  notice?(bytes: Buffer, start: number, end: number): void;
  message(message: ServerMessage): void;
  ready(): void;
  lost(reason: SqlError): void;
}

/** Takes a backend's frames as they are, for a client that speaks the protocol itself. */
export interface FrameTap {
  /** Receives a body whose header lies just before it. For a row that spans reads, `rest` receives the remainder. */
  frame(type: number, bytes: Buffer, start: number, end: number): void;
  rest(bytes: Buffer, start: number, end: number): void;
  /** The bytes given since the last call are about to be overwritten. */
  endOfRead(): void;
  lost(reason: SqlError): void;
}

/** Is told how each statement ends, before the statement's handler or tap is. */
export interface StatementObserver {
  completed(tag: string): void;
  failed(): void;
  /** `answeredAll` is true if no request is known to be under way. */
  ready(status: TransactionStatus, answeredAll: boolean): void;
}

export interface Notification {
  channel: string;
  payload: string;
  pid: number;
}

type ProtocolState =
  | { kind: 'idle' }
  | { kind: 'running'; handler: ResponseHandler; pipelined: ResponseHandler[] }
  | { kind: 'tapped'; tap: FrameTap }
  | { kind: 'closed'; reason: SqlError };

/** Statements cost far more per byte than rows do, so a read that holds more than this many may be split over turns. */
const STATEMENTS_AT_ONCE = 32;

/** A long script fills the server's send buffer, and many sockets with such reads would add up to a long turn. */
const FULL_READ = { bytes: 8192, statementsAtOnce: 2 };

const USUAL_FORMATS = Object.entries({
  DateStyle: /^(ISO|$)/,
  client_encoding: /^(UTF8)?$/,
  standard_conforming_strings: /^(on)?$/,
});

/** Without a Sync, the server answers this together with the next request, and skips that request if this fails. */
const DISCARD_AHEAD = Buffer.concat([
  serialize.parse({ text: 'DISCARD ALL' }),
  serialize.bind(),
  serialize.execute(),
]);

/**
 * `due` means that the next request will have a DISCARD ALL ahead of it. After `failed`, the backend is closed, and the
 * server has run nothing that came behind it.
 */
export type DiscardAhead = 'none' | 'due' | 'sent' | 'failed';

const IDLE: ProtocolState = { kind: 'idle' };

/** One server process: writes requests, and hands each frame of the answers to the handler it belongs to. */
export class Backend {
  pid = 0;
  transaction: TransactionStatus = 'I';
  /** The server's latest ParameterStatus values. */
  readonly parameters = new Map<string, string>();
  /** Whether the server reads and writes text in the usual way: ISO dates, UTF8 and standard strings. */
  hasUsualFormats = true;
  /** Resolves when the socket has closed, which is when the server stops counting this backend. */
  readonly gone: Promise<void>;

  /** Gets notices that belong to no caller, such as those of a login or a reset. */
  onUnclaimedNotice: BodyListener | undefined;
  onNotification: ((notification: Notification) => void) | undefined;
  /** Called once, as soon as the backend is unusable. */
  onClosed: ((reason: SqlError) => void) | undefined;

  observer: StatementObserver | undefined;

  /** How often a read had more statements than its turn had time for. While this grows, pgfan lags behind the server. */
  splitReads = 0;

  /** A query that `close` sends ahead of Terminate, without waiting for its answer. */
  sqlAtClose: string | undefined;

  /** Only the pool may make it `due`, and only for a caller that sends one Sync before it reads an answer. */
  discardAhead: DiscardAhead = 'none';

  private state: ProtocolState = IDLE;
  private secretKey = 0;
  private signature: string | undefined;
  /** The socket is read only while both `paused` and `awaitsTurn` are false. */
  private paused = false;
  private awaitsTurn = false;
  /** The rest of a read that a suspension or the end of a turn interrupted. */
  private unscanned: Buffer | undefined;
  private suspension: Promise<void> | undefined;
  /** How many more statements the current read may complete after the end of its turn. */
  private statementsLeft = 0;
  /** Set while a large request is being written. Later writes must go behind it. */
  private paced: PacedWriter | undefined;
  private readonly scanner: FrameScanner;
  private readonly writer: SocketWriter;

  constructor(
    readonly transport: Transport,
    maxMessageBytes: number,
  ) {
    this.scanner = new FrameScanner(
      {
        frame: (type, bytes, start, end) => this.route(type, bytes, start, end),
        streamsAfter: (type) => (this.state.kind === 'tapped' && isRow(type) ? 0 : undefined),
        rest: (bytes, start, end) => this.state.kind === 'tapped' && this.state.tap.rest(bytes, start, end),
        wantsLarge: (type, bodyBytes) => this.wantsLarge(type, bodyBytes),
        oversized: (type, head, bodyBytes) => this.routeOversized(type, head, bodyBytes),
      },
      maxMessageBytes,
    );
    const { socket } = transport;
    this.writer = new SocketWriter(socket);
    this.gone = new Promise((resolve) => socket.once('close', () => resolve()));
    socket.on('error', (error) => this.lose(error.message));
    socket.on('end', () => this.lose('the server closed it'));
    socket.on('close', () => this.lose('the socket closed'));
    transport.read((bytes, length) => this.receive(bytes, length));
  }

  get closedBy(): SqlError | undefined {
    return this.state.kind === 'closed' ? this.state.reason : undefined;
  }

  /** A request has yet to be answered. */
  get isRunning(): boolean {
    return this.state.kind === 'running';
  }

  /** A text that is the same for all backends with the same `parameters`. */
  get parametersSignature(): string {
    return (this.signature ??= JSON.stringify([...this.parameters]));
  }

  set maxMessageBytes(limit: number) {
    this.scanner.maxBodyBytes = limit;
  }

  /** Writes a request that the server answers with one ReadyForQuery. Several may be under way. */
  send(request: Buffer | readonly Uint8Array[], handler: ResponseHandler): void {
    const { state } = this;
    if (state.kind === 'closed') return handler.lost(state.reason);
    if (state.kind === 'running') state.pipelined.push(handler);
    else this.state = { kind: 'running', handler, pipelined: [] };
    if (this.discardAhead === 'due') {
      this.discardAhead = 'sent';
      this.writeParts(request instanceof Uint8Array ? [DISCARD_AHEAD, request] : [DISCARD_AHEAD, ...request]);
    } else if (request instanceof Uint8Array) this.write(request);
    else this.writeParts(request);
  }

  /** Writes more of the running request, such as a password or COPY data. False asks to wait for 'drain'. */
  write(bytes: Buffer): boolean {
    if (this.state.kind === 'closed') return false;
    if (!this.paced) return this.writer.write(bytes);
    this.paced.add([bytes]);
    return true;
  }

  /** Hands an idle backend to `tap`, which writes its own requests; or, with none, takes it back. */
  setTap(tap: FrameTap | undefined): void {
    const { state } = this;
    if (state.kind === 'closed') tap?.lost(state.reason);
    else this.state = tap ? { kind: 'tapped', tap } : IDLE;
  }

  /** Sends everything that `sendAll` writes in one system call. */
  corked(sendAll: () => void): void {
    this.transport.socket.cork();
    sendAll();
    this.transport.socket.uncork();
  }

  /** Stops reading after the current read, so that the server waits. */
  pause(): void {
    this.paused = true;
    this.transport.socket.pause();
  }

  resume(): void {
    this.paused = false;
    if (!this.awaitsTurn) this.transport.socket.resume();
  }

  /** Makes all that follows the current frame wait for `done`, even the news of a lost connection. */
  suspendUntil(done: Promise<void>): void {
    this.scanner.stopAfterFrame();
    this.suspension = done.then(() => (this.suspension = undefined));
  }

  /** Stops buffering the row that `wantsLargeRow` accepted. */
  skipLargeRow(): void {
    this.scanner.skipLarge();
  }

  /** Asks the server to interrupt whatever this backend runs. Resolves once the server has taken the request. */
  cancel(timeoutMs: number): Promise<void> {
    return this.transport.sendCancelRequest(serialize.cancel(this.pid, this.secretKey), timeoutMs);
  }

  /** Sends Terminate and lets the server close first. A backend with work under way is destroyed instead. */
  close(): Promise<void> {
    if (this.state.kind === 'running' || this.state.kind === 'tapped')
      this.destroy(connectionLost('pgfan closed it'));
    if (this.state.kind === 'idle') {
      const { socket } = this.transport;
      this.markClosed(connectionLost('pgfan closed it'));
      socket.resume();
      if (this.sqlAtClose) socket.write(serialize.query(this.sqlAtClose));
      socket.end(serialize.end());
      const timer = setTimeout(() => socket.destroy(), TERMINATE_TIMEOUT_MS);
      socket.once('close', () => clearTimeout(timer));
    }
    return this.gone;
  }

  /** Drops the socket at once. Requests under way are lost with `reason`. */
  destroy(reason: SqlError): void {
    this.transport.socket.destroy();
    this.markClosed(reason);
  }

  private writeParts(parts: readonly Uint8Array[]): void {
    const { socket } = this.transport;
    if (this.paced || parts.reduce((bytes, { length }) => bytes + length, 0) > PIECE_BYTES)
      (this.paced ??= new PacedWriter(socket, () => (this.paced = undefined))).add(parts);
    else this.writer.write(parts.length === 1 ? parts[0]! : Buffer.concat(parts));
  }

  private markClosed(reason: SqlError): void {
    const { state } = this;
    if (state.kind === 'closed') return;
    this.state = { kind: 'closed', reason };
    this.onClosed?.(reason);
    if (state.kind === 'tapped') state.tap.lost(reason);
    if (state.kind !== 'running') return;
    for (const handler of [state.handler, ...state.pipelined]) handler.lost(reason);
  }

  /** What has been read counts first, since it may hold the end of an answer or the server's last error. */
  private lose(cause: string): void {
    while (this.unscanned && !this.suspension) this.scanRest();
    if (this.suspension) void this.suspension.then(() => this.lose(cause));
    else this.destroy(connectionLost(cause));
  }

  private receive(bytes: Buffer, length: number): void {
    if (this.unscanned) {
      this.unscanned = Buffer.concat([this.unscanned, bytes.subarray(0, length)]);
      return;
    }
    const taken = this.scan(bytes, length);
    if (taken < length || this.suspension) this.unscanned = Buffer.from(bytes.subarray(taken, length));
    const isBusy = this.state.kind === 'running' || this.state.kind === 'tapped';
    if (this.unscanned || (length >= BULK_READ_BYTES && turnIsOver() && isBusy)) this.yieldTurn();
  }

  /** Returns how many bytes it took. */
  private scan(bytes: Buffer, length: number): number {
    this.statementsLeft = length < FULL_READ.bytes ? STATEMENTS_AT_ONCE : FULL_READ.statementsAtOnce;
    try {
      const taken = this.scanner.push(bytes, length);
      if (this.state.kind === 'tapped') this.state.tap.endOfRead();
      if (taken < length) this.splitReads++;
      return taken;
    } catch (error) {
      this.destroy(toSqlError(error));
      return length;
    }
  }

  private scanRest(): void {
    const rest = this.unscanned!;
    const taken = this.scan(rest, rest.length);
    this.unscanned = taken < rest.length || this.suspension ? rest.subarray(taken) : undefined;
  }

  private yieldTurn(): void {
    if (this.awaitsTurn) return;
    this.awaitsTurn = true;
    this.transport.socket.pause();
    const goOn = (): void => {
      if (this.unscanned && !this.suspension) this.scanRest();
      this.awaitsTurn = false;
      if (this.unscanned) this.yieldTurn();
      else if (!this.paused) this.transport.socket.resume();
    };
    if (this.suspension) void this.suspension.then(goOn);
    else awaitTurn(goOn);
  }

  private route(type: number, bytes: Buffer, start: number, end: number): void {
    const { state } = this;
    if (state.kind === 'closed') return;
    if (this.discardAhead === 'sent') return this.routeDiscard(type, bytes, start, end);
    if (this.observer) this.notifyObserver(this.observer, type, bytes, start, end);
    if (state.kind === 'tapped') return this.routeToTap(state.tap, type, bytes, start, end);
    if (type === FrameType.dataRow && state.kind === 'running') state.handler.row(bytes, start, end);
    else if (type === FrameType.notice) this.routeNotice(bytes, start, end);
    else if (type === FrameType.dataRow) throw protocolViolation('a row arrived outside a query');
    else this.routeMessage(parseMessage(type, bytes, start, end));
    if (type === FrameType.commandComplete && --this.statementsLeft < 0 && turnIsOver())
      this.scanner.stopAfterFrame();
  }

  private routeDiscard(type: number, bytes: Buffer, start: number, end: number): void {
    if (type === FrameType.parseComplete || type === FrameType.bindComplete) return;
    if (type === FrameType.commandComplete) return void (this.discardAhead = 'none');
    if (type === FrameType.notice && fieldsAreTerminated(bytes, start, end))
      return this.onUnclaimedNotice?.(bytes, start, end);
    const message = parseMessage(type, bytes, start, end);
    if (message.name === 'notification') return;
    if (message.name === 'parameterStatus')
      return this.recordParameter(message.parameterName, message.parameterValue);
    if (message.name !== 'error') throw protocolViolation(`${message.name} in answer to DISCARD ALL`);
    this.discardAhead = 'failed';
    throw connectionLost(`its reset failed: ${message.error.message}`);
  }

  private notifyObserver(
    observer: StatementObserver,
    type: number,
    bytes: Buffer,
    start: number,
    end: number,
  ): void {
    const { state } = this;
    if (type === FrameType.commandComplete) observer.completed(bytes.toString('latin1', start, end - 1));
    else if (type === FrameType.error) observer.failed();
    else if (type === FrameType.ready)
      observer.ready(
        readyStatusOf(bytes, start, end),
        state.kind === 'running' && state.pipelined.length === 0,
      );
  }

  /** Passes a frame to the tap, parsing only what the pool must know. */
  private routeToTap(tap: FrameTap, type: number, bytes: Buffer, start: number, end: number): void {
    if (type === FrameType.ready) {
      this.transaction = readyStatusOf(bytes, start, end);
    } else if (type === FrameType.parameterStatus) {
      const message = parseMessage(type, bytes, start, end);
      if (message.name === 'parameterStatus')
        this.recordParameter(message.parameterName, message.parameterValue);
    } else if (type === FrameType.notice && !fieldsAreTerminated(bytes, start, end)) {
      throw protocolViolation('malformed message of type "N"');
    }
    tap.frame(type, bytes, start, end);
  }

  private routeNotice(bytes: Buffer, start: number, end: number): void {
    if (!fieldsAreTerminated(bytes, start, end)) throw protocolViolation('malformed message of type "N"');
    const { state } = this;
    if (state.kind === 'running' && state.handler.notice) state.handler.notice(bytes, start, end);
    else this.onUnclaimedNotice?.(bytes, start, end);
  }

  private routeMessage(message: ServerMessage): void {
    const { state } = this;
    if (message.name === 'notification') {
      this.onNotification?.({ channel: message.channel, payload: message.payload, pid: message.processId });
      return;
    }
    if (message.name === 'parameterStatus')
      this.recordParameter(message.parameterName, message.parameterValue);

    if (state.kind !== 'running') {
      // Between queries, the server sends an error only when it is about to close the connection.
      if (message.name === 'error') throw message.error;
      if (message.name !== 'parameterStatus') throw protocolViolation(`${message.name} outside a query`);
    } else if (message.name === 'readyForQuery') {
      this.transaction = message.status;
      const next = state.pipelined.shift();
      const finished = state.handler;
      if (next) state.handler = next;
      else this.state = IDLE;
      finished.ready();
    } else if (message.name === 'backendKeyData') {
      this.pid = message.processID;
      this.secretKey = message.secretKey;
    } else {
      state.handler.message(message);
    }
  }

  private recordParameter(name: string, value: string): void {
    this.parameters.set(name, value);
    this.signature = undefined;
    this.hasUsualFormats = USUAL_FORMATS.every(([each, usual]) =>
      usual.test(this.parameters.get(each) ?? ''),
    );
    if (this.parameters.size > 1000) throw protocolViolation('it reported over 1,000 settings');
  }

  private wantsLarge(type: number, bodyBytes: number): boolean {
    const { state } = this;
    if (!isRow(type)) return bodyBytes <= MAX_NON_ROW_BYTES;
    return state.kind === 'running' && (state.handler.wantsLargeRow?.(bodyBytes) ?? true);
  }

  private routeOversized(type: number, head: Buffer, bodyBytes: number): void {
    const { state } = this;
    if (type === FrameType.notice || type === FrameType.error) {
      const frame = frameOf(type, closeCutFields(head, bodyBytes));
      this.route(type, frame, HEADER_BYTES, frame.length);
    } else if (isRow(type) && state.kind === 'running') {
      state.handler.oversizedRow(bodyBytes);
    } else {
      const what = `a message of type ${describeFrameType(type)} and ${bodyBytes} bytes`;
      throw new SqlError(SqlState.overLimit, `the server sent ${what}, which is too large`);
    }
  }
}

function connectionLost(cause: string): SqlError {
  return new SqlError(SqlState.connectionLost, `the connection was lost: ${cause}`);
}
