// The journal's table of atomic transactions. Each change is one conditional statement, and a decision is never changed.
import type { JournalDatabase } from '../journal/database.js';
import { HAS_LIVE_OWNER, type Replica } from '../journal/replica.js';
import type { Query } from '../journal/statement.js';
import { msOf, msSince } from '../journal/time-sql.js';
import type { TransactionId } from '../run/participant.js';
import type { Decision, Unfinished } from './finish.js';

/** A job that is taken over runs again under a new epoch. A query's is 1. */
export interface TransactionKey {
  id: string;
  epoch: number;
}

/** The journal stores this as it is. */
export interface StoredParticipant {
  target: string;
  /** For a schema: the connection, whose pool still reaches its database when the schema is no longer listed. */
  connection?: string | undefined;
  gid: string;
}

export interface StoredTransaction extends TransactionKey {
  caller: string;
  label: string | null;
  outcome: Decision | null;
  participants: StoredParticipant[];
  /** With a commit: each target's transaction id, or null if it had nothing to prepare. */
  xids: (TransactionId | null)[] | null;
  /** The places of the targets where the outcome is not known to be carried out. */
  pending: number[];
  /** A PREPARE may still land, on any of the targets. */
  watched: boolean;
  /** By place: why the latest try failed. */
  errors: Record<number, string> | null;
  createdAt: number;
  ageMs: number;
  /** Only a read gives this: the transaction's job has not finished, and so may run again. */
  jobRuns?: boolean;
}

export interface Survey {
  /** The targets of all unfinished transactions that may be prepared, and the age of the oldest. */
  prepared: number;
  oldestMs: number;
  /** The unfinished transactions that are in this process's name. */
  own: string[];
  hasDue: boolean;
}

const COLUMNS = `id, epoch, caller, label::json, outcome, participants, xids, to_json(pending) AS pending, errors, watched,
  ${msOf('created_at')} AS "createdAt",
  ${msSince('created_at')} AS "ageMs"`;

const beginSql = (
  condition: string,
): string => `INSERT INTO transactions (id, epoch, caller, label, replica, participants, pending)
SELECT $1, $2, $3, $4, $5, $6, $7 ${condition}
ON CONFLICT (id, epoch) DO UPDATE SET label = excluded.label RETURNING id`;

const BEGIN = beginSql('');

/** A job's transaction begins only under the job's own epoch, and the lock holds a takeover back until it has. */
const BEGIN_OF_JOB = beginSql('WHERE EXISTS (SELECT FROM jobs WHERE id = $1 AND epoch = $2 FOR SHARE)');

const COMMIT = `UPDATE transactions SET outcome = coalesce(outcome, 'committed'),
  xids = CASE WHEN outcome IS NULL THEN $3::json ELSE xids END,
  pending = CASE WHEN outcome IS NULL THEN $4::int[] ELSE pending END
WHERE id = $1 AND epoch = $2 RETURNING outcome`;

/** The coordinator may have sent a PREPARE that is still on its way, so a transaction that it left undecided is watched. */
const TAKE_FROM_COORDINATOR = `outcome = coalesce(outcome, 'rolledBack'), watched = watched OR outcome IS NULL, replica = NULL`;

/** `$2` lists transactions in this process's name that it has given up. The others leave a claimed one alone for a while. */
const CLAIM = `UPDATE transactions SET ${TAKE_FROM_COORDINATOR}, retry_at = clock_timestamp() + $6::float8 * interval '1 ms'
WHERE (id, epoch) IN (
  SELECT id, epoch FROM transactions j
  WHERE retry_at <= CASE WHEN $5 THEN 'infinity' ELSE statement_timestamp() END AND (finished_at IS NULL OR NOT $5) AND CASE
    WHEN replica = $1 THEN id IN (SELECT json_array_elements_text($2::json))
    ELSE replica IS NULL OR ($3 AND NOT ${HAS_LIVE_OWNER}) END
  ORDER BY retry_at LIMIT $4 FOR UPDATE SKIP LOCKED
) RETURNING ${COLUMNS}`;

const CLAIM_OF_JOB = `UPDATE transactions SET ${TAKE_FROM_COORDINATOR} WHERE id = $1 AND epoch < $2 RETURNING ${COLUMNS}`;

/**
 * A target that could not be reached (`$4`) stays pending if it was, and one that is known to be prepared (`$7`) becomes so.
 * Tries come ever later: up to 5 s apart for what
 * is left, and for a day for what is watched. If this write is lost, the work is only done again, so it waits for no disk.
 */
const RECORD_TRY = `UPDATE transactions t SET outcome = coalesce(outcome, $3), replica = NULL, watched = watched OR $6, errors = $5,
  (pending, finished_at, retry_at) = (
    SELECT places, CASE WHEN places = '{}' THEN coalesce(t.finished_at, now) END, now + CASE
      WHEN places <> '{}' THEN least((now - created_at) / 10, '5 s') * (0.5 + random() / 2)
      WHEN (watched OR $6) AND quiet < '1 day' THEN greatest(quiet / 8, '0.5 s') END
    FROM clock_timestamp() now, coalesce(now - t.finished_at, '0') quiet, LATERAL (SELECT
      ARRAY (SELECT unnest(t.pending) INTERSECT SELECT unnest($4::int[]) UNION SELECT unnest($7::int[]) ORDER BY 1) AS places
    ) p
  )
WHERE id = $1 AND epoch = $2 RETURNING set_config('synchronous_commit', 'off', true)`;

