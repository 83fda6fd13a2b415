/** A pause this long is a reader that has stopped, and not one that is a little behind. */
const WITHDRAW_AFTER_MS = 500;

/**
 * Keeps a fan-out's targets from starting while its output is jammed. In a short pause they keep their places in the
 * queues and any backend they are given. In a long one they are withdrawn, so that they hold nothing that others need.
 */
export class StartGate {
  state: 'open' | 'paused' | 'withdrawn' = 'open';
  private timer: NodeJS.Timeout | undefined;
  private opening: { promise: Promise<void>; resolve: () => void } | undefined;

  constructor(private readonly targets: { withdraw(): void; requeue(): void }) {}

  /** Resolves when the gate opens. Undefined while it is open. */
  get opened(): Promise<void> | undefined {
    return this.opening?.promise;
  }

  pause(): void {
    if (this.state !== 'open') return;
    this.state = 'paused';
    let resolve!: () => void;
    this.opening = { promise: new Promise((resolved) => (resolve = resolved)), resolve };
    this.timer = setTimeout(() => {
      this.state = 'withdrawn';
      this.targets.withdraw();
    }, WITHDRAW_AFTER_MS).unref();
  }

  resume(): void {
    const { state, opening } = this;
    clearTimeout(this.timer);
    this.state = 'open';
    this.opening = undefined;
    opening?.resolve();
    if (state === 'withdrawn') this.targets.requeue();
  }
}
