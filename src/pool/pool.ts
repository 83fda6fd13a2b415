// The backends of one database. A caller takes one with `acquire`, and gives it back with its lease's `release`.
import { performance } from 'node:perf_hooks';
import { isDeepStrictEqual } from 'node:util';
import type { PoolSettings } from '../config/types.js';
import type { Conninfo } from '../conninfo/conninfo.js';
import { SqlError, SqlState } from '../errors.js';
import type { BackendEffects } from '../sql/backend-effects.js';
import { untilWoken, type AcquireContext } from './acquire-context.js';
import { Admission } from './admission.js';
import type { DeferredReset, DeferredResets } from './deferred-resets.js';
import { Opener, type PoolOptions } from './opener.js';
import { DatabaseFacts, DISCARD_ALL, type PooledBackend } from './pooled-backend.js';
import { CommandWatcher, type PoolRegistry, type RegisteredPool } from './registry.js';
import type { Release } from './semaphore.js';
import type { Server } from './server.js';
import type { LoginSettings } from './startup.js';

/** A reset takes one round trip and a login several, so a caller waits this long for a reset that is under way. */
const RESET_WAIT_MS = 50;

/** A backend's lifetime is shortened by up to this part, so that those opened together do not all close together. */
const LIFETIME_JITTER = 0.1;

export type BackendFilter = (pooled: PooledBackend) => boolean;

/** What a caller needs of its backend, and how it waits for one. */
export interface AcquireOptions {
  /** Says whether a used backend will do. By default, only one that has inherited nothing does. A new one always does. */
  accepts?: BackendFilter;
  /** Makes the backend ready before the caller gets it. If this rejects, the backend is released. */
  prepare?: (lease: Lease) => Promise<void> | undefined;
  /** The caller takes a backend that was released with `reset: 'skip'` as it is. For others it is reset first. */
  sharesSession?: boolean;
  /** `tryAcquire` looks through all idle backends, and not only at the most recently used. */
  searchesIdle?: boolean;
  /** The caller's schema. A session that has served another is discarded first, whatever `pool.reset` says. */
  schema?: string;
  /** The backend logs in with these settings, and goes only to callers who ask for the same. */
  loginSettings?: LoginSettings;
  /**
   * `fair` is by the context's priority and owner. `fifo` is cheaper, for a crowd of short transactions. `spare` is for a
   * caller who holds a lease and would deadlock waiting for a second: it may exceed the limits by one backend a server.
   */
  queue?: 'fair' | 'fifo' | 'spare';
}

export interface ReleaseOptions {
  /**
   * `configured` rolls back, and then resets as `pool.reset` says. `discard` always runs DISCARD ALL. `skip` leaves
   * the session as it is, which must be in no transaction. `close` closes the backend.
   */
  reset?: 'configured' | 'discard' | 'skip' | 'close';
  /** SQL that runs in place of the reset where the pool is set not to reset. */
  cleanUp?: string;
  /** The reset waits for these, unless another caller needs the backend sooner. */
  deferTo?: DeferredResets;
  /** The SQL showed nothing that the reset must clear soon, such as a lock, so it may wait for the next request. */
  leftNoState?: boolean;
}

/** The use of one backend, from `acquire` to one call of `release`. */
export interface Lease {
  readonly pooled: PooledBackend;
  /** Call it before SQL with these effects is sent. */
  willRun(effects: BackendEffects): void;
  /** Tells the pool that the backend may be kept indefinitely, so that no login waits for it to come free. */
  holdIndefinitely(): void;
  /** Never makes the caller wait. */
  release(options?: ReleaseOptions): void;
}

/** A caller of `enqueue`. Exactly one of `onLease` and `onError` is called. */
export interface QueuedCaller {
  /** Whether `prepare` would have nothing to do on this backend. */
  isPrepared: BackendFilter;
  /** May be called from within another caller's `release`. */
  onLease: (lease: Lease) => void;
  onError: (reason: unknown) => void;
}

/** Gives what has replaced a paused pool, or rejects with the reason why its waiting callers fail. */
export type FindSuccessor = (context: AcquireContext) => Promise<Pick<Pool, 'acquire'>>;

export function removedWhilePaused(): SqlError {
  return new SqlError(
    SqlState.notStarted,
    'not started, because the connection was removed while it was paused',
  );
}

export interface PoolStats {
  open: number;
  idle: number;
  waiting: number;
}

export type BackendState = 'active' | 'idle' | 'resetting';

