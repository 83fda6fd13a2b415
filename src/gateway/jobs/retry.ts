import { createHash } from 'node:crypto';
import { Refusal } from '../../errors.js';
import { selectTargets } from '../assign.js';
import type { Caller } from '../caller.js';
import type { Order } from '../dispatcher.js';
import { TargetIndex, type Selectors } from '../targets/selection.js';
import type { Target } from '../targets/target.js';
import type { Job } from './job.js';

/** The order for a job's retry, and a key that is the same whenever the same retry is asked for. */
export function retryOf(
  job: Job,
  caller: Caller,
  selectors: Selectors | undefined,
): { key: string; order: Order } {
  if (!job.finished)
    throw new Refusal('job_running', 'the job has not finished: wait for it, or cancel it first');
  const wanted = job.targets.filter(({ safeToRetry }) => selectors !== undefined || safeToRetry);
  if (wanted.length === 0) {
    throw new Refusal(
      'nothing_to_retry',
      'no target of the job is safeToRetry; name others in "targets" to run them anyway',
    );
  }

  const { request, requestBytes } = job.order;
  const choose = (index: TargetIndex): Target[] => {
    const targets = wanted.flatMap(({ target: name }) => {
      const target = index.find(name);
      if (target) return [target];
      // The name may have stood in for a `discover` list that has loaded since.
      const isList = index.all.some(({ config }) => config.name === name);
      if (isList) return selectTargets(request, index).filter(({ config }) => config.name === name);
      return selectors === undefined ? [index.named(name, 'the retry')] : [];
    });
    if (targets.length === 0)
      throw new Refusal('unknown_target', "none of the job's targets exists any more");
    return selectors === undefined ? targets : new TargetIndex(targets).select(selectors, 'targets');
  };
  const whole = job.order.whole ?? job.targets.map(({ target }) => target);
  const asked = selectors === undefined ? '' : JSON.stringify([...new Set([selectors].flat())].sort());
  return {
    key: createHash('sha256').update(asked).digest('base64'),
    order: { caller, request, requestBytes, choose, whole },
  };
}
