import { isDeepStrictEqual } from 'node:util';
import type { PoolSettings } from '../config/types.js';
import { Admission } from './admission.js';
import type { Claim } from './claim.js';
import { Lobby } from './lobby.js';
import { Opener, type PoolOptions } from './opener.js';
import { DISCARD_ALL, type PooledBackend } from './pooled-backend.js';
import type { Postponement } from './postponement.js';
import type { Server } from './server.js';
import type { Release } from './slots.js';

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

export interface PoolStats {
  open: number;
  idle: number;
  waiting: number;
}

/** The backends of one target. A slot is held from the request for a backend until the end of its reset. */
export class Pool {
  readonly server: Server;
  readonly lobby: Lobby;
  /** What the server reported at the latest login. It is the same map for as long as the values are. */
  loginParameters: ReadonlyMap<string, string> | undefined;
  private readonly admission: Admission;
  private readonly opener: Opener;
  private readonly open = new Set<PooledBackend>();
  /** The most recently used last, so that a surplus grows old and expires. */
  private readonly idle: PooledBackend[] = [];
  private resetting = 0;
  /** Starts a reset that is being put off. */
  private startPostponed: (() => void) | undefined;
  private readonly awaitingReset = new Set<(pooled: PooledBackend | undefined) => void>();
  private expiry: NodeJS.Timeout | undefined;
  private closing = false;

  constructor(private readonly options: PoolOptions) {
    this.server = options.server;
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

  /** Work under way is not disturbed: a smaller pool shrinks as backends come back. */
  configure(settings: PoolSettings): void {
    // Idle backends that were not reset must not reach callers who now count on a reset.
    if (settings.reset !== this.options.settings.reset) this.closeIdle();
    this.options.settings = settings;
    this.admission.max = settings.max;
    this.expire();
  }

  /** Rejects with a SqlError if no backend can be opened, or with the claim's interrupt. */
  async acquire(claim: Claim, use?: { keepsResidue: boolean }): Promise<Lease> {
    this.startPostponed?.();
    this.lobby.makeWay();
    return this.acquireWith(await this.admission.admit(claim), claim, use);
  }

  /** The rest of `acquire`, for a guest whom the lobby has given a slot. */
  acquireWith(slot: Release, claim: Claim, { keepsResidue = false } = {}): Promise<Lease> {
    return this.lease(claim, slot, { spare: false, keepsResidue });
  }

  /** The usual case of `acquire` without its promises: nothing to wait for, and an idle backend that `suits`. */
  tryAcquire(
    suits: (pooled: PooledBackend) => boolean = ({ residue }) => !residue,
    slot?: Release,
  ): Lease | undefined {
    const pooled = this.idle.at(-1);
    if (!pooled || !(slot || this.admission.hasRoom) || !suits(pooled)) return undefined;
    return this.leaseOf(this.takeIdle()!, slot ?? this.admission.take());
  }

  /**
   * For a caller that holds a lease and would deadlock waiting for a second.
   * It may go over the pool's and the server's limits, by one backend for the whole server.
   */
  async acquireSpare(claim: Claim): Promise<Lease> {
    return this.lease(claim, await this.server.spareSlot.acquire(claim), {
      spare: true,
      keepsResidue: false,
    });
  }

  /** Closes idle backends now, and the others as they are released. Claims already made are still served. */
  async close(): Promise<void> {
    const gone = [...this.open].map(({ backend }) => backend.gone);
    this.closing = true;
    clearTimeout(this.expiry);
    this.opener.stopProbing();
    this.closeIdle();
    await Promise.all(gone);
  }

  private async lease(
    claim: Claim,
    freeSlot: Release,
    use: { spare: boolean; keepsResidue: boolean },
  ): Promise<Lease> {
    try {
      let pooled = this.takeIdle();
      if (!pooled && this.resetting > this.awaitingReset.size) pooled = await this.nextReset();
      if (pooled?.residue && !use.keepsResidue)
        await pooled.reset([DISCARD_ALL], this.options.settings.connectTimeoutMs);
      if (!pooled || pooled.backend.closedBy) pooled = await this.openAnother(claim, use.spare);
      return this.leaseOf(pooled, freeSlot);
    } catch (error) {
      freeSlot();
      throw error;
    }
  }

  private async openAnother(claim: Claim, spare: boolean): Promise<PooledBackend> {
    const pooled = await this.opener.open(claim, spare);
    const { closedBy, parameters } = pooled.backend;
    if (!closedBy) this.open.add(pooled);
    if (!isDeepStrictEqual(parameters, this.loginParameters)) this.loginParameters = new Map(parameters);
    return pooled;
  }

  private leaseOf(pooled: PooledBackend, freeSlot: Release): Lease {
    return {
      pooled,
      release: (cleanUp, postponement) => this.recycle(pooled, cleanUp, freeSlot, postponement),
      putBack: () => {
        this.shelve(pooled);
        this.lobby.passOn(freeSlot);
      },
      // The server counts a backend until its socket has closed.
      destroy: () => void pooled.backend.close().then(freeSlot),
    };
  }

  private takeIdle(): PooledBackend | undefined {
    const pooled = this.idle.pop();
    if (pooled) this.server.markBusy(pooled);
    return pooled;
  }

  private nextReset(): Promise<PooledBackend | undefined> {
    return new Promise((resolve) => {
      const take = (pooled: PooledBackend | undefined): void => {
        clearTimeout(timer);
        this.awaitingReset.delete(take);
        resolve(pooled);
      };
      // After a busy spell timers run before sockets are read, and the answer may be waiting there.
      const timer = setTimeout(() => setImmediate(take, undefined), RESET_PATIENCE_MS);
      this.awaitingReset.add(take);
    });
  }

  private forget(pooled: PooledBackend): void {
    this.open.delete(pooled);
    const index = this.idle.indexOf(pooled);
    if (index >= 0) this.idle.splice(index, 1);
  }

  private recycle(
    pooled: PooledBackend,
    cleanUp: string | undefined,
    freeSlot: Release,
    postponement?: Postponement,
  ): void {
    const { settings, behindPooler } = this.options;
    const statements = pooled.backend.transaction === 'I' ? [] : ['ROLLBACK'];
    const reset = settings.reset === 'discard' && !behindPooler ? DISCARD_ALL : cleanUp;
    if (reset) statements.push(reset);
    if (statements.length === 0 || pooled.backend.closedBy) {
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
    if (this.closing || this.open.size > this.options.settings.max) void backend.close();
    const [waiter] = this.awaitingReset;
    if (waiter) return waiter(backend.closedBy ? undefined : pooled);
    if (backend.closedBy) return;
    pooled.idleSince = performance.now();
    this.idle.push(pooled);
    this.server.markIdle(pooled);
    this.expiry ??= setTimeout(() => this.expire(), this.options.settings.idleMs).unref();
  }

  private closeIdle(): void {
    for (const { backend } of [...this.idle]) void backend.close();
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
