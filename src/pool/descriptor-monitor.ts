// Charges the service's clients to the descriptor budget, keeps its count true, and reports a shortage.
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import type { Socket } from 'node:net';
import type { Logger } from 'pino';
import { DESCRIPTOR_REMEDY, tooFewDescriptors } from '../telemetry/open-files.js';
import type { DescriptorBudget } from './descriptor-budget.js';

/** Node publishes every socket that a server of this process accepts. */
const ACCEPTED = 'net.server.socket';

/** Stands for a Unix socket in a list of ports. */
export const NO_PORT = 0;

const RECOUNT_MS = 1000;

/** A shortage that comes after this long without one is logged anew. */
const QUIET_MS = 10 * 60_000;

const REPORT_REFUSALS_MS = 60_000;

/** This many clients beyond the budget are still read, so that they can be told why, or be given /metrics. */
const MAX_SURPLUS = 12;

/** What a front door needs in order to tell a client why it is not served. */
export type ClientLimit = Pick<DescriptorMonitor, 'turnsAway' | 'countRefusal'>;

export const TOO_MANY_CLIENTS = 'too many clients: pgfan has run out of file descriptors';

export class DescriptorMonitor {
  /** Times that a backend was closed, a login waited or a client was over the budget. */
  shortages = 0;
  private ports: (number | undefined)[] = [];
  /** The servers that are known to listen on `ports`, since asking a socket for its port is a system call. */
  private readonly ownServers = new WeakSet<object>();
  /** Clients beyond the budget, the oldest first. */
  private readonly surplus = new Set<Socket>();
  private refused = 0;
  private reported = 0;
  private reportedAt = -Infinity;
  private shortAt = -Infinity;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly budget: DescriptorBudget,
    private readonly log: Logger,
  ) {
    budget.onShortage = () => this.reportShortage();
  }

  /** Watches the clients of these ports. Throws a SetupError if the limit leaves no room for them. */
  start(ports: (number | undefined)[]): void {
    const { budget } = this;
    budget.recount();
    if (ports.length > 0 && budget.limit < budget.leastLimit) throw tooFewDescriptors();
    this.ports = ports;
    if (ports.length > 0) subscribe(ACCEPTED, this.onAccepted);
    this.timer = setInterval(() => {
      budget.recount();
      this.reportRefusals();
    }, RECOUNT_MS).unref();
  }

  stop(): void {
    unsubscribe(ACCEPTED, this.onAccepted);
    clearInterval(this.timer);
    this.reportedAt = -Infinity;
    this.reportRefusals();
  }

  /** Whether this client is beyond the budget, even now. Its front door must then refuse it and close its socket. */
  readonly turnsAway = (socket: Socket): boolean => {
    if (this.surplus.size === 0) return false;
    const accepted = [...this.surplus].find((each) => isSameConnection(each, socket));
    if (!accepted) return false;
    if (!this.admit(accepted)) return true;
    this.surplus.delete(accepted);
    return false;
  };

  private readonly onAccepted = (message: unknown): void => {
    const { socket } = message as { socket: Socket & { server?: object } };
    if (socket.server && this.ownServers.has(socket.server)) return this.addClient(socket);
    if (!this.ports.includes(socket.localPort ?? NO_PORT)) return;
    if (socket.server && socket.localPort) this.ownServers.add(socket.server);
    this.addClient(socket);
  };

  /** Charges a client to the budget. It may destroy the socket. */
  addClient(socket: Socket): void {
    if (socket.destroyed || this.admit(socket)) return;
    this.reportShortage();
    this.surplus.add(socket);
    socket.once('close', () => this.surplus.delete(socket));
    if (this.surplus.size <= MAX_SURPLUS) return;
    // A client that has sent nothing has no work to lose. The newest has not been read yet.
    const silent = [...this.surplus].find(({ bytesRead }) => bytesRead === 0) ?? socket;
    this.surplus.delete(silent);
    silent.destroy();
    this.countRefusal();
  }

  private admit(socket: Socket): boolean {
    if (!this.budget.admitClient()) return false;
    socket.once('close', () => this.budget.clientLeft());
    return true;
  }

  countRefusal(): void {
    this.refused++;
    this.reportRefusals();
  }

  private reportShortage(): void {
    const now = performance.now();
    this.shortages++;
    const isNew = now - this.shortAt > QUIET_MS;
    this.shortAt = now;
    if (!isNew) return;
    const { limit } = this.budget;
    this.log.warn(
      { limit: limit < Infinity ? limit : undefined },
      `file descriptors are running out, so idle backends are closed, logins wait, and clients may be turned away; ${DESCRIPTOR_REMEDY}`,
    );
  }

  private reportRefusals(): void {
    const now = performance.now();
    if (this.refused === this.reported || now - this.reportedAt < REPORT_REFUSALS_MS) return;
    this.log.warn({ clients: this.refused - this.reported }, 'clients were turned away for lack of sockets');
    this.reported = this.refused;
    this.reportedAt = now;
  }
}

/** TLS wraps the socket that was accepted, so the two are compared by their addresses. A Unix socket has none. */
function isSameConnection(accepted: Socket, socket: Socket): boolean {
  if (socket.remotePort === undefined) return accepted === socket;
  return (
    accepted.remotePort === socket.remotePort &&
    accepted.remoteAddress === socket.remoteAddress &&
    accepted.localPort === socket.localPort
  );
}
