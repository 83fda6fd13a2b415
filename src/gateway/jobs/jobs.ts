import { createHash } from 'node:crypto';
import type { Logger } from 'pino';
import type { WaitResult } from '../../api/jobs.js';
import type { JobsConfig } from '../../config/types.js';
import { Refusal } from '../../errors.js';
import { auditAction } from '../audit.js';
import { foreignWorkCause, mayActOn, type Caller } from '../caller.js';
import { fingerprintOf } from '../compact-request.js';
import type { Dispatcher, Submission } from '../dispatcher.js';
import { Tombstones } from '../ids.js';
import type { AnswerBudget } from '../output/answer-budget.js';
import { CollectedOutput } from '../output/collected.js';
import type { TargetFields } from '../plan/long-fields.js';
import { selectTargets } from '../plan/target-plan.js';
import { TargetIndex, type Selectors } from '../targets/selection.js';
import type { Target } from '../targets/target.js';
import { waitFor, type WaitLimit } from '../wait-set.js';
import { Job } from './job.js';
import { Retention, type EvictionCause } from './retention.js';

interface JobsParts {
  dispatcher: Dispatcher;
  log: Logger;
  newBudget: () => AnswerBudget;
  /** The token of that name as the settings have it now. */
  callerNamed: (name: string) => Caller | undefined;
}

/** Every job of this process. Each belongs to the caller that submitted it, and exists only for it and for overseeing admins. */
export class Jobs {
  readonly retention: Retention;
  private readonly byId = new Map<string, Job>();
  private readonly keys = new IdempotencyKeys();
  private readonly evicted = new Tombstones<EvictionCause>();

  constructor(
    settings: JobsConfig,
    private readonly parts: JobsParts,
  ) {
    this.retention = new Retention(settings, (job, cause) => {
      this.forget(job);
      this.evicted.add(job.id, job.submission.caller.name, cause);
    });
  }

  get size(): number {
    return this.byId.size;
  }

  submit(submission: Submission, idempotencyKey?: string): Job {
    return idempotencyKey === undefined
      ? this.start(submission)
      : this.keys.once(submission, idempotencyKey, () => this.start(submission));
  }

  /** The caller's jobs, the newest first. */
  list(caller: Caller): Job[] {
    return [...this.byId.values()].filter((job) => isVisible(job, caller)).reverse();
  }

  get(caller: Caller, id: string): Job {
    const job = this.find(caller, id);
    if (job) return job;
    const cause = this.evicted.of(id, caller.name);
    if (cause) throw new Refusal('job_evicted', `job ${id} finished and was evicted, past ${cause}`);
    const causes = `it was deleted or evicted, or it is from before a restart or from another instance. It may also ${foreignWorkCause(caller)}`;
    throw new Refusal('unknown_job', `there is no job ${JSON.stringify(id)}: ${causes}`);
  }

  /** Resolves to the job once every target has its true status. */
  async cancel(caller: Caller, id: string): Promise<Job> {
    const job = this.get(caller, id);
    this.auditIfOverseeing(caller, 'canceled', job);
    await job.cancel(
      job.submission.caller.name === caller.name
        ? 'the job was canceled'
        : 'the job was canceled by an admin',
    );
    return job;
  }

  /** Resolves once nothing of the job runs any more. */
  async delete(caller: Caller, id: string): Promise<void> {
    const job = this.get(caller, id);
    this.auditIfOverseeing(caller, 'deleted', job);
    this.forget(job);
    this.retention.forget(job);
    await job.cancel('the job was deleted');
  }

  /** `unpack` reads the packed fields of the job's request for the caller that will run it. */
  async retry(
    caller: Caller,
    id: string,
    targets: Selectors | undefined,
    unpack: (owner: Caller) => Promise<TargetFields>,
  ): Promise<Job> {
    const job = this.get(caller, id);
    const owner = caller.oversees ? this.ownerOf(job) : caller;
    const targetFields = job.submission.request.packed && (await unpack(owner));
    const { key, submission } = retryOf(job, owner, targets, targetFields);
    const earlier = job.retries?.get(key);
    if (earlier) return this.get(caller, earlier);
    const retry = this.start(submission);
    this.auditIfOverseeing(caller, 'retried', job);
    (job.retries ??= new Map()).set(key, retry.id);
    return retry;
  }