export const inheritedNothing: BackendFilter = ({ inherited }) =>
  !inherited || (!inherited.usedTempTables && inherited.placeholders.size === 0);

/** A caller holds a slot from its admission until the end of its backend's reset. */
export class Pool implements RegisteredPool {
  readonly server: Server;
  private readonly registry: PoolRegistry;
  private readonly admission: Admission;
  private readonly opener: Opener;
  private readonly facts = new DatabaseFacts();

  /** Each open backend, with the timer that ends its lifetime. */
  private readonly open = new Map<PooledBackend, NodeJS.Timeout>();
  /** The most recently used is last, so that a surplus grows old and expires. */
  private readonly idle: PooledBackend[] = [];
  private readonly heldIndefinitely = new Set<PooledBackend>();
  private loggingIn = 0;
  /** The callers who have a slot and are still getting a backend, and the closed backends whose sockets are still open. */
  private inTransit = 0;
  private resetting = 0;
  private deferred: DeferredReset | undefined;
  private readonly awaitingReset = new Map<(pooled: PooledBackend | undefined) => void, BackendFilter>();

  /** Rises whenever the settings that a login gets may have changed. */
  private defaultsVersion = 0;
  private latestLogin: { parameters: ReadonlyMap<string, string>; defaultsVersion: number } | undefined;
  private expiry: NodeJS.Timeout | undefined;
  private closing = false;
  /** Set during an `onLease`, so that callers who release at once do not nest without end. */
  private isHandingOver = false;
  /** Set while the pool is paused: the callers who wait for it to resume. */
  private awaitingResume: Set<() => void> | undefined;
  private findSuccessor: FindSuccessor | undefined;

  constructor(private readonly options: PoolOptions) {
    this.server = options.server;
    this.registry = options.server.registry;
    this.registry.pools.add(this);
    this.admission = new Admission(options.settings.max, options.server);
    this.opener = new Opener(options, this.facts, (pooled) => this.forget(pooled));
  }

  get stats(): PoolStats {
    return {
      open: this.open.size,
      idle: this.idle.length,
      waiting: this.admission.waiting + (this.awaitingResume?.size ?? 0),
    };
  }

  /** Every open backend, and what it is doing. */
  get backends(): { pooled: PooledBackend; state: BackendState }[] {
    return Array.from(this.open.keys(), (pooled) => ({
      pooled,
      state: pooled.idleNode ? 'idle' : pooled.isResetting ? 'resetting' : 'active',
    }));
  }

  get loginsUnderWay(): number {
    return this.loggingIn;
  }

  get hasRoom(): boolean {
    return this.admission.hasRoom && !this.paused;
  }

  /** Whether a backend that came back would serve a waiting caller: of this pool, of its server, or in another process. */
  get isContended(): boolean {
    const { admission, server } = this;
    return (
      (admission.waiting > 0 && !admission.hasRoom) || server.slots.waiting > 0 || server.slots.isOverLimit
    );
  }

  get paused(): boolean {
    return this.awaitingResume !== undefined;
  }

  /** Whether the server has no backend of this pool, and none is on its way. */
  get isEmpty(): boolean {
    return this.open.size + this.inTransit === 0;
  }

  get isClosing(): boolean {
    return this.closing;
  }

  get isFinished(): boolean {
    return this.closing && this.isEmpty;
  }

  get conninfo(): Conninfo {
    return this.options.conninfo;
  }

  /**
   * What the server reported at the latest login. It is the same map for as long as the values are the same.
   * Outdated values are given only while asking for new ones would mean waiting for another caller.
   */
  get loginParameters(): ReadonlyMap<string, string> | undefined {
    const { latestLogin } = this;
    const canAsk = this.hasRoom || this.resetting > 0 || (this.server.slots.limit === 0 && !this.paused);
    return latestLogin?.defaultsVersion !== this.defaultsVersion && canAsk
      ? undefined
      : latestLogin?.parameters;
  }

