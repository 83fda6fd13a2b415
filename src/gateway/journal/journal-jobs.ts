// The store of jobs that has a journal. It runs the jobs that this replica accepts or takes over, and answers for all.
import { setTimeout as sleep } from 'node:timers/promises';
import type { JobReceipt } from '../../api/jobs.js';
import { Refusal } from '../../errors.js';
import { startOfSql, workOfFanOut, type Work } from '../activity/activity.js';
import { auditOversight, logJobStart } from '../audit.js';
import { mayActOn, type Caller } from '../caller.js';
import { fingerprintOf } from '../compact-request.js';
import type { Ids } from '../ids.js';
import { cancelReason, idempotencyMismatch, type JobStore, type JobSubmission } from '../jobs/job-store.js';
import type { JobView } from '../jobs/job-view.js';
import { jobRunning, retryKeyOf, retryOf, type RetriedJob } from '../jobs/retry.js';
import { matchGlobsAhead, unpackTargetFields } from '../plan/long-fields.js';
import { migrateActionOf } from '../request.js';
import type { Selectors } from '../targets/selection.js';
import { CommitInDoubt } from './database.js';
import { History } from './history.js';
import { countJobs } from './job-counts.js';
import { endTopic, progressTopic } from './job-writer.js';
import { Pruner, REMOVE_PARTS } from './prune.js';
import { remoteWork } from './remote-work.js';
import { REPLICAS_CHANGED } from './replica.js';
import { RunningJob } from './running-job.js';
import type { Query } from './statement.js';
import { readRequest, scopeOf, selectionOf, type Selection } from './stored-request.js';
import { Takeovers, type TakeoverParts } from './takeover.js';

/** How long a cancel waits for its job's end, beyond the time that a takeover of the job may need. */
const CANCEL_WAIT_MS = 30_000;

/** How long the last writes may wait for the journal when the process stops. */
const LAST_WRITES_MS = 2000;

const INSERT = `WITH job AS (
  INSERT INTO jobs (id, caller, label, migrate, dry_run, sql_head, target_count, scope, idempotency_key, fingerprint, replica)
  VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) ON CONFLICT DO NOTHING RETURNING id, replica
), request AS (
  INSERT INTO job_requests SELECT id, $12, $13 FROM job
)
SELECT CASE WHEN replica IS NULL THEN pg_notify($14, '${REPLICAS_CHANGED}') END FROM job`;

const BY_KEY = 'SELECT id, status, fingerprint FROM jobs WHERE caller = $1 AND idempotency_key = $2';

/** The job's replica learns of the cancel from the heartbeat that the notification sets off. */
const CANCEL = `WITH job AS (UPDATE jobs SET cancel = coalesce(cancel, $2) WHERE id = $1 AND finished_at IS NULL RETURNING id)
SELECT pg_notify($3, '${REPLICAS_CHANGED}') FROM job`;

const MARK_DELETED = `WITH job AS (
  UPDATE jobs SET deleted = true, idempotency_key = NULL, cancel = coalesce(cancel, $2) WHERE id = $1 AND NOT deleted
  RETURNING caller, label, created_at, status, finished_at IS NOT NULL AS finished
), counted AS (
  ${countJobs('job WHERE finished', -1)}
)
SELECT pg_notify($3, topic) FROM job, unnest(ARRAY['${REPLICAS_CHANGED}', $4, $5]) topic WHERE NOT finished`;

const REMOVE = `WITH gone AS (DELETE FROM jobs WHERE id = $1 AND finished_at IS NOT NULL RETURNING id), ${REMOVE_PARTS} SELECT`;

const FOR_RETRY = `SELECT body, selection, retries::json, reduced_outcome -> 'verdict' AS reduced
FROM jobs JOIN job_requests ON job = id WHERE id = $1`;

const RECORD_RETRY = `UPDATE jobs SET retries = retries || jsonb_build_object($2::text, $3::text)
WHERE id = $1 AND NOT retries ? $2 RETURNING id`;

/** Runs in the transaction that records the job `id`. It resolves to false if the job is not to be made after all. */
export type Precondition = (query: Query, id: string) => Promise<boolean>;

export interface JournalJobsParts extends TakeoverParts {
  ids: Ids;
}

export class JournalJobs implements JobStore {
  readonly keepsBodies = true;
  readonly isJournal = true;
  readonly keptBytes = 0;
  readonly history: History;
  readonly takeovers: Takeovers;
  private readonly running = new Map<string, RunningJob>();
  /** The latest submission under way with each caller's Idempotency-Key. A repeat waits for it. */
  private readonly submitting = new Map<string, Promise<unknown>>();
  /** Set when a replica's drain begins. A command that runs in process finishes its jobs itself. */
  private handsOver = false;

