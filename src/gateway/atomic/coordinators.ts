// The atomic transactions that this process coordinates, and what it knows to be prepared without asking the journal.

export interface Backlog {
  prepared: number;
  /** When the oldest transaction began, by `performance.now`. */
  oldestAt: number;
}

export const NO_BACKLOG: Backlog = { prepared: 0, oldestAt: Infinity };

export interface Coordinator {
  id: string;
  startedAt: number;
  countPrepared(): number;
}

export class Coordinators {
  private readonly running = new Set<Coordinator>();
  /** What coordinators have left prepared since the journal was last surveyed. */
  private left = NO_BACKLOG;

  get backlog(): Backlog {
    return [...this.running].reduce(
      (sum, each) => plus(sum, each.countPrepared(), each.startedAt),
      this.left,
    );
  }

  has(id: string): boolean {
    for (const coordinator of this.running) if (coordinator.id === id) return true;
    return false;
  }

  add(coordinator: Coordinator): void {
    this.running.add(coordinator);
  }

  remove(coordinator: Coordinator, pending: number): void {
    this.running.delete(coordinator);
    this.left = plus(this.left, pending, coordinator.startedAt);
  }

  forgetLeft(): void {
    this.left = NO_BACKLOG;
  }
}

function plus(backlog: Backlog, prepared: number, startedAt: number): Backlog {
  if (prepared === 0) return backlog;
  return { prepared: backlog.prepared + prepared, oldestAt: Math.min(backlog.oldestAt, startedAt) };
}
