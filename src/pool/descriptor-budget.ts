// Shares the process's file descriptors between backends and clients. It acts ahead of the limit, because at the limit
// libuv accepts a client and closes it without telling anyone.
import { OutOfDescriptors } from '../connection/connect.js';
import { countOpenFiles, openFileLimit } from '../telemetry/open-files.js';
import type { AcquireContext } from './acquire-context.js';
import type { PooledBackend } from './pooled-backend.js';

/** Left free for files, name lookups, cancel requests, a reload's thread and the clients that are being refused. */
const RESERVED = 32;

/** Clients cannot take these, or their own queries would find no descriptor for a backend. */
const MIN_BACKENDS = 8;

/** Sessions and pinned clients cannot take these, or no client could come to end them. */
const MIN_CLIENTS = 8;

/** Backends leave this part of the limit free for new clients, up to the second figure. */
const HEADROOM_PART = 1 / 8;
const MAX_HEADROOM = 1024;

/** Counting costs a microsecond a descriptor, so it is skipped while this many are known to be free. */
const PLENTY = 4096;

const CHECK_DEADLINES_MS = 50;

/** After an EMFILE, the descriptors are counted again this soon. */
const RECOUNT_MS = 250;

export interface DescriptorRequest {
  context: AcquireContext;
  /** How long it waits while no backend is likely to come free. */
  timeoutMs: number;
  /** The caller holds a backend, which may be the one that it would wait for. */
  holdsBackend: boolean;
}

interface DescriptorWaiter extends DescriptorRequest {
  since: number;
  resolve(): void;
  reject(error: Error): void;
}

/** A login has waited for a descriptor for as long as it may. */
export class DescriptorTimeout extends OutOfDescriptors {}

export class DescriptorBudget {
  /** The process's limit. It is infinite where the system does not tell. */
  limit = Infinity;
  /** Called whenever a backend is closed or a login waits for lack of descriptors. */
  onShortage: (() => void) | undefined;

  private readonly backends = new Set<PooledBackend>();
  /** Closed backends whose sockets are still open. */
  private readonly closing = new Set<PooledBackend>();
  private loggingIn = 0;
  private clients = 0;
  /** The descriptors that are neither backends nor clients, at the latest count and at the first. */
  private others = 0;
  private othersAtStart: number | undefined;
  /** After an EMFILE, and until the next count: how many sockets pgfan had then. */
  private ceiling = Infinity;
  private countedAt = 0;

  private readonly waiters = new Set<DescriptorWaiter>();
  /** The last time that pgfan had a backend that would come free. */
  private progressAt = 0;
  private timer: NodeJS.Timeout | undefined;

  /** `willFreeBackend` says whether any pool has a backend that no caller holds indefinitely. */
  constructor(private readonly willFreeBackend: () => boolean) {}

  get waiting(): number {
    return this.waiters.size;
  }

  /** The least limit with which a few clients can be served. */
  get leastLimit(): number {
    return this.others + RESERVED + MIN_BACKENDS + MIN_CLIENTS;
  }

  /** Asks the system for the limit, which can change while the process runs, and for what is open. */
  recount(): void {
    const limit = openFileLimit();
    this.limit = limit ?? this.limit;
    if (limit !== undefined && this.othersAtStart !== undefined && this.free > PLENTY) return;
    const open = countOpenFiles();
    this.countedAt = performance.now();
    this.ceiling = open === 'exhausted' ? this.sockets : Infinity;
    if (open === 'exhausted') this.onShortage?.();
    if (typeof open === 'number') {
      const others = open - this.sockets;
      // A login counts before it has a socket, which would make the others seem fewer.
      this.others = this.loggingIn > 0 ? Math.max(others, this.othersAtStart ?? 0) : others;
      this.othersAtStart ??= this.others;
    }
    this.keepHeadroom();
    this.serve();
  }

  /** Resolves when a login may begin, which must end in `opened` or `loginFailed`. Rejects with a DescriptorTimeout. */
  async reserve(request: DescriptorRequest): Promise<void> {
    const { context, holdsBackend } = request;
    const needsNoWait = this.waiters.size === 0 && this.hasRoomForLogin();
    if (needsNoWait || (holdsBackend && this.free > RESERVED / 2)) return void this.loggingIn++;

    context.interrupt.throwIfTriggered();
    this.onShortage?.();
    let stopListening: (() => void) | undefined;
    await new Promise<void>((resolve, reject) => {
      const waiter = { ...request, since: performance.now(), resolve, reject };
      this.waiters.add(waiter);
      stopListening = context.interrupt.listen((reason) => this.waiters.delete(waiter) && reject(reason));
      this.serve();
    }).finally(() => stopListening?.());
  }

