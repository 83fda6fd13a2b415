import { isDeepStrictEqual } from 'node:util';
import type { PoolSettings } from '../config/types.js';
import type { Conninfo } from '../conninfo/conninfo.js';
import type { BackendEffects } from '../sql/backend-effects.js';
import { Admission } from './admission.js';
import type { Claim } from './claim.js';
import { CommandWatcher } from './command-watcher.js';
import { DatabaseFacts } from './database-facts.js';
import { Lobby } from './lobby.js';
import { Opener, type PoolOptions } from './opener.js';
import { DISCARD_ALL, type PooledBackend } from './pooled-backend.js';
import type { Postponement } from './postponement.js';
import type { PoolRegistry } from './registry.js';
import type { Server } from './server.js';
import type { Release } from './slots.js';
import type { LoginSettings } from './startup.js';

/** A reset takes a round trip and a login several, so a caller waits this long for a reset under way. */
const RESET_PATIENCE_MS = 50;

/** The use of one backend. It ends with one call of any of its methods, and none makes the caller wait. */
export interface Lease {
  readonly pooled: PooledBackend;
  /** Rolls back, then resets as the pool is set to. Where it is set not to, `cleanUp` runs instead. */
  release(cleanUp?: string, postponement?: Postponement): void;
  /** Returns it as it is, with its residue. It must be in no transaction. */
  putBack(): void;
  destroy(): void;
}

type Accepts = (pooled: PooledBackend) => boolean;

export interface BackendUse {
  keepsResidue?: boolean;
  /** The backend logs in with these, and goes only to callers who ask for the same. */
  loginSettings?: LoginSettings;
  /** Whether a used backend will do. By default, only one that has inherited nothing. A new one always does. */
  accepts?: Accepts;
}

const inheritedNothing: Accepts = ({ inherited }) =>
  !inherited || (!inherited.usedTempTables && inherited.placeholders.size === 0);

export interface PoolStats {
  open: number;
  idle: number;
  waiting: number;
}

/** The backends of one target. A slot is held from the request for a backend until the end of its reset. */
export class Pool {
  readonly server: Server;
  readonly lobby: Lobby;
  private readonly registry: PoolRegistry;
  private readonly facts = new DatabaseFacts();
  private latestLogin: { parameters: ReadonlyMap<string, string>; defaultsVersion: number } | undefined;
  /** Rises whenever the settings that a login gets may have changed. */
  private defaultsVersion = 0;
  private logins = 0;
  private readonly admission: Admission;
  private readonly opener: Opener;
  private readonly open = new Set<PooledBackend>();
  /** The most recently used last, so that a surplus grows old and expires. */
  private readonly idle: PooledBackend[] = [];
  private resetting = 0;
  /** Starts a reset that is being put off. */
  private startPostponed: (() => void) | undefined;
  private readonly awaitingReset = new Map<(pooled: PooledBackend | undefined) => void, Accepts>();
  private expiry: NodeJS.Timeout | undefined;
  private closing = false;

  constructor(private readonly options: PoolOptions) {
    this.server = options.server;
    this.registry = options.server.registry;
    this.registry.pools.add(this);
    this.admission = new Admission(options.settings.max, options.server);
    this.lobby = new Lobby(this.admission, () => this.startPostponed?.());
    this.opener = new Opener(options, (pooled) => this.forget(pooled));
  }

  get stats(): PoolStats {
    const waiting = this.admission.waiting - this.lobby.claims.size + this.lobby.size;
    return { open: this.open.size, idle: this.idle.length, waiting };
  }

  get hasRoom(): boolean {
    return this.admission.hasRoom;
  }

  get conninfo(): Conninfo {
    return this.options.conninfo;
  }

  /**
   * What the server reported at the latest login. It is the same map for as long as the values are.
   * Outdated values are given only while asking for new ones would mean waiting for another caller.
   */
  get loginParameters(): ReadonlyMap<string, string> | undefined {
    const { latestLogin } = this;
    const canAsk = this.hasRoom || this.resetting > 0;
    return latestLogin?.defaultsVersion !== this.defaultsVersion && canAsk
      ? undefined
      : latestLogin?.parameters;
  }

  get hasBackends(): boolean {
    return this.open.size > 0;
  }

  get willFreeBackend(): boolean {
    return [...this.open].some(({ pinned }) => !pinned);
  }

  /** Of the backend that has been idle longest. */
  get idleSince(): number | undefined {
    return this.idle[0]?.idleSince;
  }

  /** Undefined if there is no telling. */
  sharesServerWith(other: Pool): boolean | undefined {
    if (this.server === other.server) return true;
    const [mine, theirs] = [this, other].map(({ conninfo, facts }) =>
      conninfo.hosts.length === 1 ? facts.serverStartedAt : undefined,
    );
    return mine === undefined || theirs === undefined ? undefined : mine === theirs;
  }

  /** Call it before SQL with these effects is sent on a leased backend. */
  willRun(pooled: PooledBackend, effects: BackendEffects): void {
    pooled.record(effects);
    for (const command of effects.commands) {
      pooled.backend.observer = pooled.watcher ??= new CommandWatcher(this, this.registry);
      pooled.watcher.expect(command);
    }
  }

