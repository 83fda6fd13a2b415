/** A cheap AbortSignal, of which a fan-out can afford one for each of thousands of targets. */
export class Interrupt<Reason extends Error = Error> {
  reason: Reason | undefined;
  private listeners: ((reason: Error) => void)[] | undefined;

  /** Only the first reason counts. */
  trigger(reason: Reason): void {
    if (this.reason) return;
    this.reason = reason;
    const { listeners = [] } = this;
    this.listeners = undefined;
    for (const listener of listeners) listener(reason);
  }

  /** Returns the function that stops listening. */
  listen(listener: (reason: Reason) => void): () => void {
    (this.listeners ??= []).push(listener as (reason: Error) => void);
    return () => {
      const index = this.listeners?.indexOf(listener as (reason: Error) => void) ?? -1;
      if (index >= 0) this.listeners!.splice(index, 1);
    };
  }

  throwIfTriggered(): void {
    const reason: Error | undefined = this.reason;
    if (reason) throw reason;
  }
}

/** Describes one caller's wait for a slot or a backend: its place in the queues, and how it is called off. */
export interface AcquireContext<Reason extends Error = Error> {
  /** A higher priority is served first. */
  priority: number;
  /** Within one priority, owners are served in turns. */
  owner: object;
  /** No caller is waiting for the answer. All background work together takes turns with the rest. */
  background: boolean;
  interrupt: Interrupt<Reason>;
  /** When the caller asked, by `performance.now`. */
  since: number;
  /** The pool adds the time that logins took, including failed ones. */
  connectMs: number;
}

export function newAcquireContext<Reason extends Error = Error>(
  owner: object,
  { priority = 0, background = false }: { priority?: number; background?: boolean } = {},
  since: number = performance.now(),
): AcquireContext<Reason> {
  return { priority, owner, background, interrupt: new Interrupt(), since, connectMs: 0 };
}

/** Waits for `promise`, or rejects with the reason of the context's interrupt if that comes first. */
export async function interruptible<Result>(
  { interrupt }: Pick<AcquireContext, 'interrupt'>,
  promise: Promise<Result>,
): Promise<Result> {
  let stopListening: (() => void) | undefined;
  try {
    return await new Promise((resolve, reject) => {
      promise.then(resolve, reject);
      interrupt.throwIfTriggered();
      stopListening = interrupt.listen(reject);
    });
  } finally {
    stopListening?.();
  }
}

/** Waits among `waiters` until their owner calls them, or rejects with the reason of the context's interrupt. */
export async function untilWoken(context: AcquireContext, waiters: Set<() => void>): Promise<void> {
  let wake!: () => void;
  try {
    await interruptible(context, new Promise<void>((resolve) => waiters.add((wake = resolve))));
  } finally {
    waiters.delete(wake);
  }
}
