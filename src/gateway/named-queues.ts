import { Slots } from '../pool/slots.js';

interface NamedQueue {
  slots: Slots;
  /** How many unfinished requests ask for each concurrency. */
  wishes: Map<number, number>;
}

/** Limits shared by name. Where requests disagree, the lowest holds, so that none runs beside more than it allowed. */
export class NamedQueues {
  private readonly queues = new Map<string, NamedQueue>();

  get size(): number {
    return this.queues.size;
  }

  join(name: string, concurrency: number): Slots {
    const queue = this.queues.get(name) ?? {
      slots: new Slots(concurrency),
      wishes: new Map<number, number>(),
    };
    this.queues.set(name, queue);
    queue.wishes.set(concurrency, (queue.wishes.get(concurrency) ?? 0) + 1);
    if (concurrency < queue.slots.limit) queue.slots.limit = concurrency;
    return queue.slots;
  }

  leave(name: string, concurrency: number): void {
    const { slots, wishes } = this.queues.get(name)!;
    const left = wishes.get(concurrency)! - 1;
    if (left > 0) return void wishes.set(concurrency, left);
    wishes.delete(concurrency);
    if (wishes.size === 0) this.queues.delete(name);
    else if (concurrency === slots.limit) slots.limit = [...wishes.keys()].reduce((a, b) => Math.min(a, b));
  }
}
