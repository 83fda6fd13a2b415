// The thread on which all loads of a process parse their files, a piece at a time and in turns. It lives while any load
// does. It keeps each file's state between pieces, which a pool's interchangeable threads could not.
import { Worker } from 'node:worker_threads';
import { Refusal, type RefusalCode } from '../../errors.js';
import { workerFile } from '../../telemetry/threads.js';
import type { LoadTasks } from './tasks.js';

export interface LoadTask {
  name: keyof LoadTasks;
  input: unknown[];
}

/** An error loses its class on the way between threads, so it travels as data. */
export type LoadReply = { value: unknown } | { error: { code: RefusalCode | undefined; message: string } };

let current: LoadThread | undefined;

export class LoadThread {
  private readonly worker = new Worker(workerFile('load'), {
    execArgv: [],
    resourceLimits: { maxYoungGenerationSizeMb: 6 },
  });
  /** Each upload and each running target has one task here at most. The replies come in order. */
  private readonly waiting: ((reply: LoadReply) => void)[] = [];
  private users = 0;
  private failure: LoadReply | undefined;

  /** Call `leave` once for each `join`. */
  static join(): LoadThread {
    (current ??= new LoadThread()).users++;
    return current;
  }

  private constructor() {
    this.worker.on('message', (reply: LoadReply) => this.waiting.shift()?.(reply));
    this.worker.on('error', (error: Error) => this.end(error.message));
    this.worker.on('exit', () => this.end('it has ended'));
  }

  /** The thread takes over all the memory behind a first argument that is bytes. */
  async run<Name extends keyof LoadTasks>(
    name: Name,
    ...input: Parameters<LoadTasks[Name]>
  ): Promise<ReturnType<LoadTasks[Name]>> {
    const reply =
      this.failure ??
      (await new Promise<LoadReply>((resolve) => {
        const [first] = input;
        const transfer = first instanceof Uint8Array ? [first.buffer as ArrayBuffer] : [];
        this.worker.postMessage({ name, input } satisfies LoadTask, transfer);
        this.waiting.push(resolve);
      }));
    if ('value' in reply) return reply.value as ReturnType<LoadTasks[Name]>;
    const { code, message } = reply.error;
    throw code ? new Refusal(code, message) : new Error(`the load thread failed: ${message}`);
  }

  leave(): void {
    if (--this.users > 0) return;
    this.end('it has ended');
    void this.worker.terminate();
  }

  private end(message: string): void {
    if (current === this) current = undefined;
    this.failure ??= { error: { code: undefined, message } };
    for (const resolve of this.waiting.splice(0)) resolve(this.failure);
  }
}
