import PQueue from 'p-queue';
import type { Claim } from './claim.js';
import { FairQueue, type FairOptions, type Waiter } from './fair-queue.js';

/** Gives a slot back. Calling it again does nothing. */
export type Release = () => void;

/**
 * A limit on how many run at once. p-queue gets no AbortSignal, because it would free the slot
 * on abort, while the server still works. Only the holder frees a slot.
 */
export class Slots {
  private readonly queue: PQueue<FairQueue, FairOptions>;

  constructor(limit: number) {
    this.queue = new PQueue({ concurrency: limit, queueClass: FairQueue });
  }

  get limit(): number {
    return this.queue.concurrency;
  }

  set limit(limit: number) {
    this.queue.concurrency = limit;
  }

  get taken(): number {
    return this.queue.pending;
  }

  get waiting(): number {
    return this.queue.size;
  }

  /** Whether `acquire` would be granted at once. */
  get hasRoom(): boolean {
    return this.queue.size === 0 && this.queue.pending < this.queue.concurrency;
  }

  /** Rejects with the claim's interrupt if that comes first. */
  acquire(claim: Claim): Promise<Release> {
    return new Promise((resolve, reject) => {
      const { interrupt } = claim;
      interrupt.throwIfTriggered();
      const waiter: Waiter = { claim };
      const hold = (): Promise<void> => {
        interrupt.listen(undefined);
        return new Promise((release) => resolve(release));
      };
      void this.queue.add(hold, { waiter, id: '' });
      if (!waiter.withdraw) return;
      interrupt.listen((reason) => {
        waiter.withdraw?.();
        reject(reason);
      });
    });
  }
}
