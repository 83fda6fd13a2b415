import { ANY_TARGET } from './lines.js';

const MAX_TARGETS = 10_000;

/** Counts by target the drops that no gap line has reported yet. Targets past `MAX_TARGETS` share one count. */
export class DropCounts {
  private readonly counts = new Map<string, { dropped: number }>();

  get isEmpty(): boolean {
    return this.counts.size === 0;
  }

  add(target: string, dropped: number): void {
    const gap = this.counts.get(target);
    if (gap) gap.dropped += dropped;
    else if (this.counts.size < MAX_TARGETS || target === ANY_TARGET) this.counts.set(target, { dropped });
    else this.add(ANY_TARGET, dropped);
  }

  get(target: string): number {
    return this.counts.get(target)?.dropped ?? 0;
  }

  /** Yields the targets, oldest first. Deleting one while iterating is safe. */
  targets(): IterableIterator<string> {
    return this.counts.keys();
  }

  delete(target: string): void {
    this.counts.delete(target);
  }
}
