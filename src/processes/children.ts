// Keeps a child running in each place, and makes calls to all of them.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { messageOf, SetupError } from '../errors.js';
import { backoffMs } from '../notices/timing.js';
import { ChannelClosed, type ArgsOf, type ResultOf } from './channel.js';
import type { ChildHandle } from './child-handle.js';
import type { ChildMethods } from './protocol.js';

/** A place whose children keep ending sooner than this waits longer for each next one. */
const STEADY_MS = 2000;

/** Such a signal for the whole process group is meant for the primary, but ends a child that has yet to load its handlers. */
const GROUP_SIGNALS = ['SIGHUP', 'SIGINT', 'SIGTERM'];

export interface ChildLifecycle {
  spawn(index: number): Promise<ChildHandle>;
  /** Resolves when the child serves. */
  start(child: ChildHandle): Promise<void>;
  ended(child: ChildHandle): void;
}

export class Children {
  readonly all = new Set<ChildHandle>();
  restarts = 0;
  private replaces = false;

  constructor(
    private readonly lifecycle: ChildLifecycle,
    private readonly log: Logger,
  ) {}

  get serving(): ChildHandle[] {
    return [...this.all].filter(({ isServing }) => isServing);
  }

  /** Resolves when all serve. Throws a SetupError if one cannot. */
  async start(count: number): Promise<void> {
    this.replaces = true;
    try {
      const children = await Promise.all(Array.from({ length: count }, (_, index) => this.launch(index)));
      for (const child of children) void this.keepReplacing(child);
    } catch (error) {
      this.stopReplacing();
      throw error instanceof SetupError
        ? error
        : new SetupError(`a child process did not start: ${messageOf(error)}`);
    }
  }

  stopReplacing(): void {
    this.replaces = false;
    for (const child of this.all) if (!child.isServing) child.kill('pgfan is shutting down');
  }

  /** Gives the answers of the serving children. One that ends meanwhile has none. */
  ask<Name extends keyof ChildMethods>(
    method: Name,
    ...args: ArgsOf<ChildMethods[Name]>
  ): Promise<ResultOf<ChildMethods[Name]>[]> {
    return askEach(this.serving, method, ...args);
  }

  private async launch(index: number): Promise<ChildHandle> {
    const { lifecycle } = this;
    const child = await lifecycle.spawn(index);
    this.all.add(child);
    void child.ended.then(() => {
      this.all.delete(child);
      lifecycle.ended(child);
    });
    try {
      await lifecycle.start(child);
      return child;
    } catch (error) {
      if (!(error instanceof ChannelClosed)) child.kill(messageOf(error));
      const cause = await child.ended;
      if (this.replaces && GROUP_SIGNALS.includes(cause)) return this.launch(index);
      throw error instanceof ChannelClosed ? new Error(`it ended with ${cause}`) : error;
    }
  }

  private async keepReplacing(first: ChildHandle): Promise<void> {
    const { log } = this;
    const logFailure = (error: unknown): undefined =>
      void (this.replaces && log.error({ cause: messageOf(error) }, 'a child process did not start'));
    let child: ChildHandle | undefined = first;
    for (let failures = 1; this.replaces; failures++) {
      if (child) {
        const since = performance.now();
        const cause: string = await child.ended;
        if (!this.replaces) return;
        log.error({ child: child.process.pid, cause }, 'a child process has ended, and is replaced');
        this.restarts++;
        if (performance.now() - since > STEADY_MS) failures = 1;
      }
      await sleep(backoffMs(failures), undefined, { ref: false });
      child = this.replaces ? await this.launch(first.index).catch(logFailure) : undefined;
    }
  }
}

export async function askEach<Name extends keyof ChildMethods>(
  children: Iterable<ChildHandle>,
  method: Name,
  ...args: ArgsOf<ChildMethods[Name]>
): Promise<ResultOf<ChildMethods[Name]>[]> {
  const answers = [...children].map(({ channel }) =>
    channel.call(method, ...args).then(
      (answer) => [answer],
      (error: unknown) => (error instanceof ChannelClosed ? [] : Promise.reject(error as Error)),
    ),
  );
  return (await Promise.all(answers)).flat();
}
