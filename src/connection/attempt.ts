import type { Socket } from 'node:net';

/** Node runs a timer with a longer delay at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

/**
 * One attempt to connect to a server, with a deadline. An interrupt rejects the current step and destroys the
 * attempt's sockets.
 */
export class ConnectAttempt {
  /** The current step, as a timeout's message names it. */
  private stepName = '';
  private readonly sockets: Socket[] = [];
  private readonly deadline: number;
  private readonly timer: NodeJS.Timeout;
  private responded = false;
  private interruption: Error | undefined;
  private failStep: ((reason: Error) => void) | undefined;

  constructor(timeoutMs: number) {
    const delayMs = Math.min(timeoutMs, MAX_TIMER_MS);
    this.deadline = performance.now() + delayMs;
    this.timer = setTimeout(
      () => this.interrupt(new Error(`timed out after ${timeoutMs} ms while ${this.stepName}`)),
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
  get serverResponded(): boolean {
    return this.responded || this.sockets.some((socket) => socket.bytesRead > 0);
  }

  step<Result>(stepName: string, start: () => Promise<Result>): Promise<Result> {
    if (this.interruption) return Promise.reject(this.interruption);
    this.stepName = stepName;
    return new Promise((resolve, reject) => {
      this.failStep = reject;
      start().then(resolve, reject);
    });
  }

  addSocket(socket: Socket): void {
    this.sockets.push(socket);
    // An error between two steps has no listener yet. The next step finds it in `socket.errored`.
    socket.on('error', () => {});
  }

  interrupt(reason: Error): void {
    this.interruption ??= reason;
    this.failStep?.(reason);
    this.destroySockets();
  }

  destroySockets(): void {
    this.responded = this.serverResponded;
    for (const socket of this.sockets.splice(0).reverse()) socket.destroy();
  }

  /** Clears the deadline and leaves the sockets open. */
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
