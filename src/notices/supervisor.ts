// Keeps one long task running on a piscina thread. Its state is in shared memory, so a new thread can carry on.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { Piscina } from 'piscina';
import { messageOf, SetupError } from '../errors.js';
import { blockedExitOutcome, exitDespite, workerFile } from '../telemetry/threads.js';
import type { Backlog, Report } from './tasks.js';
import { backoffMs, settlesWithin } from './waiting.js';

/** A thread that has not ended this long after it was told to is waiting in the kernel. */
const TERMINATE_MS = 1000;

/** A thread that ran this long did not crash for the same reason as the one before. */
const STEADY_MS = 2000;

/** Workers keep little on the heap, and V8's default would let each hold 48 MB of garbage. */
const RESOURCE_LIMITS = { maxYoungGenerationSizeMb: 6 };

export interface Job {
  worker: 'sink' | 'spool';
  /** Names the job in errors. */
  title: string;
  task(isRestart: boolean): unknown;
  /** Runs whenever a thread has ended. */
  cleanUp?(): void;
}

export class Supervisor {
  restarts = 0;

  private pool: Piscina | undefined;
  private readonly started: Promise<Backlog[]>;
  private readonly finished: Promise<void>;
  private readonly stopping = new AbortController();
  private hasStarted = false;
  private resolveStarted!: (backlogs: Backlog[]) => void;
  private rejectStarted!: (error: Error) => void;

  constructor(
    private readonly job: Job,
    private readonly log: Logger,
  ) {
    this.started = new Promise((resolve, reject) => {
      this.resolveStarted = resolve;
      this.rejectStarted = reject;
    });
    this.finished = this.keepRunning();
  }

  /** Rejects with a SetupError if the task fails before it says that it has started. Later failures are retried. */
  async waitForStart(timeoutMs: number): Promise<Backlog[] | undefined> {
    if (await settlesWithin(this.started, timeoutMs)) return this.started;
    this.hasStarted = true;
    return undefined;
  }

  /** Gives a task that was asked to end `graceMs` to do so, then ends its thread. */
  async stop(graceMs: number): Promise<void> {
    this.stopping.abort();
    this.resolveStarted([]);
    if (await settlesWithin(this.finished, graceMs)) return;

    const threads = this.pool?.threads ?? [];
    const ended = Promise.all([this.pool?.destroy(), this.finished]);
    if (await settlesWithin(ended, TERMINATE_MS)) return;
    this.log.error(`${this.job.title} is blocked in a system call, so ${blockedExitOutcome()}`);
    this.job.cleanUp?.();
    for (const thread of threads) thread.unref();
    const withdrawCheck = exitDespite(() => threads.some((thread) => thread.threadId !== -1));
    ended.then(withdrawCheck, withdrawCheck);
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
          return this.rejectStarted(new SetupError(`${this.job.title}: ${messageOf(error)}`));
        if (performance.now() - startedAt > STEADY_MS) crashes = 1;
        if (crashes === 1)
          this.log.error({ cause: messageOf(error) }, 'a notice worker crashed and is replaced');
        this.restarts++;
        await sleep(Math.min(backoffMs(crashes), STEADY_MS), undefined, { signal }).catch(() => {});
      }
    }
  }

  /** Each run has a new pool, because piscina stops replacing threads once one has died while starting. */
  private async runOnce(): Promise<void> {
    const pool = new Piscina({
      filename: workerFile(this.job.worker),
      minThreads: 1,
      maxThreads: 1,
      atomics: 'disabled',
      recordTiming: false,
      resourceLimits: RESOURCE_LIMITS,
    });
    // Piscina would replace a thread that ends, even after `destroy`, and nothing would end the replacement.
    pool.options.minThreads = 0;
    this.pool = pool;
    pool.on('message', (report: Report) => this.receive(report));
    // The task's promise gets the error that matters.
    pool.on('error', () => {});
    const exited = new Promise((resolve) => pool.threads[0]!.once('exit', resolve));
    try {
      await pool.run(this.job.task(this.restarts > 0));
    } finally {
      await Promise.all([pool.destroy(), exited]);
      this.job.cleanUp?.();
    }
  }

  private receive(report: Report): void {
    if (report.kind === 'log') {
      this.log[report.level](report.fields, report.message);
    } else if (report.kind === 'started') {
      this.hasStarted = true;
      this.resolveStarted(report.backlogs);
    }
  }
}
