/** Session locks and temporary tables stay until the reset, so it is never put off for longer. */
const LONGEST_MS = 50;

/** Resets that wait for the end of a fan-out, so that they take no time from its other targets. */
export class Postponement {
  private starts: (() => void)[] = [];
  private timer: NodeJS.Timeout | undefined;

  /** `start` must do nothing if its pool has needed the backend and called it already. */
  add(start: () => void): void {
    this.starts.push(start);
    this.timer ??= setTimeout(() => this.end(), LONGEST_MS);
  }

  end(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    const { starts } = this;
    this.starts = [];
    for (const start of starts) start();
  }
}
