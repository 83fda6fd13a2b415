import { createHash } from 'node:crypto';
import { Refusal } from '../../errors.js';
import { ExactNumber } from '../../values/json-text.js';
import type { Order } from '../dispatcher.js';
import type { Job } from './job.js';

/** Which job each caller's Idempotency-Key made. A key lasts as long as its job. */
export class IdempotencyKeys {
  private readonly byKey = new Map<string, { job: Job; fingerprint: string }>();
  private readonly keyOf = new Map<Job, string>();

  /** No await lies between the lookup and the record, so simultaneous repeats cannot both start. */
  once(order: Order, key: string, start: () => Job): Job {
    const scopedKey = JSON.stringify([order.caller.name, key]);
    const fingerprint = createHash('sha256').update(canonical(order.request)).digest('base64');
    const known = this.byKey.get(scopedKey);
    if (known?.fingerprint === fingerprint) return known.job;
    if (known) {
      throw new Refusal(
        'idempotency_mismatch',
        `this Idempotency-Key made job ${known.job.id} from a different body`,
      );
    }
    const job = start();
    this.byKey.set(scopedKey, { job, fingerprint });
    this.keyOf.set(job, scopedKey);
    return job;
  }

  forget(job: Job): void {
    this.byKey.delete(this.keyOf.get(job) ?? '');
    this.keyOf.delete(job);
  }
}

/** The same text for bodies that differ only in spacing and in the order of keys. */
function canonical(value: unknown): string {
  if (value instanceof ExactNumber) return value.text;
  if (Array.isArray(value)) return `[${value.map(canonical).join()}]`;
  if (typeof value !== 'object' || value === null)
    return typeof value === 'bigint' ? `${value}` : JSON.stringify(value);
  const members = Object.entries(value).map(([key, member]) => `${JSON.stringify(key)}:${canonical(member)}`);
  return `{${members.sort().join()}}`;
}
