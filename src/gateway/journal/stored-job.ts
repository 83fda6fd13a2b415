// A job's row in the journal, as its routes show it.
import type { MigrateOptions } from '../../api/migrations.js';
import type { JobStatus } from '../../api/statuses.js';
import { countsOf, JobTargets, type StatusCounts } from '../jobs/job-targets.js';
import { JobView, type JobFields } from '../jobs/job-view.js';
import { msOf } from './time-sql.js';

/** The columns of a JobRow but `states`, from `jobs j`. */
export const JOB_COLUMNS = `id, caller, label::json, status, scope, migrate, dry_run AS "dryRun", target_count AS "targetCount",
  ${msOf('created_at')} AS "createdAt", duration_ms AS "durationMs", counts, sql_head::json AS sql`;

/** A finished job has a byte for each target. For another, this gives the place and the state of each target that has a row. */
export const STATES = `coalesce(j.states,
  (SELECT string_agg(int4send(place) || int2send(state), '') FROM job_targets WHERE job = j.id))`;

const STATE_ENTRY_BYTES = 6;

export interface JobRow {
  id: string;
  caller: string;
  label: string | null;
  sql: string;
  status: JobStatus;
  scope: string;
  migrate: NonNullable<MigrateOptions['action']> | null;
  dryRun: boolean;
  targetCount: number;
  createdAt: number;
  /** Set once the job has finished, as is `counts`. */
  durationMs: number | null;
  counts: StatusCounts | null;
  states: Buffer | null;
}

export class StoredJob extends JobView {
  readonly caller: string;

  /** `summary` needs no `names`. */
  constructor(
    private readonly row: JobRow,
    private readonly names: readonly string[],
  ) {
    super();
    this.caller = row.caller;
  }

  get sqlHead(): string {
    return this.row.sql;
  }

  protected fields(): JobFields {
    const { id, status, label, migrate, dryRun, createdAt, durationMs } = this.row;
    return {
      id,
      status,
      label: label ?? undefined,
      migrate: migrate ?? undefined,
      dryRun: migrate && dryRun ? true : undefined,
      createdAt: new Date(createdAt).toISOString(),
      durationMs: durationMs ?? undefined,
    };
  }

  protected override counts(): StatusCounts {
    return this.row.counts ?? countsOf(codesOf(this.row));
  }

  protected targetStates(): JobTargets {
    return new JobTargets(this.names, codesOf(this.row));
  }
}

export function codesOf({ states, durationMs, targetCount }: JobRow): Uint8Array {
  if (durationMs !== null) return states!;
  const codes = new Uint8Array(targetCount);
  for (let at = 0; states && at < states.length; at += STATE_ENTRY_BYTES)
    codes[states.readInt32BE(at)] = states.readInt16BE(at + 4);
  return codes;
}
