// HTTP to a server in this process, without a port.
import { request } from 'node:http';
import { Duplex } from 'node:stream';
import { PgfanError } from './error.js';
import type { ClientTransport } from './node-sender.js';

/** One end of a connection. A write is complete when the other end has room for more, as with TCP. */
class MemorySocket extends Duplex {
  peer!: MemorySocket;
  private releaseWriter: (() => void) | undefined;

  override _read(): void {
    const release = this.releaseWriter;
    this.releaseWriter = undefined;
    release?.();
  }

  override _write(chunk: Buffer, _encoding: string, done: () => void): void {
    // The write happens in a later turn, so that neither end runs inside the other's write, and a polling loop lets I/O through.
    setImmediate(() => {
      if (this.destroyed) return done();
      if (this.peer.destroyed) this.destroy();
      if (this.destroyed || chunk.length === 0 || this.peer.push(chunk)) done();
      else this.peer.releaseWriter = done;
    });
  }

  override _writev(writes: { chunk: Buffer }[], done: () => void): void {
    this._write(Buffer.concat(writes.map(({ chunk }) => chunk)), 'buffer', done);
  }

  override _final(done: () => void): void {
    this.peer.push(null);
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    // What was written in full may still be read; anything else is a reset.
    if (!this.writableFinished) this.peer.destroy();
    this._read();
    done(error);
  }

  /** Node's HTTP server calls this method. It does nothing, since there is no network to stall. */
  setTimeout(): this {
    return this;
  }
}

interface MemoryTransport extends ClientTransport {
  /** Refuses new requests, gives answers under way `graceMs` to be read, and cuts the rest. */
  close(graceMs: number): Promise<void>;
}

/** Gives `accept` the server's end of a new connection for each request. */
export function memoryTransport(accept: (socket: Duplex) => void): MemoryTransport {
  const serverEnds = new Set<Duplex>();
  let closed = false;

  const connect = (): Duplex => {
    const [clientEnd, serverEnd] = [new MemorySocket(), new MemorySocket()];
    clientEnd.peer = serverEnd;
    serverEnd.peer = clientEnd;
    serverEnds.add(serverEnd.once('close', () => serverEnds.delete(serverEnd)));
    accept(serverEnd);
    return clientEnd;
  };

  return {
    name: 'the embedded gateway',
    request(head) {
      if (closed) throw new PgfanError('closed', 'the gateway has been closed');
      return { request: request({ ...head, setHost: true, host: 'localhost', createConnection: connect }) };
    },
    async close(graceMs) {
      closed = true;
      const cut = setTimeout(() => serverEnds.forEach((socket) => socket.destroy()), graceMs);
      await Promise.all(
        [...serverEnds].map((socket) => new Promise((resolve) => socket.once('close', resolve))),
      );
      clearTimeout(cut);
    },
  };
}
