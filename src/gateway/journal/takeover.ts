// Keeps this replica's jobs in step with the journal after each heartbeat, and takes over those whose replica is gone.
import { setTimeout as sleep } from 'node:timers/promises';
import { ACCESS_LEVELS, type Access } from '../../config/types.js';
import { messageOf, Refusal, SqlError, SqlState } from '../../errors.js';
import { rolledBack } from '../atomic/phase.js';
import type { EarlierOutcome, Transactions } from '../atomic/transactions.js';
import { logJobStart } from '../audit.js';
import { ANYONE, type Caller } from '../caller.js';
import type { Phase } from '../fan-out.js';
import type { RetryParts } from '../jobs/retry.js';
import type { Verdict } from '../outcome.js';
import type { AnswerOutput } from '../output/output.js';
import { reportWithoutRun } from '../phases/reduce.js';
import { settleEarlierWrite, type ReduceEnd, type WriteAttempt } from '../phases/reduce-write.js';
import { unpackTargetFields } from '../plan/long-fields.js';
import type { Connection } from '../targets/connection.js';
import { Target } from '../targets/target.js';
import type { JobProgress } from './job-writer.js';
import type { StoredTarget } from './journal-tracker.js';
import { HAS_LIVE_OWNER, type Heartbeat } from './replica.js';
import { patienceOf, RunningJob, type RunningJobParts } from './running-job.js';
import { HOLDS_SLOTS } from './shared-queues.js';
import { readRequest, touchedBy, type Selection } from './stored-request.js';
import { msSince } from './time-sql.js';

/** Few jobs are claimed at a time, so that the live replicas share those of a dead one. */
const CLAIM_JOBS = 8;
const BATCH_WAIT_MS = 250;
const MAX_LOADING = 64;
const REFRESH_RETRY_MS = 250;

/**
 * `$2` lists jobs that are in this replica's name though it does not run them, as after an answer that was lost. A replica
 * without room (`$4`) still claims jobs that hold slots of a named queue, since its own targets may be waiting for those.
 */
const CLAIM = `UPDATE jobs SET replica = $1, epoch = epoch + 1, writes = 0
WHERE id = ANY (ARRAY (
  SELECT id FROM jobs j
  WHERE finished_at IS NULL AND ($4 OR ${HOLDS_SLOTS})
    AND CASE WHEN replica = $1 THEN id IN (SELECT json_array_elements_text($2::json)) ELSE $3 AND NOT ${HAS_LIVE_OWNER} END
  ORDER BY created_at + interval '0' LIMIT ${CLAIM_JOBS} FOR UPDATE SKIP LOCKED
))
RETURNING id, caller, label::json, epoch, result_count AS "resultCount", notice_count AS "noticeCount", notice_bytes AS "noticeBytes"`;

const REQUEST = `SELECT body, selection, cancel, reduced_outcome AS "writeAttempt", ${msSince('created_at')} AS "ageMs"
FROM jobs JOIN job_requests ON job = id WHERE id = $1`;

const TARGETS =
  'SELECT place, attempt, outcome, CASE WHEN $2 THEN recording END AS recording FROM job_targets WHERE job = $1';

interface ClaimedJob extends JobProgress {
  id: string;
  caller: string;
  label: string | null;
  epoch: number;
}

interface StoredRequest {
  body: Buffer;
  selection: Selection;
  cancel: string | null;
  writeAttempt: WriteAttempt | null;
  ageMs: number;
}

export interface TakeoverParts extends RunningJobParts, RetryParts {
  transactions: Transactions;
}

export class Takeovers {
  count = 0;
  /** Set while jobs are being claimed. */
  private claiming: Promise<void> | undefined;
  /** The jobs that have been claimed and do not run yet, by id. */
  private readonly loading = new Map<string, Promise<void>>();

  /** `jobs` are those that this replica runs, and `add` puts one among them. */
  constructor(
    private readonly jobs: ReadonlyMap<string, RunningJob>,
    private readonly add: (job: RunningJob) => void,
    private readonly parts: TakeoverParts,
  ) {
    const { replica } = parts;
    replica.beaten.listen(() => replica.isUp && this.follow(replica.latest!));
  }

  /** Resolves once no job is on its way in. */
  async settled(): Promise<void> {
    await this.claiming;
    await Promise.all(this.loading.values());
  }

  private get mayClaim(): boolean {
    const { dispatcher, fleet } = this.parts;
    return !dispatcher.closing && fleet.ready && fleet.all.length > 0 && this.loading.size < MAX_LOADING;
  }

