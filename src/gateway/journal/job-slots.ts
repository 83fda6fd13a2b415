// One job's slots in its named queue: the targets that hold one, and those that wait for one.
import { interruptible, type AcquireContext } from '../../pool/acquire-context.js';
import type { Release, Semaphore } from '../../pool/semaphore.js';
import type { Membership, QueueMember, SharedQueues, SlotCounts } from './shared-queues.js';

export interface SlotsOwner {
  readonly id: string;
  readonly epoch: number;
  readonly mayStart: boolean;
  readonly isLeaving: boolean;
}

interface Waiter {
  place: number;
  grant(release: Release): void;
}

export class JobSlots implements QueueMember {
  private held = 0;
  /** By place, so that a target which had to give its slot back keeps its turn. */
  private readonly waiters: Waiter[] = [];
  /** The waiters were left out of the counts, since the job could start no target. */
  private hasUntoldWaiters = false;
  private readonly membership: Membership;

  /** `local` is the limit that the job shares with this replica's queries of the same queue. */
  constructor(
    private readonly job: SlotsOwner,
    name: string,
    private readonly local: Semaphore,
    queues: SharedQueues,
  ) {
    this.membership = queues.join(name, this);
  }

  /** Takes the shared slot first, so that no query waits behind a target that waits for the journal. */
  async acquire(place: number, context: AcquireContext): Promise<Release> {
    const releaseShared = await this.acquireShared(place, context);
    try {
      const releaseLocal = await this.local.acquire(context);
      return () => {
        releaseLocal();
        releaseShared();
      };
    } catch (error) {
      releaseShared();
      throw error;
    }
  }

  /** After a takeover: keeps a slot for each attempt of the lost replica until it has ended, and frees that replica's others. */
  inherit(attempts: Promise<unknown>[]): void {
    for (const ended of attempts) {
      const release = this.take();
      ended.then(release, release);
    }
    this.membership.changed();
  }

  /** Call it when the job may start targets. */
  resume(): void {
    if (!this.hasUntoldWaiters) return;
    this.hasUntoldWaiters = false;
    this.membership.changed();
  }

  close(): void {
    this.membership.leave();
  }

  counts(): SlotCounts {
    const { id, epoch, mayStart } = this.job;
    if (!mayStart) this.hasUntoldWaiters = true;
    return { job: id, epoch, held: this.held, wanted: mayStart ? this.waiters.length : 0 };
  }

  grant(slots: number): void {
    const served = this.job.mayStart ? this.waiters.splice(0, slots) : [];
    for (const waiter of served) waiter.grant(this.take());
    if (served.length < slots) this.membership.changed();
  }

  private async acquireShared(place: number, context: AcquireContext): Promise<Release> {
    const { waiters } = this;
    context.interrupt.throwIfTriggered();
    let waiter!: Waiter;
    const granted = new Promise<Release>((grant) => (waiter = { place, grant }));
    waiters.splice(waiters.findLastIndex((other) => other.place < place) + 1, 0, waiter);
    this.membership.changed();
    try {
      return await interruptible(context, granted);
    } catch (error) {
      const index = waiters.indexOf(waiter);
      if (index < 0) (await granted)();
      else waiters.splice(index, 1);
      this.membership.changed();
      throw error;
    }
  }

  /** A job that is leaving keeps its slots, since only its next replica makes sure that its statements have stopped. */
  private take(): Release {
    let isHeld = true;
    this.held++;
    return () => {
      if (!isHeld || this.job.isLeaving) return;
      isHeld = false;
      this.held--;
      this.membership.changed();
    };
  }
}