  /** The server's defaults have changed, so no backend that is open or opening is handed out again. */
  outdateBackends(): void {
    this.defaultsVersion++;
    for (const pooled of this.open) pooled.mustClose = true;
    this.closeIdle();
  }

  closeIdle(): void {
    for (const { backend } of [...this.idle]) void backend.close();
  }

  /** For a pool that has an idle backend. The caller uses or closes it. */
  takeOldestIdle(): PooledBackend {
    return this.takeIdleAt(0);
  }

  /** Work under way is not disturbed: a smaller pool shrinks as backends come back. */
  configure(settings: PoolSettings): void {
    // Idle backends that were not reset must not reach callers who now count on a reset.
    if (settings.reset !== this.options.settings.reset) this.closeIdle();
    this.options.settings = settings;
    this.admission.max = settings.max;
    this.expire();
  }

  /** Rejects with a SqlError if no backend can be opened, or with the claim's interrupt. */
  async acquire(claim: Claim, use?: BackendUse): Promise<Lease> {
    this.startPostponed?.();
    this.lobby.makeWay();
    return this.acquireWith(await this.admission.admit(claim), claim, use);
  }

  /** The rest of `acquire`, for a guest whom the lobby has given a slot. */
  acquireWith(slot: Release, claim: Claim, use: BackendUse = {}): Promise<Lease> {
    return this.lease(claim, slot, use, false);
  }

  /** The usual case of `acquire` without its promises: nothing to wait for, and an idle backend that `suits`. */
  tryAcquire(
    suits: (pooled: PooledBackend) => boolean = (pooled) => !pooled.residue && pooled.loggedInWith(undefined),
    slot?: Release,
    accepts: Accepts = inheritedNothing,
  ): Lease | undefined {
    const pooled = this.idle.at(-1);
    if (!pooled || !(slot || this.admission.hasRoom) || !accepts(pooled) || !suits(pooled)) return undefined;
    return this.leaseOf(this.takeIdleAt(this.idle.length - 1), slot ?? this.admission.take());
  }

  /**
   * For a caller that holds a lease and would deadlock waiting for a second.
   * It may go over the pool's and the server's limits, by one backend for the whole server.
   */
  async acquireSpare(claim: Claim, accepts: Accepts = () => true): Promise<Lease> {
    return this.lease(claim, await this.server.spareSlot.acquire(claim), { accepts }, true);
  }

  /** Closes idle backends now, and the others as they are released. Claims already made are still served. */
  async close(): Promise<void> {
    const gone = [...this.open].map(({ backend }) => backend.gone);
    this.closing = true;
    clearTimeout(this.expiry);
    this.opener.stop();
    this.closeIdle();
    this.leaveRegistryIfDone();
    await Promise.all(gone);
  }

  private async lease(claim: Claim, freeSlot: Release, use: BackendUse, spare: boolean): Promise<Lease> {
    const { keepsResidue = false, accepts: acceptsState = inheritedNothing, loginSettings } = use;
    const accepts: Accepts = (pooled) => pooled.loggedInWith(loginSettings) && acceptsState(pooled);
    const isReady: Accepts = (pooled) =>
      !pooled.backend.closedBy && !pooled.mustClose && (keepsResidue || !pooled.residue) && accepts(pooled);
    let adopted: Promise<unknown> | undefined;
    try {
      let pooled = this.takeIdle(accepts);
      if (!pooled && this.resetting > this.awaitingReset.size) pooled = await this.nextReset(accepts);
      if (pooled?.residue && !keepsResidue)
        await pooled.reset([DISCARD_ALL], this.options.settings.connectTimeoutMs);
      if (pooled && isReady(pooled)) return this.leaseOf(pooled, freeSlot);
      if (pooled) void pooled.backend.close();
      pooled = await this.registry.connectionLimits.logIn({
        pool: this,
        claim,
        timeoutMs: this.conninfo.connectTimeoutMs ?? this.options.settings.connectTimeoutMs,
        holdsBackend: spare,
        accepts: isReady,
        logIn: () => this.openAnother(claim, spare, (shelved) => void (adopted = shelved), loginSettings),
      });
      return this.leaseOf(pooled, freeSlot);
    } catch (error) {
      // A login that goes on without its caller keeps the slot, so that the limits still hold.
      if (adopted) void adopted.then(freeSlot, freeSlot);
      else freeSlot();
      throw error;
    }
  }

  private async openAnother(
    claim: Claim,
    spare: boolean,
    onAdopted: (shelved: Promise<void>) => void,
    loginSettings: LoginSettings | undefined,
  ): Promise<PooledBackend> {
    const { defaultsVersion } = this;
    // Any idle backend is one that this caller cannot use.
    if (!spare && this.open.size + this.logins >= this.options.settings.max)
      void this.idle[0]?.backend.close();
    const adopt = (login: Promise<PooledBackend>): void =>
      onAdopted(login.then((pooled) => this.shelve(this.enlist(pooled, defaultsVersion))));
    this.logins++;
    try {
      return this.enlist(await this.opener.open(claim, spare, adopt, loginSettings), defaultsVersion);
    } finally {
      this.logins--;
    }
  }

