import type { Claim } from './claim.js';
import type { Server } from './server.js';
import { Slots, type Release } from './slots.js';

/** Decides who may use one of a pool's backends next, within the pool's limit and its server's. */
export class Admission {
  /** Claims that are somewhere in these queues. */
  waiting = 0;
  private readonly slots: Slots;
  private readonly backgroundSlots: Slots;

  constructor(
    max: number,
    private readonly server: Server,
  ) {
    this.slots = new Slots(max);
    this.backgroundSlots = new Slots(max);
  }

  set max(max: number) {
    this.slots.limit = this.backgroundSlots.limit = max;
  }

  /** Whether a caller who is waiting for the answer would be admitted at once. */
  get hasRoom(): boolean {
    return this.slots.hasRoom && this.server.slots.hasRoom;
  }

  /** Whether no claims but these `own` wait for a slot in use, and no limit has been lowered beneath it. */
  isUncontested(own: number): boolean {
    const { slots } = this.server;
    return this.waiting <= own && slots.waiting === 0 && !slots.isOverLimit && !this.slots.isOverLimit;
  }

  /** Admits a caller who is waiting for the answer. It has seen `hasRoom`. */
  take(): Release {
    const [ofPool, ofServer] = [this.slots.take(), this.server.slots.take()];
    return () => {
      ofPool();
      ofServer();
    };
  }

  async admit(claim: Claim): Promise<Release> {
    const held: Release[] = [];
    const releaseAll = (): void => held.forEach((release) => release());
    this.waiting++;
    try {
      held.push(await this.slots.acquire(claim));
      if (claim.background) await this.takeBackgroundShare(claim, held);
      held.push(await this.server.slots.acquire(claim));
      return releaseAll;
    } catch (error) {
      releaseAll();
      throw error;
    } finally {
      this.waiting--;
    }
  }

  /**
   * Work that must wait for the server's background share steps out of the pool's queue meanwhile,
   * or it would keep queries from the share reserved for them. The pool's own background slots
   * stop it from gathering more of that share than the pool can use.
   */
  private async takeBackgroundShare(claim: Claim, held: Release[]): Promise<void> {
    const shares = [this.backgroundSlots, this.server.backgroundSlots];
    if (shares.every((share) => share.hasRoom)) {
      held.push(...shares.map((share) => share.take()));
      return;
    }
    held.pop()!();
    for (const slots of [...shares, this.slots]) held.push(await slots.acquire(claim));
  }
}
