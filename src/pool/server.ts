import type { ServerConfig } from '../config/types.js';
import { command } from '../connection/command.js';
import type { Conninfo } from '../conninfo/conninfo.js';
import type { SqlError } from '../errors.js';
import { interruptible, type AcquireContext } from './acquire-context.js';
import { CircuitBreaker } from './circuit-breaker.js';
import { LinkedList } from './linked-list.js';
import type { PooledBackend } from './pooled-backend.js';
import { PoolRegistry, type Peers } from './registry.js';
import { Semaphore, type Release } from './semaphore.js';

/** The budget until a backend has reported max_connections. It grows, up to the second figure, only while logins hang. */
const FIRST_LIMIT = 4;
const LARGEST_GUESS = 50;

/** Each login forks a process, and a burst of them slows the server for everyone. */
const LOGINS_AT_ONCE = 8;

/** A login that takes longer is waiting and not working, so it no longer holds up the others. */
const SLOW_LOGIN_MS = 1000;

/** The part of the limit that neither one query, nor all jobs and sessions together, can take. */
const RESERVED_PART = 0.2;

/** The least part of a divided budget: one backend for jobs and sessions, and one that they leave to other callers. */
const LEAST_DIVIDED_LIMIT = 2;

/** A backend that has been idle for less than this still counts as wanted by its process. */
const RECENT_MS = 200;

/** A budget of which this process may use only its allowance. */
export interface SharedBudget {
  /** Its limit is the allowance. */
  readonly slots: Semaphore;
  /** The whole budget. */
  readonly limit: number;
  readonly limitIsKnown: boolean;
  readonly open: number;
  readonly recentlyUsed: number;
  allow(allowance: number): void;
}

/** Divides budgets among the processes of one service. Budgets of the same name are one. */
export interface BudgetSharing {
  share(name: string, budget: SharedBudget): { limitChanged(): void; leave(): void };
}

/** A server as one process sees it, or as all of them do. */
export interface ServerState {
  address: string;
  /** The budget, once it is known. */
  limit: number | undefined;
  open: number;
  busy: number;
  /** Why the server is down. */
  failure: string | undefined;
}

/** One budget of backends over all the pools at one host and port. */
export class Server implements SharedBudget {
  /** One slot for each backend in use. Whoever holds one is sure to get a backend, since the others are idle. */
  readonly slots = new Semaphore(FIRST_LIMIT);
  /** Background work takes one of these too, which leaves the rest of the budget to foreground callers. */
  readonly backgroundSlots = new Semaphore(1);
  /** The one backend that may be open beyond the limit; see the `spare` queue of AcquireOptions. */
  readonly spareSlot = new Semaphore(1);
  /** Backends that sessions hold or are waiting for. */
  reservedForSessions = 0;
  /** Backends that the server counts: from before the login until the socket has closed. */
  open = 0;
  /** The budget of the whole service. */
  limit = FIRST_LIMIT;

  private configuredLimit: number | undefined;
  private reportedLimit: number | undefined;
  private guessedLimit = FIRST_LIMIT;
  private replicas = 1;
  /** Set where other processes share the budget: this one's part of it. */
  private allowance: number | undefined;
  private readonly parts: ReturnType<BudgetSharing['share']>[] = [];
  private closing = 0;
  private readonly logins = new Semaphore(LOGINS_AT_ONCE);
  /** The idle backends of all its pools, the longest unused first. */
  private readonly idle = new LinkedList<PooledBackend>();
  /** The share of each owner that holds or waits for foreground slots. */
  private readonly shares = new Set<Semaphore>();
  /** Weak, because the tables that a Map outgrows keep their keys, here whole fan-outs, until a full collection. */
  private readonly shareByOwner = new WeakMap<object, Semaphore>();
  private readonly awaitingRoom = new Set<() => void>();
  private readonly breakers = new Map<string, CircuitBreaker>();

  constructor(
    readonly address: string,
    readonly registry: PoolRegistry,
    sharing?: BudgetSharing,
  ) {
    if (sharing)
      this.parts.push(sharing.share(address, this), sharing.share(`${address} spare`, this.spareBudget()));
    this.applyLimit();
  }

  get limitIsKnown(): boolean {
    return (this.configuredLimit ?? this.reportedLimit) !== undefined;
  }

