// The primary owns the ports, and hands each new connection to the next child in turn. It reads nothing from them.
import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { createServer, type AddressInfo, type Server, type Socket } from 'node:net';
import type { Logger } from 'pino';
import { cannotListen } from '../errors.js';
import { warmUpSocketConstructor } from '../listener/accepted-sockets.js';
import { LinkedList } from '../pool/linked-list.js';

/** Keepalives find a client that vanished without closing its socket. */
const KEEPALIVE_MS = 30_000;

/** A child that is out of descriptors never gets a connection's message, so it is asked again this often, without the connection. */
const REPEAT_MS = 1000;

export type Door = 'http' | 'wire';

/** The message that goes with a connection. The child answers with its number, before it reads the connection. */
export interface HandOver {
  door: Door;
  number: number;
}

interface Accepted extends HandOver {
  socket: Socket;
}

export class Acceptor {
  private readonly servers: Server[] = [];
  private readonly waiting = new LinkedList<Accepted>();
  /** The children that take connections, with the one that each has yet to confirm. */
  private readonly handedOver = new Map<ChildProcess, Accepted | undefined>();
  /** Those that have none to confirm, the longest free first. */
  private readonly free = new Set<ChildProcess>();
  private readonly leaving = new WeakSet<ChildProcess>();
  private count = 0;

  constructor(private readonly log: Logger) {
    warmUpSocketConstructor();
  }

  /** Resolves to the port. Throws a SetupError. */
  async listen(
    door: Door,
    { host, port, backlog }: { host: string; port: number; backlog: number },
    portSetting: string,
  ): Promise<number> {
    const options = {
      pauseOnConnect: true,
      noDelay: true,
      keepAlive: true,
      keepAliveInitialDelay: KEEPALIVE_MS,
    };
    const server = createServer(options, (socket) => {
      this.waiting.push({ door, number: ++this.count, socket: socket.on('error', () => undefined) });
      this.handOver();
    });
    // Connections wait here only while no child takes them.
    server.maxConnections = Math.max(backlog, 1024);
    try {
      await once(server.listen({ host, port, backlog }), 'listening');
    } catch (error) {
      throw cannotListen(`${host}:${port}`, portSetting, error);
    }
    server.on('error', (error) => this.log.error({ cause: error.message }, 'a client could not be accepted'));
    this.servers.push(server);
    return (server.address() as AddressInfo).port;
  }

  add(child: ChildProcess): void {
    const takeNext = (): void => {
      this.handedOver.set(child, undefined);
      if (!this.leaving.has(child)) this.free.add(child);
      this.handOver();
    };
    child.on('message', (number) => {
      const accepted = this.handedOver.get(child);
      if (accepted?.number !== number) return;
      accepted.socket.destroy();
      takeNext();
    });
    const repeat = setInterval(() => {
      const accepted = this.handedOver.get(child);
      if (accepted) send(child, accepted, undefined);
    }, REPEAT_MS).unref();
    // A connection that the child never confirmed is unread, so another child can take it.
    child.once('close', () => {
      const unconfirmed = this.handedOver.get(child);
      clearInterval(repeat);
      this.remove(child);
      this.handedOver.delete(child);
      if (unconfirmed) this.waiting.push(unconfirmed);
      this.handOver();
    });
    takeNext();
  }

  /** Gives the child no further connections. */
  remove(child: ChildProcess): void {
    this.leaving.add(child);
    this.free.delete(child);
  }

  close(): void {
    for (const server of this.servers) server.close();
    for (let each; (each = this.waiting.shift());) each.socket.destroy();
  }

  private handOver(): void {
    for (const child of this.free) {
      const accepted = this.waiting.shift();
      if (!accepted) return;
      this.free.delete(child);
      this.handedOver.set(child, accepted);
      send(child, accepted, accepted.socket);
    }
  }
}

/** It fails only if the child has ended, and then the connection goes to another. */
function send(child: ChildProcess, { door, number }: HandOver, socket: Socket | undefined): void {
  child.send({ door, number }, socket, { keepOpen: true }, () => undefined);
}
