/** Wakes whoever waits for something to change. Nothing here polls, and a waiter that leaves costs nothing. */
export class Wakeup {
  private listeners: Set<() => void> | undefined;

  get waiters(): number {
    return this.listeners?.size ?? 0;
  }

  /** Returns the function that stops listening. */
  listen(listener: () => void): () => void {
    const listeners = (this.listeners ??= new Set());
    listeners.add(listener);
    return () => listeners.delete(listener);
  }

  fire(): void {
    if (this.listeners) for (const listener of this.listeners) listener();
  }
}

/**
 * The members of one fan-out, to be awaited all together or in finishing order.
 * The event loop does the waiting on their sockets; this records which have finished.
 */
export class WaitSet<Member> {
  /** The members that have finished, in finishing order. */
  readonly finished: Member[] = [];
  /** Fires whenever a member finishes. */
  readonly anyFinished = new Wakeup();
  private awaited: { count: number; resolve: () => void } | undefined;

  constructor(readonly size: number) {}

  get done(): boolean {
    return this.finished.length === this.size;
  }

  /** Resolves once `count` members have finished. Only the fan-out calls it, and for one count at a time. */
  whenFinished(count: number): Promise<void> {
    if (this.finished.length >= count) return Promise.resolve();
    return new Promise((resolve) => (this.awaited = { count, resolve }));
  }

  finish(member: Member): void {
    this.finished.push(member);
    if (this.finished.length === this.awaited?.count) this.awaited.resolve();
    this.anyFinished.fire();
  }
}

/** How long a caller will wait, and the signal of its leaving. */
export interface WaitLimit {
  waitMs: number;
  signal?: AbortSignal;
}

/** Resolves when `subscribe`'s listener is called or the limit is reached, and leaves no listener or timer behind. */
export function waitFor(
  subscribe: (wake: () => void) => () => void,
  { waitMs, signal }: WaitLimit,
): Promise<void> {
  if (waitMs <= 0 || signal?.aborted) return Promise.resolve();
  return new Promise((resolve) => {
    const wake = (): void => {
      unsubscribe();
      clearTimeout(timer);
      signal?.removeEventListener('abort', wake);
      resolve();
    };
    const unsubscribe = subscribe(wake);
    const timer = setTimeout(wake, waitMs);
    signal?.addEventListener('abort', wake);
  });
}

/** Waits until `holds`, asking again each time `wakeup` fires. */
export function waitUntil(holds: () => boolean, wakeup: Wakeup, limit: WaitLimit): Promise<void> {
  return holds() ? Promise.resolve() : waitFor((wake) => wakeup.listen(() => holds() && wake()), limit);
}