  get recentlyUsed(): number {
    const recently = performance.now() - RECENT_MS;
    let count = this.open - this.closing;
    for (const { idleSince } of this.idle) if (idleSince < recently) count--;
    return count;
  }

  get state(): ServerState {
    const { address, limitIsKnown, limit, open, slots, failure } = this;
    return {
      address,
      limit: limitIsKnown ? limit : undefined,
      open,
      busy: slots.taken,
      failure: failure?.message,
    };
  }

  /** Set if the latest login of any DSN that is still in use got no answer. */
  get failure(): SqlError | undefined {
    const breakers = [...this.breakers.values()];
    const answeredAt = Math.max(...breakers.map((breaker) => breaker.answeredAt));
    return breakers.map((breaker) => breaker.failureSince(answeredAt)).find(Boolean);
  }

  /** Without `maxConnections`, this many `replicas` divide the default budget. */
  configure(maxConnections: number | undefined, replicas: number): void {
    this.configuredLimit = maxConnections;
    this.replicas = replicas;
    this.applyLimit();
  }

  allow(allowance: number): void {
    this.slots.limit = this.allowance = allowance;
    this.balance();
  }

  /** Leaves the budget to the other processes. */
  leave(): void {
    for (const part of this.parts) part.leave();
  }

  /** DSNs that share their hosts and their way of reaching them share a circuit breaker. */
  circuitBreakerOf({ hosts, tls, connectTimeoutMs }: Conninfo): CircuitBreaker {
    const key = JSON.stringify([hosts, tls.mode, tls.direct, connectTimeoutMs]);
    const breaker = this.breakers.get(key) ?? new CircuitBreaker();
    this.breakers.set(key, breaker);
    return breaker;
  }

  /** The foreground slots that one owner may hold. Whoever takes one, or stops waiting for one, calls `leaveShare`. */
  shareOf(owner: object): Semaphore {
    let share = this.shareByOwner.get(owner);
    if (share) return share;
    this.shareByOwner.set(owner, (share = new Semaphore(this.backgroundSlots.limit)));
    this.shares.add(share);
    return share;
  }

  leaveShare(owner: object): void {
    const share = this.shareByOwner.get(owner);
    if (!share || share.taken > 0 || share.waiting > 0) return;
    this.shareByOwner.delete(owner);
    this.shares.delete(share);
  }

  /** Whether some of this owner's work waits because the rest has used up its share. */
  waitsForShare(owner: object): boolean {
    return (this.shareByOwner.get(owner)?.waiting ?? 0) > 0;
  }

  /** Waits for a turn to log in. */
  async beginLogin(context: AcquireContext): Promise<Release> {
    const release = await this.logins.acquire(context);
    const timer = setTimeout(() => {
      release();
      this.guessedLimit = Math.min(this.guessedLimit + 1, LARGEST_GUESS);
      this.applyLimit();
    }, SLOW_LOGIN_MS);
    return () => {
      clearTimeout(timer);
      release();
    };
  }

  /** Counts one more backend, first closing an idle one if there is no room. `vacate` ends that. */
  async occupy(context: AcquireContext, beyondLimit: boolean): Promise<void> {
    if (beyondLimit || (this.open < this.openLimit && this.awaitingRoom.size === 0)) {
      this.open++;
      return this.balance();
    }
    let grant!: () => void;
    const granted = new Promise<void>((resolve) => this.awaitingRoom.add((grant = resolve)));
    this.balance();
    try {
      await interruptible(context, granted);
    } catch (error) {
      if (!this.awaitingRoom.delete(grant)) this.vacate();
      throw error;
    }
  }

  vacate(): void {
    this.open--;
    this.balance();
  }

  /** A backend that is no longer usable keeps its place until its socket has closed. */
  retire(pooled: PooledBackend): void {
    this.markBusy(pooled);
    this.closing++;
    void pooled.backend.gone.then(() => {
      this.closing--;
      this.vacate();
    });
  }

  markIdle(pooled: PooledBackend): void {
    pooled.idleNode = this.idle.push(pooled);
    this.balance();
  }

  markBusy(pooled: PooledBackend): void {
    if (pooled.idleNode) this.idle.remove(pooled.idleNode);
    pooled.idleNode = undefined;
  }

