// One sink as the main thread sees it: its queue, its counters and its worker.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { SinkConfig } from '../config/types.js';
import { stdioTurn, Turn, unsharedTurn } from '../telemetry/turn.js';
import type { Share } from './budget.js';
import { Intake } from './intake.js';
import { allocateRing, Ring } from './ring.js';
import { Bell, SinkState } from './shared-state.js';
import { Supervisor } from './supervisor.js';
import type { Backlog, SinkTask, SinkMemory } from './tasks.js';
import { Throttle } from './waiting.js';

/** A sink that is down or stalled has nothing to finish in good order. */
const UNHEALTHY_GRACE_MS = 100;
const FLUSH_CHECK_MS = 2;

export interface SinkStats {
  name: string;
  written: number;
  dropped: number;
  pending: number;
  /** Notices of an earlier run that are still in the spool. They are in no other count, now or once written. */
  recovered: number;
  spoolBytes: number;
  /** False while the sink fails, or has taken nothing for a second although lines wait. */
  healthy: boolean;
}

/** A sink's shared memory. Without a spool, the queue that the main thread fills is also the worker's feed. */
export function allocateSink(name: string, share: Share): SinkMemory {
  const queue = allocateRing(share.queueBytes);
  const feed = share.feedBytes > 0 ? allocateRing(share.feedBytes) : queue;
  return { name, queue, feed, state: new SinkState().memory, bell: new Bell().memory };
}

interface SinkParts {
  config: SinkConfig;
  workers: number;
  share: Share;
  memory: SinkMemory;
  backlog: Backlog;
  spoolBell: Bell | undefined;
  log: Logger;
}

export class Sink {
  readonly intake: Intake;
  readonly supervisor: Supervisor;
  private readonly name: string;
  private readonly log: Logger;
  private readonly state: SinkState;
  private readonly bell: Bell;
  private readonly rings: Ring[];
  private readonly firstOwnNotice: number;
  private readonly sheddingReports = new Throttle();

  constructor({ config, workers, share, memory, backlog, spoolBell, log }: SinkParts) {
    this.name = config.name;
    this.log = log.child({ sink: config.name });
    this.state = new SinkState(memory.state);
    this.bell = new Bell(memory.bell);
    this.rings = [...new Set([memory.queue, memory.feed])].map((ring) => new Ring(ring));
    this.firstOwnNotice = backlog.to.notice;
    const recovered = backlog.to.notice - backlog.from.notice;
    if (recovered > 0) this.log.info({ recovered }, 'notices that an earlier run spooled are written first');
    this.intake = new Intake(this.rings[0]!, spoolBell ?? this.bell, share, backlog.to, () =>
      this.reportShedding(),
    );

    const turn = config.type === 'stdout' ? stdioTurn(1) : unsharedTurn();
    const task = (isRestart: boolean): SinkTask => ({
      config,
      workers,
      linesBytes: share.linesBytes,
      ring: memory.feed,
      state: memory.state,
      bell: memory.bell,
      spoolBell: spoolBell?.memory,
      turn,
      firstOwnNotice: this.firstOwnNotice,
      isRestart,
    });
    const cleanUp = (): void => {
      new Turn(turn).withdraw();
      this.killChild();
    };
    const title = `the notice sink "${config.name}"`;
    this.supervisor = new Supervisor({ worker: 'sink', title, task, cleanUp }, this.log);
  }

  get bufferedBytes(): number {
    return this.rings.reduce((sum, ring) => sum + ring.used, 0);
  }

  stats(): SinkStats {
    const { state, intake, firstOwnNotice } = this;
    const progress = state.progress;
    const nextOwnNotice = Math.max(progress.notice, firstOwnNotice);
    return {
      name: this.name,
      written: nextOwnNotice - firstOwnNotice - progress.dropped,
      dropped: intake.dropped + progress.dropped,
      pending: intake.place.notice - nextOwnNotice,
      recovered: nextOwnNotice - progress.notice,
      spoolBytes: state.gauge('spoolBytes'),
      healthy: state.healthy,
    };
  }

  reopen(): void {
    this.state.set('reopens', this.state.get('reopens') + 1);
    this.bell.ring();
  }

  /** Waits until `flushBy` for the queue to empty, and until `stopBy` for the output to close. */
  async close(flushBy: number, stopBy: number): Promise<void> {
    const { intake, state } = this;
    if (!state.healthy) this.reopen();
    for (intake.flush(); !this.isFlushed() && performance.now() < flushBy; intake.flush()) {
      await sleep(FLUSH_CHECK_MS);
    }
    intake.close();
    state.set('stopping', true);
    this.bell.ring();
    await this.supervisor.stop(
      Math.min(stopBy - performance.now(), state.healthy ? Infinity : UNHEALTHY_GRACE_MS),
    );
  }

  /** Call it last, when the spool has stopped too. */
  reportWhatIsLeft(): void {
    const { progress } = this.state;
    const { place, owesGaps } = this.intake;
    const spooled = Math.max(0, this.state.gauge('spooledNotice') - progress.notice);
    const lost = place.notice - progress.notice - spooled;
    const left = { spooled, lost, dropped: this.stats().dropped };
    if (lost > 0 || owesGaps) this.log.warn(left, 'the notice sink was closed with notices unwritten');
    else if (spooled > 0) this.log.info(left, 'notices stay in the spool until the next start');
  }

  /** Whether all is written, or safe on disk behind a sink that is down. */
  private isFlushed(): boolean {
    const { intake, state } = this;
    if (intake.owesGaps) return false;
    if (state.progress.line >= intake.place.line) return true;
    return !state.healthy && state.gauge('spooledLine') >= intake.place.line;
  }

  private reportShedding(): void {
    if (!this.sheddingReports.allows()) return;
    this.log.warn({ dropped: this.intake.dropped }, 'the notice sink is too slow, so notices are dropped');
  }

  /** A transport's process may be spinning or blocked, and so not notice that its thread has gone. */
  private killChild(): void {
    const pid = this.state.get('childPid');
    this.state.set('childPid', 0);
    try {
      if (pid > 0) process.kill(pid, 'SIGKILL');
    } catch {
      // It has ended by itself.
    }
  }
}
