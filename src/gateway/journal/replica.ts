// This process's place in the journal: its heartbeat, whether the journal answers, and the notifications of the others.
import type { Logger } from 'pino';
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { messageOf, SetupError } from '../../errors.js';
import { waitFor, Wakeup } from '../wait-set.js';
import { journalUnavailable, within, type JournalDatabase } from './database.js';
import { keyOf } from './schema.js';
import { runStatement } from './statement.js';

const BEATS_PER_TAKEOVER = 5;
const MAX_BEAT_MS = 1000;
const RECONNECT_MS = 200;
const HEARTBEAT_TIMEOUT_MS = 3000;

/** After an outage every replica looks dead, so each leaves the others this long to come back. */
const MAX_GRACE_MS = 1500;

/** Whether the replica named in a row of `jobs j` is alive. */
export const HAS_LIVE_OWNER =
  'EXISTS (SELECT FROM replicas r WHERE r.id = j.replica AND r.expires_at > statement_timestamp())';

const HEARTBEAT = `WITH beat AS (
  INSERT INTO replicas VALUES ($1, $2, clock_timestamp() + $3::float8 * interval '1 ms')
  ON CONFLICT (id) DO UPDATE SET takes_jobs = excluded.takes_jobs, expires_at = excluded.expires_at
)
SELECT (SELECT count(*) FROM replicas WHERE takes_jobs AND id <> $1 AND expires_at > statement_timestamp()) AS others,
  (SELECT coalesce(json_agg(json_build_object('id', id, 'epoch', epoch, 'cancel', cancel)), '[]')
    FROM jobs WHERE finished_at IS NULL AND replica = $1) AS owned,
  EXISTS (SELECT FROM jobs j WHERE finished_at IS NULL AND NOT ${HAS_LIVE_OWNER}) AS "hasOrphans"`;

export interface Heartbeat {
  /** When it was sent, by `performance.now`. */
  sentAt: number;
  /** The unfinished jobs that the journal counts as this process's. */
  owned: { id: string; epoch: number; cancel: string | null }[];
  /** Some job's replica is gone. */
  hasOrphans: boolean;
}

/** The topic of a replica that has come, has left or has given a job up, on which the others look at once. */
export const REPLICAS_CHANGED = 'replicas';

export class Replica {
  /** Undefined while it is being found out: at the start, and just after the heartbeat's backend was lost. */
  isUp: boolean | undefined;
  /** Why the journal is down, while it is. */
  failure: unknown;
  /** The other replicas that are alive, or were when the journal last could tell. */
  others = 0;
  outages = 0;
  /** The channel on which a NOTIFY wakes the listeners of the topic that is its payload. */
  readonly channel: string;
  /** Fires after every attempt at a heartbeat. */
  readonly beaten = new Wakeup();
  /** The latest heartbeat that was answered. */
  latest: Heartbeat | undefined;

  private readonly topics = new Map<string, Wakeup>();
  private readonly nudged = new Wakeup();
  private isNudged = false;
  private hasNews = false;
  private backend: Backend | undefined;

  private graceEndsAt = 0;
  private beating: Promise<void> | undefined;
  private isClosed = false;

  /** `takesJobs` is false for a command that runs in process, which has a heartbeat only to keep its own jobs. */
  constructor(
    readonly id: string,
    public takesJobs: boolean,
    private readonly database: JournalDatabase,
    private readonly log: Logger,
  ) {
    this.channel = `pgfan_${keyOf(database.settings.schema, 'channel')}`;
    this.listen(REPLICAS_CHANGED, () => this.beatNow());
  }

  /** Whether a replica that seems dead may be taken for dead. */
  get isPastGrace(): boolean {
    return performance.now() >= this.graceEndsAt;
  }

  /** Makes the first heartbeat. Rejects only for a journal that can never be used, and goes on trying any other. */
  async start(): Promise<void> {
    await this.ready().catch(() => undefined);
    if (this.failure instanceof SetupError) throw this.failure;
  }

  /** Rejects with a Refusal while the journal is down. */
  async ready(): Promise<void> {
    this.beating ??= this.beatUntilClosed();
    if (this.isUp === undefined) await this.nextBeat();
    if (!this.isUp) throw journalUnavailable(this.failure);
  }

  /** Calls `listener` on a notification of `topic`, and whenever one may have been missed. Returns what stops that. */
  listen(topic: string, listener: () => void): () => void {
    const wakeup = this.topics.get(topic) ?? new Wakeup();
    this.topics.set(topic, wakeup);
    const stop = wakeup.listen(listener);
    return () => {
      stop();
      if (wakeup.waiters === 0 && this.topics.get(topic) === wakeup) this.topics.delete(topic);
    };
  }

