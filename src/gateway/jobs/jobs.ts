import type { JobsConfig } from '../../config/types.js';
import { Refusal } from '../../errors.js';
import type { Caller } from '../caller.js';
import type { Dispatcher, Order } from '../dispatcher.js';
import type { CollectedOutput, NoticeListener } from '../output/collected.js';
import type { Selectors } from '../targets/selection.js';
import { Tombstones } from '../tombstones.js';
import { waitFor, type Patience } from '../wait-set.js';
import { IdempotencyKeys } from './idempotency.js';
import { Job } from './job.js';
import { Retention, type EvictionCause } from './retention.js';
import { retryOf } from './retry.js';

export interface WaitResult {
  done: string[];
  pending: string[];
  gone: string[];
}

/** Every job of this process. Each belongs to the caller that submitted it, and does not exist for others. */
export class Jobs {
  readonly retention: Retention;
  private readonly byId = new Map<string, Job>();
  private readonly keys = new IdempotencyKeys();
  private readonly evicted = new Tombstones<EvictionCause>();

  constructor(
    settings: JobsConfig,
    private readonly dispatcher: Dispatcher,
    private readonly collector: (order: Order, onNotice: NoticeListener) => CollectedOutput,
  ) {
    this.retention = new Retention(settings, (job, cause) => {
      this.forget(job);
      this.evicted.add(job.id, job.order.caller.name, cause);
    });
  }

  get size(): number {
    return this.byId.size;
  }

  submit(order: Order, idempotencyKey?: string): Job {
    return idempotencyKey === undefined
      ? this.start(order)
      : this.keys.once(order, idempotencyKey, () => this.start(order));
  }

  /** The newest first. */
  list(caller: Caller): Job[] {
    return [...this.byId.values()].filter((job) => job.order.caller.name === caller.name).reverse();
  }

  get(caller: Caller, id: string): Job {
    const job = this.find(caller, id);
    if (job) return job;
    const cause = this.evicted.of(id, caller.name);
    if (cause) throw new Refusal('job_evicted', `job ${id} finished and was evicted, past ${cause}`);
    const causes = 'it was deleted or evicted, or it is from before a restart or from another instance';
    throw new Refusal('unknown_job', `there is no job ${JSON.stringify(id)}: ${causes}`);
  }

  /** Resolves once nothing of it runs any more. */
  async delete(caller: Caller, id: string): Promise<void> {
    const job = this.get(caller, id);
    this.forget(job);
    this.retention.forget(job);
    await job.cancel('the job was deleted');
  }

  retry(caller: Caller, id: string, targets: Selectors | undefined): Job {
    const job = this.get(caller, id);
    const { key, order } = retryOf(job, caller, targets);
    const earlier = job.retries?.get(key);
    if (earlier) return this.get(caller, earlier);
    const retry = this.start(order);
    (job.retries ??= new Map()).set(key, retry.id);
    return retry;
  }

  async wait(caller: Caller, ids: string[], mode: 'any' | 'all', patience: Patience): Promise<WaitResult> {
    const jobs = [...new Set(ids)].map((id) => ({ id, job: this.find(caller, id) }));
    const tally = (): WaitResult => {
      const result: WaitResult = { done: [], pending: [], gone: [] };
      for (const { id, job } of jobs) {
        result[!job || job.deleted ? 'gone' : job.finished ? 'done' : 'pending'].push(id);
      }
      return result;
    };
    const first = tally();
    let left = first.pending.length;
    if (left === 0 || first.gone.length > 0 || (mode === 'any' && first.done.length > 0)) return first;

    await waitFor((wake) => {
      const stops = jobs.map(({ job }) =>
        job!.ended.listen(() => (mode === 'any' || job!.deleted || --left === 0) && wake()),
      );
      return () => stops.forEach((stop) => stop());
    }, patience);
    return tally();
  }

  private find(caller: Caller, id: string): Job | undefined {
    const job = this.byId.get(id);
    return job?.order.caller.name === caller.name ? job : undefined;
  }

  private start(order: Order): Job {
    const job = new Job(order, (onNotice) => {
      const output = this.collector(order, onNotice);
      return { output, fanOut: this.dispatcher.start(order, output, true) };
    });
    this.byId.set(job.id, job);
    // Only a finished job is retained, and so only a finished one can be evicted.
    const stop = job.ended.listen(() => {
      stop();
      if (!job.deleted) this.retention.keep(job);
    });
    return job;
  }

  private forget(job: Job): void {
    job.deleted = true;
    this.byId.delete(job.id);
    this.keys.forget(job);
    job.ended.fire();
  }
}
