import { ANY_TARGET } from './lines.js';

const MOST_TARGETS = 10_000;

/** Drops that no gap line has reported yet, by target. Past a bound, further targets are counted together. */
export class Gaps {
  private readonly counts = new Map<string, { dropped: number }>();

  get isEmpty(): boolean {
    return this.counts.size === 0;
  }

  add(target: string, dropped: number): void {
    const gap = this.counts.get(target);
    if (gap) gap.dropped += dropped;
    else if (this.counts.size < MOST_TARGETS || target === ANY_TARGET) this.counts.set(target, { dropped });
    else this.add(ANY_TARGET, dropped);
  }

  of(target: string): number {
    return this.counts.get(target)?.dropped ?? 0;
  }

  /** Oldest first. Settling one while iterating is safe. */
  targets(): IterableIterator<string> {
    return this.counts.keys();
  }

  settle(target: string): void {
    this.counts.delete(target);
  }
}