  /**
   * Rejects with a SqlError if no backend can be opened, with the error of `prepare`, or with the context's interrupt.
   * Only `enqueue` passes `granted`, a slot that it has waited for.
   */
  async acquire(context: AcquireContext, options: AcquireOptions = {}, granted?: Release): Promise<Lease> {
    if (!granted) context.interrupt.throwIfTriggered();
    const { owner, background } = context;
    const shareholder = background || (options.queue ?? 'fair') !== 'fair' ? undefined : owner;
    let lease: Lease | undefined;
    if (granted && this.paused) granted();
    else if (granted) lease = await this.leaseAny(context, options, granted);
    else if (!background && options.queue !== 'spare') lease = this.tryAcquire(options, shareholder);
    while (!lease) {
      // A spare backend serves work that is already running, which a pause lets finish.
      const mayPause = options.queue !== 'spare';
      while (mayPause && this.paused && !this.closing) await untilWoken(context, this.awaitingResume!);
      if (this.paused && this.closing && (mayPause || (this.findSuccessor && !this.hasBackends)))
        return (await this.successor(context)).acquire(context, options);
      const slot = await this.admit(context, options);
      if (mayPause && this.paused) slot();
      else lease = await this.leaseAny(context, options, slot);
    }
    // Behind a transaction pooler there is no session to discard.
    if (options.schema !== undefined && !this.options.behindPooler) lease.pooled.schema = options.schema;
    try {
      const preparing = options.prepare?.(lease);
      if (preparing) await preparing;
      return lease;
    } catch (error) {
      lease.release({ reset: options.sharesSession ? 'skip' : 'configured' });
      throw error;
    }
  }

  /** The first step of `acquire` by itself: a lease if there is nothing to wait for. It does not call `prepare`. */
  tryAcquire(options: AcquireOptions, owner?: object): Lease | undefined {
    let index = this.idle.length - 1;
    while (index >= 0 && !isReadyFor(this.idle[index]!, options))
      index = options.searchesIdle ? index - 1 : -1;
    const slot = index >= 0 ? this.admission.tryAdmit(owner) : undefined;
    return slot && this.leaseOf(this.takeIdleAt(index), slot, owner);
  }

  /**
   * Like `tryAcquire`, but it prefers a backend whose reset is deferred, and puts that reset ahead of the caller's first request.
   * The caller must heed the backend's `discardAhead`.
   */
  tryAcquireAhead(options: AcquireOptions, owner: object): Lease | undefined {
    const { deferred } = this;
    const suits = deferred?.mayGoAhead && !this.closing && isReadyFor(deferred.pooled, options);
    const slot = suits && !this.registry.mustVacate(this) && this.admission.tryAdmit(owner);
    if (!slot) return this.tryAcquire(options, owner);
    const { pooled } = deferred;
    this.deferred = undefined;
    this.resetting--;
    pooled.isResetting = false;
    pooled.discardAhead();
    deferred.slot();
    return this.leaseOf(pooled, slot, owner);
  }

  /**
   * Does what `acquire` does with `queue: 'fifo'`. A crowd waits for every transaction, so here a backend that is ready
   * passes from one caller to the next at once, with no promise between them.
   */
  enqueue(context: AcquireContext, options: AcquireOptions & { queue: 'fifo' }, caller: QueuedCaller): void {
    const { isPrepared, onLease, onError } = caller;
    if (this.paused || this.admission.hasRoom)
      return void this.acquire(context, options).then(onLease, onError);
    const useSlot = (slot: Release): void => {
      const pooled = this.idle.at(-1);
      if (this.isHandingOver || !pooled || !isReadyFor(pooled, options) || !isPrepared(pooled))
        return void this.acquire(context, options, slot).then(onLease, onError);
      this.isHandingOver = true;
      try {
        onLease(this.leaseOf(this.takeIdleAt(this.idle.length - 1), slot, context.owner));
      } finally {
        this.isHandingOver = false;
      }
    };
    this.deferred?.start();
    // An interrupt's listener must not act in the middle of whatever triggered it.
    this.admission.admitInOrder(context, useSlot, (reason) => queueMicrotask(() => onError(reason)));
  }

  /** Makes new callers wait, and closes each backend as soon as it is unused. */
  pause(): void {
    this.awaitingResume ??= new Set();
    this.deferred?.start();
    this.closeIdle();
  }

  resume(): void {
    const waiters = this.awaitingResume ?? [];
    this.awaitingResume = undefined;
    for (const wake of waiters) wake();
  }

  /** Work under way is not disturbed: a smaller pool shrinks as backends come back. */
  configure(settings: PoolSettings): void {
    // Idle backends that were not reset must not reach callers who now count on a reset.
    if (settings.reset !== this.options.settings.reset) this.closeIdle();
    const lifetimeChanged = settings.maxLifetimeMs !== this.options.settings.maxLifetimeMs;
    this.options.settings = settings;
    if (lifetimeChanged) for (const pooled of this.open.keys()) this.limitLifetime(pooled);
    this.admission.max = settings.max;
    this.expire();
  }

