// Decides who may use one of a pool's backends next, within the pool's limit and its server's budget.
import { newAcquireContext, type AcquireContext } from './acquire-context.js';
import { LinkedList } from './linked-list.js';
import { Semaphore, type Release } from './semaphore.js';
import type { Server } from './server.js';

/** Hands out slots. A slot is the right to use one backend, and counts against both the pool and its server. */
export class Admission {
  private readonly slots: Semaphore;
  private readonly backgroundSlots: Semaphore;
  /** The number of contexts that wait at any of the semaphores. */
  private queued = 0;

  /** The callers of `admitInOrder`, the longest waiting first. */
  private readonly fifo = new LinkedList<(slot: Release) => void>();
  /** Requests for a slot on behalf of `fifo`. A granted slot goes to the caller at the head of that queue. */
  private readonly fifoRequests = new Set<AcquireContext>();

  constructor(
    max: number,
    private readonly server: Server,
  ) {
    this.slots = new Semaphore(max);
    this.backgroundSlots = new Semaphore(max);
  }

  set max(max: number) {
    this.slots.limit = this.backgroundSlots.limit = max;
  }

  /** The number of callers who wait for a slot. */
  get waiting(): number {
    return this.queued - this.fifoRequests.size + this.fifo.size;
  }

  /** Whether a foreground caller would be admitted at once. */
  get hasRoom(): boolean {
    return this.slots.hasRoom && this.server.slots.hasRoom;
  }

  /** Gives a slot to a foreground caller if that needs no wait. With an owner, the slot counts against its share. */
  tryAdmit(owner: object | undefined): Release | undefined {
    const { server } = this;
    if (!this.hasRoom) return undefined;
    const share = owner && server.shareOf(owner);
    if (share && !share.hasRoom) return undefined;
    this.slots.taken++;
    server.slots.taken++;
    if (share) share.taken++;
    let isHeld = true;
    return () => {
      if (!isHeld) return;
      isHeld = false;
      this.slots.free();
      server.slots.free();
      share?.free();
      if (owner) server.leaveShare(owner);
    };
  }

  /** Waits for a slot by priority, and in turns with other owners. */
  admit(context: AcquireContext): Promise<Release> {
    // The newcomer must come after the FIFO callers who are here, and before those to come.
    const { fifoRequests, fifo } = this;
    this.requestForFifo(fifo.size);
    if (fifoRequests.size > fifo.size) {
      for (const request of [...fifoRequests].slice(fifo.size)) {
        fifoRequests.delete(request);
        request.interrupt.trigger(new Error('no caller needs this slot'));
      }
    }
    return this.acquireSlots(context, context.owner);
  }

  /**
   * Waits for a slot in order of arrival. Passing the semaphores costs more than a short transaction does, so while no
   * one else waits, one request stands for all these callers and `passOn` moves a slot straight from one to the next.
   * As soon as someone else waits, each of them gets a request of its own and takes turns with the others.
   */
  admitInOrder(
    { interrupt }: AcquireContext,
    grant: (slot: Release) => void,
    fail: (reason: Error) => void,
  ): void {
    if (interrupt.reason) return fail(interrupt.reason);
    const node = this.fifo.push((slot) => {
      stopListening();
      grant(slot);
    });
    const stopListening = interrupt.listen((reason) => {
      this.fifo.remove(node);
      fail(reason);
    });
    this.renewFifoRequests();
  }

  /** Gives a slot to the first FIFO caller if no one else has a right to it, and otherwise frees it. */
  passOn(slot: Release): void {
    // Requests that are left from a time when others waited are used up first.
    if (this.fifoRequests.size > 1 || !this.onlyFifoWaits) slot();
    else this.grantToFifo(slot);
  }

  /** Whether no one else waits for a slot that is in use, and no limit has been lowered beneath it. */
  private get onlyFifoWaits(): boolean {
    const { slots } = this.server;
    return (
      this.queued <= this.fifoRequests.size &&
      slots.waiting === 0 &&
      !slots.isOverLimit &&
      !this.slots.isOverLimit
    );
  }

  private grantToFifo(slot: Release): void {
    const grant = this.fifo.shift();
    if (!grant) return slot();
    this.renewFifoRequests();
    grant(slot);
  }

  private renewFifoRequests(): void {
    this.requestForFifo(this.onlyFifoWaits ? Math.min(this.fifo.size, 1) : this.fifo.size);
  }

  private requestForFifo(count: number): void {
    while (this.fifoRequests.size < count) {
      const request = newAcquireContext({});
      this.fifoRequests.add(request);
      const granted = (slot: Release): void => {
        this.fifoRequests.delete(request);
        this.grantToFifo(slot);
      };
      // A request fails only when `admit` withdraws it.
      this.acquireSlots(request).then(granted, () => undefined);
    }
  }

  private async acquireSlots(context: AcquireContext, owner?: object): Promise<Release> {
    const { server } = this;
    const held: Release[] = [];
    const releaseAll = (): void => {
      for (const release of held) release();
      if (owner) server.leaveShare(owner);
    };
    this.queued++;
    try {
      held.push(await this.slots.acquire(context));
      if (context.background)
        await this.takeShares([this.backgroundSlots, server.backgroundSlots], context, held);
      else if (owner) await this.takeShares([server.shareOf(owner)], context, held);
      held.push(await server.slots.acquire(context));
      return releaseAll;
    } catch (error) {
      releaseAll();
      throw error;
    } finally {
      this.queued--;
    }
  }

  /**
   * Work that must wait for its share of the server steps out of the pool's queue meanwhile, or it would keep others from
   * the slots that are reserved for them. The pool's own background slots stop jobs from gathering more of their share
   * than the pool can use.
   */
  private async takeShares(shares: Semaphore[], context: AcquireContext, held: Release[]): Promise<void> {
    if (shares.every((share) => share.hasRoom)) {
      held.push(...shares.map((share) => share.take()));
      return;
    }
    held.pop()!();
    for (const slots of [...shares, this.slots]) held.push(await slots.acquire(context));
  }
}
