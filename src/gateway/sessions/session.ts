import type { SessionState } from '../../api/sessions.js';
import type { Notification } from '../../connection/backend.js';
import { Refusal } from '../../errors.js';
import { LinkedList } from '../../pool/linked-list.js';
import { countBy, startOfSql, type Work } from '../activity/activity.js';
import type { Caller } from '../caller.js';
import type { FanOut } from '../fan-out.js';
import { roundMs } from '../outcome.js';
import type { BackendSource } from '../run/backend-source.js';
import { TargetIndex } from '../targets/selection.js';
import type { Target } from '../targets/target.js';
import { Wakeup, waitUntil, type WaitLimit } from '../wait-set.js';
import type { SessionBackend } from './session-backend.js';

export interface SessionOptions {
  id: string;
  owner: string;
  backends: SessionBackend[];
  readOnly: boolean;
  idleTimeoutMs: number;
  onIdle: () => void;
  /** Called whenever `hasWork` may have ended. */
  onFree: () => void;
  onDropped: (count: number) => void;
}

export interface NotificationPage {
  notifications: TargetNotification[];
  dropped: number;
  /** Targets whose backend was lost, from which no more will come. */
  lost: string[];
}

/** One backend for each target, kept across requests. A session runs one fan-out at a time. */
export class Session {
  readonly id: string;
  readonly owner: string;
  readonly readOnly: boolean;
  private readonly backends: Map<Target, SessionBackend>;
  private readonly unread = new NotificationQueue();
  private readonly news = new Wakeup();
  private readonly idleTimer: NodeJS.Timeout;
  private running: FanOut | undefined;
  private latest: { label: string | undefined; sql: string | undefined } | undefined;
  private readonly openedAt = performance.now();
  private lossesReported = 0;
  private closed: Promise<void> | undefined;

  constructor(private readonly options: SessionOptions) {
    this.id = options.id;
    this.owner = options.owner;
    this.readOnly = options.readOnly;
    this.backends = new Map(options.backends.map((backend) => [backend.target, backend]));
    // A query or a long poll restarts the timer when it ends.
    const expire = (): void => {
      if (!this.running && this.news.waiters === 0) options.onIdle();
    };
    this.idleTimer = setTimeout(expire, options.idleTimeoutMs).unref();
    for (const backend of options.backends) {
      backend.pooled.backend.onNotification = (notification) => {
        options.onDropped(this.unread.add({ target: backend.target.name, ...notification }));
        this.news.fire();
      };
      backend.onLost = () => {
        this.news.fire();
        options.onFree();
      };
    }
  }

  /** Whether closing the session now would cost its caller any work. */
  get hasWork(): boolean {
    return (
      this.running !== undefined ||
      (!this.readOnly && this.options.backends.some((backend) => backend.transaction === 'open'))
    );
  }

  view(): SessionState {
    const { id, readOnly, options } = this;
    const backends = options.backends.map(({ target, pooled, transaction }) => {
      return { target: target.name, pid: pooled.login.pid, transaction };
    });
    const targets = backends.map(({ target }) => target);
    return {
      id,
      targets,
      idleTimeoutMs: options.idleTimeoutMs,
      readOnly,
      busy: this.running !== undefined,
      backends,
    };
  }

  /** The session as work. Its backends count as running for as long as it holds them, and it shows its latest SQL. */
  asWork(close: (why: string) => Promise<void>): Work {
    const { id, owner, openedAt, latest } = this;
    const { backends } = this.options;
    return {
      id,
      kind: 'session',
      caller: owner,
      label: latest?.label,
      sql: latest?.sql,
      startedAt: openedAt,
      targets: () => backends.map(({ target }) => target.name),
      counts: () => countBy(backends, ({ transaction }) => transaction),
      running: () =>
        backends
          .filter(({ transaction }) => transaction !== 'lost')
          .map(({ target, pooled }) => ({
            target,
            pid: pooled.login.pid,
            runMs: roundMs(performance.now() - openedAt),
          })),
      cancel: close,
    };
  }

  /** The session's targets that the caller may still use: a reload can have narrowed the token since. */
  indexFor(caller: Caller): TargetIndex {
    return new TargetIndex([...this.backends.keys()]).within(caller.targets);
  }

  /** Gives a fan-out the source of each target's backend, or refuses if another fan-out is using them. */
  sources(): (target: Target) => BackendSource {
    if (this.running) throw new Refusal('session_busy', `the session is still running ${this.running.id}`);
    return (target) => this.backends.get(target)!;
  }

  occupy(fanOut: FanOut): void {
    this.running = fanOut;
    this.latest = { label: fanOut.request.label, sql: startOfSql(fanOut.request) };
    fanOut.done
      .then(() => {
        this.running = undefined;
        this.touch();
        this.options.onFree();
      })
      .catch((error: unknown) => fanOut.internalError(error));
  }

  /** Each notification is handed out once. A caller that has hung up takes none. */
  async notifications(limit: WaitLimit): Promise<NotificationPage> {
    const hasNews = (): boolean =>
      !this.unread.empty || this.closed !== undefined || this.lost().length > this.lossesReported;
    await waitUntil(hasNews, this.news, limit);
    this.touch();
    const lost = this.lost();
    if (limit.signal?.aborted) return { notifications: [], dropped: 0, lost };
    this.lossesReported = lost.length;
    return { ...this.unread.take(), lost };
  }

  /** Cancels what runs, rolls back, and gives the backends to their pools. */
  close(why: string): Promise<void> {
    this.closed ??= this.releaseAll(why);
    this.news.fire();
    return this.closed;
  }

  private async releaseAll(why: string): Promise<void> {
    clearTimeout(this.idleTimer);
    this.running?.cancel(why);
    await this.running?.done;
    await Promise.all(this.options.backends.map((backend) => backend.close()));
  }

  private lost(): string[] {
    return this.options.backends
      .filter((backend) => backend.transaction === 'lost')
      .map(({ target }) => target.name);
  }

  private touch(): void {
    if (!this.closed) this.idleTimer.refresh();
  }
}

type TargetNotification = { target: string } & Notification;

const MAX_COUNT = 10_000;
const MAX_BYTES = 8 * 1024 * 1024;

const sizeOf = ({ channel, payload }: Notification): number => channel.length + payload.length;

/** A session's unread notifications, in order. When it is full the oldest go, and are counted. */
class NotificationQueue {
  private queue = new LinkedList<TargetNotification>();
  private bytes = 0;
  private dropped = 0;

  get empty(): boolean {
    return this.queue.size === 0;
  }

  /** Returns how many it dropped to make room. */
  add(notification: TargetNotification): number {
    const before = this.dropped;
    this.queue.push(notification);
    this.bytes += sizeOf(notification);
    for (; this.queue.size > MAX_COUNT || this.bytes > MAX_BYTES; this.dropped++) this.shift();
    return this.dropped - before;
  }

  /** Everything unread, and how many were dropped since the last call. */
  take(): { notifications: TargetNotification[]; dropped: number } {
    const taken = {
      notifications: Array.from({ length: this.queue.size }, () => this.shift()),
      dropped: this.dropped,
    };
    this.dropped = 0;
    return taken;
  }

  private shift(): TargetNotification {
    const oldest = this.queue.shift()!;
    this.bytes -= sizeOf(oldest);
    return oldest;
  }
}
