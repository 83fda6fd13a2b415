/**
 * Tells one task to stop waiting. A task waits for one thing at a time, so one listener is enough,
 * which makes this far cheaper than an AbortSignal for each of thousands of targets.
 */
export class Interrupt<Reason extends Error = Error> {
  reason: Reason | undefined;
  private listener: ((reason: Error) => void) | undefined;

  /** Only the first reason counts. */
  trigger(reason: Reason): void {
    if (this.reason) return;
    this.reason = reason;
    this.listener?.(reason);
    this.listener = undefined;
  }

  listen(listener: ((reason: Reason) => void) | undefined): void {
    this.listener = listener as ((reason: Error) => void) | undefined;
  }

  throwIfTriggered(): void {
    const reason: Error | undefined = this.reason;
    if (reason) throw reason;
  }
}

/** Who is waiting for a slot or a backend. */
export interface Claim<Reason extends Error = Error> {
  /** Higher goes first. */
  priority: number;
  /** Claims of one priority are served in turns by owner. */
  owner: object;
  /** Work that no caller is waiting on. All of it together takes turns with the rest. */
  background: boolean;
  interrupt: Interrupt<Reason>;
  /** The pool adds the time that logins took, failed ones too. */
  connectMs: number;
}
