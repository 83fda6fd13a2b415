// The main thread's side of one sink: its queue, its counters and the supervisor of its thread.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { SinkConfig } from '../config/types.js';
import { privateLock, stdioLock, WriteLock } from '../telemetry/write-lock.js';
import type { SinkBudget } from './budget.js';
import { QueueOverflow } from './overflow.js';
import { allocateRing, RingBuffer } from './ring-buffer.js';
import { RingWriter } from './ring-writer.js';
import { Latch, SinkState } from './shared-state.js';
import type { Spool } from './spool.js';
import { WorkerSupervisor } from './supervisor.js';
import { LogThrottle } from './timing.js';
import type { RecoveredRange, SinkMemory, SinkTask } from './worker-protocol.js';

/** A sink that is down or stalled gets only this long to stop, because it cannot finish its writes anyway. */
const UNHEALTHY_GRACE_MS = 100;
const FLUSH_CHECK_MS = 2;

export interface SinkStats {
  name: string;
  written: number;
  dropped: number;
  pending: number;
  /** The number of an earlier run's notices that are still in the spool. No other count ever includes them. */
  recovered: number;
  spoolBytes: number;
  /** False while the sink fails, or has taken nothing for a second although lines wait. */
  healthy: boolean;
}

/** Allocates a sink's shared memory. Without a spool, the queue is also the delivery ring. */
export function allocateSink(name: string, budget: SinkBudget): SinkMemory {
  const queue = allocateRing(budget.queueBytes);
  const deliveryRing = budget.deliveryRingBytes > 0 ? allocateRing(budget.deliveryRingBytes) : queue;
  return { name, queue, deliveryRing, state: new SinkState().memory, latch: new Latch().memory };
}

interface SinkOptions {
  config: SinkConfig;
  workers: number;
  budget: SinkBudget;
  memory: SinkMemory;
  recoveredRange: RecoveredRange;
  spool: Spool | undefined;
  log: Logger;
}

export class Sink {
  readonly ringWriter: RingWriter;
  readonly supervisor: WorkerSupervisor;
  private readonly name: string;
  private readonly log: Logger;
  private readonly state: SinkState;
  private readonly latch: Latch;
  private readonly rings: RingBuffer[];
  private readonly overflow: QueueOverflow | undefined;
  private readonly firstNewNotice: number;
  private readonly dropLogThrottle = new LogThrottle();

  constructor({ config, workers, budget, memory, recoveredRange, spool, log }: SinkOptions) {
    this.name = config.name;
    this.log = log.child({ sink: config.name });
    this.state = new SinkState(memory.state);
    this.latch = new Latch(memory.latch);
    this.rings = [...new Set([memory.queue, memory.deliveryRing])].map((ring) => new RingBuffer(ring));
    this.firstNewNotice = recoveredRange.to.notice;
    const recovered = recoveredRange.to.notice - recoveredRange.from.notice;
    if (recovered > 0) this.log.info({ recovered }, 'notices that an earlier run spooled are written first');
    const queue = this.rings[0]!;
    this.overflow = spool && new QueueOverflow(budget.overflowBytes, queue, this.state, spool);
    this.ringWriter = new RingWriter(
      queue,
      this.overflow,
      spool?.latch ?? this.latch,
      budget,
      recoveredRange.to,
      () => this.logDrops(),
    );

    const lock = config.type === 'stdout' ? stdioLock(1) : privateLock();
    const createTask = (isRestart: boolean): SinkTask => ({
      config,
      workers,
      linesBytes: budget.linesBytes,
      ring: memory.deliveryRing,
      state: memory.state,
      latch: memory.latch,
      spoolLatch: spool?.latch.memory,
      lock,
      firstNewNotice: this.firstNewNotice,
      isRestart,
    });
    const cleanUp = (): void => {
      new WriteLock(lock).abandon();
      this.killChild();
    };
    const title = `the notice sink "${config.name}"`;
    this.supervisor = new WorkerSupervisor({ worker: 'sink', title, createTask, cleanUp }, this.log);
  }

  get bufferedBytes(): number {
    return this.rings.reduce((sum, ring) => sum + ring.used, 0);
  }

  get overflowBytes(): number {
    return this.overflow?.ring.used ?? 0;
  }

  stats(): SinkStats {
    const { state, ringWriter, firstNewNotice } = this;
    const progress = state.progress;
    const nextNewNotice = Math.max(progress.notice, firstNewNotice);
    return {
      name: this.name,
      written: nextNewNotice - firstNewNotice - progress.dropped,
      dropped: ringWriter.dropped + progress.dropped,
      pending: ringWriter.logPosition.notice - nextNewNotice,
      recovered: nextNewNotice - progress.notice,
      spoolBytes: state.gauge('spoolBytes'),
      healthy: state.healthy,
    };
  }

  reopen(): void {
    this.state.set('reopens', this.state.get('reopens') + 1);
    this.latch.set();
  }

  /** Waits until `flushBy` for the queue to empty, and until `stopBy` for the destination to close. */
  async close(flushBy: number, stopBy: number): Promise<void> {
    const { ringWriter, state } = this;
    if (!state.healthy) this.reopen();
    for (ringWriter.flush(); !this.isFlushed() && performance.now() < flushBy; ringWriter.flush()) {
      await sleep(FLUSH_CHECK_MS);
    }
    ringWriter.close();
    state.set('stopping', true);
    this.latch.set();
    await this.supervisor.stop(
      Math.min(stopBy - performance.now(), state.healthy ? Infinity : UNHEALTHY_GRACE_MS),
    );
  }

  /** Logs how many notices were left unwritten. The counts are final only once the spool has stopped too. */
  logUnwritten(): void {
    const { progress } = this.state;
    const { logPosition, hasUnreportedDrops } = this.ringWriter;
    const spooled = Math.max(0, this.state.gauge('spooledNotice') - progress.notice);
    const lost = logPosition.notice - progress.notice - spooled;
    const left = { spooled, lost, dropped: this.stats().dropped };
    if (lost > 0 || hasUnreportedDrops)
      this.log.warn(left, 'the notice sink was closed with notices unwritten');
    else if (spooled > 0) this.log.info(left, 'notices stay in the spool until the next start');
  }

  /** Whether every line is written or, if the sink is down, saved in the spool. */
  private isFlushed(): boolean {
    const { ringWriter, state } = this;
    if (ringWriter.hasUnreportedDrops) return false;
    if (state.progress.line >= ringWriter.logPosition.line) return true;
    return !state.healthy && state.gauge('spooledLine') >= ringWriter.logPosition.line;
  }

  private logDrops(): void {
    if (!this.dropLogThrottle.allows()) return;
    this.log.warn(
      { dropped: this.ringWriter.dropped },
      'the notice sink is too slow, so notices are dropped',
    );
  }

  /** A transport's process may be spinning or blocked, and so would not exit when the sink's thread ends. */
  private killChild(): void {
    const pid = this.state.get('childPid');
    this.state.set('childPid', 0);
    try {
      if (pid > 0) process.kill(pid, 'SIGKILL');
    } catch {
      // The process has already ended.
    }
  }
}
