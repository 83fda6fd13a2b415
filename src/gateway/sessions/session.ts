import { Refusal } from '../../errors.js';
import type { Task } from '../assign.js';
import type { Caller } from '../caller.js';
import type { FanOut } from '../fan-out.js';
import type { TransactionState } from '../outcome.js';
import { TargetIndex } from '../targets/selection.js';
import type { Target } from '../targets/target.js';
import { Wakeup, waitUntil, type Patience } from '../wait-set.js';
import { Inbox, type TargetNotification } from './inbox.js';
import type { Pin } from './pin.js';

export interface SessionOptions {
  id: string;
  owner: string;
  pins: Pin[];
  readOnly: boolean;
  idleTimeoutMs: number;
  onIdle: () => void;
  /** Called whenever `hasWork` may have ended. */
  onFree: () => void;
  onDropped: (count: number) => void;
}

export interface SessionView {
  id: string;
  targets: string[];
  idleTimeoutMs: number;
  readOnly: boolean;
  busy: boolean;
  backends: { target: string; pid: number; transaction: TransactionState }[];
}

export interface NotificationPage {
  notifications: TargetNotification[];
  dropped: number;
  /** Targets whose backend was lost, from which no more will come. */
  lost: string[];
}

/** Pinned backends, one for each target, that run one fan-out at a time. */
export class Session {
  readonly id: string;
  readonly owner: string;
  readonly readOnly: boolean;
  private readonly pins: Map<Target, Pin>;
  private readonly inbox = new Inbox();
  private readonly news = new Wakeup();
  private readonly idleTimer: NodeJS.Timeout;
  private running: FanOut | undefined;
  private lossesReported = 0;
  private closed: Promise<void> | undefined;

  constructor(private readonly options: SessionOptions) {
    this.id = options.id;
    this.owner = options.owner;
    this.readOnly = options.readOnly;
    this.pins = new Map(options.pins.map((pin) => [pin.target, pin]));
    // A query or a long poll restarts the timer when it ends.
    const expire = (): void => {
      if (!this.running && this.news.waiters === 0) options.onIdle();
    };
    this.idleTimer = setTimeout(expire, options.idleTimeoutMs).unref();
    for (const pin of options.pins) {
      pin.pooled.backend.onNotification = (notification) => {
        options.onDropped(this.inbox.add({ target: pin.target.name, ...notification }));
        this.news.fire();
      };
      pin.onLost = () => {
        this.news.fire();
        options.onFree();
      };
    }
  }

  /** Whether closing it now would cost its caller any work. */
  get hasWork(): boolean {
    return (
      this.running !== undefined ||
      (!this.readOnly && this.options.pins.some((pin) => pin.transaction === 'open'))
    );
  }

  view(): SessionView {
    const { id, readOnly, options } = this;
    const backends = options.pins.map(({ target, pooled, transaction }) => {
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

  /** Its targets that the caller may still use: a reload can have narrowed the token since. */
  indexFor(caller: Caller): TargetIndex {
    return new TargetIndex([...this.pins.keys()]).within(caller.targets);
  }

  /** Gives each task its backend, or refuses if another fan-out has them. */
  lend(tasks: Task[]): void {
    if (this.running) throw new Refusal('session_busy', `the session is still running ${this.running.id}`);
    for (const task of tasks) task.source = this.pins.get(task.target);
  }

  occupy(fanOut: FanOut): void {
    this.running = fanOut;
    fanOut.done
      .then(() => {
        this.running = undefined;
        this.touch();
        this.options.onFree();
      })
      .catch((error: unknown) => fanOut.internalError(error));
  }

  /** Each is handed out once. A caller that has hung up takes none. */
  async notifications(patience: Patience): Promise<NotificationPage> {
    const hasNews = (): boolean =>
      !this.inbox.empty || this.closed !== undefined || this.lost().length > this.lossesReported;
    await waitUntil(hasNews, this.news, patience);
    this.touch();
    const lost = this.lost();
    if (patience.signal?.aborted) return { notifications: [], dropped: 0, lost };
    this.lossesReported = lost.length;
    return { ...this.inbox.take(), lost };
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
    await Promise.all(this.options.pins.map((pin) => pin.release()));
  }

  private lost(): string[] {
    return this.options.pins.filter((pin) => pin.transaction === 'lost').map(({ target }) => target.name);
  }

  private touch(): void {
    if (!this.closed) this.idleTimer.refresh();
  }
}