  constructor(private readonly parts: JournalJobsParts) {
    const { database, replica, log } = parts;
    this.history = new History(database, replica);
    this.takeovers = new Takeovers(this.running, (job) => this.add(job), parts);
    new Pruner(database, replica, log);
  }

  get size(): number {
    return this.running.size;
  }

  readonly list: JobStore['list'] = (...args) => this.history.list(...args);
  readonly get: History['get'] = (...args) => this.history.get(...args);
  readonly results: JobStore['results'] = (...args) => this.history.results(...args);
  readonly table: JobStore['table'] = (...args) => this.history.table(...args);
  readonly notices: JobStore['notices'] = (...args) => this.history.notices(...args);
  readonly wait: JobStore['wait'] = (...args) => this.history.wait(...args);

  async submit(submission: JobSubmission, idempotencyKey?: string): Promise<JobReceipt> {
    if (idempotencyKey === undefined) return (await this.accept(submission))!;
    const scopedKey = JSON.stringify([submission.caller.name, idempotencyKey]);
    const submit = (): Promise<JobReceipt> => this.submitOnce(submission, JSON.stringify(idempotencyKey));
    const submitting = this.submitting.get(scopedKey)?.then(submit, submit) ?? submit();
    this.submitting.set(scopedKey, submitting);
    return submitting.finally(
      () => this.submitting.get(scopedKey) === submitting && this.submitting.delete(scopedKey),
    );
  }

  /** Records a job and starts it. Resolves to undefined, with nothing run, if its key is taken or its precondition fails. */
  async accept(
    asked: JobSubmission,
    { key, precondition }: { key?: string; precondition?: Precondition } = {},
  ): Promise<JobReceipt | undefined> {
    const { database, replica, dispatcher, fleet, ids, log } = this.parts;
    const { caller, request, body } = asked;
    await replica.ready();
    const isPacked = request.packed && request.session === undefined;
    const targetFields = isPacked
      ? await unpackTargetFields(request, () => fleet.visibleTo(caller))
      : asked.targetFields;
    if (!isPacked) await matchGlobsAhead(request, fleet.visibleTo(caller), caller);
    // A replica that is draining leaves a new job to the others, so that its callers see no refusal.
    const isForOthers = this.handsOver && replica.others > 0 && request.session === undefined;
    if (!isForOthers && request.session === undefined) dispatcher.refuseIfClosing();

    const job = new RunningJob(ids.next(), { ...asked, targetFields }, this.parts);
    const { id, fanOut } = job;
    this.add(job);
    try {
      const selection = selectionOf(fanOut, asked);
      const isRecorded = await database.transaction(async (query) => {
        if (precondition && !(await precondition(query, id))) return false;
        const rows = await query(INSERT, [
          ...[
            id,
            caller.name,
            JSON.stringify(request.label),
            migrateActionOf(request),
            request.dryRun === true,
          ],
          ...[JSON.stringify(startOfSql(request) ?? ''), selection.targets.length, scopeOf(selection)],
          ...[key, key && fingerprintOf(request), isForOthers ? null : replica.id],
          ...[
            Buffer.from(body!.buffer, body!.byteOffset, body!.length),
            JSON.stringify(selection),
            replica.channel,
          ],
        ]);
        if (rows.length > 0) await this.parts.queues.record(query, id, request);
        return rows.length > 0;
      });
      if (isRecorded) logJobStart(log, fanOut);
      if (isRecorded && !isForOthers) job.open();
      else job.lose();
      return isRecorded ? { id, status: 'queued' } : undefined;
    } catch (error) {
      job.lose();
      if (!(error instanceof CommitInDoubt)) throw error;
      throw new Refusal(
        'journal_unavailable',
        `the journal was lost while it recorded job ${id}, which will run if it was recorded: ask for that job, or repeat the request with its Idempotency-Key`,
      );
    }
  }

  async cancel(caller: Caller, id: string): Promise<JobView> {
    this.cancelHere(caller, id);
    const head = await this.history.head(caller, id);
    auditOversight(this.parts.log, caller, 'canceled', head);
    await this.recordCancel(id, cancelReason(caller, head.caller));
    await this.whenEnded(id);
    return this.get(caller, id);
  }

  async delete(caller: Caller, id: string): Promise<void> {
    const { database, replica, log } = this.parts;
    auditOversight(log, caller, 'deleted', await this.history.head(caller, id));
    const why = 'the job was deleted';
    await database.write(MARK_DELETED, [id, why, replica.channel, progressTopic(id), endTopic(id)]);
    this.running.get(id)?.cancel(why);
    if (!(await this.whenEnded(id)))
      throw new Refusal('job_running', 'the job is deleted and canceled, but no replica has yet seen it end');
    await database.write(REMOVE, [id]);
  }