  opened(pooled: PooledBackend): void {
    this.loggingIn--;
    this.backends.add(pooled);
  }

  loginFailed(error: unknown): void {
    this.loggingIn--;
    if (error instanceof OutOfDescriptors) {
      this.ceiling = this.sockets;
      this.countedAt = performance.now();
      this.onShortage?.();
    }
    this.serve();
  }

  closed(pooled: PooledBackend): void {
    this.backends.delete(pooled);
    this.closing.add(pooled);
    void pooled.backend.gone.then(() => {
      this.closing.delete(pooled);
      this.serve();
    });
  }

  /** Closes a backend that has come free if a login waits for its descriptor, and says whether it did. */
  offer(pooled: PooledBackend): boolean {
    if (this.waiters.size <= this.closing.size) return false;
    this.progressAt = performance.now();
    void pooled.backend.close();
    return true;
  }

  /** Counts a client that has been accepted, unless there is no room for it. `clientLeft` ends that. */
  admitClient(): boolean {
    const keptFree = (): number => RESERVED + Math.max(0, MIN_BACKENDS - this.backends.size - this.loggingIn);
    this.keepHeadroom();
    // Clients can arrive faster than servers answer a Terminate.
    for (const pooled of this.closing) {
      if (this.free > keptFree()) break;
      pooled.backend.destroy(pooled.backend.closedBy!);
      this.closing.delete(pooled);
    }
    if (this.free <= keptFree()) return false;
    this.clients++;
    return true;
  }

  clientLeft(): void {
    this.clients--;
    this.serve();
  }

  private get sockets(): number {
    return this.backends.size + this.closing.size + this.loggingIn + this.clients;
  }

  /** How many sockets the process can have. */
  private get capacity(): number {
    return Math.min(this.limit - this.others, this.ceiling);
  }

  private get free(): number {
    return this.capacity - this.sockets;
  }

  private get headroom(): number {
    return Math.max(MIN_CLIENTS, Math.min(this.capacity * HEADROOM_PART, MAX_HEADROOM));
  }

  private get expectsFreeBackend(): boolean {
    return this.loggingIn + this.closing.size > 0 || this.willFreeBackend();
  }

  /** A login takes from the clients' headroom only if waiting would not help it. */
  private hasRoomForLogin(): boolean {
    const { free } = this;
    if (free > RESERVED + this.headroom) return true;
    if (this.sockets - this.clients < MIN_BACKENDS) return free > 0;
    return free > RESERVED + MIN_CLIENTS && !this.expectsFreeBackend;
  }

  private keepHeadroom(): void {
    const lacking = RESERVED + this.headroom - this.free - this.closing.size;
    this.closeIdle(Math.min(lacking, this.backends.size - MIN_BACKENDS));
  }

  /** Closes up to `count` backends, those that have been idle longest first. */
  private closeIdle(count: number): void {
    if (count < 1) return;
    const idle = [...this.backends]
      .filter(({ idleNode }) => idleNode)
      .sort((a, b) => a.idleSince - b.idleSince);
    for (const { backend } of idle.slice(0, count)) void backend.close();
    if (idle.length > 0) this.onShortage?.();
  }

  private serve(): void {
    if (this.waiters.size === 0) return;
    for (const waiter of this.waiters) {
      if (!this.hasRoomForLogin()) break;
      this.waiters.delete(waiter);
      this.loggingIn++;
      waiter.resolve();
    }
    this.closeIdle(this.waiters.size - this.closing.size);
    if (this.waiters.size > 0) this.timer ??= setTimeout(() => this.checkDeadlines(), CHECK_DEADLINES_MS);
  }

  private checkDeadlines(): void {
    this.timer = undefined;
    const now = performance.now();
    if (this.expectsFreeBackend) this.progressAt = now;
    for (const waiter of this.waiters) {
      const from = waiter.holdsBackend ? waiter.since : Math.max(waiter.context.since, this.progressAt);
      if (now - from < waiter.timeoutMs) continue;
      this.waiters.delete(waiter);
      waiter.reject(new DescriptorTimeout());
    }
    if (this.ceiling < Infinity && now - this.countedAt > RECOUNT_MS) this.recount();
    else this.serve();
  }
}
