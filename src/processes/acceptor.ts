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

/** A child that has not confirmed its last connection within this time loses its turns until it has. */
const TURN_WAIT_MS = 25;

export type Door = 'http' | 'wire';

/** The message that goes with a connection. The child answers with its number, before it reads the connection. */
export interface HandOver {
  door: Door;
  number: number;
}

interface Accepted extends HandOver {
  socket: Socket;
  handedOverAt: number;
}

export class Acceptor {
  private readonly servers: Server[] = [];
  private readonly waiting = new LinkedList<Accepted>();
  /** The connection that each child has yet to confirm. */
  private readonly unconfirmed = new Map<ChildProcess, Accepted>();
  /** The children that take connections, in the order of their next turns. */
  private readonly turns = new Set<ChildProcess>();
  private turnTimer: NodeJS.Timeout | undefined;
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
      this.waiting.push({
        door,
        number: ++this.count,
        handedOverAt: 0,
        socket: socket.on('error', () => undefined),
      });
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
    const { unconfirmed } = this;
    child.on('message', (number) => {
      const accepted = unconfirmed.get(child);
      if (accepted?.number !== number) return;
      accepted.socket.destroy();
      unconfirmed.delete(child);
      this.handOver();
    });
    const repeat = setInterval(() => {
      const accepted = unconfirmed.get(child);
      if (accepted) send(child, accepted, undefined);
    }, REPEAT_MS).unref();
    // A connection that the child never confirmed is unread, so another child can take it.
    child.once('close', () => {
      const accepted = unconfirmed.get(child);
      clearInterval(repeat);
      unconfirmed.delete(child);
      if (accepted) this.waiting.push(accepted);
      this.remove(child);
    });
    this.turns.add(child);
    this.handOver();
  }

  /** Gives the child no further connections. */
  remove(child: ChildProcess): void {
    this.turns.delete(child);
    this.handOver();
  }

  close(): void {
    for (const server of this.servers) server.close();
    for (let each; (each = this.waiting.shift());) each.socket.destroy();
  }

  private handOver(): void {
    for (let child; this.waiting.size > 0 && (child = this.nextChild());) {
      const accepted = this.waiting.shift()!;
      accepted.handedOverAt = performance.now();
      this.unconfirmed.set(child, accepted);
      this.turns.delete(child);
      this.turns.add(child);
      send(child, accepted, accepted.socket);
    }
  }

  /** It waits for the child whose turn it is, or the quickest child would get most of a pool that a client opens at once. */
  private nextChild(): ChildProcess | undefined {
    for (const child of this.turns) {
      const accepted = this.unconfirmed.get(child);
      if (!accepted) return child;
      if (performance.now() - accepted.handedOverAt >= TURN_WAIT_MS) continue;
      this.turnTimer ??= setTimeout(() => {
        this.turnTimer = undefined;
        this.handOver();
      }, TURN_WAIT_MS);
      return undefined;
    }
    return undefined;
  }
}

/** It fails only if the child has ended, and then the connection goes to another. */
function send(child: ChildProcess, { door, number }: HandOver, socket: Socket | undefined): void {
  child.send({ door, number }, socket, { keepOpen: true }, () => undefined);
}
