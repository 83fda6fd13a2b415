import PQueue from 'p-queue';
import type { Claim } from './claim.js';
import { FairQueue, type FairOptions, type Waiter } from './fair-queue.js';

/** Gives a slot back. Calling it again does nothing. */
export type Release = () => void;

/**
 * A limit on how many run at once. Those who must wait do so in a p-queue, which is paused while every slot is taken.
 * A slot is not one of its running tasks: most are free when asked for, and those must cost no promise.
 */
export class Slots {
  taken = 0;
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

  /** Takes a free slot. The caller has seen `hasRoom`. */
  take(): Release {
    let held = true;
    this.taken++;
    return () => {
      if (!held) return;
      held = false;
      this.taken--;
      this.serveWaiters();
    };
  }

  /** Rejects with the claim's interrupt if that comes first. */
  acquire(claim: Claim): Promise<Release> {
    return new Promise((resolve, reject) => {
      const { interrupt } = claim;
      interrupt.throwIfTriggered();
      if (this.hasRoom) return resolve(this.take());

      const queue = (this.queue ??= new PQueue({ queueClass: FairQueue, autoStart: false }));
      const waiter: Waiter = { claim };
      const grant = (): void => {
        interrupt.listen(undefined);
        resolve(this.take());
        if (!this.hasRoom) queue.pause();
      };
      void queue.add(grant, { waiter, id: '' });
      interrupt.listen((reason) => {
        waiter.withdraw?.();
        reject(reason);
      });
    });
  }

  private serveWaiters(): void {
    if (this.waiting > 0 && this.hasRoom) this.queue!.start().pause();
  }
}