  /** Rejects only if the backend is lost. */
  async learnLimit({ backend }: PooledBackend): Promise<void> {
    const rows = await command(backend, 'SHOW max_connections').catch(() => []);
    if (backend.closedBy) throw backend.closedBy;
    const reported = Number(rows[0]?.[0]);
    this.reportedLimit = reported >= 1 ? Math.max(1, Math.floor(reported / 2)) : LARGEST_GUESS;
    this.applyLimit();
  }

  /** A slot that was taken under a larger allowance is still this process's, so it may still open its backend. */
  private get openLimit(): number {
    return this.allowance === undefined ? this.limit : Math.max(this.allowance, this.slots.taken);
  }

  private spareBudget(): SharedBudget {
    const slots = this.spareSlot;
    const allow = (allowance: number): void => void (slots.limit = allowance);
    return { slots, limit: 1, limitIsKnown: true, open: 0, recentlyUsed: 0, allow };
  }

  private applyLimit(): void {
    const whole = this.reportedLimit ?? this.guessedLimit;
    const part = Math.max(Math.floor(whole / this.replicas), Math.min(whole, LEAST_DIVIDED_LIMIT));
    const limit = (this.limit = this.configuredLimit ?? part);
    this.slots.limit = this.allowance ?? limit;
    for (const each of this.parts) each.limitChanged();
    this.backgroundSlots.limit = Math.max(1, limit - Math.ceil(limit * RESERVED_PART));
    for (const share of this.shares) share.limit = this.backgroundSlots.limit;
    this.balance();
  }

  private balance(): void {
    const { limit } = this.slots;
    for (const grant of this.awaitingRoom) {
      if (this.open >= this.openLimit) break;
      this.awaitingRoom.delete(grant);
      this.open++;
      grant();
    }
    while (this.idle.first && this.open - this.closing + this.awaitingRoom.size > limit) {
      void this.idle.first.backend.close();
    }
  }
}

function addressOf({ host, port }: { host: string; port: number }): string {
  return `${host.toLowerCase()}:${port}`;
}

/** The budget of every server in use. */
export class Servers {
  readonly registry: PoolRegistry;
  /** In a primary: the servers as its children last reported them. */
  elsewhere: ServerState[] = [];
  private readonly byAddress = new Map<string, Server>();
  private limits = new Map<string, number>();
  replicas = 1;

  constructor(private readonly peers?: Peers & BudgetSharing) {
    this.registry = new PoolRegistry(peers);
  }

  get all(): Server[] {
    return [...this.byAddress.values()];
  }

  /** Each server's state over all processes. */
  get states(): ServerState[] {
    return [...sumServerStates(this.all.map(({ state }) => state).concat(this.elsewhere)).values()];
  }

  configure(servers: ServerConfig[]): void {
    this.limits = new Map(servers.map((server) => [addressOf(server), server.maxConnections]));
    for (const server of this.all) this.apply(server);
  }

  /** Sets how many replicas, with this one, divide each server's default budget. */
  divideAmong(replicas: number): void {
    if (replicas === this.replicas) return;
    this.replicas = replicas;
    for (const server of this.all) this.apply(server);
  }

  /** A DSN with several hosts counts against its first. */
  of(conninfo: Conninfo): Server {
    const address = addressOf(conninfo.hosts[0]!);
    let server = this.byAddress.get(address);
    if (!server) {
      server = new Server(address, this.registry, this.peers);
      this.apply(server);
      this.byAddress.set(address, server);
    }
    return server;
  }

  forgetAllBut(used: Set<Server>): void {
    for (const server of this.all) {
      if (used.has(server) || server.open > 0) continue;
      this.byAddress.delete(server.address);
      server.leave();
    }
  }

  private apply(server: Server): void {
    server.configure(this.limits.get(server.address), this.replicas);
  }
}

export function isFull({ limit, busy }: ServerState): boolean {
  return busy >= (limit ?? FIRST_LIMIT);
}

/** Adds up the states that several processes have of their servers. */
export function sumServerStates(states: ServerState[]): Map<string, ServerState> {
  const sums = new Map<string, ServerState>();
  for (const state of states) {
    const sum = sums.get(state.address);
    sums.set(
      state.address,
      sum
        ? {
            address: sum.address,
            limit: sum.limit ?? state.limit,
            open: sum.open + state.open,
            busy: sum.busy + state.busy,
            failure: sum.failure ?? state.failure,
          }
        : state,
    );
  }
  return sums;
}
