import type { PoolSettings } from '../config/types.js';
import type { BodyListener } from '../connection/backend.js';
import type { Conninfo } from '../conninfo/conninfo.js';
import { SqlError, SqlState } from '../errors.js';
import type { Claim } from './claim.js';
import { dial } from './dial.js';
import { DISCARD_ALL, PooledBackend } from './pooled-backend.js';
import { Slots, type Release } from './slots.js';

/** A reset takes a round trip and a login several, so a caller waits this long for a reset under way. */
const RESET_PATIENCE_MS = 50;

export interface PoolOptions {
  conninfo: Conninfo;
  settings: PoolSettings;
  behindPooler: boolean;
  maxMessageBytes: number;
  /** The client_min_messages for a backend that logs in now. */
  messageLevel: () => string;
  onStrayNotice: BodyListener;
}

/** The use of one backend. It ends with one call of `release` or `destroy`, and neither makes the caller wait. */
export interface Lease {
  readonly pooled: PooledBackend;
  /** Rolls back, then resets as the pool is set to. Where it is set not to, `cleanUp` runs instead. */
  release(cleanUp?: string): void;
  destroy(): void;
}

export interface PoolStats {
  open: number;
  idle: number;
  waiting: number;
}

/** The backends of one target. A slot is held from the request for a backend until the end of its reset. */
export class Pool {
  private readonly slots: Slots;
  private readonly open = new Set<PooledBackend>();
  /** The most recently used last, so that a surplus grows old and expires. */
  private readonly idle: PooledBackend[] = [];
  private resetting = 0;
  private readonly awaitingReset = new Set<(pooled: PooledBackend | undefined) => void>();
  private expiry: NodeJS.Timeout | undefined;
  private closing = false;

  constructor(private readonly options: PoolOptions) {
    this.slots = new Slots(options.settings.max);
  }

  get stats(): PoolStats {
    return { open: this.open.size, idle: this.idle.length, waiting: this.slots.waiting };
  }

  /** Whether a released backend forgets all that its caller did. */
  get discards(): boolean {
    return this.options.settings.reset === 'discard' && !this.options.behindPooler;
  }

  /** Rejects with a SqlError if no backend can be opened, or with the claim's interrupt. */
  async acquire(claim: Claim): Promise<Lease> {
    return this.lease(claim, await this.slots.acquire(claim));
  }

  /** A backend outside the limit, for a caller that holds a lease and would deadlock waiting for a second. */
  acquireSpare(claim: Claim): Promise<Lease> {
    return this.lease(claim, () => undefined);
  }

  /** Closes idle backends now, and the others as they are released. */
  async close(): Promise<void> {
    this.closing = true;
    clearTimeout(this.expiry);
    for (const { backend } of this.idle.splice(0)) void backend.close();
    await Promise.all([...this.open].map(({ backend }) => backend.gone));
  }

  destroy(): void {
    void this.close();
    const reason = new SqlError(SqlState.connectionLost, 'pgfan closed the connection');
    for (const { backend } of this.open) backend.destroy(reason);
  }

  private async lease(claim: Claim, freeSlot: Release): Promise<Lease> {
    try {
      const reused =
        this.idle.pop() ?? (this.resetting > this.awaitingReset.size ? await this.nextReset() : undefined);
      const pooled = reused ?? (await this.connect(claim));
      return {
        pooled,
        release: (cleanUp) => this.recycle(pooled, cleanUp, freeSlot),
        // The server counts a backend until its socket has closed.
        destroy: () => void pooled.backend.close().then(freeSlot),
      };
    } catch (error) {
      freeSlot();
      throw error;
    }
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

  private async connect(claim: Claim): Promise<PooledBackend> {
    const { interrupt } = claim;
    const startedAt = performance.now();
    interrupt.throwIfTriggered();
    const { conninfo, behindPooler, settings, maxMessageBytes, onStrayNotice } = this.options;
    const messageLevel = this.options.messageLevel();
    const abort = new AbortController();
    interrupt.listen((reason) => abort.abort(reason));
    try {
      const backend = await dial({
        conninfo,
        behindPooler,
        messageLevel,
        maxMessageBytes,
        timeoutMs: settings.connectTimeoutMs,
        signal: abort.signal,
        onNotice: onStrayNotice,
      });
      if (backend.closedBy) throw backend.closedBy;
      const pooled = new PooledBackend(backend, messageLevel);
      this.open.add(pooled);
      backend.onClosed = () => this.forget(pooled);
      return pooled;
    } finally {
      interrupt.listen(undefined);
      claim.connectMs += performance.now() - startedAt;
    }
  }

  private forget(pooled: PooledBackend): void {
    this.open.delete(pooled);
    const index = this.idle.indexOf(pooled);
    if (index >= 0) this.idle.splice(index, 1);
  }

  private recycle(pooled: PooledBackend, cleanUp: string | undefined, freeSlot: Release): void {
    const statements = pooled.backend.transaction === 'I' ? [] : ['ROLLBACK'];
    const reset = this.discards ? DISCARD_ALL : cleanUp;
    if (reset) statements.push(reset);
    if (statements.length === 0) {
      this.shelve(pooled);
      freeSlot();
      return;
    }
    this.resetting++;
    // By the next turn of the loop, an answer that waited for this backend has been written.
    setImmediate(() => {
      void pooled.reset(statements, this.options.settings.connectTimeoutMs).then(() => {
        this.resetting--;
        this.shelve(pooled);
        freeSlot();
      });
    });
  }

  private shelve(pooled: PooledBackend): void {
    const { backend } = pooled;
    if (this.closing || this.open.size > this.options.settings.max) void backend.close();
    const [waiter] = this.awaitingReset;
    if (waiter) return waiter(backend.closedBy ? undefined : pooled);
    if (backend.closedBy) return;
    pooled.idleSince = performance.now();
    this.idle.push(pooled);
    this.expiry ??= setTimeout(() => this.expire(), this.options.settings.idleMs).unref();
  }

  private expire(): void {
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