  async retry(caller: Caller, id: string, selectors: Selectors | undefined): Promise<JobReceipt> {
    const head = await this.history.head(caller, id);
    if (!head.finished) throw jobRunning();
    for (;;) {
      type Stored = {
        body: Buffer;
        selection: Selection;
        retries: Record<string, string>;
        reduced: RetriedJob['reduced'];
      };
      const [stored] = await this.parts.database.read<Stored>(FOR_RETRY, [id]);
      const { targets } = await this.get(caller, id);
      const { body, selection, retries, reduced } = stored!;
      const key = retryKeyOf(selectors, selection.storesAnswer === true);
      if (retries[key] !== undefined) return this.history.head(caller, retries[key]);
      const precondition: Precondition = async (query, retryId) =>
        (await query(RECORD_RETRY, [id, key, retryId])).length > 0;
      const { originalTargets } = selection;
      const retried = {
        ...(await readRequest(body)),
        originalTargets,
        caller: head.caller,
        targets,
        reduced,
      };
      const submission = await retryOf(retried, caller, selectors, this.parts);
      const receipt = await this.accept({ ...submission, body }, { precondition });
      if (!receipt) continue;
      auditOversight(this.parts.log, caller, 'retried', head);
      return receipt;
    }
  }

  /** The jobs that this replica runs. */
  work(): Work[] {
    return [...this.running.values()]
      .filter(({ fanOut, openedAt }) => openedAt < Infinity && fanOut.durationMs === undefined)
      .map((job) => {
        const cancel = (why: string): Promise<unknown> => {
          job.cancel(why);
          // The job's own writes carry the cancel once the journal is back.
          return this.recordCancel(job.id, why).catch(() => undefined);
        };
        return Object.assign(workOfFanOut(job.fanOut), { cancel });
      });
  }

  async remoteWork(): Promise<Work[]> {
    const { replica, database, fleet } = this.parts;
    await replica.ready();
    const cancel = (id: string, why: string): Promise<unknown> => this.recordCancel(id, why);
    const work = await remoteWork([...this.running.keys()], {
      database,
      fleet,
      history: this.history,
      cancel,
    });
    return work.filter(({ id }) => !this.running.has(id));
  }

  async drain(): Promise<void> {
    const { replica } = this.parts;
    this.handsOver = replica.takesJobs;
    replica.stopTakingJobs();
    if (this.handsOver) for (const job of this.running.values()) job.handOver();
    await this.takeovers.settled();
    await Promise.all([...this.running.values()].map(({ fanOut }) => fanOut.done));
    await this.lastWrites();
    this.history.endWaits();
  }

  cancelAll(): void {
    for (const job of this.running.values()) job.leave();
  }

  async close(): Promise<void> {
    await this.lastWrites();
    await this.parts.replica.close();
  }

  private async submitOnce(submission: JobSubmission, key: string): Promise<JobReceipt> {
    const { database, replica } = this.parts;
    await replica.ready();
    for (;;) {
      const [known] = await database.read<JobReceipt & { fingerprint: string }>(BY_KEY, [
        submission.caller.name,
        key,
      ]);
      if (known && known.fingerprint !== fingerprintOf(submission.request))
        throw idempotencyMismatch(known.id);
      const receipt = known ?? (await this.accept(submission, { key }));
      if (receipt) return receipt;
    }
  }

  private add(job: RunningJob): void {
    const { running } = this;
    running.set(job.id, job);
    if (this.handsOver) job.handOver();
    void Promise.race([job.done, job.lost]).then(() => running.get(job.id) === job && running.delete(job.id));
  }

  /** Stops a job of this replica at once, even while the journal is down. */
  private cancelHere(caller: Caller, id: string): void {
    const work = this.running.has(id) ? workOfFanOut(this.running.get(id)!.fanOut) : undefined;
    if (work && mayActOn(caller, work.caller, () => work.targets()))
      void work.cancel(cancelReason(caller, work.caller));
  }

  private recordCancel(id: string, why: string): Promise<unknown> {
    const { database, replica } = this.parts;
    return database.write(CANCEL, [id, why, replica.channel]);
  }

  private whenEnded(id: string): Promise<boolean> {
    return this.history.whenEnded(id, {
      waitMs: Math.min(2 * this.parts.database.settings.takeoverMs, 600_000) + CANCEL_WAIT_MS,
    });
  }

  /** What the journal does not take in time, the next replica finds out from the targets' servers. */
  private async lastWrites(): Promise<void> {
    const jobs = [...this.running.values()];
    const written = Promise.all(jobs.map(({ done }) => done)).then(() => true);
    while (!(await Promise.race([written, sleep(LAST_WRITES_MS, false, { ref: false })])))
      for (const job of jobs) if (job.isStalled) job.lose();
  }
}