  /** `defaultsVersion` is that of the time before its login. */
  private enlist(pooled: PooledBackend, defaultsVersion: number): PooledBackend {
    const { closedBy, parameters } = pooled.backend;
    if (closedBy) return pooled;
    this.open.add(pooled);
    this.registry.pools.add(this);
    pooled.facts = this.facts;
    pooled.mustClose = defaultsVersion !== this.defaultsVersion;
    if (pooled.login.settingsSignature !== undefined) return pooled;
    const known = this.latestLogin;
    if (known && known.defaultsVersion > defaultsVersion) return pooled;
    if (known?.defaultsVersion !== defaultsVersion || !isDeepStrictEqual(parameters, known.parameters))
      this.latestLogin = { parameters: new Map(parameters), defaultsVersion };
    return pooled;
  }

  private leaseOf(pooled: PooledBackend, freeSlot: Release): Lease {
    pooled.leases++;
    return {
      pooled,
      release: (cleanUp, postponement) => this.recycle(pooled, cleanUp, freeSlot, postponement),
      putBack: () => {
        if (pooled.mayHaveLostRole) return this.recycle(pooled, DISCARD_ALL, freeSlot);
        this.shelve(pooled);
        this.lobby.passOn(freeSlot);
      },
      // The server counts a backend until its socket has closed.
      destroy: () => void pooled.backend.close().then(freeSlot),
    };
  }

  private takeIdle(accepts: Accepts): PooledBackend | undefined {
    const index = this.idle.findLastIndex(accepts);
    return index < 0 ? undefined : this.takeIdleAt(index);
  }

  private takeIdleAt(index: number): PooledBackend {
    const pooled = index === this.idle.length - 1 ? this.idle.pop()! : this.idle.splice(index, 1)[0]!;
    this.server.markBusy(pooled);
    return pooled;
  }

  private nextReset(accepts: Accepts): Promise<PooledBackend | undefined> {
    return new Promise((resolve) => {
      const take = (pooled: PooledBackend | undefined): void => {
        clearTimeout(timer);
        this.awaitingReset.delete(take);
        resolve(pooled);
      };
      // After a busy spell timers run before sockets are read, and the answer may be waiting there.
      const timer = setTimeout(() => setImmediate(take, undefined), RESET_PATIENCE_MS);
      this.awaitingReset.set(take, accepts);
    });
  }

  private forget(pooled: PooledBackend): void {
    this.open.delete(pooled);
    const index = this.idle.indexOf(pooled);
    if (index >= 0) this.idle.splice(index, 1);
    pooled.watcher?.lost();
    // With no backend open, a restart of the server would go unseen.
    if (this.open.size === 0) this.facts.serverStartedAt = undefined;
    this.leaveRegistryIfDone();
  }

  private leaveRegistryIfDone(): void {
    if (this.closing && this.open.size === 0) this.registry.pools.delete(this);
  }

  private recycle(
    pooled: PooledBackend,
    cleanUp: string | undefined,
    freeSlot: Release,
    postponement?: Postponement,
  ): void {
    const { settings, behindPooler } = this.options;
    pooled.pinned = false;
    const statements = pooled.backend.transaction === 'I' ? [] : ['ROLLBACK'];
    const reset = settings.reset === 'discard' && !behindPooler ? DISCARD_ALL : cleanUp;
    if (reset) statements.push(reset);
    if (statements.length === 0 || pooled.backend.closedBy || pooled.mustClose) {
      this.shelve(pooled);
      freeSlot();
      return;
    }
    this.resetting++;
    const resetAndShelve = async (): Promise<void> => {
      await pooled.reset(statements, settings.connectTimeoutMs);
      this.resetting--;
      this.shelve(pooled);
      freeSlot();
    };
    // By the next turn of the loop, an answer that waited for this backend has been written.
    const start = (): void => void setImmediate(() => void resetAndShelve());
    const isWanted = this.admission.waiting > 0 || !this.server.slots.hasRoom || this.resetting > 1;
    if (!postponement || isWanted || pooled.backend.transaction !== 'I') return start();

    const startOnce = (): void => {
      if (this.startPostponed !== startOnce) return;
      this.startPostponed = undefined;
      start();
    };
    this.startPostponed = startOnce;
    postponement.add(startOnce);
  }

  private shelve(pooled: PooledBackend): void {
    const { backend } = pooled;
    pooled.pinned = false;
    pooled.watcher?.end();
    pooled.watcher = backend.observer = undefined;
    const isSurplus = this.closing || this.open.size > this.options.settings.max;
    if (isSurplus || pooled.mustClose || this.registry.mustVacate(this)) void backend.close();
    const isFree = !backend.closedBy && !this.registry.connectionLimits.offer(this, pooled);
    if (this.awaitingReset.size > 0) {
      const [take, accepts] = this.awaitingReset.entries().next().value!;
      if (isFree && accepts(pooled)) return take(pooled);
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
}
