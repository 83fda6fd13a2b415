import { createHash } from 'node:crypto';

/** A repeatable series of choices. Each caller has its own, so that timing does not change what it does next. */
export class Random {
  private draws = 0;

  constructor(private readonly seed: string) {}

  /** A whole number from `min` to `max`, inclusive. */
  between(min: number, max: number): number {
    const digest = createHash('sha256').update(`${this.seed} ${this.draws++}`).digest();
    return min + (digest.readUInt32BE() % (max - min + 1));
  }

  oneIn(count: number): boolean {
    return this.between(1, count) === 1;
  }

  pick<Item>(items: readonly Item[]): Item {
    return items[this.between(0, items.length - 1)];
  }

  shuffled<Item>(items: readonly Item[]): Item[] {
    const left = [...items];
    return items.flatMap(() => left.splice(this.between(0, left.length - 1), 1));
  }

  /** At least one of the items. */
  some<Item>(items: readonly Item[]): Item[] {
    const mask = this.between(1, 2 ** items.length - 1);
    return items.filter((_, index) => mask & (1 << index));
  }
}
