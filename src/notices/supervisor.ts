// Keeps one long task running on a piscina thread. The task's state is in shared memory, so after a crash a new thread
// can carry on.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { Piscina } from 'piscina';
import { messageOf, SetupError } from '../errors.js';
import { describeBlockedExit, killAtExitIf, workerFile } from '../telemetry/threads.js';
import { backoffMs, settlesWithin } from './timing.js';
import type { RecoveredRange, TailLines, WorkerMessage } from './worker-protocol.js';

/** A thread that has not ended this long after it was terminated is blocked in the kernel. */
const TERMINATE_MS = 1000;

/** A crash after this much running time starts a new series, which is logged and backs off from the shortest delay. */
const STABLE_MS = 2000;

/** Workers keep little on the heap, and V8's default would let each hold 48 MB of garbage. */
const RESOURCE_LIMITS = { maxYoungGenerationSizeMb: 6 };

export interface SupervisedTask {
  worker: 'sink' | 'spool' | 'tail';
  /** The title names the task in errors. */
  title: string;
  createTask(isRestart: boolean): unknown;
  /** The supervisor calls this whenever a thread has ended. */
  cleanUp?(): void;
  onLines?(lines: TailLines): void;
}

export class WorkerSupervisor {
  restarts = 0;

  private pool: Piscina | undefined;
  private readonly started: Promise<RecoveredRange[]>;
  private readonly finished: Promise<void>;
  private readonly stopping = new AbortController();
  private hasStarted = false;
  private resolveStarted!: (recoveredRanges: RecoveredRange[]) => void;
  private rejectStarted!: (error: Error) => void;

  constructor(
    private readonly supervised: SupervisedTask,
    private readonly log: Logger,
  ) {
    this.started = new Promise((resolve, reject) => {
      this.resolveStarted = resolve;
      this.rejectStarted = reject;
    });
    this.finished = this.keepRunning();
  }

  /**
   * Resolves to undefined on a timeout. Rejects with a SetupError if the task fails before it has started; later
   * failures are retried.
   */
  async waitForStart(timeoutMs: number): Promise<RecoveredRange[] | undefined> {
    if (await settlesWithin(this.started, timeoutMs)) return this.started;
    this.retryFailedStart();
    return undefined;
  }

  /** Makes a failure before the start count as a crash. */
  retryFailedStart(): void {
    this.hasStarted = true;
  }

  /** Gives a task that was asked to end `graceMs` to do so, then ends its thread. */
  async stop(graceMs: number): Promise<void> {
    this.stopping.abort();
    this.resolveStarted([]);
    if (await settlesWithin(this.finished, graceMs)) return;

    const threads = this.pool?.threads ?? [];
    const ended = Promise.all([this.pool?.destroy(), this.finished]);
    if (await settlesWithin(ended, TERMINATE_MS)) return;
    this.log.error(`${this.supervised.title} is blocked in a system call, so ${describeBlockedExit()}`);
    this.supervised.cleanUp?.();
    for (const thread of threads) thread.unref();
    const removeCheck = killAtExitIf(() => threads.some((thread) => thread.threadId !== -1));
    ended.then(removeCheck, removeCheck);
  }

  private async keepRunning(): Promise<void> {
    const { signal } = this.stopping;
    for (let crashes = 1; !signal.aborted; crashes++) {
      const startedAt = performance.now();
      try {
        return await this.runOnce();
      } catch (error) {
        if (signal.aborted) return;
        if (!this.hasStarted)
          return this.rejectStarted(new SetupError(`${this.supervised.title}: ${messageOf(error)}`));
        if (performance.now() - startedAt > STABLE_MS) crashes = 1;
        if (crashes === 1)
          this.log.error({ cause: messageOf(error) }, 'a notice worker crashed and is replaced');
        this.restarts++;
        await sleep(Math.min(backoffMs(crashes), STABLE_MS), undefined, { signal }).catch(() => {});
      }
    }
  }

  /** Each run has a new pool, because piscina stops replacing threads once one has died while starting. */
  private async runOnce(): Promise<void> {
    const pool = new Piscina({
      filename: workerFile(this.supervised.worker),
      minThreads: 1,
      maxThreads: 1,
      atomics: 'disabled',
      recordTiming: false,
      resourceLimits: RESOURCE_LIMITS,
    });
    // Piscina would replace a thread that ends, even after `destroy`, and nothing would end the replacement.
    pool.options.minThreads = 0;
    this.pool = pool;
    pool.on('message', (message: WorkerMessage) => this.receive(message));
    // The pool's errors are ignored, because `run` rejects with the one that matters.
    pool.on('error', () => {});
    const exited = new Promise((resolve) => pool.threads[0]!.once('exit', resolve));
    try {
      await pool.run(this.supervised.createTask(this.restarts > 0));
    } finally {
      await Promise.all([pool.destroy(), exited]);
      this.supervised.cleanUp?.();
    }
  }

  private receive(message: WorkerMessage): void {
    if (message.kind === 'log') {
      this.log[message.level](message.fields, message.message);
    } else if (message.kind === 'lines') {
      this.supervised.onLines?.(message);
    } else if (message.kind === 'started') {
      this.hasStarted = true;
      this.resolveStarted(message.recoveredRanges);
    }
  }
}