  /**
   * Closes idle backends now, and the others as they are released. Callers who already wait are still served, unless the
   * pool is paused: then they go to its successor, or fail.
   */
  async close(findSuccessor?: FindSuccessor): Promise<void> {
    const gone = [...this.open.keys()].map(({ backend }) => backend.gone);
    this.closing = true;
    this.findSuccessor = findSuccessor;
    for (const wake of this.awaitingResume ?? []) wake();
    clearTimeout(this.expiry);
    this.opener.stop();
    this.deferred?.start();
    this.closeIdle();
    this.leaveRegistryIfDone();
    await Promise.all(gone);
  }

  // What the registry asks of a pool on behalf of the others.

  get hasBackends(): boolean {
    return this.open.size > 0;
  }

  get willFreeBackend(): boolean {
    return this.open.size > this.heldIndefinitely.size;
  }

  get idleSince(): number | undefined {
    return this.idle[0]?.idleSince;
  }

  get serverStartedAt(): string | undefined {
    return this.conninfo.hosts.length === 1 ? this.facts.serverStartedAt : undefined;
  }

  takeOldestIdle(): PooledBackend {
    return this.takeIdleAt(0);
  }

  closeIdle(): void {
    for (const { backend } of [...this.idle]) void backend.close();
  }

  retireBackends(): void {
    this.defaultsVersion++;
    for (const pooled of this.open.keys()) pooled.retire();
    this.closeIdle();
  }

  // Acquiring.

  private admit(context: AcquireContext, { queue }: AcquireOptions): Promise<Release> {
    if (queue === 'spare') return this.server.spareSlot.acquire(context);
    this.deferred?.start();
    if (queue !== 'fifo') return this.admission.admit(context);
    return new Promise((resolve, reject) => this.admission.admitInOrder(context, resolve, reject));
  }

  private async successor(context: AcquireContext): ReturnType<FindSuccessor> {
    if (this.findSuccessor) return this.findSuccessor(context);
    throw removedWhilePaused();
  }

  /** Tries an idle backend, then one that is being reset, and then a login. */
  private async leaseAny(context: AcquireContext, options: AcquireOptions, slot: Release): Promise<Lease> {
    const { connectTimeoutMs } = this.options.settings;
    const suits: BackendFilter = (pooled) => suitsCaller(pooled, options);
    let abandonedLogin: Promise<void> | undefined;
    this.inTransit++;
    try {
      const ofSchema =
        options.schema === undefined ? -1 : this.idle.findLastIndex((each) => isReadyFor(each, options));
      const index = ofSchema < 0 ? this.idle.findLastIndex(suits) : ofSchema;
      let pooled = index < 0 ? undefined : this.takeIdleAt(index);
      if (!pooled && this.resetting > this.awaitingReset.size) pooled = await this.nextReset(suits);
      if (pooled && needsDiscard(pooled, options)) {
        await pooled.reset([DISCARD_ALL], connectTimeoutMs);
        pooled.schema = undefined;
      }
      if (pooled && isReadyFor(pooled, options)) return this.leaseOf(pooled, slot, context.owner);
      if (pooled) void pooled.backend.close();
      pooled = await this.registry.connectionLimits.logIn({
        pool: this,
        context,
        timeoutMs: this.conninfo.connectTimeoutMs ?? connectTimeoutMs,
        holdsBackend: options.queue === 'spare',
        accepts: (freed) => isReadyFor(freed, options),
        logIn: () => this.openAnother(context, options, (login) => void (abandonedLogin = login)),
      });
      return this.leaseOf(pooled, slot, context.owner);
    } catch (error) {
      // A login that goes on without its caller keeps the slot, so that the limits still hold.
      if (abandonedLogin) this.countUntil(abandonedLogin.then(slot, slot));
      else slot();
      throw error;
    } finally {
      this.inTransit--;
    }
  }

  private async openAnother(
    context: AcquireContext,
    { queue, loginSettings }: AcquireOptions,
    onAbandoned: (login: Promise<void>) => void,
  ): Promise<PooledBackend> {
    const { defaultsVersion } = this;
    const spare = queue === 'spare';
    // Any idle backend is one that this caller cannot use, so it makes room.
    if (!spare && this.open.size + this.loggingIn >= this.options.settings.max)
      void this.idle[0]?.backend.close();
    const adopt = (login: Promise<PooledBackend>): void =>
      onAbandoned(login.then((pooled) => this.makeIdle(this.add(pooled, defaultsVersion))));
    this.loggingIn++;
    try {
      return this.add(await this.opener.open(context, spare, adopt, loginSettings), defaultsVersion);
    } finally {
      this.loggingIn--;
    }
  }

