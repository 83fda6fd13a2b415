import type { Queue, QueueAddOptions } from 'p-queue';
import PQueue from 'p-queue';
import type { AcquireContext } from './acquire-context.js';
import { LinkedList, type ListNode } from './linked-list.js';

/** Gives a slot back. Calling it again does nothing. */
export type Release = () => void;

/**
 * A limit on how many run at once. Callers who must wait do so in a p-queue, which orders them and is paused while
 * every slot is taken. p-queue does not count the slots itself: its tasks cost several promises each and end a tick late,
 * and nearly every target of a fan-out finds its slots free and must take them at once.
 */
export class Semaphore {
  taken = 0;
  /** How many slots have gone to callers who waited. */
  grants = 0;
  /** Called whenever a caller has begun to wait. */
  onWait: (() => void) | undefined;
  private queue: PQueue<FairQueue, FairOptions> | undefined;

  constructor(private size: number) {}

  get limit(): number {
    return this.size;
  }

  set limit(limit: number) {
    this.size = limit;
    this.serveWaiters();
  }

  get waiting(): number {
    return this.queue?.size ?? 0;
  }

  /** Whether a slot is free. No one waits while one is. */
  get hasRoom(): boolean {
    return this.taken < this.size;
  }

  get isOverLimit(): boolean {
    return this.taken > this.size;
  }

  /** Takes a slot without waiting. Without `hasRoom`, that is over the limit. */
  take(): Release {
    let held = true;
    this.taken++;
    return () => {
      if (!held) return;
      held = false;
      this.free();
    };
  }

  /** Gives back a slot that its holder took by raising `taken`, which spares it a function for each slot. */
  free(): void {
    this.taken--;
    this.serveWaiters();
  }

  /** Rejects with the context's interrupt if that comes first. */
  acquire(context: AcquireContext): Promise<Release> {
    return new Promise((resolve, reject) => {
      const { interrupt } = context;
      interrupt.throwIfTriggered();
      if (this.hasRoom) return resolve(this.take());

      const queue = (this.queue ??= new PQueue({ queueClass: FairQueue, autoStart: false }));
      const waiter: Waiter = { context };
      const grant = (): void => {
        stopListening();
        this.grants++;
        resolve(this.take());
        if (!this.hasRoom) queue.pause();
      };
      const stopListening = interrupt.listen((reason) => {
        waiter.withdraw?.();
        reject(reason);
      });
      void queue.add(grant, { waiter, id: '' });
      this.onWait?.();
    });
  }

  private serveWaiters(): void {
    if (this.waiting > 0 && this.hasRoom) this.queue!.start().pause();
  }
}

type Grant = () => Promise<unknown>;

interface Waiter {
  readonly context: AcquireContext;
  /** Set while the waiter is queued: takes it out. */
  withdraw?: () => void;
}

type FairOptions = QueueAddOptions & { waiter?: Waiter };

interface QueueEntry {
  run: Grant;
  waiter: Waiter;
}

interface OwnerQueue {
  entries: LinkedList<QueueEntry>;
  turn?: ListNode<OwnerQueue>;
}

/** Serves owners in turns, and each owner's entries in order. */
class RoundRobin {
  private readonly lanes = new Map<object, OwnerQueue>();
  private readonly turns = new LinkedList<OwnerQueue>();

  get empty(): boolean {
    return this.lanes.size === 0;
  }

  /** Returns the function that removes the entry. */
  add(owner: object, entry: QueueEntry): () => void {
    const lane = this.lanes.get(owner) ?? { entries: new LinkedList() };
    this.lanes.set(owner, lane);
    lane.turn ??= this.turns.push(lane);
    const link = lane.entries.push(entry);
    return () => {
      lane.entries.remove(link);
      if (lane.entries.first) return;
      this.turns.remove(lane.turn!);
      this.lanes.delete(owner);
    };
  }

  /** The entry whose turn it is. Its owner goes to the back. */
  next(): QueueEntry {
    const lane = this.turns.first!;
    this.turns.remove(lane.turn!);
    lane.turn = this.turns.push(lane);
    return lane.entries.first!;
  }
}

interface PriorityLevel {
  priority: number;
  foreground: RoundRobin;
  background: RoundRobin;
}

/** p-queue's order of service: by priority, then foreground and background in turns, then owners in turns. */
class FairQueue implements Queue<Grant, FairOptions> {
  size = 0;
  /** Highest priority last. */
  private readonly levels: PriorityLevel[] = [];
  private backgroundsTurn = false;
  /** A lone waiter has no one to take turns with, so it is not filed. */
  private lone: QueueEntry | undefined;

  enqueue(run: Grant, options?: Partial<FairOptions>): void {
    const entry = { run, waiter: options!.waiter! };
    if (this.size++ === 0) {
      this.lone = entry;
      entry.waiter.withdraw = this.withdrawLone;
      return;
    }
    if (this.lone) this.file(this.lone);
    this.lone = undefined;
    this.file(entry);
  }

  dequeue(): Grant | undefined {
    const entry = this.lone ?? this.nextFiled();
    if (!entry) return undefined;
    entry.waiter.withdraw!();
    entry.waiter.withdraw = undefined;
    return entry.run;
  }

  filter(): never {
    throw new Error('a FairQueue cannot be searched');
  }

  setPriority(): never {
    throw new Error('a waiter keeps its priority');
  }

  private readonly withdrawLone = (): void => {
    this.lone = undefined;
    this.size--;
  };

  private file(entry: QueueEntry): void {
    const { priority, background, owner } = entry.waiter.context;
    const level = this.levelOf(priority);
    const remove = (background ? level.background : level.foreground).add(owner, entry);
    entry.waiter.withdraw = () => {
      remove();
      this.size--;
      if (level.foreground.empty && level.background.empty)
        this.levels.splice(this.levels.lastIndexOf(level), 1);
    };
  }

  private levelOf(priority: number): PriorityLevel {
    const below = this.levels.findLastIndex((level) => level.priority <= priority);
    if (this.levels[below]?.priority === priority) return this.levels[below];
    const level = { priority, foreground: new RoundRobin(), background: new RoundRobin() };
    this.levels.splice(below + 1, 0, level);
    return level;
  }

  private nextFiled(): QueueEntry | undefined {
    const level = this.levels.at(-1);
    if (!level) return undefined;
    const fromBackground = level.foreground.empty || (this.backgroundsTurn && !level.background.empty);
    this.backgroundsTurn = !fromBackground;
    return (fromBackground ? level.background : level.foreground).next();
  }
}
