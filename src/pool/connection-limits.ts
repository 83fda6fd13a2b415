// A 53300 at login means closing pgfan's own idle backends there, or waiting while it has some that will come free,
// and otherwise trying for at most connectTimeoutMs. Only then does it fail the target.
import type { Conninfo } from '../conninfo/conninfo.js';
import { SqlError } from '../errors.js';
import { interruptible, type AcquireContext } from './acquire-context.js';
import { DescriptorBudget } from './descriptor-budget.js';
import type { PooledBackend } from './pooled-backend.js';

const TOO_MANY_CONNECTIONS = '53300';

/** The pauses between logins that only test whether others have left. One such login stands for all who wait. */
const PAUSES_MS = [25, 50, 100, 200, 400, 800];

/** For this long after a refusal, a new login queues without being refused first. */
const REMEMBER_MS = 1000;

const CHECK_DEADLINES_MS = 50;

/** A login that is refused this often after pgfan closed a backend for it stops waiting for pgfan's own backends. */
const MAX_REFUSALS = 20;

/** A process that has closed a backend for another does not try for that place for this long. */
const YIELD_MS = 200;

/** A login whose own process has backends that will come free asks the other processes for room only after this long. */
const ASK_PEERS_MS = 1000;

/** Whose connections count against a limit. */
type LimitScope = 'role' | 'database' | 'server';

export interface ServerIdentity {
  readonly server: { readonly address: string };
  /** Tells one running server from another, however their addresses are spelled. Undefined while unknown. */
  readonly serverStartedAt: string | undefined;
}

/** Whose login a limit has refused. */
interface LimitOrigin extends ServerIdentity {
  readonly conninfo: Pick<Conninfo, 'user' | 'database'>;
}

/** A refused login, as plain data for another process. */
export interface LimitRefusal {
  origin: LimitOrigin;
  scope: LimitScope;
  message: string;
}

export interface PeerLimits {
  /** Has each other process close a backend that counts against the limit. Resolves to whether any has one that comes free. */
  makeRoom(refusal: LimitRefusal): Promise<boolean>;
}

/** What a connection limit needs of a pool whose backends may count against it. */
export interface LimitedPool extends ServerIdentity {
  readonly conninfo: Conninfo;
  readonly hasBackends: boolean;
  /** Whether it has a backend that no caller holds indefinitely. */
  readonly willFreeBackend: boolean;
  /** Since when the backend that has been idle longest has been so. Undefined if none is idle. */
  readonly idleSince: number | undefined;
  /** Takes that backend out of the idle list. The caller uses or closes it. */
  takeOldestIdle(): PooledBackend;
}

/** Whether two pools reach the same server. Undefined if there is no telling. */
export function shareServer(one: ServerIdentity, other: ServerIdentity): boolean | undefined {
  if (one.server.address === other.server.address) return true;
  if (one.serverStartedAt === undefined || other.serverStartedAt === undefined) return undefined;
  return one.serverStartedAt === other.serverStartedAt;
}

export function identityOf({ server, serverStartedAt }: ServerIdentity): ServerIdentity {
  return { server: { address: server.address }, serverStartedAt };
}

export interface LoginRequest {
  pool: LimitedPool;
  context: AcquireContext;
  timeoutMs: number;
  /** The caller holds a backend, which may be the one that it would wait for. */
  holdsBackend: boolean;
  /** Whether a backend of its own pool can stand in for a new one. */
  accepts: (pooled: PooledBackend) => boolean;
  logIn: () => Promise<PooledBackend>;
}

/** What a waiter is given: a backend, the place of one that is closing, or a turn to test the limit. */
type LoginGrant = { pooled: PooledBackend } | { gone: Promise<void> } | 'test';

interface LoginWaiter {
  request: LoginRequest;
  since: number;
  /** The login waits for as long as pgfan has backends that will come free. */
  waitsForOwn: boolean;
  resolve(grant: LoginGrant): void;
  reject(error: Error): void;
}

/** The limits of roles, databases and servers that have lately refused a login, and the process's own limit. */
export class ConnectionLimits {
  readonly descriptors = new DescriptorBudget(() => [...this.pools].some((pool) => pool.willFreeBackend));
  private readonly limits = new Set<ConnectionLimit>();

  constructor(
    private readonly pools: ReadonlySet<LimitedPool>,
    private readonly peers: PeerLimits | undefined,
  ) {}

  get waiting(): number {
    return [...this.limits].reduce((sum, { waiters }) => sum + waiters.length, this.descriptors.waiting);
  }

