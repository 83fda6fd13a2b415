import { TARGET_STATUSES, type TargetProgress, type Verdict } from '../outcome.js';
import type { TargetRun } from '../run/target-run.js';

export interface JobTarget {
  target: string;
  status: TargetProgress;
  safeToRetry?: boolean;
}

export type StatusCounts = Partial<Record<TargetProgress, number>>;

/** Every state that a target can be in. A target's code is its place here, and the journal stores it, so a new one goes last. */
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

export function codeOf(state: 'queued' | 'running' | Verdict): number {
  if (typeof state === 'string') return FIRST_CODES.get(state)!;
  return FIRST_CODES.get(state.status)! + (state.status !== 'ok' && state.safeToRetry ? 1 : 0);
}

export function countsOf(codes: Uint8Array): StatusCounts {
  const counts: StatusCounts = {};
  for (const code of codes) {
    const { status } = STATES[code]!;
    counts[status] = (counts[status] ?? 0) + 1;
  }
  return counts;
}

/** The states of a job's targets at one moment, in the order of the request. */
export class JobTargets {
  private knownCounts: StatusCounts | undefined;

  constructor(
    readonly names: readonly string[],
    readonly codes: Uint8Array,
  ) {}

  static ofRuns(runs: readonly TargetRun[]): JobTargets {
    const codes = new Uint8Array(runs.length);
    runs.forEach(({ status, outcome }, index) => {
      codes[index] = codeOf(outcome?.verdict ?? (status as 'queued' | 'running'));
    });
    return new JobTargets(
      runs.map(({ target }) => target.name),
      codes,
    );
  }

  get counts(): StatusCounts {
    return (this.knownCounts ??= countsOf(this.codes));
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