  private follow(heartbeat: Heartbeat): void {
    const { jobs, parts } = this;
    const owned = new Map(heartbeat.owned.map((job) => [job.id, job]));
    for (const job of jobs.values()) {
      if (job.openedAt > heartbeat.sentAt) continue;
      const { epoch, cancel } = owned.get(job.id) ?? {};
      if (epoch !== job.epoch) job.lose();
      else if (cancel) job.cancel(cancel);
    }
    const strays = [...owned.keys()].filter((id) => !this.has(id));
    const takesOrphans = heartbeat.hasOrphans && parts.replica.takesJobs && parts.replica.isPastGrace;
    if (this.claiming || (strays.length === 0 && !takesOrphans)) return;
    this.claiming = this.claimAll(strays, takesOrphans)
      .catch(this.logFailure)
      .finally(() => (this.claiming = undefined));
  }

  private has(id: string): boolean {
    return this.jobs.has(id) || this.loading.has(id);
  }

  /** The job stays in this replica's name, and is claimed again after a heartbeat. */
  private readonly logFailure = (error: unknown): void => {
    const { replica, log } = this.parts;
    if (replica.isUp) log.error({ cause: messageOf(error) }, 'a job could not be taken over');
  };

  private async claimAll(strays: string[], takesOrphans: boolean): Promise<void> {
    const { database, replica, dispatcher } = this.parts;

    while (this.mayClaim) {
      const unrun = JSON.stringify(strays.filter((id) => !this.has(id)));
      const claimed = await database.write<ClaimedJob>(CLAIM, [
        replica.id,
        unrun,
        takesOrphans && replica.isPastGrace,
        dispatcher.hasRoom,
      ]);
      const loads = claimed.map((job) => {
        const load = this.resume(job)
          .catch(this.logFailure)
          .finally(() => this.loading.delete(job.id));
        this.loading.set(job.id, load);
        return load;
      });
      if (claimed.length < CLAIM_JOBS) return;
      // A job that waits for a silent server holds up no others.
      await Promise.race([Promise.all(loads), sleep(BATCH_WAIT_MS)]);
    }
  }

  private async resume(claimed: ClaimedJob): Promise<void> {
    const { database, fleet, log } = this.parts;
    const { id, epoch, resultCount, noticeCount, noticeBytes } = claimed;
    const [stored] = await database.write<StoredRequest>(REQUEST, [id]);
    if (!stored) return;
    const readAt = performance.now();
    const { selection } = stored;
    const rows = await database.write<StoredTarget & { place: number }>(TARGETS, [
      id,
      selection.reduceOn !== undefined,
    ]);
    await this.discover(touchedBy(selection));
    const earlier = selection.atomic && (await this.parts.transactions.settleBefore({ id, epoch }));
    const earlierWrite = await this.settleWrite(stored);
    const read = await readRequest(stored.body).catch((error: unknown) => {
      if (error instanceof Refusal || error instanceof SqlError) return error;
      throw error;
    });
    const targetFields =
      read instanceof Error
        ? undefined
        : await unpackTargetFields(read.request, () => fleet.visibleTo(ANYONE));

    const index = fleet.visibleTo(ANYONE);
    const targets = selection.targets.map((name) => index.find(name) ?? this.missingTarget(name));
    const resumption = {
      epoch,
      ageMs: stored.ageMs + performance.now() - readAt,
      progress: { resultCount, noticeCount, noticeBytes },
      waves: selection.waves,
      earlierWrite,
      targets: new Map(rows.map((row) => [row.place, row])),
    };
    const chosen = { choose: () => targets, originalTargets: selection.originalTargets };
    // An atomic job runs again from its start, unless it has committed or one of its targets has failed.
    const failed = rows.find(({ outcome }) => outcome);
    const rollback = failed && refusalOf(rolledBack(`${selection.targets[failed.place]} failed`));
    const decided = earlier && (earlier.verdictAt ?? (rollback && ((): Verdict => rollback)));
    let job: RunningJob;
    try {
      if (read instanceof Error) throw read;
      if (read.request.session !== undefined)
        throw new Error('its session ended with the replica that had it');
      const caller = this.callerOf(claimed.caller, selection.access);
      const allowed = fleet.visibleTo(caller);
      const verdictAt = (place: number): Verdict | undefined => {
        const { name, unavailable } = targets[place]!;
        if (unavailable || allowed.find(name)) return unavailable && refusalOf(unavailable);
        const message = `the job's token, ${caller.name}, may no longer use this target`;
        return refusalOf(new SqlError(SqlState.insufficientPrivilege, message));
      };
      const request = decided ? { ...read.request, atomic: undefined } : read.request;
      job = new RunningJob(id, { ...read, ...chosen, request, caller, targetFields }, this.parts, {
        ...resumption,
        verdictAt: decided ?? verdictAt,
        phasesFor: (output) => (decided ? [earlierOutcome(output, earlier)] : []),
      });
    } catch (cause) {
      // A job that may no longer run still gets the true outcome of each target that had been started.
      const code =
        cause instanceof Refusal && cause.code === 'forbidden'
          ? SqlState.insufficientPrivilege
          : SqlState.notStarted;
      const error = new SqlError(code, `the job could not go on after a takeover: ${messageOf(cause)}`);
      const compare = read instanceof Error ? undefined : read.request.compare;
      const request = { sql: '', label: claimed.label ?? undefined, compare };
      job = new RunningJob(
        id,
        { ...chosen, caller: { ...ANYONE, name: claimed.caller }, request },
        this.parts,
        {
          ...resumption,
          verdictAt: decided ?? (() => refusalOf(error)),
          phasesFor: (output) => [
            ...(earlier ? [earlierOutcome(output, earlier)] : []),
            ...(selection.reduceOn === undefined
              ? []
              : [
                  unrunReduce(
                    output,
                    selection.reduceOn,
                    earlierWrite ?? refusedReduce(selection.targets, error),
                  ),
                ]),
          ],
        },
      );
    }
    this.count++;
    this.add(job);
    logJobStart(log, job.fanOut, 'job taken over');
    if (stored.cancel !== null) job.cancel(stored.cancel);
    job.open();
  }

