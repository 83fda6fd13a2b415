// Formatting the tail's lines, and copying them into each follower's socket, takes the cores from a storm. So while
// notices keep arriving both go at a fixed rate, for as long as the rest can wait in memory.

/** A storm is over when no notice has come for this long. */
export const QUIET_MS = 100;
/** A notice that has waited this long is not paced. */
export const LONGEST_DELAY_MS = 3000;
export const PACE_CHECK_MS = 10;

/** A token bucket that holds `PACE_CHECK_MS` of its rate. */
export class RateLimiter {
  private allowedAt = 0;

  constructor(private readonly bytesPerMs: number) {}

  get allows(): boolean {
    return performance.now() >= this.allowedAt;
  }

  charge(bytes: number): void {
    this.allowedAt = Math.max(this.allowedAt, performance.now() - PACE_CHECK_MS) + bytes / this.bytesPerMs;
  }
}
