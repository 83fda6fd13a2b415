// Resets that a pool has put off, and when they start.
import type { PooledBackend } from './pooled-backend.js';
import type { Release } from './semaphore.js';

/** Session locks and temporary tables stay until the reset, so it is never deferred for longer than this. */
const MAX_DEFERRAL_MS = 50;

/** A reset that may go ahead of the next request waits this long for one, after its caller has finished. */
const NEXT_REQUEST_MS = 3;

export interface DeferredReset {
  readonly pooled: PooledBackend;
  readonly slot: Release;
  readonly mayGoAhead: boolean;
  /** Does nothing if the pool has needed the backend meanwhile. */
  start(): void;
}

/** Resets that wait until their caller has finished with all its backends, so that they take no time from its work. */
export class DeferredResets {
  private resets: DeferredReset[] = [];
  private timer: NodeJS.Timeout | undefined;

  add(reset: DeferredReset): void {
    this.resets.push(reset);
    this.timer ??= setTimeout(this.startAll, MAX_DEFERRAL_MS);
  }

  /** The caller has finished. */
  finish(): void {
    clearTimeout(this.timer);
    for (const reset of this.resets) if (!reset.mayGoAhead) reset.start();
    this.timer = this.resets.length > 0 ? setTimeout(this.startAll, NEXT_REQUEST_MS) : undefined;
  }

  private readonly startAll = (): void => {
    const { resets } = this;
    this.timer = undefined;
    this.resets = [];
    for (const reset of resets) reset.start();
  };
}