  /** `defaultsVersion` is the pool's from before the backend's login. */
  private add(pooled: PooledBackend, defaultsVersion: number): PooledBackend {
    const { closedBy, parameters } = pooled.backend;
    if (closedBy) return pooled;
    this.limitLifetime(pooled);
    this.registry.pools.add(this);
    if (defaultsVersion !== this.defaultsVersion) pooled.retire();
    if (pooled.login.settingsSignature !== undefined) return pooled;
    const known = this.latestLogin;
    if (known && known.defaultsVersion > defaultsVersion) return pooled;
    if (known?.defaultsVersion !== defaultsVersion || !isDeepStrictEqual(parameters, known.parameters))
      this.latestLogin = { parameters: new Map(parameters), defaultsVersion };
    return pooled;
  }

  /** Enters a backend among the open ones, or renews its timer. A backend that is in use retires at its release. */
  private limitLifetime(pooled: PooledBackend): void {
    const lifetimeMs = this.options.settings.maxLifetimeMs * (1 - LIFETIME_JITTER * Math.random());
    const retire = (): void => {
      pooled.retire();
      if (this.idle.includes(pooled)) void pooled.backend.close();
    };
    clearTimeout(this.open.get(pooled));
    this.open.set(
      pooled,
      setTimeout(retire, Math.max(pooled.openedAt + lifetimeMs - performance.now(), 0)).unref(),
    );
  }

  private countUntil(done: Promise<unknown>): void {
    this.inTransit++;
    void done.then(() => this.inTransit--);
  }

  private takeIdleAt(index: number): PooledBackend {
    const pooled = index === this.idle.length - 1 ? this.idle.pop()! : this.idle.splice(index, 1)[0]!;
    this.server.markBusy(pooled);
    return pooled;
  }

  private nextReset(suits: BackendFilter): Promise<PooledBackend | undefined> {
    return new Promise((resolve) => {
      const take = (pooled: PooledBackend | undefined): void => {
        clearTimeout(timer);
        this.awaitingReset.delete(take);
        resolve(pooled);
      };
      // After a busy spell timers run before sockets are read, and the reset's answer may be waiting in one.
      const timer = setTimeout(() => setImmediate(take, undefined), RESET_WAIT_MS);
      this.awaitingReset.set(take, suits);
    });
  }

  private leaseOf(pooled: PooledBackend, slot: Release, owner: object | undefined): Lease {
    pooled.leases++;
    return {
      pooled,
      willRun: (effects) => this.willRun(pooled, effects),
      holdIndefinitely: () => void (this.open.has(pooled) && this.heldIndefinitely.add(pooled)),
      release: (options = {}) => {
        // The owner's other work is waiting for this slot, so its reset is not deferred.
        const isWanted = options.deferTo && owner && this.server.waitsForShare(owner);
        this.release(pooled, slot, isWanted ? { ...options, deferTo: undefined } : options);
      },
    };
  }

  private willRun(pooled: PooledBackend, effects: BackendEffects): void {
    pooled.record(effects);
    for (const command of effects.commands) {
      const watcher = watcherOf(pooled) ?? new CommandWatcher(this, this.registry);
      pooled.backend.observer = watcher;
      watcher.expect(command);
    }
  }

  // Releasing.

  private release(pooled: PooledBackend, slot: Release, options: ReleaseOptions): void {
    const { reset = 'configured', cleanUp } = options;
    const { backend } = pooled;
    if (this.heldIndefinitely.size > 0) this.heldIndefinitely.delete(pooled);
    // The server counts a backend until its socket has closed.
    if (reset === 'close') return void backend.close().then(slot);
    if (reset === 'skip' && !pooled.mayHaveLostRole) {
      pooled.skipReset();
      this.makeIdle(pooled);
      return this.admission.passOn(slot);
    }

    const { settings, behindPooler } = this.options;
    const discards =
      reset !== 'configured' ||
      (settings.reset === 'discard' && !behindPooler) ||
      backend.discardAhead === 'due';
    const statements = backend.transaction === 'I' ? [] : ['ROLLBACK'];
    if (discards || cleanUp) statements.push(discards ? DISCARD_ALL : cleanUp!);
    if (statements.length > 0 && !backend.closedBy && !pooled.retired && !this.paused)
      return this.resetSoon(pooled, slot, statements, options);
    this.makeIdle(pooled);
    slot();
  }

