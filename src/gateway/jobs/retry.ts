// From a finished job to the job that runs some of its targets again.
import { createHash } from 'node:crypto';
import { Refusal } from '../../errors.js';
import type { Caller } from '../caller.js';
import type { Submission } from '../dispatcher.js';
import { unpackTargetFields, type TargetFields } from '../plan/long-fields.js';
import { selectTargets } from '../plan/target-plan.js';
import { isAtomic, migrateActionOf, storesAnswer } from '../request.js';
import type { Fleet } from '../targets/fleet.js';
import { TargetIndex, type Selectors } from '../targets/selection.js';
import type { Target } from '../targets/target.js';
import type { JobTarget } from './job-targets.js';

export interface RetriedJob extends Pick<Submission, 'request' | 'requestBytes' | 'originalTargets'> {
  /** The name of the token that submitted the job. */
  caller: string;
  targets: JobTarget[];
  /** How the job's reduce ended, if it has one. */
  reduced: { status: string; safeToRetry?: boolean } | undefined;
}

export interface RetryParts {
  fleet: Fleet;
  /** The token of that name as the settings have it now. */
  callerNamed: (name: string) => Caller | undefined;
}

/** The same whenever the same retry is asked for. A job that stores its answer has only one, or two could both write. */
export function retryKeyOf(selectors: Selectors | undefined, hasOneRetry: boolean): string {
  const asked =
    selectors === undefined || hasOneRetry ? '' : JSON.stringify([...new Set([selectors].flat())].sort());
  return createHash('sha256').update(asked).digest('base64');
}

export function jobRunning(): Refusal {
  return new Refusal('job_running', 'the job has not finished: wait for it, or cancel it first');
}

/** An admin's retry runs with the rights of the job's own token, or a `read` token's failed write would be carried out. */
export async function retryOf(
  job: RetriedJob,
  asker: Caller,
  selectors: Selectors | undefined,
  { fleet, callerNamed }: RetryParts,
): Promise<Submission> {
  const caller = asker.oversees ? callerNamed(job.caller) : asker;
  if (!caller) throw new Refusal('forbidden', `the job's token, ${job.caller}, no longer exists`);
  if (storesAnswer(job.request) && !job.reduced?.safeToRetry) {
    const fate = job.reduced?.status === 'ok' ? 'has' : 'may have';
    throw new Refusal(
      'nothing_to_retry',
      `the job's reduce ${fate} committed its write, which a retry would repeat; to write again, submit a new job`,
    );
  }
  // A target's history keeps a migration from being applied twice, even if some files committed before the failure.
  const isSafe = ({ status, safeToRetry }: JobTarget): boolean =>
    migrateActionOf(job.request) ? status !== 'ok' : safeToRetry === true;
  const wanted = selectors === undefined ? job.targets.filter(isSafe) : job.targets;
  if (wanted.length === 0) {
    throw new Refusal(
      'nothing_to_retry',
      'no target of the job is safeToRetry; name others in "targets" to run them anyway',
    );
  }

  const { request, requestBytes } = job;
  const targetFields: TargetFields | undefined =
    request.packed && (await unpackTargetFields(request, () => fleet.visibleTo(caller)));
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
    const chosen = selectors === undefined ? targets : new TargetIndex(targets).select(selectors, 'targets');
    if (isAtomic(request) && chosen.length < job.targets.length)
      throw new Refusal(
        'invalid_request',
        'an atomic job can be retried only on all its targets, or it would commit on some',
      );
    if (storesAnswer(request) && chosen.length < job.targets.length)
      throw new Refusal(
        'invalid_request',
        'a job with reduce.write can be retried only on all its targets, or it would store a part: give "targets": "*"',
      );
    return chosen;
  };
  const originalTargets = job.originalTargets ?? job.targets.map(({ target }) => target);
  return { caller, request, requestBytes, targetFields, choose, originalTargets };
}
