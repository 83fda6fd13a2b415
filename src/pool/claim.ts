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
  /** When its caller asked, by `performance.now`. */
  since: number;
  /** The pool adds the time that logins took, failed ones too. */
  connectMs: number;
}

export function newClaim<Reason extends Error = Error>(
  owner: object,
  { priority = 0, background = false }: { priority?: number; background?: boolean } = {},
  since: number = performance.now(),
): Claim<Reason> {
  return { priority, owner, background, interrupt: new Interrupt(), since, connectMs: 0 };
}

/** Waits for `promise`, or rejects with the claim's interrupt if that comes first. */
export async function interruptible<Result>({ interrupt }: Claim, promise: Promise<Result>): Promise<Result> {
  try {
    return await new Promise((resolve, reject) => {
      promise.then(resolve, reject);
      interrupt.throwIfTriggered();
      interrupt.listen(reject);
    });
  } finally {
    interrupt.listen(undefined);
  }
}
