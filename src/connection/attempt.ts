import type { Socket } from 'node:net';

/** Node runs a timer with a longer delay at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

/**
 * One try at a server, under a deadline. Interrupting it fails the step that is being waited for, and
 * destroys its sockets.
 */
export class Attempt {
  /** What is being waited for, for the message of a timeout. */
  private stage = '';
  private readonly sockets: Socket[] = [];
  private readonly deadline: number;
  private readonly timer: NodeJS.Timeout;
  private heard = false;
  private interruption: Error | undefined;
  private failStep: ((reason: Error) => void) | undefined;

  constructor(timeoutMs: number) {
    const delayMs = Math.min(timeoutMs, MAX_TIMER_MS);
    this.deadline = performance.now() + delayMs;
    this.timer = setTimeout(
      () => this.interrupt(new Error(`timed out after ${timeoutMs} ms while ${this.stage}`)),
      delayMs,
    );
  }

  get remainingMs(): number {
    return this.deadline - performance.now();
  }

  get interrupted(): boolean {
    return this.interruption !== undefined;
  }

  /** Whether the other end has sent a single byte. */
  get heardBack(): boolean {
    return this.heard || this.sockets.some((socket) => socket.bytesRead > 0);
  }

  step<Result>(stage: string, start: () => Promise<Result>): Promise<Result> {
    if (this.interruption) return Promise.reject(this.interruption);
    this.stage = stage;
    return new Promise((resolve, reject) => {
      this.failStep = reject;
      start().then(resolve, reject);
    });
  }

  own(socket: Socket): void {
    this.sockets.push(socket);
    // An error between two steps has no listener yet. The next step finds it in `socket.errored`.
    socket.on('error', () => {});
  }

  interrupt(reason: Error): void {
    this.interruption ??= reason;
    this.failStep?.(reason);
    this.dropSockets();
  }

  dropSockets(): void {
    this.heard = this.heardBack;
    for (const socket of this.sockets.splice(0).reverse()) socket.destroy();
  }

  /** Stops the clock, and leaves the sockets to whoever holds them. */
  finish(): void {
    clearTimeout(this.timer);
  }
}

/** Waits until `listen` calls back, and fails if the socket breaks first. */
export function whileOpen<Result>(
  socket: Socket,
  listen: (done: (result: Result) => void) => void,
): Promise<Result> {
  return new Promise((resolve, reject) => {
    const broken = (): void => reject(socket.errored ?? new Error('the server closed the connection'));
    if (socket.destroyed) return broken();
    socket.once('error', reject).once('close', broken);
    listen((result) => {
      socket.off('error', reject).off('close', broken);
      resolve(result);
    });
  });
}