  private async settleWrite({ selection, writeAttempt }: StoredRequest): Promise<ReduceEnd | undefined> {
    if (!writeAttempt) return undefined;
    const { fleet, database } = this.parts;
    const name = selection.reduceOn!;
    const on = fleet.visibleTo(ANYONE).find(name) ?? this.missingTarget(name);
    return settleEarlierWrite(on, writeAttempt, patienceOf(database.settings));
  }

  /** The token as the settings have it now, with no more access than it had. */
  private callerOf(name: string, hadAccess: Access): Caller {
    const token = this.parts.callerNamed(name);
    if (!token) throw new Refusal('forbidden', `its token, ${name}, no longer exists`);
    if (ACCESS_LEVELS.indexOf(token.access) <= ACCESS_LEVELS.indexOf(hadAccess)) return token;
    return { name, access: hadAccess, targets: token.targets };
  }

  /** The job's own replica may have discovered targets that this one has not, and their server may be restarting. */
  private async discover(names: string[]): Promise<void> {
    const { fleet, database, dispatcher } = this.parts;
    const index = fleet.visibleTo(ANYONE);
    const missing = names.filter((name) => !index.find(name));
    const giveUpAt = performance.now() + patienceOf(database.settings);
    const refresh = async ({ own, discovery }: Connection): Promise<void> => {
      if (!discovery || own.paused || !missing.some((name) => name.startsWith(`${own.name}.`))) return;
      await discovery.refresh();
      while (discovery.status.error && performance.now() < giveUpAt && !dispatcher.closing) {
        await sleep(REFRESH_RETRY_MS);
        await discovery.refresh();
      }
    };
    if (missing.length > 0) await Promise.all(fleet.all.map(refresh));
  }

  /** Stands in for a target that this replica lacks. It borrows any pool, and being unavailable, never uses it. */
  private missingTarget(name: string): Target {
    const { fleet } = this.parts;
    const { own } = fleet.all[0]!;
    const list = fleet.all.find((each) => !each.discovery?.loaded && name.startsWith(`${each.own.name}.`));
    const target = new Target(name, own.config, own.conninfo, own.services, own);
    target.unavailable =
      list?.own.unavailable ??
      new SqlError(SqlState.notStarted, 'the replica that took the job over has no such target');
    return target;
  }
}

function refusalOf(error: SqlError): Verdict {
  return { status: 'error', sent: false, safeToRetry: true, error };
}

function earlierOutcome(output: AnswerOutput, { report }: EarlierOutcome): Phase {
  return {
    audit: { atomic: { outcome: report.outcome, pending: report.pending.length } },
    run() {
      output.atomic?.(report);
      return Promise.resolve(true);
    },
  };
}

function refusedReduce(missingTargets: string[], error: SqlError): ReduceEnd {
  return { verdict: refusalOf(error), coverage: { missingTargets, truncatedTargets: [] } };
}

function unrunReduce(output: AnswerOutput, on: string, end: ReduceEnd): Phase {
  return {
    run() {
      reportWithoutRun(output, on, end);
      return Promise.resolve(false);
    },
  };
}
