// A client's socket, and the cutting of its bytes into frames.
import type { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import { SocketWriter } from '../connection/socket-writer.js';
import { SqlError, SqlState, toSqlError } from '../errors.js';
import type { Work } from '../gateway/activity/activity.js';
import type { Pool } from '../pool/pool.js';
import type { PooledBackend } from '../pool/pooled-backend.js';
import type { StateKind } from '../sql/session-state.js';
import { replies } from '../wire/backend-messages.js';
import { FrameScanner, type FrameHandler } from '../wire/frames.js';
import { clientProtocolViolation, FrontendType } from '../wire/frontend-messages.js';
import { describeFrameType } from '../wire/messages.js';
import { closeWithoutError, listenForData } from './accepted-sockets.js';
import { ADMIN_SHUTDOWN } from './sql-states.js';

/** How long a client gets to read its last message. */
const CLOSE_TIMEOUT_MS = 2000;

/** Serves a client: first its handshake, and then a relay, a group or the admin database. */
export interface ClientHandler {
  /** The handler may keep `bytes`. Throwing ends the client with that error. */
  read(bytes: Buffer): void;
  /** The client has taken what was written to it. */
  drained?(): void;
  /** Called once, when no more will be read or written. */
  closed(): void;
  /** Interrupts the running query. Resolves once the server has taken the cancel. */
  cancel?(): Promise<void>;
  /** The client's work, while it holds a backend of its own or waits for one. */
  asWork?(): Work | undefined;
  /** The backend that the client holds. */
  readonly pooled?: PooledBackend | undefined;
  /** The pool of that backend. */
  readonly pool?: Pool | undefined;
  /** Why the client keeps its backend until it leaves. */
  readonly pinReason?: StateKind | undefined;
  /** Whether ending the client now would lose no work. */
  readonly idle: boolean;
  /** Part of a message has been written, so that an error would land inside it. */
  readonly midMessage?: boolean;
  /** The handler has work to finish even if the socket closes, and then ends the client itself. */
  readonly finishing?: boolean;
}

/** One socket of the Postgres protocol listener. */
export class ClientSocket {
  handler!: ClientHandler;
  closed = false;
  /** Set during a shutdown: the client is ended with this error as soon as it is idle. */
  private shutdownError: SqlError | undefined;
  private writer: SocketWriter;

  constructor(
    public socket: Socket,
    private readonly onClosed: (client: ClientSocket) => void,
  ) {
    this.writer = new SocketWriter(socket);
    listenForData(socket, this.onData);
    closeWithoutError(socket);
    this.watch(socket);
  }

  get bytesWritten(): number {
    return this.writer.bytesWritten;
  }

  /** Replaces the socket with one that wraps it, as TLS does. */
  upgrade(wrap: (socket: Socket) => Socket): void {
    this.socket.off('data', this.onData);
    this.socket = wrap(this.socket).on('data', this.onData);
    this.writer = new SocketWriter(this.socket);
    this.watch(this.socket);
  }

  /** The new handler gets the bytes that the last one left unread. */
  switchHandler(handler: ClientHandler, unread: Buffer): void {
    this.handler = handler;
    if (unread.length > 0) this.onData(unread);
  }

  /** False asks the writer to wait for `drained`. */
  write(bytes: Buffer): boolean {
    return this.closed || !this.socket.writable || this.writer.write(bytes);
  }

  /** The same for `bytes[start..end)`, which the caller may overwrite afterwards. */
  writeBorrowed(bytes: Buffer, start: number, end: number): boolean {
    return this.closed || !this.socket.writable || this.writer.writeBorrowed(bytes, start, end);
  }

  /** Keeps what is written from the client until `release` resolves. */
  holdOutput(release: Promise<void>): void {
    const { socket } = this;
    socket.cork();
    void release.then(() => socket.uncork());
  }

  /** Closes the socket, after sending `error` as FATAL if there is one. */
  end(error?: unknown): void {
    if (this.closed) return;
    const { socket } = this;
    const canSendError = socket.writable && !this.handler.midMessage;
    this.markClosed();
    // After a Terminate no more input comes, so there is nothing to wait for. TLS has a closing message to send.
    const isDone = error === undefined && this.handler.finishing && socket.writableLength === 0;
    if (isDone && !(socket instanceof TLSSocket)) return void socket.destroy();
    if (error !== undefined && canSendError) socket.write(replies.error(toSqlError(error), 'FATAL'));
    // Reading on lets the last message arrive: closing with unread input would reset the connection.
    socket.resume().end();
    const timer = setTimeout(() => socket.destroy(), CLOSE_TIMEOUT_MS).unref();
    socket.once('close', () => clearTimeout(timer));
  }

  endWhenIdle(error: SqlError): void {
    this.shutdownError = error;
    this.endIfShuttingDown();
  }

  /** A handler calls this whenever it may have become idle. */
  endIfShuttingDown(): void {
    if (this.shutdownError && this.handler.idle) this.end(this.shutdownError);
  }

  private watch(socket: Socket): void {
    const drop = (): void => {
      this.socket.destroy();
      if (this.handler.finishing) this.handler.drained?.();
      else this.markClosed();
    };
    socket.on('error', drop).on('close', drop);
    socket.on('drain', () => this.handler.drained?.());
  }

  private readonly onData = (bytes: Buffer): void => {
    if (this.closed) return;
    try {
      this.handler.read(bytes);
    } catch (error) {
      this.end(error);
    }
  };

  private markClosed(): void {
    if (this.closed) return;
    this.closed = true;
    this.handler.closed();
    this.onClosed(this);
  }
}

export const shuttingDown = (): SqlError =>
  new SqlError(ADMIN_SHUTDOWN, 'terminating connection because pgfan is shutting down');

const KNOWN_TYPES = new Set<number>(
  Object.values(FrontendType).filter((type) => type !== FrontendType.password),
);

export interface ClientFrameHandler extends Pick<FrameHandler, 'frame' | 'rest'> {
  /** How much of a frame of this type is needed at once, if not all of it. The rest is streamed. */
  headBytes?(type: number): number | undefined;
}

/** Cuts a logged-in client's bytes into frames. A frame that must be held whole may have at most `maxBytes`. */
export function clientScanner(handler: ClientFrameHandler, maxBytes: number): FrameScanner {
  const checkType = (type: number): void => {
    if (!KNOWN_TYPES.has(type))
      throw clientProtocolViolation(`unknown message type ${describeFrameType(type)}`);
  };
  return new FrameScanner(
    {
      frame(type, bytes, start, end) {
        checkType(type);
        handler.frame(type, bytes, start, end);
      },
      streamsAfter(type, bodyBytes) {
        checkType(type);
        const headBytes = handler.headBytes?.(type);
        if (headBytes !== undefined || bodyBytes <= maxBytes) return headBytes;
        throw new SqlError(SqlState.overLimit, `a message of ${bodyBytes} bytes is over limits.requestBytes`);
      },
      rest: (bytes, start, end) => handler.rest?.(bytes, start, end),
      oversized: () => undefined,
      impossibleLength: clientProtocolViolation,
    },
    maxBytes,
  );
}
