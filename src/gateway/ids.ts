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
