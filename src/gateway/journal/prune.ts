// Removes finished jobs and transactions from the journal once they are older than `journal.keepMs`, a bounded batch at a time.
import type { Logger } from 'pino';
import { messageOf } from '../../errors.js';
import type { JournalDatabase } from './database.js';
import { countJobs, REMOVE_EMPTY_COUNTS } from './job-counts.js';
import type { Replica } from './replica.js';
import { keyOf } from './schema.js';

const BATCH_JOBS = 200;

/** A batch ends with the job that takes it past this many targets. */
const BATCH_TARGETS = 20_000;

/** The ids of this many pruned jobs are remembered, so that asking for one gets the reason. */
const MAX_REMEMBERED = 10_000;

const MAX_INTERVAL_MS = 60_000;

/** Removes the rows that belong to the jobs in the CTE `gone`. */
export const REMOVE_PARTS = ['job_requests', 'job_targets', 'job_notices', 'queue_jobs']
  .map((table) => `gone_${table} AS (DELETE FROM ${table} WHERE job = ANY (ARRAY (SELECT id FROM gone)))`)
  .join(', ');

/** The lock lets one replica prune at a time. */
const PRUNE = `WITH due AS (
  SELECT id, finished_at, target_count FROM jobs
  WHERE finished_at < statement_timestamp() - $1::float8 * interval '1 ms' AND (SELECT pg_try_advisory_xact_lock($2::int8))
  ORDER BY finished_at LIMIT ${BATCH_JOBS} FOR UPDATE SKIP LOCKED
), gone AS (
  DELETE FROM jobs WHERE id = ANY (ARRAY (
    SELECT id FROM (SELECT id, sum(target_count) OVER (ORDER BY finished_at, id) - target_count AS before FROM due) due
    WHERE before < ${BATCH_TARGETS}
  )) RETURNING id, caller, label, created_at, status, deleted
), ${REMOVE_PARTS}, counted AS (
  ${countJobs('gone WHERE NOT deleted', -1)}
), remembered AS (
  INSERT INTO pruned_jobs SELECT id, caller FROM gone WHERE NOT deleted RETURNING number
), forgotten AS (
  DELETE FROM pruned_jobs WHERE number <= (SELECT max(number) - ${MAX_REMEMBERED} FROM remembered)
), settled AS (
  DELETE FROM transactions WHERE (id, epoch) IN (
    SELECT id, epoch FROM transactions t
    WHERE finished_at < statement_timestamp() - $1::float8 * interval '1 ms' AND retry_at IS NULL
      AND NOT EXISTS (SELECT FROM jobs WHERE id = t.id AND finished_at IS NULL)
    ORDER BY finished_at LIMIT ${BATCH_JOBS} FOR UPDATE SKIP LOCKED
  ) RETURNING id
), departed AS (
  DELETE FROM replicas WHERE id IN (
    SELECT id FROM replicas WHERE expires_at < statement_timestamp() - interval '1 hour' FOR UPDATE SKIP LOCKED
  )
)
SELECT (SELECT count(*) FROM gone) + (SELECT count(*) FROM settled) AS pruned`;

export class Pruner {
  private dueAt = 0;
  private isPruning = false;

  constructor(
    private readonly database: JournalDatabase,
    private readonly replica: Replica,
    private readonly log: Logger,
  ) {
    replica.beaten.listen(() => void this.pruneIfDue());
  }

  private get mayPrune(): boolean {
    return this.replica.isUp === true && this.replica.takesJobs;
  }

  private async pruneIfDue(): Promise<void> {
    if (this.isPruning || !this.mayPrune || performance.now() < this.dueAt) return;
    const { keepMs, schema } = this.database.settings;
    this.isPruning = true;
    try {
      for (let pruned = 1; pruned > 0 && this.mayPrune;)
        ({ pruned } = (
          await this.database.write<{ pruned: number }>(PRUNE, [keepMs, keyOf(schema, 'pruning')])
        )[0]!);
      await this.database.write(REMOVE_EMPTY_COUNTS);
    } catch (error) {
      if (this.mayPrune) this.log.warn({ cause: messageOf(error) }, 'the journal could not be pruned');
    }
    this.dueAt = performance.now() + Math.min(keepMs / 10, MAX_INTERVAL_MS);
    this.isPruning = false;
  }
}
