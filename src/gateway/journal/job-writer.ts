// Writes a running job's changes to the journal, in order and in batches, each of which only the job's owner can make.
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { JobStatus } from '../../api/statuses.js';
import type { JobNotices } from '../jobs/job-notices.js';
import { RING_BYTES } from '../jobs/job-notices.js';
import type { JobTargets } from '../jobs/job-targets.js';
import { byteLengthOf, ChunkJoiner, piecesOf, type JsonParts } from '../output/json.js';
import type { Attempt } from '../run/tracker.js';
import { forEachInSlices } from '../targets/slices.js';
import { waitFor, Wakeup } from '../wait-set.js';
import type { JournalDatabase } from './database.js';
import { countJobs } from './job-counts.js';
import type { Replica } from './replica.js';
import type { ReducedOutcome, StoredOutcome } from './stored-outcome.js';

const BATCH_CHANGES = 1000;
const BATCH_BYTES = 4 * 1024 * 1024;

/** Notices that have no other change to go with wait this long for more. */
const NOTICE_DELAY_MS = 25;
const RETRY_MS = 200;

/** The topics that wake those who wait for a job. */
export const progressTopic = (id: string): string => `progress ${id}`;
export const endTopic = (id: string): string => `end ${id}`;

/**
 * Every value is absolute, so a write may be repeated. `writes` numbers the tries, so that one which was given up on
 * and arrives late changes nothing.
 */
const WRITE = `WITH job AS (
  UPDATE jobs SET writes = $3, status = coalesce($4, status), result_count = $5, cancel = coalesce(cancel, $6),
    notice_count = $7, notice_bytes = $8, finished_at = CASE WHEN $9::float8 IS NOT NULL THEN clock_timestamp() END,
    duration_ms = $9, counts = $10, states = $11, extras = $12, reduced_recording = $13,
    reduced_outcome = CASE WHEN $9::float8 IS NULL THEN reduced_outcome ELSE $20::json END
  WHERE id = $1 AND epoch = $2 AND writes < $3 AND finished_at IS NULL
  RETURNING id, caller, label, created_at, status, cancel, deleted, finished_at IS NOT NULL AS finished
), targets AS (
  INSERT INTO job_targets
  SELECT job.id, place, state, clock_timestamp(), attempt::json, position, outcome::json,
    substr($15::bytea, at, result), substr($15::bytea, at + result, recording)
  FROM job, json_to_recordset($14::json)
    AS (place int, state int2, attempt text, position int, outcome text, at int, result int, recording int)
  ON CONFLICT (job, place) DO UPDATE SET state = excluded.state, changed_at = excluded.changed_at, attempt = excluded.attempt,
    position = excluded.position, outcome = excluded.outcome, result = excluded.result, recording = excluded.recording
), notices AS (
  INSERT INTO job_notices SELECT job.id, $7::int8 - $16::int, $16, $8, $17 FROM job WHERE $16 > 0
  ON CONFLICT (job, first) DO UPDATE SET count = excluded.count, end_byte = excluded.end_byte, lines = excluded.lines
), old_notices AS (
  DELETE FROM job_notices USING job WHERE $16 > 0 AND job = job.id AND end_byte <= $8::int8 - ${RING_BYTES}
), counted AS (
  ${countJobs('job WHERE finished AND NOT deleted', 1)}
)
SELECT cancel, (SELECT count(pg_notify($18, topic)) FROM json_array_elements_text($19::json) topic) FROM job`;

export interface TargetChange {
  place: number;
  /** The code of the target's state. */
  state: number;
  attempt?: Attempt | undefined;
  result?: { outcome: StoredOutcome; json: JsonParts; recording: Buffer[] | undefined };
  /** Without this, a change whose write fails is not written again. */
  persists: boolean;
  /** Called when the change is in the journal, and with false whenever its write has failed. */
  onWritten?: (isWritten: boolean) => void;
}

export interface JobEnd {
  status: JobStatus;
  durationMs: number;
  targets: JobTargets;
  extras: JsonParts;
  reduced: { outcome: ReducedOutcome; recording: Buffer[] | undefined } | undefined;
}

/** How far a job's records go. */
export interface JobProgress {
  resultCount: number;
  noticeCount: number;
  noticeBytes: number;
}

export interface WriterOwner {
  readonly id: string;
  readonly epoch: number;
  readonly notices: JobNotices;
  /** Why the job was canceled, if it was. */
  readonly cancelReason: string | undefined;
  cancel(why: string): void;
  /** The journal has given the job to another replica. */
  lose(): void;
  writeFailed(error: unknown): void;
}

export class JobWriter {
  /** The latest write failed. */
  isFailing = false;
  /** Fires when a write has succeeded after a failure. */
  readonly recovered = new Wakeup();

  /** By place, the oldest first. */
  private readonly changes = new Map<number, TargetChange>();
  private readonly closed = new Wakeup();
  private readonly firstNotice: number;
  private end: JobEnd | undefined;
  private writes = 0;
  private writing: Promise<void> | undefined;
  private noticeTimer: NodeJS.Timeout | undefined;
  private noticesAreDue = false;
  private isClosed = false;

  constructor(
    private readonly job: WriterOwner,
    private progress: JobProgress,
    private readonly database: JournalDatabase,
    private readonly replica: Replica,
  ) {
    this.firstNotice = progress.noticeCount;
  }

  /** Takes the place of any change of the same target that still waits. */
  put(change: TargetChange): void {
    if (this.isClosed) return change.onWritten?.(false);
    this.changes.delete(change.place);
    this.changes.set(change.place, change);
    this.wake();
  }

