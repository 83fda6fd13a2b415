// Runs the work of large requests off the main thread. Like the event loop, the threads serve all gateways of a process.
import { Piscina } from 'piscina';
import { Refusal, SqlError, SqlState, type ErrorFields, type RefusalCode } from '../errors.js';
import { interruptible, type AcquireContext } from '../pool/acquire-context.js';
import { Semaphore } from '../pool/semaphore.js';
import { workerFile } from '../telemetry/threads.js';

/** A task with more input than this may take seconds, so it has a thread of its own and smaller tasks do not wait for it. */
export const HUGE_BYTES = 1024 * 1024;

/** A thread whose heap has grown past this is replaced, which frees its garbage at once. */
const KEPT_HEAP_BYTES = 128 * 1024 * 1024;

export interface ThreadTask {
  /** The name of a function in workers/request.ts. */
  name: string;
  input: unknown;
  bytes: number;
  /** Memory that the thread takes over instead of copying. */
  transfer?: ArrayBuffer[];
}

/** An error loses its class on the way between threads, so it travels as data. */
export type TaskReply<Value = unknown> =
  | { value: Value; heapBytes: number }
  | { refusal: { code: RefusalCode; message: string } }
  | { sqlError: { code: string; message: string; fields: ErrorFields } };

/** One thread, which starts with its first task and ends when it is idle, so that its heap goes back to the system. */
class RequestThread {
  private readonly turn = new Semaphore(1);
  private running: { pool: Piscina; exited: Promise<unknown> } | undefined;
  private ended: Promise<unknown> = Promise.resolve();
  private idleTimer: NodeJS.Timeout | undefined;

  constructor(private readonly idleMs: number) {}

  async run(task: ThreadTask, context: AcquireContext): Promise<TaskReply> {
    const release = await this.turn.acquire(context);
    clearTimeout(this.idleTimer);
    try {
      context.interrupt.throwIfTriggered();
      const { pool } = (this.running ??= startThread());
      // Piscina's type for a transfer list does not match that of Node 20.
      const options = { name: task.name, transferList: task.transfer as never };
      const reply = (await interruptible(context, pool.run(task.input, options))) as TaskReply;
      if ('heapBytes' in reply && reply.heapBytes > KEPT_HEAP_BYTES) await this.end();
      return reply;
    } catch (error) {
      await this.end();
      throw error;
    } finally {
      if (this.running) this.idleTimer = setTimeout(() => void this.end(), this.idleMs).unref();
      release();
    }
  }

  async endIfIdle(): Promise<void> {
    await (this.turn.hasRoom ? this.end() : this.ended);
  }

  private end(): Promise<unknown> {
    const { running } = this;
    clearTimeout(this.idleTimer);
    this.running = undefined;
    if (running) this.ended = Promise.allSettled([running.pool.destroy(), running.exited]);
    return this.ended;
  }
}

function startThread(): { pool: Piscina; exited: Promise<unknown> } {
  const pool = new Piscina({
    filename: workerFile('request'),
    minThreads: 1,
    maxThreads: 1,
    idleTimeout: Infinity,
    atomics: 'disabled',
    recordTiming: false,
    execArgv: [],
    resourceLimits: { maxYoungGenerationSizeMb: 24 },
  });
  // Piscina would replace a thread that ends, even after `destroy`.
  pool.options.minThreads = 0;
  // The pool's errors are ignored, because `run` rejects with the one that matters.
  pool.on('error', () => {});
  return { pool, exited: new Promise((resolve) => pool.threads[0]!.once('exit', resolve)) };
}

const forLarge = new RequestThread(30_000);
const forHuge = new RequestThread(500);

/** The context's interrupt takes the task out of the queue, or stops its thread. Throws what the task throws. */
export async function runOnThread<Value>(task: ThreadTask, context: AcquireContext): Promise<Value> {
  const reply = await (task.bytes > HUGE_BYTES ? forHuge : forLarge).run(task, context).catch(explainFailure);
  if ('refusal' in reply) throw new Refusal(reply.refusal.code, reply.refusal.message);
  if ('value' in reply) return reply.value as Value;
  throw new SqlError(reply.sqlError.code, reply.sqlError.message, reply.sqlError.fields);
}

export async function endIdleThreads(): Promise<void> {
  await Promise.all([forLarge.endIfIdle(), forHuge.endIfIdle()]);
}

function explainFailure(error: NodeJS.ErrnoException): never {
  if (error.code !== 'ERR_WORKER_OUT_OF_MEMORY') throw error;
  throw new SqlError(SqlState.overLimit, "the request is too large to prepare within Node's heap limit", {
    hint: 'Split the request, or raise --max-old-space-size.',
  });
}
