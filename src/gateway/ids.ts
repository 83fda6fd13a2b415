import { randomBytes, randomFillSync } from 'node:crypto';

/** 120 bits: an id is all it takes to ask for a job, so it must not be guessable. */
const SECRET_BYTES = 15;

/** Makes ids that start with this instance's name and a dash, for a load balancer to route by. */
export class Ids {
  private readonly entropy = Buffer.alloc(SECRET_BYTES * 256);
  private used = this.entropy.length;

  constructor(readonly instance: string = randomBytes(2).toString('hex')) {}

  next(): string {
    if (this.used === this.entropy.length) {
      randomFillSync(this.entropy);
      this.used = 0;
    }
    return `${this.instance}-${this.entropy.toString('base64url', this.used, (this.used += SECRET_BYTES))}`;
  }
}

/** Whether a caller's text could be an id, and so is safe to look up as text. */
export function isId(text: string): boolean {
  return /^[\w-]+$/.test(text);
}

const MAX_REMEMBERED = 10_000;

/** Remembers what became of the latest ids to go, so that asking for one gets the reason. */
export class Tombstones<Reason> {
  private readonly reasons = new Map<string, { owner: string; reason: Reason }>();

  add(id: string, owner: string, reason: Reason): void {
    this.reasons.set(id, { owner, reason });
    if (this.reasons.size > MAX_REMEMBERED) this.reasons.delete(this.reasons.keys().next().value!);
  }

  of(id: string, owner: string): Reason | undefined {
    const entry = this.reasons.get(id);
    return entry?.owner === owner ? entry.reason : undefined;
  }
}
