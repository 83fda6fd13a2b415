// Fires the schedules when their times come. Every replica tries each time, and the store lets one of them settle it.
import type { Logger } from 'pino';
import type { ScheduleMiss } from '../../api/schedules.js';
import { messageOf, Refusal, type RefusalCode } from '../../errors.js';
import type { Fleet } from '../targets/fleet.js';
import { forEachInSlices } from '../targets/slices.js';
import { waitFor } from '../wait-set.js';
import type { Claim, ScheduleState } from './schedule-store.js';
import type { Schedule } from './schedule.js';
import { stillRunning, type Schedules } from './schedules.js';

/** No wait is longer, since a timer knows nothing of a clock that is set or a machine that sleeps, and overflows at 24 days. */
const MAX_WAIT_MS = 10_000;

const RETRY_MS = 100;
const RETRY_AFTER_ERROR_MS = 500;

/** Finding a time takes a third of a millisecond, so a long gap's times are counted only up to this number. */
const MAX_COUNTED = 1000;

/** These refusals are about this replica and this moment, so the time stays open for another attempt. */
const PASSING: readonly RefusalCode[] = ['journal_unavailable', 'shutting_down'];

/** `superseded` is a time that passed unseen, and was left out for a later one. */
export type MissCounts = Record<ScheduleMiss['reason'] | 'superseded', number>;

export class Scheduler {
  /** The times that this process has settled, over all schedules. */
  fired = 0;
  readonly missed: MissCounts = { skipped: 0, refused: 0, superseded: 0 };
  private readonly stopped = new AbortController();
  private running: Promise<void> | undefined;
  private lastFailure: string | undefined;

  constructor(
    private readonly schedules: Schedules,
    private readonly fleet: Fleet,
    private readonly log: Logger,
  ) {}

  start(): void {
    this.running ??= this.fireUntilStopped();
  }

  stop(): void {
    this.stopped.abort();
  }

  private async fireUntilStopped(): Promise<void> {
    const { schedules } = this;
    const { signal } = this.stopped;
    while (!signal.aborted) {
      const { all } = schedules;
      const waitMs = await this.fireDue().catch((error: unknown) => this.fail(error));
      if (schedules.all === all) await waitFor((wake) => schedules.changed.listen(wake), { waitMs, signal });
    }
  }

  /** Resolves to how long nothing more is due. */
  private async fireDue(): Promise<number> {
    const { now, entries } = await this.schedules.read();
    const readAt = performance.now();
    // Before discovery, a job would miss targets.
    if (!this.fleet.ready) return RETRY_MS;
    let wakeAt = now + MAX_WAIT_MS;
    for (const { schedule, state } of entries) {
      if (this.stopped.signal.aborted) break;
      const first = schedule.timeAfter(Math.max(schedule.definedAt!, state.settledAt ?? 0));
      if (first > now) {
        wakeAt = Math.min(wakeAt, first);
        continue;
      }
      const time = schedule.times.latest(first, now);
      const isSettled = await this.settle(schedule, state, time);
      if (isSettled && first < time) void this.countSuperseded(schedule, first, time);
      wakeAt = Math.min(wakeAt, isSettled ? schedule.timeAfter(time) : now + RETRY_MS);
    }
    this.lastFailure = undefined;
    return Math.max(1, Math.ceil(wakeAt - now - (performance.now() - readAt)));
  }

  /** Resolves to false if another replica has the time, or a reload or a caller has come between. */
  private async settle(schedule: Schedule, state: ScheduleState, time: number): Promise<boolean> {
    const claim = { schedule, time, lastJobId: state.lastJobId };
    const shown = new Date(time).toISOString();
    if (state.isRunning)
      return this.miss(claim, { time: shown, reason: 'skipped', detail: stillRunning(state) });
    try {
      const job = await this.schedules.start(claim);
      if (!job) return false;
      this.fired++;
      this.log.info({ schedule: schedule.name, dueAt: shown, queryId: job.id }, 'schedule fired');
      return true;
    } catch (error) {
      if (isPassing(error)) throw error;
      if (!(error instanceof Refusal)) this.log.error({ err: error }, 'internal error in a schedule');
      const code = error instanceof Refusal ? error.code : 'internal_error';
      return this.miss(claim, { time: shown, reason: 'refused', code, detail: messageOf(error) });
    }
  }

  private async miss(claim: Claim, miss: ScheduleMiss): Promise<boolean> {
    if (!(await this.schedules.store.miss(claim, miss))) return false;
    const { time, reason, code, detail } = miss;
    this.missed[reason]++;
    const line = { schedule: claim.schedule.name, dueAt: time, code, cause: detail };
    this.log[reason === 'refused' ? 'error' : 'warn'](line, `schedule ${reason}`);
    return true;
  }

  private async countSuperseded({ name, times }: Schedule, first: number, latest: number): Promise<void> {
    let count = 0;
    await forEachInSlices(times.between(first, latest, MAX_COUNTED), () => count++);
    this.missed.superseded += count;
    const [from, before] = [first, latest].map((time) => new Date(time).toISOString());
    this.log.warn({ schedule: name, from, before, count }, 'schedule times superseded by a later one');
  }

  /** A cause is logged once, however often it comes in a row. */
  private fail(error: unknown): number {
    const cause = messageOf(error);
    if (cause !== this.lastFailure && this.schedules.all.length > 0 && !this.stopped.signal.aborted)
      this.log.warn({ cause }, 'no schedule can fire for now');
    this.lastFailure = cause;
    return RETRY_AFTER_ERROR_MS;
  }
}

function isPassing(error: unknown): boolean {
  return error instanceof Refusal && PASSING.includes(error.code);
}
