import { TARGET_STATUSES, type TargetProgress } from '../outcome.js';
import type { TargetRun } from '../run/target-run.js';

export interface JobTarget {
  target: string;
  status: TargetProgress;
  safeToRetry?: boolean;
}

export type StatusCounts = Partial<Record<TargetProgress, number>>;

/** Every state that a target can be in. A target's code is its place here. */
const STATES: Omit<JobTarget, 'target'>[] = [
  { status: 'queued' },
  { status: 'running' },
  ...TARGET_STATUSES.flatMap((status): Omit<JobTarget, 'target'>[] =>
    status === 'ok' ? [{ status }] : [false, true].map((safeToRetry) => ({ status, safeToRetry })),
  ),
];

const FIRST_CODES = new Map(STATES.map(({ status }, code) => [status, code] as const).reverse());

/** A pointer to the name, which the fleet holds too, and the code. */
const TARGET_BYTES = 9;

/** The states of a job's targets at one moment, in the order of the request. */
export class JobTargets {
  readonly counts: StatusCounts = {};
  private readonly names: string[];
  private readonly codes: Uint8Array;

  constructor(runs: readonly TargetRun[]) {
    this.names = runs.map(({ target }) => target.name);
    this.codes = new Uint8Array(runs.length);
    runs.forEach(({ status, outcome }, index) => {
      const safeToRetry = outcome && outcome.verdict.status !== 'ok' && outcome.verdict.safeToRetry;
      this.codes[index] = FIRST_CODES.get(status)! + (safeToRetry ? 1 : 0);
      this.counts[status] = (this.counts[status] ?? 0) + 1;
    });
  }

  get length(): number {
    return this.names.length;
  }

  get bytes(): number {
    return this.length * TARGET_BYTES;
  }

  slice(start: number = 0, end: number = this.length): JobTarget[] {
    return this.names
      .slice(start, end)
      .map((target, index) => ({ target, ...STATES[this.codes[start + index]!]! }));
  }
}
