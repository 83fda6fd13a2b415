const FIRST_DELAY_MS = 50;
const LONGEST_DELAY_MS = 5000;

/** How long to wait after the `failures`th failure in a row. */
export function backoffMs(failures: number): number {
  return Math.min(FIRST_DELAY_MS * 2 ** (failures - 1), LONGEST_DELAY_MS);
}

/** Resolves to whether `promise` settled within `timeoutMs`, and leaves no timer behind. */
export function settlesWithin(promise: Promise<unknown>, timeoutMs: number): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, Math.max(timeoutMs, 0), false);
    const settled = (): void => {
      clearTimeout(timer);
      resolve(true);
    };
    promise.then(settled, settled);
  });
}

const LOG_INTERVAL_MS = 60_000;

/** Limits the log lines about a lasting condition to one a minute. */
export class LogThrottle {
  private allowedAt = -Infinity;

  allows(): boolean {
    const now = performance.now();
    if (now - this.allowedAt < LOG_INTERVAL_MS) return false;
    this.allowedAt = now;
    return true;
  }
}
