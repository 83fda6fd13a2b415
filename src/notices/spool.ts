// The main thread's handle on the spool thread, which moves blocks from each sink's queue to its delivery ring.
import type { Logger } from 'pino';
import type { SinkBudget } from './budget.js';
import { Latch } from './shared-state.js';
import { WorkerSupervisor } from './supervisor.js';
import { ThreadMonitor } from './thread-monitor.js';
import { SpoolPhase, type SinkMemory, type SpoolTask } from './worker-protocol.js';

export class Spool {
  readonly latch = new Latch();
  readonly monitor = new ThreadMonitor();
  readonly supervisor: WorkerSupervisor;
  private readonly phase = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));

  constructor(
    config: { dir: string; maxBytes: number },
    budget: SinkBudget,
    sinks: SinkMemory[],
    log: Logger,
  ) {
    const shared = {
      ...config,
      budget,
      sinks,
      latch: this.latch.memory,
      monitor: this.monitor.memory,
      phase: this.phase,
    };
    const createTask = (isRestart: boolean): SpoolTask => ({ ...shared, isRestart });
    this.supervisor = new WorkerSupervisor(
      { worker: 'spool', title: `the notice spool ${config.dir}`, createTask },
      log,
    );
  }

  /** Makes the spool save to disk, without delay, whatever a sink has not written yet. */
  beginClosing(): void {
    this.enter(SpoolPhase.closing);
  }

  stop(graceMs: number): Promise<void> {
    this.enter(SpoolPhase.stopping);
    return this.supervisor.stop(graceMs);
  }

  private enter(phase: number): void {
    Atomics.store(this.phase, 0, phase);
    this.latch.set();
  }
}
