import { setTimeout as sleep } from 'node:timers/promises';
import { Unreachable } from '../connection/connect.js';
import type { SqlError } from '../errors.js';
import { interruptible, type Claim } from './claim.js';

/** A refusal is cheap to ask for again, and callers wait for that: the first query after a restart succeeds. */
const AFTER_REFUSAL = { firstMs: 25, longestMs: 200 };

/** Silence takes a whole timeout to find, so callers wait only briefly for the probe, and it goes on without them. */
const AFTER_SILENCE = { firstMs: 250, longestMs: 2000 };
const PROBE_PATIENCE_MS = 500;

interface Failure {
  error: SqlError;
  silent: boolean;
  at: number;
  retryAt: number;
  count: number;
}

/** Whether a server answers at all. While it does not, one probe at a time stands in for every login. */
export class Outage {
  private failure: Failure | undefined;
  private probe: Promise<unknown> | undefined;
  private answeredAt = 0;

  get down(): boolean {
    return this.failure !== undefined;
  }

  /** Resolves if a login is worth trying, and otherwise rejects with the reason that the last one failed. */
  async pass(claim: Claim, tryLogin: () => Promise<unknown>): Promise<void> {
    const { failure } = this;
    if (!failure) return;
    const waitMs = failure.retryAt - performance.now();
    const askedAfterFailure = claim.since > failure.at;
    if (waitMs <= 0 || (askedAfterFailure && waitMs < PROBE_PATIENCE_MS)) {
      this.probe ??= this.startProbe(failure, Math.max(waitMs, 0), tryLogin);
    }
    if (this.probe && (askedAfterFailure || waitMs <= 0)) await interruptible(claim, this.probe);
    if (this.failure) throw this.failure.error;
  }

  /** Learns from how `login` ends. */
  async watch<Result>(login: Promise<Result>): Promise<Result> {
    const startedAt = performance.now();
    try {
      const result = await login;
      this.answered();
      return result;
    } catch (error) {
      // One login can hang on a lock in its own database, while others get through.
      if (error instanceof Unreachable && this.answeredAt < startedAt) this.failed(error, startedAt);
      throw error;
    }
  }

  private startProbe(failure: Failure, waitMs: number, tryLogin: () => Promise<unknown>): Promise<unknown> {
    const probe = sleep(waitMs)
      .then(() => this.watch(tryLogin()))
      // A refused login is an answer too.
      .catch((error: unknown) => error instanceof Unreachable || this.answered())
      .finally(() => (this.probe = undefined));
    return failure.silent
      ? Promise.race([probe, sleep(waitMs + PROBE_PATIENCE_MS, undefined, { ref: false })])
      : probe;
  }

  private answered(): void {
    this.failure = undefined;
    this.answeredAt = performance.now();
  }

  private failed(error: Unreachable, startedAt: number): void {
    // Logins that were under way together count as one failure.
    if (this.failure && this.failure.at > startedAt) return;
    const at = performance.now();
    const count = (this.failure?.count ?? 0) + 1;
    const { firstMs, longestMs } = error.timedOut ? AFTER_SILENCE : AFTER_REFUSAL;
    const retryAt = at + Math.min(longestMs, firstMs * 2 ** (count - 1));
    this.failure = { error, silent: error.timedOut, at, retryAt, count };
  }
}
