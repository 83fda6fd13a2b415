// Finishes the atomic transactions that their coordinators have left, and keeps watch on how many are prepared.
import type { Logger } from 'pino';
import { messageOf, SqlError, SqlState } from '../../errors.js';
import { ANYONE } from '../caller.js';
import type { Fleet } from '../targets/fleet.js';
import { NO_BACKLOG, type Backlog, type Coordinators } from './coordinators.js';
import { finishAll, type PreparedTransaction, type Unfinished } from './finish.js';
import type { StoredTransaction, TransactionLog } from './transaction-log.js';

/** Transactions that are being finished at once. */
const MAX_RESOLVING = 64;

/** The most that one call of `recoverNow` takes. */
const MAX_RECOVERED_NOW = 10_000;

const SURVEYS_PER_TAKEOVER = 10;
const MAX_SURVEY_MS = 500;

/** The log warns this often of a transaction that has been unfinished this long. */
const WARNING_MS = 60_000;

export interface RecoveryParts {
  transactionLog: TransactionLog;
  coordinators: Coordinators;
  fleet: Fleet;
  log: Logger;
}

export class Recovery {
  /** As of the latest survey of the journal. */
  private surveyed: Backlog = NO_BACKLOG;
  private readonly resolving = new Set<string>();
  private isSurveying = false;
  private surveyDueAt = 0;
  private warningDueAt = 0;

  constructor(private readonly parts: RecoveryParts) {
    parts.transactionLog.replica.beaten.listen(() => void this.surveyIfDue());
  }

  /** The targets that may be prepared. This process's own count even while the journal is down. */
  get prepared(): number {
    return Math.max(this.surveyed.prepared, this.parts.coordinators.backlog.prepared);
  }

  get oldestMs(): number {
    return Math.max(
      0,
      performance.now() - Math.min(this.surveyed.oldestAt, this.parts.coordinators.backlog.oldestAt),
    );
  }

  /** Tries every unfinished transaction that has no live coordinator, due or not. */
  async recoverNow(): Promise<void> {
    const { transactionLog, coordinators } = this.parts;
    const givenUp = (await transactionLog.survey()).own.filter((id) => !coordinators.has(id));
    const claimed = await transactionLog.claim(givenUp, MAX_RECOVERED_NOW, true);
    while (claimed.length > 0)
      await Promise.all(claimed.splice(0, MAX_RESOLVING).map((each) => this.resolve(each)));
  }

  /** Tries to carry out a decided transaction, and resolves to the targets that are left. Never rejects. */
  async resolve(stored: StoredTransaction): Promise<Unfinished[]> {
    const { transactionLog, fleet, log } = this.parts;
    const { id, participants, xids, pending } = stored;
    const decision = stored.outcome!;
    const index = fleet.visibleTo(ANYONE);
    const reachable: PreparedTransaction[] = [];
    const missing: Unfinished[] = [];
    for (const place of stored.watched ? participants.keys() : pending) {
      const { target: name, connection, gid } = participants[place]!;
      const target =
        index.find(name) ?? (connection === undefined ? undefined : fleet.connectionNamed(connection)?.own);
      if (target && (connection !== undefined || !target.unavailable))
        reachable.push({ place, target, gid, id: xids?.[place] ?? undefined });
      else
        missing.push({
          place,
          error: new SqlError(SqlState.notStarted, 'the replica that tried it has no such target'),
        });
    }
    const wasPending = new Set(pending);
    const failed = [...missing, ...(await finishAll(reachable, decision, true))];
    const left = failed.filter(({ place, wasSeen }) => wasSeen === true || wasPending.has(place));
    await transactionLog.recordTry(stored, decision, left).catch(() => undefined);
    if (pending.length > 0 && left.length === 0)
      log.info({ queryId: id, outcome: decision }, 'atomic transaction recovered');
    return left;
  }

  private async surveyIfDue(): Promise<void> {
    const { transactionLog, coordinators, fleet, log } = this.parts;
    const { replica, database } = transactionLog;
    this.warnIfOld();
    if (this.isSurveying || !replica.isUp || !replica.takesJobs || performance.now() < this.surveyDueAt)
      return;
    this.isSurveying = true;
    try {
      const { prepared, oldestMs, own, hasDue } = await transactionLog.survey();
      this.surveyed = oldestMs > 0 ? { prepared, oldestAt: performance.now() - oldestMs } : NO_BACKLOG;
      coordinators.forgetLeft();
      const givenUp = own.filter((id) => !coordinators.has(id));
      const room = MAX_RESOLVING - this.resolving.size;
      if ((hasDue || givenUp.length > 0) && room > 0 && fleet.ready)
        for (const stored of await transactionLog.claim(givenUp, room, false)) void this.resolveOnce(stored);
    } catch (error) {
      if (replica.isUp && replica.takesJobs)
        log.warn({ cause: messageOf(error) }, 'atomic transactions could not be recovered');
    }
    this.surveyDueAt =
      performance.now() + Math.min(database.settings.takeoverMs / SURVEYS_PER_TAKEOVER, MAX_SURVEY_MS);
    this.isSurveying = false;
  }

  private async resolveOnce(stored: StoredTransaction): Promise<void> {
    const key = `${stored.id} ${stored.epoch}`;
    if (this.resolving.has(key)) return;
    this.resolving.add(key);
    const left = await this.resolve(stored);
    this.resolving.delete(key);
    if (left.length === 0 || stored.errors || stored.pending.length === 0) return;
    const pending = left.slice(0, 100).map(({ place }) => stored.participants[place]!.target);
    const fields = { queryId: stored.id, outcome: stored.outcome, pending, cause: left[0]!.error.message };
    this.parts.log.warn(
      fields,
      'an atomic transaction is still prepared, and holds its locks until pgfan can finish it',
    );
  }

  private warnIfOld(): void {
    const { prepared, oldestMs } = this;
    if (oldestMs < WARNING_MS || performance.now() < this.warningDueAt) return;
    this.warningDueAt = performance.now() + WARNING_MS;
    this.parts.log.warn(
      { prepared, oldestMs: Math.round(oldestMs) },
      'prepared transactions hold their locks and stop VACUUM; see pgfan transactions',
    );
  }
}