  /** Resolves to a new backend, or to one that the request's pool has freed meanwhile. */
  async logIn(request: LoginRequest): Promise<PooledBackend> {
    const { pool, context } = request;
    const since = performance.now();
    let limit = this.current().find((each) => each.refuses(pool));
    for (let refusals = 0; ;) {
      const waitsForOwn = !request.holdsBackend && refusals < MAX_REFUSALS;
      const grant = limit && (await limit.wait(request, since, waitsForOwn));
      if (typeof grant === 'object') {
        if ('pooled' in grant) return grant.pooled;
        await interruptible(context, grant.gone);
      }
      try {
        const pooled = await request.logIn();
        limit?.admitted(grant === 'test');
        return pooled;
      } catch (error) {
        if (context.interrupt.reason || !(error instanceof SqlError) || error.code !== TOO_MANY_CONNECTIONS)
          throw error;
        if (typeof grant === 'object') refusals++;
        limit = this.limitOf(pool, scopeOf(error));
        limit.refused(error);
      }
    }
  }

  /** Answers another process's `makeRoom`. */
  makeRoom({ origin, scope, message }: LimitRefusal): Promise<boolean> {
    return this.limitOf(origin, scope).closeOne(new SqlError(TOO_MANY_CONNECTIONS, message));
  }

  /** Gives a backend that has come free, or its place, to the longest waiter. False if no one needs it. */
  offer(pool: LimitedPool, pooled: PooledBackend): boolean {
    if (this.limits.size === 0) return this.descriptors.offer(pooled);
    if (this.current().some((each) => each.closesForPeer(pool, pooled))) return true;
    const [limit] = this.current()
      .filter((each) => each.waiters.length > 0 && each.counts(pool))
      .sort((a, b) => a.waiters[0]!.since - b.waiters[0]!.since);
    limit?.give(pool, pooled);
    return limit !== undefined || this.descriptors.offer(pooled);
  }

  private current(): ConnectionLimit[] {
    for (const limit of this.limits) if (limit.expired) this.limits.delete(limit);
    return [...this.limits];
  }

  private limitOf(pool: LimitOrigin, scope: LimitScope): ConnectionLimit {
    const known = this.current().find((each) => each.scope === scope && each.refuses(pool));
    return known ?? new ConnectionLimit(pool, scope, this.pools, this.limits, this.peers);
  }
}

/** The routine names the limit in whatever language the server speaks. */
function scopeOf({ fields }: SqlError): LimitScope {
  if (fields.routine === 'InitializeSessionUserId') return 'role';
  return fields.routine === 'CheckMyDatabase' ? 'database' : 'server';
}

/** One limit as one role meets it, since superusers and reserved slots make it differ between roles. */
class ConnectionLimit {
  /** The longest waiting first. */
  readonly waiters: LoginWaiter[] = [];
  private error!: SqlError;
  private refusedAt = 0;
  private refusalsInRow = 0;
  private testAt = 0;
  /** The last time that waiting had a prospect: pgfan had a backend that would come free, or a login got through. */
  private progressAt = performance.now();
  private timer: NodeJS.Timeout | undefined;
  private isAskingPeers = false;
  /** Other processes that wait for the next backend to come free here, and be closed. */
  private readonly waitingPeers = new Set<() => void>();

  constructor(
    private readonly origin: LimitOrigin,
    readonly scope: LimitScope,
    private readonly pools: ReadonlySet<LimitedPool>,
    private readonly limits: Set<ConnectionLimit>,
    private readonly peers: PeerLimits | undefined,
  ) {}

  get expired(): boolean {
    return this.waiters.length === 0 && performance.now() - this.refusedAt > REMEMBER_MS;
  }

  /** Whether the pool's backends count against it. */
  counts(pool: LimitOrigin): boolean {
    const { conninfo } = this.origin;
    if (this.scope === 'role' && pool.conninfo.user !== conninfo.user) return false;
    if (this.scope === 'database' && pool.conninfo.database !== conninfo.database) return false;
    return shareServer(pool, this.origin) === true;
  }

  refuses(pool: LimitOrigin): boolean {
    return pool.conninfo.user === this.origin.conninfo.user && this.counts(pool);
  }

  refused(error: SqlError): void {
    this.error = error;
    this.refusedAt = performance.now();
    this.testAt = this.refusedAt + PAUSES_MS[Math.min(this.refusalsInRow++, PAUSES_MS.length - 1)]!;
  }

  /** After a test, there may be room for the next waiter too. */
  admitted(wasTest: boolean): void {
    this.progressAt = performance.now();
    if (!wasTest) return;
    this.refusalsInRow = this.testAt = 0;
    if (this.waiters.length === 0) this.limits.delete(this);
    else this.serve();
  }

  async wait(request: LoginRequest, since: number, waitsForOwn: boolean): Promise<LoginGrant> {
    const { interrupt } = request.context;
    const { waiters } = this;
    interrupt.throwIfTriggered();
    this.limits.add(this);
    let stopListening: (() => void) | undefined;
    try {
      return await new Promise<LoginGrant>((resolve, reject) => {
        const waiter = { request, since, waitsForOwn, resolve, reject };
        waiters.splice(waiters.findLastIndex((other) => other.since <= since) + 1, 0, waiter);
        stopListening = interrupt.listen((reason) => this.fail(waiter, reason));
        this.serve();
      });
    } finally {
      stopListening?.();
    }
  }

