import type { Socket } from 'node:net';
import { SqlError, toSqlError } from '../errors.js';
import { replies } from '../wire/backend-messages.js';

/** How long a client gets to read its last message. */
const FAREWELL_MS = 2000;

/** What a client's bytes are for at the moment: its login, and then its queries. */
export interface Conversation {
  /** `bytes` are the conversation's to keep. Throwing ends the client with that error. */
  read(bytes: Buffer): void;
  /** The client has taken what was written to it. */
  drained?(): void;
  /** Called once, when no more will be read or written. */
  closed(): void;
  /** Interrupts the running query. Resolves once the server has taken the cancel. */
  cancel?(): Promise<void>;
  /** Whether ending it now would cost no work. */
  readonly idle: boolean;
  /** Part of a message has been written, so that an error would land inside it. */
  readonly midMessage?: boolean;
  /** It has work to finish even if the socket closes, and will then end the client itself. */
  readonly finishing?: boolean;
}

/** One socket of the Postgres protocol listener. */
export class Client {
  conversation!: Conversation;
  closed = false;
  /** Set during a shutdown: it is ended with this as soon as it is idle. */
  private leaveWith: SqlError | undefined;

  constructor(
    public socket: Socket,
    private readonly onClosed: (client: Client) => void,
  ) {
    this.attach(socket);
  }

  /** Goes on over another socket, which wraps the first. */
  upgrade(wrap: (socket: Socket) => Socket): void {
    this.socket.off('data', this.onData);
    this.socket = wrap(this.socket);
    this.attach(this.socket);
  }

  /** Goes on with another conversation, which gets what the last one left unread. */
  handOver(conversation: Conversation, unread: Buffer): void {
    this.conversation = conversation;
    if (unread.length > 0) this.onData(unread);
  }

  /** False asks the writer to wait for `drained`. */
  write(bytes: Buffer): boolean {
    return this.closed || !this.socket.writable || this.socket.write(bytes);
  }

  /** Says why, if there is a reason, and closes. */
  end(error?: unknown): void {
    if (this.closed) return;
    const { socket } = this;
    const canSay = socket.writable && !this.conversation.midMessage;
    this.markClosed();
    if (error !== undefined && canSay) socket.write(replies.error(toSqlError(error), 'FATAL'));
    // Reading on lets the last message arrive: closing with unread input would reset the connection.
    socket.resume().end();
    const timer = setTimeout(() => socket.destroy(), FAREWELL_MS).unref();
    socket.once('close', () => clearTimeout(timer));
  }

  endWhenIdle(error: SqlError): void {
    this.leaveWith = error;
    this.mayLeave();
  }

  /** A conversation calls this when it may have become idle. */
  mayLeave(): void {
    if (this.leaveWith && this.conversation.idle) this.end(this.leaveWith);
  }

  private attach(socket: Socket): void {
    const drop = (): void => {
      this.socket.destroy();
      if (this.conversation.finishing) this.conversation.drained?.();
      else this.markClosed();
    };
    socket.on('data', this.onData).on('error', drop).on('close', drop);
    socket.on('drain', () => this.conversation.drained?.());
  }

  private readonly onData = (bytes: Buffer): void => {
    if (this.closed) return;
    try {
      this.conversation.read(bytes);
    } catch (error) {
      this.end(error);
    }
  };

  private markClosed(): void {
    if (this.closed) return;
    this.closed = true;
    this.conversation.closed();
    this.onClosed(this);
  }
}

export const shuttingDown = (): SqlError =>
  new SqlError('57P01', 'terminating connection because pgfan is shutting down');
