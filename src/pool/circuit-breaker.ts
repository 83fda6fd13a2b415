import { setTimeout as sleep } from 'node:timers/promises';
import { OutOfDescriptors, Unreachable } from '../connection/connect.js';
import { SqlError } from '../errors.js';
import { interruptible, type AcquireContext } from './acquire-context.js';

/** A refusal is cheap to ask for again, and callers wait for that: the first query after a restart succeeds. */
const PAUSES_AFTER_REFUSAL_MS = [25, 50, 100, 200];

/** The first silence may be one database's alone, so it is checked at once. */
const PAUSES_AFTER_SILENCE_MS = [0, 250, 500, 1000, 2000];

/** Silence takes a whole timeout to find, so callers wait only briefly for the probe, and it goes on without them. */
const PROBE_WAIT_MS = 500;

/** The pause between probes that find the end of an outage while no caller logs in. */
const RECHECK_MS = 2500;

/** A login can hang on a lock in its own database. One that does not exist is refused by any server that is alive. */
const NO_DATABASE = 'pgfan_probe';

/** Logs in and out again, to `database` if that is given. */
export type TryLogin = (database: string | undefined) => Promise<unknown>;

interface Failure {
  error: SqlError;
  silent: boolean;
  at: number;
  retryAt: number;
  count: number;
}

/** Tracks whether a server answers at all. While it does not, logins fail at once and one probe at a time tests it. */
export class CircuitBreaker {
  answeredAt = 0;
  /** A way to log in from each open pool that uses this breaker. */
  readonly logins = new Set<TryLogin>();
  private failure: Failure | undefined;
  private probe: Promise<unknown> | undefined;
  private rechecking = false;

  failureSince(time: number): SqlError | undefined {
    const { failure } = this;
    return this.logins.size > 0 && failure && failure.at >= time ? failure.error : undefined;
  }

  /** Resolves if a login is worth trying, and otherwise rejects with the reason that the last one failed. */
  async pass(context: AcquireContext, tryLogin: TryLogin): Promise<void> {
    const { failure } = this;
    if (!failure) return;
    const waitMs = failure.retryAt - performance.now();
    const askedAfterFailure = context.since > failure.at;
    if (waitMs <= 0 || (askedAfterFailure && waitMs < PROBE_WAIT_MS)) {
      this.probe ??= this.startProbe(failure, Math.max(waitMs, 0), tryLogin);
    }
    if (this.probe && (askedAfterFailure || waitMs <= 0)) await interruptible(context, this.probe);
    if (this.failure) throw this.failure.error;
  }

  /** Learns from how `login` ends. If it is aborted, the reason must not be a SqlError. */
  async watch<Result>(login: Promise<Result>): Promise<Result> {
    const startedAt = performance.now();
    try {
      const result = await login;
      this.answered();
      return result;
    } catch (error) {
      if (error instanceof Unreachable) this.failed(error, startedAt);
      else if (isAnswer(error)) this.answered();
      throw error;
    }
  }

  private startProbe(failure: Failure, waitMs: number, tryLogin: TryLogin): Promise<unknown> {
    const probe = sleep(waitMs)
      .then(() => this.watch(tryLogin(failure.silent ? NO_DATABASE : undefined)))
      .catch(() => undefined)
      .finally(() => (this.probe = undefined));
    return failure.silent
      ? Promise.race([probe, sleep(waitMs + PROBE_WAIT_MS, undefined, { ref: false })])
      : probe;
  }

  /** Callers never wait for these logins and no failure of one counts, so they delay no caller's own probe. */
  private async recheck(): Promise<void> {
    this.rechecking = true;
    while (this.failure && this.logins.size > 0) {
      await sleep(RECHECK_MS, undefined, { ref: false });
      const [tryLogin] = this.logins;
      if (!this.failure || !tryLogin) break;
      const answered = await tryLogin(this.failure.silent ? NO_DATABASE : undefined).then(
        () => true,
        isAnswer,
      );
      if (answered) this.answered();
    }
    this.rechecking = false;
  }

  private answered(): void {
    this.failure = undefined;
    this.answeredAt = performance.now();
  }

  private failed(error: Unreachable, startedAt: number): void {
    // Logins that were under way together count as one failure, or as none if one of them got through.
    if ((this.failure?.at ?? this.answeredAt) > startedAt) return;
    const at = performance.now();
    const count = (this.failure?.count ?? 0) + 1;
    const pauses = error.timedOut ? PAUSES_AFTER_SILENCE_MS : PAUSES_AFTER_REFUSAL_MS;
    const retryAt = at + pauses[Math.min(count, pauses.length) - 1]!;
    this.failure = { error, silent: error.timedOut, at, retryAt, count };
    if (!this.rechecking) void this.recheck();
  }
}

/** A refused login is an answer too. */
function isAnswer(error: unknown): boolean {
  return error instanceof SqlError && !(error instanceof Unreachable || error instanceof OutOfDescriptors);
}