  async wait(caller: Caller, ids: string[], mode: 'any' | 'all', limit: WaitLimit): Promise<WaitResult> {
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
    }, limit);
    return tally();
  }

  /** An admin's retry runs with the rights of the job's own token, or a `read` token's failed write would be carried out. */
  private ownerOf({ submission: { caller } }: Job): Caller {
    const owner = this.parts.callerNamed(caller.name);
    if (!owner) throw new Refusal('forbidden', `the job's token, ${caller.name}, no longer exists`);
    return owner;
  }

  private auditIfOverseeing(caller: Caller, action: string, { id, submission }: Job): void {
    if (caller.oversees)
      auditAction(this.parts.log, caller, action, { id, kind: 'job', owner: submission.caller.name });
  }

  private find(caller: Caller, id: string): Job | undefined {
    const job = this.byId.get(id);
    return job && isVisible(job, caller) ? job : undefined;
  }

  private start(submission: Submission): Job {
    const job = new Job(submission, (onNotice) => {
      const output = new CollectedOutput(submission.request, this.parts.newBudget(), onNotice);
      return { output, fanOut: this.parts.dispatcher.start(submission, output, true) };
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

function isVisible(job: Job, caller: Caller): boolean {
  const { caller: owner, request } = job.submission;
  const touched = (): string[] => [
    ...job.targets.map(({ target }) => target),
    ...(request.reduce ? [request.reduce.on] : []),
  ];
  return mayActOn(caller, owner.name, touched);
}

/** Which job each caller's Idempotency-Key made. A key lasts as long as its job. */
class IdempotencyKeys {
  private readonly byKey = new Map<string, { job: Job; fingerprint: string }>();
  private readonly keyOf = new Map<Job, string>();

  /** No await lies between the lookup and the record, so simultaneous repeats cannot both start. */
  once(submission: Submission, key: string, start: () => Job): Job {
    const scopedKey = JSON.stringify([submission.caller.name, key]);
    const fingerprint = fingerprintOf(submission.request);
    const known = this.byKey.get(scopedKey);
    if (known?.fingerprint === fingerprint) return known.job;
    if (known) {
      throw new Refusal(
        'idempotency_mismatch',
        `this Idempotency-Key made job ${known.job.id} from a different body`,
      );
    }
    const job = start();
    this.byKey.set(scopedKey, { job, fingerprint });
    this.keyOf.set(job, scopedKey);
    return job;
  }

  forget(job: Job): void {
    this.byKey.delete(this.keyOf.get(job) ?? '');
    this.keyOf.delete(job);
  }
}

/** The submission for a job's retry, and a key that is the same whenever the same retry is asked for. */
function retryOf(
  job: Job,
  caller: Caller,
  selectors: Selectors | undefined,
  targetFields: TargetFields | undefined,
): { key: string; submission: Submission } {
  if (!job.finished)
    throw new Refusal('job_running', 'the job has not finished: wait for it, or cancel it first');
  const wanted = job.targets.filter(({ safeToRetry }) => selectors !== undefined || safeToRetry);
  if (wanted.length === 0) {
    throw new Refusal(
      'nothing_to_retry',
      'no target of the job is safeToRetry; name others in "targets" to run them anyway',
    );
  }

  const { request, requestBytes } = job.submission;
  const choose = (index: TargetIndex): Target[] => {
    const targets = wanted.flatMap(({ target: name }) => {
      const target = index.find(name);
      if (target) return [target];
      // The name may have stood in for a `discover` list that has loaded since.
      const isList = index.all.some(({ config }) => config.name === name);
      if (isList)
        return selectTargets(request, index, targetFields).filter(({ config }) => config.name === name);
      return selectors === undefined ? [index.named(name, 'the retry')] : [];
    });
    if (targets.length === 0)
      throw new Refusal('unknown_target', "none of the job's targets exists any more");
    return selectors === undefined ? targets : new TargetIndex(targets).select(selectors, 'targets');
  };
  const originalTargets = job.submission.originalTargets ?? job.targets.map(({ target }) => target);
  const asked = selectors === undefined ? '' : JSON.stringify([...new Set([selectors].flat())].sort());
  return {
    key: createHash('sha256').update(asked).digest('base64'),
    submission: { caller, request, requestBytes, targetFields, choose, originalTargets },
  };
}