  /** `pooled` is in no one's use, and someone waits. */
  give(pool: LimitedPool, pooled: PooledBackend): void {
    const waiter = this.waiters.shift()!;
    const { request } = waiter;
    if (waiter.waitsForOwn) this.progressAt = performance.now();
    const suits = request.pool === pool && request.accepts(pooled);
    waiter.resolve(suits ? { pooled } : { gone: pooled.backend.close() });
  }

  /** Resolves to false if no backend here will come free, and otherwise once one has closed or a while has passed. */
  async closeOne(error: SqlError): Promise<boolean> {
    const pools = this.countedPools();
    if (!pools.some((pool) => pool.willFreeBackend)) return false;
    this.error ??= error;
    this.refusedAt = performance.now();
    this.limits.add(this);
    let timer: NodeJS.Timeout | undefined;
    let onClosed!: () => void;
    await new Promise<void>((resolve) => {
      this.waitingPeers.add((onClosed = resolve));
      timer = setTimeout(resolve, YIELD_MS);
      const idle = pools.find((pool) => pool.idleSince !== undefined);
      if (idle) this.closesForPeer(idle, idle.takeOldestIdle());
    });
    clearTimeout(timer);
    this.waitingPeers.delete(onClosed);
    return true;
  }

  /** Closes `pooled`, which is in no one's use, if another process waits for its place. */
  closesForPeer(pool: LimitedPool, pooled: PooledBackend): boolean {
    const [onClosed] = this.waitingPeers;
    if (!onClosed || !this.counts(pool)) return false;
    this.waitingPeers.delete(onClosed);
    this.testAt = performance.now() + YIELD_MS;
    void pooled.backend.close().then(onClosed);
    return true;
  }

  private countedPools(): LimitedPool[] {
    return [...this.pools].filter((pool) => pool.hasBackends && this.counts(pool));
  }

  private async askPeers(peers: PeerLimits): Promise<void> {
    const { origin, scope, error } = this;
    const { user, database } = origin.conninfo;
    this.isAskingPeers = true;
    const refusal = {
      origin: { ...identityOf(origin), conninfo: { user, database } },
      scope,
      message: error.message,
    };
    if (await peers.makeRoom(refusal)) {
      this.progressAt = performance.now();
      this.testAt = 0;
      this.serve();
    }
    setTimeout(() => (this.isAskingPeers = false), CHECK_DEADLINES_MS);
  }

  private serve(): void {
    clearTimeout(this.timer);
    const { waiters } = this;
    const pools = this.countedPools();
    while (waiters.length > 0 && this.giveIdle(pools));

    const now = performance.now();
    const willFree = pools.some((pool) => pool.willFreeBackend);
    if (willFree) this.progressAt = now;
    const needsPeers = waiters.length > 0 && (!willFree || now - waiters[0]!.since > ASK_PEERS_MS);
    if (this.peers && needsPeers && !this.isAskingPeers) void this.askPeers(this.peers);
    for (const waiter of [...waiters]) {
      const { context, timeoutMs } = waiter.request;
      const from = waiter.waitsForOwn ? Math.max(context.since, this.progressAt) : waiter.since;
      if (now - from >= timeoutMs) this.fail(waiter, this.failure(timeoutMs));
    }
    if (waiters.length > 0 && now >= this.testAt) {
      this.testAt = now + PAUSES_MS.at(-1)!;
      waiters.shift()!.resolve('test');
    }
    if (waiters.length > 0)
      this.timer = setTimeout(() => this.serve(), Math.min(this.testAt - now, CHECK_DEADLINES_MS));
  }

  /** Takes from the first waiter's own pool if it can, and otherwise the backend that has been idle longest. */
  private giveIdle(pools: LimitedPool[]): boolean {
    const own = this.waiters[0]!.request.pool;
    const rank = (pool: LimitedPool): number => (pool === own ? -1 : pool.idleSince!);
    const idle = pools.filter((pool) => pool.idleSince !== undefined);
    if (idle.length === 0) return false;
    const pool = idle.reduce((best, each) => (rank(each) < rank(best) ? each : best));
    this.give(pool, pool.takeOldestIdle());
    return true;
  }

  private fail(waiter: LoginWaiter, error: Error): void {
    const index = this.waiters.indexOf(waiter);
    if (index < 0) return;
    this.waiters.splice(index, 1);
    waiter.reject(error);
  }

  private failure(timeoutMs: number): SqlError {
    const hint = `No connection came free within pool.connectTimeoutMs (${timeoutMs} ms). Close sessions or other clients, or raise the limit.`;
    return this.error.with({ hint: this.error.fields.hint ?? hint });
  }
}
