import type { Queue, QueueAddOptions } from 'p-queue';
import type { Claim } from './claim.js';
import { LinkedList, type Link } from './linked-list.js';

type Run = () => Promise<unknown>;

export interface Waiter {
  readonly claim: Claim;
  /** Set while the waiter is queued: takes it out. */
  withdraw?: () => void;
}

export type FairOptions = QueueAddOptions & { waiter?: Waiter };

interface Entry {
  run: Run;
  waiter: Waiter;
}

interface Lane {
  entries: LinkedList<Entry>;
  turn?: Link<Lane>;
}

/** Serves owners in turns, and each owner's entries in order. */
class Rotation {
  private readonly lanes = new Map<object, Lane>();
  private readonly turns = new LinkedList<Lane>();

  get empty(): boolean {
    return this.lanes.size === 0;
  }

  /** Returns the function that removes the entry. */
  add(owner: object, entry: Entry): () => void {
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
  next(): Entry {
    const lane = this.turns.first!;
    this.turns.remove(lane.turn!);
    lane.turn = this.turns.push(lane);
    return lane.entries.first!;
  }
}

interface Level {
  priority: number;
  foreground: Rotation;
  background: Rotation;
}

/** p-queue's order of service: by priority, then foreground and background in turns, then owners in turns. */
export class FairQueue implements Queue<Run, FairOptions> {
  size = 0;
  /** Highest priority last. */
  private readonly levels: Level[] = [];
  private backgroundsTurn = false;
  /** A lone waiter has no one to take turns with, so it is not filed. */
  private lone: Entry | undefined;

  enqueue(run: Run, options?: Partial<FairOptions>): void {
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

  dequeue(): Run | undefined {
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
    throw new Error('a claim keeps its priority');
  }

  private readonly withdrawLone = (): void => {
    this.lone = undefined;
    this.size--;
  };

  private file(entry: Entry): void {
    const { priority, background, owner } = entry.waiter.claim;
    const level = this.levelOf(priority);
    const remove = (background ? level.background : level.foreground).add(owner, entry);
    entry.waiter.withdraw = () => {
      remove();
      this.size--;
      if (level.foreground.empty && level.background.empty)
        this.levels.splice(this.levels.lastIndexOf(level), 1);
    };
  }

  private levelOf(priority: number): Level {
    const below = this.levels.findLastIndex((level) => level.priority <= priority);
    if (this.levels[below]?.priority === priority) return this.levels[below];
    const level = { priority, foreground: new Rotation(), background: new Rotation() };
    this.levels.splice(below + 1, 0, level);
    return level;
  }

  private nextFiled(): Entry | undefined {
    const level = this.levels.at(-1);
    if (!level) return undefined;
    const fromBackground = level.foreground.empty || (this.backgroundsTurn && !level.background.empty);
    this.backgroundsTurn = !fromBackground;
    return (fromBackground ? level.background : level.foreground).next();
  }
}
