import { createHash } from 'node:crypto';
import { CronTimes } from '../../config/cron.js';
import type { ScheduleConfig } from '../../config/types.js';
import { ANYONE } from '../caller.js';
import type { JobSubmission } from '../jobs/job-store.js';
import { readRequest } from '../journal/stored-request.js';

type ParsedRequest = Omit<JobSubmission, 'caller'>;

/** One entry of the settings' `schedules`, for as long as it stays unchanged. */
export class Schedule {
  readonly name: string;
  /** The name of the token that it runs as, and that owns its jobs. */
  readonly owner: string;
  /** Differs for entries that differ in anything. */
  readonly digest: string;
  readonly times: CronTimes;
  /** By the store's clock, when it came to exist. Undefined until the store has been told of it. */
  definedAt: number | undefined;
  private readonly loadedAt = performance.now();
  private parsed: ParsedRequest | undefined;
  private lastAsked: { after: number; time: number } | undefined;

  constructor(readonly config: ScheduleConfig) {
    const { name, cron, timezone, as = ANYONE.name, request } = config;
    this.name = name;
    this.owner = as;
    this.digest = createHash('sha256')
      .update(JSON.stringify([cron, timezone, as, request]))
      .digest('base64');
    this.times = new CronTimes(cron, timezone);
  }

  /** How long this process has had it. */
  get ageMs(): number {
    return performance.now() - this.loadedAt;
  }

  /** Its first time later than `after`. The answer is kept, since the scheduler asks the same on every round. */
  timeAfter(after: number): number {
    if (this.lastAsked?.after !== after) this.lastAsked = { after, time: this.times.after(after) };
    return this.lastAsked.time;
  }

  /** Rejects with a Refusal. */
  async request(): Promise<ParsedRequest> {
    if (this.parsed) return this.parsed;
    const body = Buffer.from(this.config.request);
    return (this.parsed = { ...(await readRequest(body)), body });
  }
}
