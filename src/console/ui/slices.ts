const SLICE_MS = 12;

/** Divides long work into tasks, so that the page keeps answering. Use: `if (slices.isDue) await slices.pause()`. */
export class Slices {
  private endsAt = performance.now() + SLICE_MS;

  constructor(private readonly signal?: AbortSignal) {}

  get isDue(): boolean {
    return performance.now() > this.endsAt;
  }

  /** Throws if the signal is aborted. It waits for a message, since a hidden tab slows its timers. */
  async pause(): Promise<void> {
    const { port1, port2 } = new MessageChannel();
    await new Promise((resolve) => {
      port1.onmessage = resolve;
      port2.postMessage(null);
    });
    port1.close();
    this.signal?.throwIfAborted();
    this.endsAt = performance.now() + SLICE_MS;
  }
}
