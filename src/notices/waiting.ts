const FIRST_DELAY_MS = 50;
const LONGEST_DELAY_MS = 5000;

/** How long to wait after the `failures`th failure in a row. */
export function backoffMs(failures: number): number {
  return Math.min(FIRST_DELAY_MS * 2 ** (failures - 1), LONGEST_DELAY_MS);
}

/** Whether `promise` settled within `timeoutMs`. It leaves no timer behind. */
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

const REPORT_EVERY_MS = 60_000;

/** Limits a report of a lasting condition to one a minute. */
export class Throttle {
  private allowedAt = -Infinity;

  allows(): boolean {
    const now = performance.now();
    if (now - this.allowedAt < REPORT_EVERY_MS) return false;
    this.allowedAt = now;
    return true;
  }
}