  noticeAdded(): void {
    this.noticeTimer ??= setTimeout(() => {
      this.noticesAreDue = true;
      this.wake();
    }, NOTICE_DELAY_MS);
  }

  /** Resolves once the journal has all the changes and, if given, the job's end, or once the writer is closed. */
  async flush(end?: JobEnd): Promise<void> {
    this.end = end;
    this.noticesAreDue = this.noticeTimer !== undefined;
    this.wake();
    while (this.writing) await this.writing;
  }

  close(): void {
    this.isClosed = true;
    clearTimeout(this.noticeTimer);
    for (const change of this.changes.values()) change.onWritten?.(false);
    this.changes.clear();
    this.closed.fire();
  }

  private get hasWork(): boolean {
    return (
      !this.isClosed &&
      (this.changes.size > 0 || this.noticesAreDue || this.end !== undefined || this.isFailing)
    );
  }

  private wake(): void {
    if (this.hasWork) this.writing ??= this.writeAll();
  }

  private async writeAll(): Promise<void> {
    // What happens in the same turn, such as the last result and the job's end, goes in one write.
    for (await nextTurn(); this.hasWork; await nextTurn()) {
      const batch = this.takeBatch();
      const isWritten = await this.write(batch).catch((error: unknown) => {
        if (!this.isFailing) this.job.writeFailed(error);
        return false;
      });
      const wasFailing = this.isFailing;
      this.isFailing = !isWritten;
      if (!isWritten) this.putBack(batch);
      else for (const change of batch) change.onWritten?.(true);
      if (isWritten && wasFailing) this.recovered.fire();
      if (!isWritten && !this.isClosed)
        await waitFor((wake) => this.closed.listen(wake), { waitMs: RETRY_MS });
    }
    this.writing = undefined;
  }

  private takeBatch(): TargetChange[] {
    const batch: TargetChange[] = [];
    let bytes = 0;
    for (const change of this.changes.values()) {
      if (batch.length === BATCH_CHANGES || bytes >= BATCH_BYTES) break;
      batch.push(change);
      this.changes.delete(change.place);
      if (change.result)
        bytes += byteLengthOf(change.result.json) + byteLengthOf(change.result.recording ?? []);
    }
    return batch;
  }

  private putBack(batch: TargetChange[]): void {
    const waiting = [...batch.filter(({ place }) => !this.changes.has(place)), ...this.changes.values()];
    const told = new Set([...batch, ...waiting]);
    this.changes.clear();
    if (!this.isClosed)
      for (const change of waiting) if (change.persists) this.changes.set(change.place, change);
    for (const change of told) change.onWritten?.(false);
  }

  private async write(batch: TargetChange[]): Promise<boolean> {
    const { job, replica, progress } = this;
    const end = this.changes.size === 0 ? this.end : undefined;
    clearTimeout(this.noticeTimer);
    this.noticeTimer = undefined;
    this.noticesAreDue = false;
    await replica.ready();
    const { lines, count, next } = job.notices.linesAfter(progress.noticeCount - this.firstNotice);
    const { rows, bytes, resultCount } = await encodeBatch(batch, progress.resultCount);
    const reached = {
      resultCount,
      noticeCount: this.firstNotice + next,
      noticeBytes: progress.noticeBytes + lines.length,
    };
    const hasNews = end ?? (resultCount > progress.resultCount || reached.noticeCount > progress.noticeCount);
    const topics = [...(hasNews ? [progressTopic(job.id)] : []), ...(end ? [endTopic(job.id)] : [])];

    const [answer] = await this.database.write<{ cancel: string | null }>(WRITE, [
      ...[job.id, job.epoch, ++this.writes, end?.status ?? (batch.length > 0 ? 'running' : null)],
      ...[resultCount, job.cancelReason, reached.noticeCount, reached.noticeBytes],
      ...[end?.durationMs, end && JSON.stringify(end.targets.counts), end && Buffer.from(end.targets.codes)],
      ...[
        end && (await bytesOf(end.extras)),
        end?.reduced?.recording && Buffer.concat(end.reduced.recording),
      ],
      ...[JSON.stringify(rows), bytes, count, lines, replica.channel, JSON.stringify(topics)],
      JSON.stringify(end?.reduced?.outcome),
    ]);
    if (!answer) {
      job.lose();
      return false;
    }
    this.progress = reached;
    if (end) this.end = undefined;
    if (answer.cancel !== null) job.cancel(answer.cancel);
    return true;
  }
}

/** The batch as rows of JSON that point into one run of bytes. Results take their positions in finishing order. */
async function encodeBatch(
  batch: TargetChange[],
  resultCount: number,
): Promise<{ rows: object[]; bytes: Buffer; resultCount: number }> {
  const parts: JsonParts = [];
  let at = 1;
  const rows = batch.map(({ place, state, attempt, result }) => {
    if (!result) return { place, state, attempt: JSON.stringify(attempt) };
    const { json, recording, outcome } = result;
    const row = {
      place,
      state,
      attempt: JSON.stringify(attempt),
      position: resultCount++,
      outcome: JSON.stringify(outcome),
      at,
      result: byteLengthOf(json),
      recording: recording && byteLengthOf(recording),
    };
    at += row.result + (row.recording ?? 0);
    for (const part of recording ? json.concat(recording) : json) parts.push(part);
    return row;
  });
  return { rows, bytes: await bytesOf(parts), resultCount };
}

async function bytesOf(parts: JsonParts): Promise<Buffer> {
  const joiner = new ChunkJoiner();
  await forEachInSlices(piecesOf(parts), (piece) => joiner.add(piece));
  return Buffer.concat(joiner.take());
}
