import { interruptible, type AcquireContext } from '../pool/acquire-context.js';
import { Semaphore } from '../pool/semaphore.js';

/**
 * Counts what unfinished requests hold against limits.totalRequestBytes. A request that does not fit beside the others is
 * refused. The size of a plan is not known at that time, so a huge plan that finds no room waits instead.
 */
export class RequestMemory {
  requestBytes = 0;
  planBytes = 0;

  /** The requests with a huge plan whose end is worth waiting for. */
  private readonly holders = new Set<object>();
  private readonly turn = new Semaphore(1);
  private wake: (() => void) | undefined;

  constructor(private readonly limits: { totalRequestBytes: number } = { totalRequestBytes: Infinity }) {}

  get used(): number {
    return this.requestBytes + this.planBytes;
  }

  /** Runs one `makePlan` at a time, when there is room or no holder is left to make some. */
  async whenRoom(context: AcquireContext, makePlan: () => Promise<unknown>): Promise<void> {
    const release = await this.turn.acquire(context);
    try {
      while (this.holders.size > 0 && this.used >= this.limits.totalRequestBytes)
        await interruptible(context, new Promise<void>((resolve) => (this.wake = resolve)));
      await makePlan();
    } finally {
      release();
    }
  }

  addHolder(holder: object): void {
    this.holders.add(holder);
  }

  freePlans(holder: object, bytes: number): void {
    this.planBytes -= bytes;
    if (this.holders.size > 0) this.holders.delete(holder);
    this.wake?.();
  }
}
