// The state of the schedules in the journal, where a row's lock decides which replica fires a time.
import type { JobReceipt } from '../../api/jobs.js';
import type { ScheduleMiss } from '../../api/schedules.js';
import type { JobSubmission } from '../jobs/job-store.js';
import type { Claim, LastJob, ScheduleState, ScheduleStore } from '../schedules/schedule-store.js';
import type { Schedule } from '../schedules/schedule.js';
import type { JournalDatabase } from './database.js';
import type { JournalJobs } from './journal-jobs.js';
import type { Replica } from './replica.js';
import type { Query } from './statement.js';
import { msOf } from './time-sql.js';

const timeOf = (ms: string): string => `(timestamptz 'epoch' + ${ms}::float8 * interval '1 ms')`;

/**
 * A removed schedule loses only its digest. A replica that has not yet been reloaded still needs the rest of its row, and
 * if the schedule comes back, it counts as new.
 */
const DEFINE = `WITH given AS (
  SELECT * FROM json_to_recordset($1::json) AS given (name text, digest text, "ageMs" float8)
), removed AS (
  UPDATE schedules SET digest = NULL WHERE name IN (
    SELECT name FROM schedules WHERE digest IS NOT NULL AND name NOT IN (SELECT name FROM given) FOR UPDATE SKIP LOCKED
  )
)
INSERT INTO schedules AS s (name, digest, defined_at)
SELECT name, digest, statement_timestamp() - "ageMs" * interval '1 ms' FROM given ORDER BY name
ON CONFLICT (name) DO UPDATE SET digest = excluded.digest,
  defined_at = CASE WHEN s.digest = excluded.digest THEN s.defined_at ELSE excluded.defined_at END,
  last_miss = CASE WHEN s.digest = excluded.digest THEN s.last_miss END
RETURNING name, ${msOf('defined_at')} AS "definedAt"`;

const READ = `SELECT ${msOf('statement_timestamp()')} AS now, coalesce(json_agg(json_strip_nulls(json_build_object(
  'name', name, 'settledAt', ${msOf('settled_at')}, 'lastJobId', last_job, 'lastMiss', last_miss,
  'isRunning', id IS NOT NULL AND finished_at IS NULL,
  'job', CASE WHEN NOT deleted THEN json_build_object('id', id, 'status', status, 'createdAt', ${msOf('created_at')}, 'caller', caller) END
))), '[]') AS rows
FROM schedules LEFT JOIN jobs ON id = last_job WHERE name = ANY (ARRAY (SELECT json_array_elements_text($1::json)))`;

/**
 * It skips a locked row, so that a replica that freezes with the lock holds up no other. It also restores the digest, which
 * a replica with other settings may have replaced.
 */
const CLAIM = `UPDATE schedules SET settled_at = coalesce(${timeOf('$2')}, settled_at), digest = $4, defined_at = ${timeOf('$5')},
  last_job = coalesce($6, last_job), last_miss = coalesce($7, last_miss)
WHERE name = (
  SELECT name FROM schedules
  WHERE name = $1 AND coalesce(settled_at < ${timeOf('$2')}, true) AND last_job IS NOT DISTINCT FROM $3 FOR UPDATE SKIP LOCKED
) RETURNING name`;

interface StateRow extends Omit<ScheduleState, 'lastJob' | 'lastMiss'> {
  name: string;
  job?: Omit<LastJob, 'createdAt'> & { createdAt: number };
  /** As JSON. */
  lastMiss?: string;
}

export class JournalSchedules implements ScheduleStore {
  constructor(private readonly journal: { database: JournalDatabase; replica: Replica; jobs: JournalJobs }) {}

  async define(schedules: readonly Schedule[]): Promise<Map<string, number>> {
    const { database, replica } = this.journal;
    await replica.ready();
    const given = schedules.map(({ name, digest, ageMs }) => ({ name, digest, ageMs }));
    const rows = await database.write<{ name: string; definedAt: number }>(DEFINE, [JSON.stringify(given)]);
    return new Map(rows.map(({ name, definedAt }) => [name, definedAt]));
  }

  async read(names: string[]): Promise<{ now: number; states: Map<string, ScheduleState> }> {
    const { database, replica } = this.journal;
    await replica.ready();
    // This read takes no reader's place, so that no crowd of readers makes a schedule late.
    const [answer] = await database.write<{ now: number; rows: StateRow[] }>(READ, [JSON.stringify(names)]);
    return { now: answer!.now, states: new Map(answer!.rows.map((row) => [row.name, stateOf(row)])) };
  }

  start(claim: Claim, submission: JobSubmission): Promise<JobReceipt | undefined> {
    return this.journal.jobs.accept(submission, {
      precondition: (query, id) => settle(query, claim, { id }),
    });
  }

  miss(claim: Claim, miss: ScheduleMiss): Promise<boolean> {
    return settle(this.journal.database.write, claim, { miss });
  }
}

async function settle(
  query: Query,
  { schedule, time, lastJobId }: Claim,
  { id, miss }: { id?: string; miss?: ScheduleMiss },
): Promise<boolean> {
  const { name, digest, definedAt } = schedule;
  const rows = await query(CLAIM, [name, time, lastJobId, digest, definedAt, id, JSON.stringify(miss)]);
  return rows.length > 0;
}

function stateOf({ job, lastMiss, ...state }: StateRow): ScheduleState {
  return {
    ...state,
    lastJob: job && { ...job, createdAt: new Date(job.createdAt).toISOString() },
    lastMiss: lastMiss === undefined ? undefined : (JSON.parse(lastMiss) as ScheduleMiss),
  };
}
