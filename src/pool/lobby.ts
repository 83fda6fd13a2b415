import type { Admission } from './admission.js';
import { newClaim, type Claim } from './claim.js';
import { LinkedList, type Link } from './linked-list.js';
import type { Release } from './slots.js';

export interface Guest {
  /** The slot is the guest's to free, or to make a lease of. */
  admitted(slot: Release): void;
}

/**
 * Where a crowd waits for a pool, first come first served. A claim costs more than a short transaction does,
 * so while no one else waits, one claim stands for all guests and a slot passes straight from one to the next.
 * As soon as someone else does, every guest gets a claim and takes turns with them.
 */
export class Lobby {
  /** They belong to no guest: each admits whoever is first by then, if anyone is. */
  readonly claims = new Set<Claim>();
  private readonly guests = new LinkedList<Guest>();
  private passing = false;

  /** `onEnter` is told that a backend is wanted. */
  constructor(
    private readonly admission: Admission,
    private readonly onEnter: () => void,
  ) {}

  get size(): number {
    return this.guests.size;
  }

  /** Never admits the guest before it returns. */
  enter(guest: Guest): Link<Guest> {
    const place = this.guests.push(guest);
    this.onEnter();
    this.makeClaims();
    return place;
  }

  /** For a guest that has not been admitted. */
  leave(place: Link<Guest>): void {
    this.guests.remove(place);
  }

  /** Called before a rival queues, so that it comes after the guests who are here and before those to come. */
  makeWay(): void {
    const { claims, size } = this;
    if (claims.size <= size) return this.claimUpTo(size);
    for (const claim of [...claims].slice(size)) {
      claims.delete(claim);
      claim.interrupt.trigger(new Error('no guest needs this claim'));
    }
  }

  /** Gives a slot to the next guest if no one else has a right to it, and otherwise frees it. */
  passOn(slot: Release): void {
    // Claims left from a contest are used up first.
    if (this.claims.size > 1 || !this.admission.isUncontested(this.claims.size)) return slot();
    // Guests that pass it on at once must not deepen the stack.
    if (this.passing) return slot();
    this.passing = true;
    try {
      this.admitFirst(slot);
    } finally {
      this.passing = false;
    }
  }

  private admitFirst(slot: Release): void {
    const guest = this.guests.shift();
    if (!guest) return slot();
    this.makeClaims();
    guest.admitted(slot);
  }

  private makeClaims(): void {
    this.claimUpTo(this.admission.isUncontested(this.claims.size) ? Math.min(this.size, 1) : this.size);
  }

  private claimUpTo(count: number): void {
    while (this.claims.size < count) {
      const claim = newClaim({});
      this.claims.add(claim);
      const granted = (slot: Release): void => {
        this.claims.delete(claim);
        this.admitFirst(slot);
      };
      // Only `makeWay` makes one fail.
      this.admission.admit(claim).then(granted, () => undefined);
    }
  }
}