/** What RECORD_TRY comes to for a commit that is carried out everywhere, without the cost of planning that. */
const RECORD_COMMITTED = `UPDATE transactions SET replica = NULL, errors = NULL, pending = '{}', retry_at = NULL,
  finished_at = coalesce(finished_at, clock_timestamp())
WHERE id = $1 AND epoch = $2 RETURNING set_config('synchronous_commit', 'off', true)`;

const SURVEY = `SELECT coalesce(sum(cardinality(pending)), 0) AS prepared,
  coalesce(extract(epoch FROM clock_timestamp() - min(created_at)) * 1000, 0)::float8 AS "oldestMs",
  coalesce(json_agg(id) FILTER (WHERE replica = $1), '[]') AS own,
  EXISTS (SELECT FROM transactions j WHERE retry_at <= statement_timestamp() AND NOT ${HAS_LIVE_OWNER}) AS "hasDue"
FROM transactions WHERE finished_at IS NULL`;

const JOB_RUNS = `EXISTS (SELECT FROM jobs WHERE id = t.id AND finished_at IS NULL) AS "jobRuns"`;

const UNFINISHED = `SELECT ${COLUMNS}, ${JOB_RUNS}, count(*) OVER () AS total FROM transactions t
WHERE finished_at IS NULL AND caller = coalesce($1, caller) ORDER BY created_at LIMIT $2`;

const BY_ID = `SELECT ${COLUMNS}, ${JOB_RUNS} FROM transactions t WHERE id = $1 ORDER BY epoch DESC`;

const FORGET = `UPDATE transactions SET pending = '{}', errors = NULL, finished_at = clock_timestamp(), retry_at = CASE WHEN watched THEN clock_timestamp() END
WHERE id = $1 AND finished_at IS NULL AND outcome IS NOT NULL RETURNING id`;

const intArray = (numbers: number[]): string => `{${numbers.join()}}`;

/** Every method rejects with a Refusal while the journal is down. */
export class TransactionLog {
  constructor(
    readonly database: JournalDatabase,
    readonly replica: Replica,
  ) {}

  /** Resolves to false for a job that has passed to another replica. */
  async begin(
    { id, epoch }: TransactionKey,
    { caller, label, isJob }: { caller: string; label: string | undefined; isJob: boolean },
    participants: StoredParticipant[],
  ): Promise<boolean> {
    const owner = [caller, JSON.stringify(label), this.replica.id];
    const params = [id, epoch, ...owner, JSON.stringify(participants), intArray([...participants.keys()])];
    return (await this.write(isJob ? BEGIN_OF_JOB : BEGIN, params)).length > 0;
  }

  /** Resolves to the decision that stands, or to undefined if the journal no longer has the transaction. It may be repeated. */
  async commit(
    { id, epoch }: TransactionKey,
    xids: (TransactionId | undefined)[],
  ): Promise<Decision | undefined> {
    const prepared = xids.flatMap((xid, place) => (xid === undefined ? [] : [place]));
    const params = [id, epoch, JSON.stringify(xids), intArray(prepared)];
    return (await this.write<{ outcome: Decision }>(COMMIT, params))[0]?.outcome;
  }

  async recordTry(
    { id, epoch }: TransactionKey,
    decision: Decision,
    left: Unfinished[],
    coordinator?: { watches: boolean },
  ): Promise<void> {
    if (decision === 'committed' && left.length === 0)
      return void (await this.write(RECORD_COMMITTED, [id, epoch]));
    const errors =
      left.length > 0
        ? JSON.stringify(Object.fromEntries(left.map(({ place, error }) => [place, error.message])))
        : null;
    const places = intArray(left.map(({ place }) => place));
    await this.write(RECORD_TRY, [
      id,
      epoch,
      decision,
      places,
      errors,
      coordinator?.watches ?? false,
      intArray(left.filter(({ wasSeen }) => coordinator ?? wasSeen).map(({ place }) => place)),
    ]);
  }

  /** Takes transactions that no live coordinator has, and decides to roll the undecided ones back. `all` takes those not yet due too. */
  claim(givenUp: string[], limit: number, all: boolean): Promise<StoredTransaction[]> {
    const { replica, database } = this;
    return this.write(CLAIM, [
      replica.id,
      JSON.stringify(givenUp),
      replica.isPastGrace,
      limit,
      all,
      database.settings.takeoverMs,
    ]);
  }

  /** The same for the earlier epochs of a job that has been taken over, whose coordinators have lost their say. */
  claimBefore({ id, epoch }: TransactionKey): Promise<StoredTransaction[]> {
    return this.write(CLAIM_OF_JOB, [id, epoch]);
  }

  async survey(): Promise<Survey> {
    return (await this.write<Survey>(SURVEY, [this.replica.id]))[0]!;
  }

  /** The oldest first. Without `caller`, everyone's. */
  unfinished(caller: string | undefined, limit: number): Promise<(StoredTransaction & { total: number })[]> {
    return this.read(UNFINISHED, [caller, limit]);
  }

  /** The latest epoch first. */
  find(id: string): Promise<StoredTransaction[]> {
    return this.read(BY_ID, [id]);
  }

  /** Resolves to whether anything was unfinished and decided. */
  async forget(id: string): Promise<boolean> {
    return (await this.write(FORGET, [id])).length > 0;
  }

  private readonly read: Query = (sql, params) =>
    this.replica.ready().then(() => this.database.read(sql, params));
  private readonly write: Query = (sql, params) =>
    this.replica.ready().then(() => this.database.write(sql, params));
}