  beatNow(): void {
    this.isNudged = true;
    this.nudged.fire();
  }

  /** Tells the others, after the next heartbeat, that they share the servers' budgets with one replica less. */
  stopTakingJobs(): void {
    this.hasNews ||= this.takesJobs;
    this.takesJobs = false;
    this.beatNow();
  }

  /** Leaves the journal, so that any job still in this replica's name is taken over at once. */
  async close(): Promise<void> {
    this.isClosed = true;
    this.beatNow();
    if (!this.isUp) this.database.markDown(new Error('pgfan is shutting down'));
    await this.beating;
    const { backend } = this;
    if (this.isUp && backend) {
      const leave = 'WITH gone AS (DELETE FROM replicas WHERE id = $1) SELECT pg_notify($2, $3)';
      const leaving = runStatement(backend, leave, [this.id, this.channel, REPLICAS_CHANGED]);
      await within(backend, HEARTBEAT_TIMEOUT_MS, leaving).catch(() => undefined);
    }
    this.failure = new Error('pgfan is shutting down');
    this.isUp = false;
    this.beaten.fire();
    this.wakeAll();
    await this.database.close();
  }

  private nextBeat(): Promise<void> {
    return new Promise((resolve) => {
      const stop = this.beaten.listen(() => {
        if (this.isUp === undefined) return;
        stop();
        resolve();
      });
    });
  }

  private async beatUntilClosed(): Promise<void> {
    const everyMs = Math.min(this.database.settings.takeoverMs / BEATS_PER_TAKEOVER, MAX_BEAT_MS);
    while (!this.isClosed) {
      this.isNudged = false;
      await this.beat().catch((error: unknown) => this.fail(error));
      this.beaten.fire();
      const waitMs = this.isUp ? everyMs : Math.min(everyMs, RECONNECT_MS);
      if (!this.isNudged) await waitFor((wake) => this.nudged.listen(wake), { waitMs });
    }
  }

  private async beat(): Promise<void> {
    const { takeoverMs } = this.database.settings;
    const isNew = !this.backend || this.backend.closedBy !== undefined;
    const backend = isNew ? await this.connect() : this.backend!;
    const sentAt = performance.now();
    const announces = this.hasNews || (isNew && this.takesJobs);
    this.hasNews = false;
    const beating = runStatement<Heartbeat & { others: number }>(backend, HEARTBEAT, [
      this.id,
      this.takesJobs,
      takeoverMs,
    ]);
    const { others, ...answer } = (await within(backend, HEARTBEAT_TIMEOUT_MS, beating))[0]!;
    // Whatever let this replica's own heartbeat run out may have held up the others' too.
    if (this.latest && performance.now() - this.latest.sentAt > takeoverMs) this.startGrace();
    const mayLookDead = isNew || !this.isPastGrace;
    this.others = mayLookDead ? Math.max(this.others, others) : others;
    this.latest = { ...answer, sentAt };
    if (announces) command(backend, `NOTIFY ${this.channel}, '${REPLICAS_CHANGED}'`).catch(() => undefined);
    if (!isNew) return;

    if (this.isUp === false) this.log.info('the journal is back');
    if (this.isUp === false || this.backend) this.startGrace();
    this.backend = backend;
    this.isUp = true;
    this.failure = undefined;
    this.database.markUp();
    this.wakeAll();
  }

  private startGrace(): void {
    this.graceEndsAt = performance.now() + Math.min(this.database.settings.takeoverMs, MAX_GRACE_MS);
  }

  private async connect(): Promise<Backend> {
    const backend = await this.database.logIn();
    backend.onNotification = ({ payload }) => this.topics.get(payload)?.fire();
    backend.onClosed = () => {
      if (!this.isUp || this.isClosed) return;
      this.isUp = undefined;
      this.beatNow();
    };
    await within(backend, HEARTBEAT_TIMEOUT_MS, command(backend, `LISTEN ${this.channel}`));
    return backend;
  }

  private fail(error: unknown): void {
    const wasKnown = this.isUp === false;
    if (!wasKnown) this.outages++;
    if (
      !this.isClosed &&
      (!wasKnown || (error instanceof SetupError && !(this.failure instanceof SetupError)))
    )
      this.log.error({ cause: messageOf(error) }, 'the journal is down, so no job starts until it is back');
    this.isUp = false;
    this.failure = error;
    this.database.markDown(error);
  }

  private wakeAll(): void {
    for (const wakeup of [...this.topics.values()]) wakeup.fire();
  }
}
