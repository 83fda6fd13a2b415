// Joins what the job, its results and the activity each know of a target.
import type { Job, RunningTarget, TargetResult } from '../api/client.js';
import { msSince } from './common.js';

export interface JobTarget {
  target: string;
  status: Job['targets'][number]['status'];
  safeToRetry: boolean | undefined;
  result: TargetResult | undefined;
  running: RunningTarget | undefined;
  /** It starts at the job's own start. Undefined where the time is not known. */
  timing: TargetResult['timing'] | undefined;
}

export const hasFailed = ({ status }: Pick<JobTarget, 'status'>): boolean =>
  status !== 'ok' && status !== 'queued' && status !== 'running';

export const endOf = ({ queueMs, connectMs, runMs }: TargetResult['timing']): number =>
  queueMs + connectMs + runMs;

export function joinTargets(
  job: Job,
  results: TargetResult[],
  running: RunningTarget[],
): { targets: JobTarget[]; spanMs: number } {
  const resultOf = new Map(results.map((result) => [result.target, result]));
  const runningOf = new Map(running.map((each) => [each.target, each]));
  const spanMs = [...results.map(({ timing }) => endOf(timing)), ...running.map(({ runMs }) => runMs)].reduce(
    (longest, ms) => Math.max(longest, ms),
    job.durationMs ?? msSince(job.createdAt),
  );
  const targets = job.targets.map(({ target, ...state }): JobTarget => {
    const result = resultOf.get(target);
    if (result) {
      const { status, safeToRetry, timing } = result;
      // A result that was settled after a takeover has no times.
      return {
        target,
        status,
        safeToRetry,
        result,
        running: undefined,
        timing: endOf(timing) > 0 ? timing : undefined,
      };
    }
    const run = hasFailed(state) || state.status === 'ok' ? undefined : runningOf.get(target);
    const runMs = run?.runMs ?? (state.status === 'queued' ? 0 : undefined);
    return {
      target,
      status: run ? 'running' : state.status,
      safeToRetry: state.safeToRetry,
      result,
      running: run,
      timing: runMs === undefined ? undefined : { queueMs: spanMs - runMs, connectMs: 0, runMs },
    };
  });
  return { targets, spanMs };
}

/** The targets that a retry takes. A history keeps migrations from being applied twice, so all of theirs are safe. */
export function retriableOf({ migrate, targets }: Job): string[] {
  return targets
    .filter((each) => hasFailed(each) && (migrate || each.safeToRetry))
    .map(({ target }) => target);
}
