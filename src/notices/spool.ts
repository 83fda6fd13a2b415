// The spool as the main thread sees it: one worker, between every sink's queue and its feed.
import type { Logger } from 'pino';
import type { Share } from './budget.js';
import { Bell } from './shared-state.js';
import { Supervisor } from './supervisor.js';
import { SpoolPhase, type SinkMemory, type SpoolTask } from './tasks.js';

export class Spool {
  readonly bell = new Bell();
  readonly supervisor: Supervisor;
  private readonly phase = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));

  constructor(config: { dir: string; maxBytes: number }, share: Share, sinks: SinkMemory[], log: Logger) {
    const shared = { ...config, share, sinks, bell: this.bell.memory, phase: this.phase };
    const task = (isRestart: boolean): SpoolTask => ({ ...shared, isRestart });
    this.supervisor = new Supervisor({ worker: 'spool', title: `the notice spool ${config.dir}`, task }, log);
  }

  /** From now on, whatever a sink has not written yet goes to disk at once. */
  beginClosing(): void {
    this.enter(SpoolPhase.closing);
  }

  stop(graceMs: number): Promise<void> {
    this.enter(SpoolPhase.stopping);
    return this.supervisor.stop(graceMs);
  }

  private enter(phase: number): void {
    Atomics.store(this.phase, 0, phase);
    this.bell.ring();
  }
}
