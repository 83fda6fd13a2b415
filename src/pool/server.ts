import { command } from '../connection/command.js';
import type { Conninfo } from '../conninfo/conninfo.js';
import { interruptible, type Claim } from './claim.js';
import { LinkedList } from './linked-list.js';
import { Outage } from './outage.js';
import type { PooledBackend } from './pooled-backend.js';
import type { PoolRegistry } from './registry.js';
import { Slots, type Release } from './slots.js';

/** Until a backend has reported max_connections. It grows, up to the second figure, only while logins hang. */
const FIRST_LIMIT = 4;
const LARGEST_GUESS = 50;

/** Each login forks a process, and a burst of them slows the server for everyone. */
const LOGINS_AT_ONCE = 8;

/** A login that takes longer is waiting and not working, so it no longer holds up the others. */
const SLOW_LOGIN_MS = 1000;

/** The part of the limit that jobs and sessions cannot take. */
const RESERVED_PART = 0.2;

/** One budget of backends over all the pools at one host and port. */
export class Server {
  /** One for each backend in use. Whoever holds one is sure to get a backend, since the others are idle. */
  readonly slots = new Slots(FIRST_LIMIT);
  /** What jobs and sessions take first. */
  readonly backgroundSlots = new Slots(1);
  /** The one backend that may be open beyond the limit; see Pool.acquireSpare. */
  readonly spareSlot = new Slots(1);
  /** Backends that sessions hold or are waiting for. */
  promisedToSessions = 0;
  /** Backends that the server counts: from before the login until the socket has closed. */
  open = 0;

  private configuredLimit: number | undefined;
  private reportedLimit: number | undefined;
  private guessedLimit = FIRST_LIMIT;
  private closing = 0;
  private readonly logins = new Slots(LOGINS_AT_ONCE);
  /** The longest unused first. */
  private readonly idle = new LinkedList<PooledBackend>();
  private readonly awaitingRoom = new Set<() => void>();
  private readonly outages = new Map<string, Outage>();

  constructor(
    readonly address: string,
    readonly registry: PoolRegistry,
  ) {
    this.applyLimit();
  }

  get limitIsKnown(): boolean {
    return (this.configuredLimit ?? this.reportedLimit) !== undefined;
  }

  /** Whether the latest login of any DSN that is still in use got no answer. */
  get down(): boolean {
    const outages = [...this.outages.values()];
    const answeredAt = Math.max(...outages.map((outage) => outage.answeredAt));
    return outages.some((outage) => outage.failedSince(answeredAt));
  }

  configure(maxConnections: number | undefined): void {
    this.configuredLimit = maxConnections;
    this.applyLimit();
  }

  /** DSNs that share their hosts and their way of reaching them share an outage. */
  outageOf({ hosts, tls, connectTimeoutMs }: Conninfo): Outage {
    const key = JSON.stringify([hosts, tls.mode, tls.direct, connectTimeoutMs]);
    const outage = this.outages.get(key) ?? new Outage();
    this.outages.set(key, outage);
    return outage;
  }

  /** Waits for a turn to log in. */
  async beginLogin(claim: Claim): Promise<Release> {
    const release = await this.logins.acquire(claim);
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
  async occupy(claim: Claim, beyondLimit: boolean): Promise<void> {
    if (beyondLimit || (this.open < this.slots.limit && this.awaitingRoom.size === 0)) {
      this.open++;
      return this.settle();
    }
    let grant!: () => void;
    const granted = new Promise<void>((resolve) => this.awaitingRoom.add((grant = resolve)));
    this.settle();
    try {
      await interruptible(claim, granted);
    } catch (error) {
      if (!this.awaitingRoom.delete(grant)) this.vacate();
      throw error;
    }
  }

  vacate(): void {
    this.open--;
    this.settle();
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
    pooled.idleLink = this.idle.push(pooled);
    this.settle();
  }

  markBusy(pooled: PooledBackend): void {
    if (pooled.idleLink) this.idle.remove(pooled.idleLink);
    pooled.idleLink = undefined;
  }

  /** Rejects only if the backend is lost. */
  async learnLimit({ backend }: PooledBackend): Promise<void> {
    const rows = await command(backend, 'SHOW max_connections').catch(() => []);
    if (backend.closedBy) throw backend.closedBy;
    const reported = Number(rows[0]?.[0]);
    this.reportedLimit = reported >= 1 ? Math.max(1, Math.floor(reported / 2)) : LARGEST_GUESS;
    this.applyLimit();
  }

  private applyLimit(): void {
    const limit = this.configuredLimit ?? this.reportedLimit ?? this.guessedLimit;
    this.slots.limit = limit;
    this.backgroundSlots.limit = Math.max(1, limit - Math.ceil(limit * RESERVED_PART));
    this.settle();
  }

  private settle(): void {
    const { limit } = this.slots;
    for (const grant of this.awaitingRoom) {
      if (this.open >= limit) break;
      this.awaitingRoom.delete(grant);
      this.open++;
      grant();
    }
    while (this.idle.first && this.open - this.closing + this.awaitingRoom.size > limit) {
      void this.idle.first.backend.close();
    }
  }
}
