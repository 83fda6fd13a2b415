import type { MigrateOptions } from '../../api/migrations.js';
import type { JobStatus } from '../../api/statuses.js';
import type { JobTarget, JobTargets, StatusCounts } from './job-targets.js';

export interface JobFields {
  id: string;
  status: JobStatus;
  label?: string;
  migrate?: MigrateOptions['action'];
  dryRun?: true;
  createdAt: string;
  durationMs?: number;
  resultsEvicted?: true;
}

const TARGETS_PER_PART = 1000;

/** A job as its routes show it, wherever it is kept. */
export abstract class JobView {
  /** The name of the token that submitted the job. */
  abstract readonly caller: string;
  /** The start of its SQL, which may hold a password. Empty for migrations. */
  abstract readonly sqlHead: string;

  get targets(): JobTarget[] {
    return this.targetStates().slice();
  }

  view(): JobFields & { targets: JobTarget[] } {
    return { ...this.fields(), targets: this.targets };
  }

  /** The view with `counts` by status in place of `targets`. */
  summary(): JobFields & { counts: StatusCounts } {
    return { ...this.fields(), counts: this.counts() };
  }

  /** The view as JSON, with `more` fields, each part of which is made only when it is asked for. */
  *viewJson(more?: object): Generator<string> {
    const targets = this.targetStates();
    yield `${JSON.stringify({ ...this.fields(), ...more }).slice(0, -1)},"targets":[`;
    for (let start = 0; start < targets.length; start += TARGETS_PER_PART) {
      const items = JSON.stringify(targets.slice(start, start + TARGETS_PER_PART)).slice(1, -1);
      yield start > 0 ? `,${items}` : items;
    }
    yield ']}';
  }

  protected counts(): StatusCounts {
    return this.targetStates().counts;
  }

  protected abstract fields(): JobFields;
  protected abstract targetStates(): JobTargets;
}

/** A JSON array of the jobs' views. Each is made when its turn comes, so that a long list can be sent in slices. */
export function* viewsJson(
  jobs: readonly JobView[],
  moreOf?: (job: JobView) => object | undefined,
): Generator<string> {
  yield '[';
  for (const [index, job] of jobs.entries()) {
    if (index > 0) yield ',';
    yield* job.viewJson(moreOf?.(job));
  }
  yield ']';
}
