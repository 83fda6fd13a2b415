// A TCP proxy that breaks traffic on demand. It recognises CancelRequests only where they are not inside TLS.
import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { freePort } from '../../src/local-postgres/free-port.js';

const CANCEL_REQUEST = 80877102;

export type Direction = 'toServer' | 'toClient';
const BOTH: Direction[] = ['toServer', 'toClient'];

interface Link {
  client: Socket;
  server: Socket;
  /** Whether either end has sent its FIN, which a stall holds back too. */
  ended: Record<Direction, boolean>;
  held: Record<Direction, Buffer[]>;
  isCancel: boolean;
  /** A CancelRequest that is being delayed or swallowed. */
  parked: boolean;
}

const source = (link: Link, direction: Direction) => (direction === 'toServer' ? link.client : link.server);
const sink = (link: Link, direction: Direction) => (direction === 'toServer' ? link.server : link.client);

export class FaultProxy {
  readonly host = '127.0.0.1';
  port = 0;
  /** All that were ever accepted, those of CancelRequests included. */
  totalConnections = 0;
  /** CancelRequests that have reached the proxy, whatever became of them. */
  cancelRequests = 0;
  /** Bytes passed on so far, CancelRequests aside. */
  readonly bytes: Record<Direction, number> = { toServer: 0, toClient: 0 };

  private readonly links = new Set<Link>();
  private readonly stalled = new Set<Direction>();
  private cutAt: { direction: Direction; total: number } | undefined;
  private stallTrigger: { text: string; direction: Direction; reached: () => void } | undefined;
  private cancelDelayMs = 0;
  private readonly listener = createServer({ allowHalfOpen: true, noDelay: true }, (client) =>
    this.accept(client),
  );

  constructor(private readonly target: { host: string; port: number }) {}

  async listen(): Promise<void> {
    // Unlike port 0, this keeps other processes off the port between a `close` and the next `listen`.
    this.port ||= await freePort();
    await once(this.listener.listen(this.port, this.host), 'listening');
  }

  dsn(database = 'postgres'): string {
    return `postgres://postgres@${this.host}:${this.port}/${database}`;
  }

  /** Connections whose client has not left. During a stall, one that left behind much unsent data still counts. */
  get openConnections(): number {
    return [...this.links].filter((link) => !link.ended.toServer).length;
  }

  /** Holds all traffic, on new connections too: a black hole. Give a direction to hold only that one. */
  stall(direction?: Direction): void {
    for (const each of direction ? [direction] : BOTH) this.stalled.add(each);
  }

  /** Stalls one direction when a client next sends `text`: `toServer` holds that request, and `toClient` its answer. */
  stallAt(text: string, direction: Direction): Promise<void> {
    return new Promise((reached) => (this.stallTrigger = { text, direction, reached }));
  }

  /** Ends every stall, and delivers what was held. */
  resume(): void {
    this.stalled.clear();
    for (const link of this.links) this.flushBoth(link);
  }

  /** Drops every open connection at both ends, with a FIN or with `reset` an RST. New ones are still taken. */
  cut({ reset = false } = {}): void {
    for (const link of this.links) this.drop(link, reset);
  }

  /** Lets `count` more bytes through, then cuts the one connection that reaches the count. With 0, the next to send. */
  cutAfter(count: number, direction: Direction): void {
    this.cutAt = { direction, total: this.bytes[direction] + count };
  }

  /** Each further CancelRequest reaches the server this much later, even if its sender has left by then. */
  delayCancels(delayMs: number): void {
    this.cancelDelayMs = delayMs;
  }

  /** Further CancelRequests get no answer, and do not reach the server before `releaseCancels`. */
  swallowCancels(): void {
    this.cancelDelayMs = Infinity;
  }

  /** Delivers delayed and swallowed CancelRequests now, and lets further ones pass. */
  releaseCancels(): void {
    this.cancelDelayMs = 0;
    for (const link of this.links) this.unpark(link);
  }

  /** Ends every fault, a `cutAfter` that was never reached included. */
  heal(): void {
    this.cutAt = this.stallTrigger = undefined;
    this.releaseCancels();
    this.resume();
  }

  async close(): Promise<void> {
    this.cut();
    await new Promise((resolve) => this.listener.close(resolve));
  }

  private accept(client: Socket): void {
    const { host, port } = this.target;
    const link: Link = {
      client,
      server: connect({ host, port, allowHalfOpen: true, noDelay: true }),
      ended: { toServer: false, toClient: false },
      held: { toServer: [], toClient: [] },
      isCancel: false,
      parked: false,
    };
    this.links.add(link);
    this.totalConnections++;
    client.once('data', (first) => this.noticeCancel(link, first));
    for (const direction of BOTH) {
      const end = () => {
        link.ended[direction] = true;
        this.flush(link, direction);
      };
      source(link, direction)
        .on('data', (chunk) => {
          if (direction === 'toServer' && this.stallTrigger && chunk.includes(this.stallTrigger.text)) {
            this.stall(this.stallTrigger.direction);
            this.stallTrigger.reached();
            this.stallTrigger = undefined;
          }
          link.held[direction].push(chunk);
          this.flush(link, direction);
        })
        .on('error', () => {})
        .on('end', end)
        .on('close', end);
      sink(link, direction)
        .on('drain', () => this.flush(link, direction))
        .on('close', () => this.flush(link, direction));
    }
  }

  private noticeCancel(link: Link, first: Buffer): void {
    if (first.length < 8 || first.readInt32BE(4) !== CANCEL_REQUEST) return;
    this.cancelRequests++;
    link.isCancel = true;
    link.parked = this.cancelDelayMs > 0;
    if (link.parked && this.cancelDelayMs < Infinity) {
      setTimeout(() => this.unpark(link), this.cancelDelayMs).unref();
    }
  }

  private unpark(link: Link): void {
    link.parked = false;
    this.flushBoth(link);
  }

  private flushBoth(link: Link): void {
    for (const direction of BOTH) this.flush(link, direction);
  }

  private flush(link: Link, direction: Direction): void {
    if (!this.links.has(link)) return;
    const [from, to, held] = [source(link, direction), sink(link, direction), link.held[direction]];
    if (link.parked || this.stalled.has(direction)) {
      // Reading on for a while lets a stalled proxy see its client leave.
      if (held.length > 16) from.pause();
      return;
    }
    if (to.destroyed && held.length > 0 && this.stalled.size === 0) {
      // As a real peer would: data for a socket that is gone breaks the sender's too.
      return this.drop(link, false);
    }
    for (const chunk of held.splice(0)) {
      const limit = this.cutAt?.direction === direction && !link.isCancel ? this.cutAt.total : Infinity;
      const passed = chunk.subarray(0, Math.min(chunk.length, limit - this.bytes[direction]));
      if (!link.isCancel) this.bytes[direction] += passed.length;
      to.write(passed);
      if (this.bytes[direction] < limit) continue;
      this.cutAt = undefined;
      this.links.delete(link);
      from.destroy();
      return void to.resume().destroySoon();
    }
    if (link.ended[direction]) to.end();
    if (to.writableNeedDrain) from.pause();
    else from.resume();
    if (link.client.destroyed && link.server.destroyed) this.links.delete(link);
  }

  private drop(link: Link, reset: boolean): void {
    this.links.delete(link);
    for (const socket of [link.client, link.server]) {
      if (reset && socket.readyState === 'open') socket.resetAndDestroy();
      else socket.destroy();
    }
  }
}

export async function startFaultProxy(target: { host: string; port: number }): Promise<FaultProxy> {
  const proxy = new FaultProxy(target);
  await proxy.listen();
  return proxy;
}
