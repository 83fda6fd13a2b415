// The schedules of the settings, their state, and what callers may do with them.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { JobReceipt } from '../../api/jobs.js';
import type { Schedule as ScheduleView, ScheduleList } from '../../api/schedules.js';
import type { ScheduleConfig } from '../../config/types.js';
import { Refusal } from '../../errors.js';
import { foreignWorkCause, type Caller } from '../caller.js';
import { selectTargets } from '../plan/target-plan.js';
import type { Fleet } from '../targets/fleet.js';
import { Wakeup } from '../wait-set.js';
import type { Claim, ScheduleState, ScheduleStore } from './schedule-store.js';
import { Schedule } from './schedule.js';

/** How often, and how far apart, a caller's run tries a schedule that another replica has locked. */
const RUN_ATTEMPTS = 20;
const RUN_RETRY_MS = 50;

export interface SchedulesParts {
  fleet: Fleet;
  log: Logger;
  callerNamed: (name: string) => Caller | undefined;
}

export interface Snapshot {
  /** By the store's clock. */
  now: number;
  entries: { schedule: Schedule; state: ScheduleState }[];
}

/** A schedule belongs to the token that it runs as, and exists only for that token and for overseeing admins. */
export class Schedules {
  all: readonly Schedule[] = [];
  /** Fires when the settings have been applied. */
  readonly changed = new Wakeup();
  /** The list that the store was last given. */
  private defined: readonly Schedule[] | undefined;
  private defining: Promise<void> | undefined;

  constructor(
    readonly store: ScheduleStore,
    private readonly parts: SchedulesParts,
  ) {}

  configure(configs: ScheduleConfig[]): void {
    const known = new Map(this.all.map((schedule) => [schedule.name, schedule]));
    this.all = configs.map((config) => {
      const [old, given] = [known.get(config.name), new Schedule(config)];
      return old?.digest === given.digest ? old : given;
    });
    this.changed.fire();
  }

  /** Rejects with a Refusal while the journal is down. */
  async read(): Promise<Snapshot> {
    for (;;) {
      const { all } = this;
      if (this.defined !== all) {
        await (this.defining ??= this.define(all).finally(() => (this.defining = undefined)));
        continue;
      }
      if (all.length === 0) return { now: Date.now(), entries: [] };
      const { now, states } = await this.store.read(all.map(({ name }) => name));
      if (all.every(({ name }) => states.has(name)))
        return { now, entries: all.map((schedule) => ({ schedule, state: states.get(schedule.name)! })) };
      // The journal was replaced, so what has been fired is no longer known. Only times from now on are safe.
      for (const schedule of all) if (!states.has(schedule.name)) schedule.definedAt = now;
      this.defined = undefined;
    }
  }

  /** Starts a job with the rights that the schedule's token has now. Gives undefined if the claim fails. */
  async start(claim: Claim): Promise<JobReceipt | undefined> {
    const { schedule } = claim;
    const request = await schedule.request();
    if (!this.all.includes(schedule)) return undefined;
    const caller = this.parts.callerNamed(schedule.owner);
    if (!caller) throw new Refusal('forbidden', `there is no token named ${JSON.stringify(schedule.owner)}`);
    const { name, access, targets } = caller;
    return this.store.start(claim, { ...request, caller: { name, access, targets } });
  }

  async list(caller: Caller): Promise<ScheduleList> {
    if (this.all.length === 0) return { schedules: [] };
    const { now, entries } = await this.read();
    const schedules: ScheduleView[] = [];
    for (const { schedule, state } of entries)
      if (await this.isVisible(schedule, caller)) schedules.push(viewOf(schedule, state, now));
    return { schedules };
  }

  /** Starts a schedule's job now. Its times stay as they are. */
  async run(caller: Caller, name: string): Promise<JobReceipt> {
    for (let attempt = 0; attempt < RUN_ATTEMPTS; attempt++) {
      if (attempt > 0) await sleep(RUN_RETRY_MS);
      const schedule = this.all.find((each) => each.name === name);
      if (!schedule || !(await this.isVisible(schedule, caller))) {
        const detail = `there is no schedule ${JSON.stringify(name)} in the settings. It may also ${foreignWorkCause(caller)}`;
        throw new Refusal('unknown_schedule', detail);
      }
      const state = (await this.read()).entries.find((entry) => entry.schedule === schedule)?.state;
      if (state?.isRunning) throw new Refusal('job_running', stillRunning(state));
      const job = state && (await this.start({ schedule, time: undefined, lastJobId: state.lastJobId }));
      if (!job) continue;
      this.parts.log.info(
        {
          audit: 'schedule',
          caller: caller.name,
          action: 'run',
          schedule: name,
          owner: schedule.owner,
          queryId: job.id,
        },
        'schedule run by a caller',
      );
      return job;
    }
    throw new Refusal('job_running', 'another replica is starting a job of this schedule');
  }

  private async define(schedules: readonly Schedule[]): Promise<void> {
    const times = await this.store.define(schedules);
    for (const schedule of schedules) schedule.definedAt ??= times.get(schedule.name);
    this.defined = schedules;
  }

  private async isVisible(schedule: Schedule, { name, oversees, targets }: Caller): Promise<boolean> {
    if (schedule.owner === name || (oversees && targets.includes('*'))) return true;
    const owner = this.parts.callerNamed(schedule.owner);
    if (!oversees || !owner) return false;
    const { request } = await schedule.request();
    const index = this.parts.fleet.visibleTo(owner);
    try {
      const selected = selectTargets(request, index).map((target) => target.name);
      return oversees(() => (request.reduce?.on ? [...selected, request.reduce.on] : selected));
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      return oversees(() => index.all.map((target) => target.name));
    }
  }
}

export function stillRunning({ lastJobId }: ScheduleState): string {
  return `the schedule's last job, ${lastJobId}, is still running`;
}

function viewOf({ config, times, owner }: Schedule, state: ScheduleState, now: number): ScheduleView {
  const { name, cron, timezone, as } = config;
  const { settledAt = now, lastJob: job, lastMiss } = state;
  const next = times.after(Math.max(now, settledAt));
  const nextAt = next === Infinity ? undefined : new Date(next).toISOString();
  // A job from before `as` was changed is another token's.
  const lastJob =
    job?.caller === owner ? { id: job.id, status: job.status, createdAt: job.createdAt } : undefined;
  return { name, cron, timezone, as, nextAt, lastJob, lastMiss };
}