  private resetSoon(
    pooled: PooledBackend,
    slot: Release,
    statements: string[],
    { deferTo, leftNoState = false }: ReleaseOptions,
  ): void {
    this.resetting++;
    pooled.isResetting = true;
    const reset = async (): Promise<void> => {
      await pooled.reset(statements, this.options.settings.connectTimeoutMs);
      if (statements.includes(DISCARD_ALL)) pooled.schema = undefined;
      this.resetting--;
      pooled.isResetting = false;
      this.makeIdle(pooled);
      slot();
    };
    // By the next turn of the event loop, an answer that waited for this backend has been written.
    const start = (): void => void setImmediate(() => void reset());
    const isWanted = this.admission.waiting > 0 || !this.server.slots.hasRoom || this.resetting > 1;
    if (!deferTo || isWanted || pooled.backend.transaction !== 'I') return start();

    const deferred: DeferredReset = {
      pooled,
      slot,
      mayGoAhead:
        leftNoState && statements[0] === DISCARD_ALL && !pooled.backend.observer && pooled.mayDiscardAhead,
      start: () => {
        if (this.deferred !== deferred) return;
        this.deferred = undefined;
        start();
      },
    };
    deferTo.add((this.deferred = deferred));
  }

  /** Closes a backend that is not to be kept. Otherwise it goes to a caller who waits for one, or to the idle list. */
  private makeIdle(pooled: PooledBackend): void {
    const { backend } = pooled;
    watcherOf(pooled)?.end();
    backend.observer = undefined;
    const isSurplus = this.closing || this.paused || this.open.size > this.options.settings.max;
    if (isSurplus || pooled.retired || this.registry.mustVacate(this)) void backend.close();
    const isFree = !backend.closedBy && !this.registry.connectionLimits.offer(this, pooled);
    if (this.awaitingReset.size > 0) {
      const [take, suits] = this.awaitingReset.entries().next().value!;
      if (isFree && suits(pooled)) return take(pooled);
      take(undefined);
    }
    if (!isFree) return;
    pooled.idleSince = performance.now();
    this.idle.push(pooled);
    this.server.markIdle(pooled);
    this.expiry ??= setTimeout(() => this.expire(), this.options.settings.idleMs).unref();
  }

  private expire(): void {
    clearTimeout(this.expiry);
    this.expiry = undefined;
    for (let oldest = this.idle[0]; oldest; oldest = this.idle[0]) {
      const leftMs = oldest.idleSince + this.options.settings.idleMs - performance.now();
      if (leftMs > 0) {
        this.expiry = setTimeout(() => this.expire(), leftMs).unref();
        return;
      }
      void oldest.backend.close();
    }
  }

  private forget(pooled: PooledBackend): void {
    clearTimeout(this.open.get(pooled));
    this.open.delete(pooled);
    this.countUntil(pooled.backend.gone);
    this.heldIndefinitely.delete(pooled);
    const index = this.idle.indexOf(pooled);
    if (index >= 0) this.idle.splice(index, 1);
    watcherOf(pooled)?.lost();
    // With no backend open, a restart of the server would go unseen.
    if (this.open.size === 0) this.facts.forgetServer();
    this.leaveRegistryIfDone();
  }

  private leaveRegistryIfDone(): void {
    if (this.closing && this.open.size === 0) this.registry.pools.delete(this);
  }
}

/** Whether the backend would do for this caller, after a reset if it needs one. */
function suitsCaller(
  pooled: PooledBackend,
  { accepts = inheritedNothing, loginSettings }: AcquireOptions,
): boolean {
  return pooled.loggedInWith(loginSettings) && accepts(pooled);
}

function isReadyFor(pooled: PooledBackend, options: AcquireOptions): boolean {
  const isUsable = !pooled.backend.closedBy && !pooled.retired;
  return isUsable && !needsDiscard(pooled, options) && suitsCaller(pooled, options);
}

function needsDiscard(pooled: PooledBackend, { sharesSession, schema }: AcquireOptions): boolean {
  return (pooled.needsReset && !sharesSession) || (pooled.schema !== undefined && pooled.schema !== schema);
}

function watcherOf({ backend }: PooledBackend): CommandWatcher | undefined {
  return backend.observer instanceof CommandWatcher ? backend.observer : undefined;
}
