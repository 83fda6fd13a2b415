// Atomic transactions, as the dispatcher, a takeover and the routes use them.
import type { Logger } from 'pino';
import type { AtomicReport } from '../../api/query-answer.js';
import type { Transaction, TransactionList } from '../../api/transactions.js';
import { Refusal, type SqlError } from '../../errors.js';
import { auditAction } from '../audit.js';
import { mayActOn, requireAdmin, type Caller } from '../caller.js';
import { isId } from '../ids.js';
import { journalUnavailable, type JournalDatabase } from '../journal/database.js';
import type { Replica } from '../journal/replica.js';
import { roundMs, type Verdict } from '../outcome.js';
import type { AnswerOutput } from '../output/output.js';
import { refuseAtomicConflicts } from '../plan/target-plan.js';
import type { QueryRequest } from '../request.js';
import type { Fleet } from '../targets/fleet.js';
import { Coordinators } from './coordinators.js';
import { COMMIT_LOST } from './finish.js';
import { AtomicPhase, type CoordinatorParts } from './phase.js';
import { Recovery } from './recovery.js';
import { TransactionLog, type StoredTransaction, type TransactionKey } from './transaction-log.js';

const MAX_LISTED = 1000;

export interface TransactionsParts {
  journal: { database: JournalDatabase; replica: Replica } | undefined;
  fleet: Fleet;
  log: Logger;
  isClosing: () => boolean;
}

/** What became of a job's transactions before its takeover. */
export interface EarlierOutcome {
  report: AtomicReport;
  /** Set if it committed: each target's verdict. */
  verdictAt: ((place: number) => Verdict) | undefined;
}

export class Transactions {
  /** Set where there is a journal. */
  readonly recovery: Recovery | undefined;
  private readonly parts: CoordinatorParts | undefined;

  constructor({ journal, fleet, log, isClosing }: TransactionsParts) {
    if (!journal) return;
    const transactionLog = new TransactionLog(journal.database, journal.replica);
    this.parts = { transactionLog, coordinators: new Coordinators(), log, isClosing };
    this.recovery = new Recovery({ ...this.parts, fleet });
  }

  /** Throws a Refusal for a request with `atomic` that cannot run. */
  check(request: QueryRequest): void {
    refuseAtomicConflicts(request);
    if (!this.parts)
      throw new Refusal(
        'invalid_request',
        'atomic: it needs a journal for its decision; set journal.dsn to a Postgres database',
      );
    const { replica } = this.parts.transactionLog;
    if (replica.isUp === false) throw journalUnavailable(replica.failure);
  }

  newPhase(output: AnswerOutput, epoch: number): AtomicPhase {
    return new AtomicPhase(output, epoch, this.parts!);
  }

  /** Decides and finishes what a job's earlier replicas left, whose locks a new run would wait for. */
  async settleBefore(key: TransactionKey): Promise<EarlierOutcome> {
    const earlier = await this.parts!.transactionLog.claimBefore(key);
    const pending = new Set<string>();
    const lost = new Map<number, SqlError>();
    for (const stored of earlier.filter(({ pending }) => pending.length > 0)) {
      for (const { place, error } of await this.recovery!.resolve(stored)) {
        pending.add(stored.participants[place]!.target);
        if (error.code === COMMIT_LOST) lost.set(place, error);
      }
    }
    const xids = earlier.find(({ outcome }) => outcome === 'committed')?.xids;
    const verdictAt = (place: number): Verdict => {
      const error = lost.get(place);
      if (error) return { status: 'unknown', sent: true, safeToRetry: false, error };
      const alreadyApplied = xids![place] === null;
      return { status: 'ok', sent: true, rowsDropped: !alreadyApplied, alreadyApplied };
    };
    const report: AtomicReport = { outcome: xids ? 'committed' : 'rolledBack', pending: [...pending] };
    return { report, verdictAt: xids ? verdictAt : undefined };
  }

  /** `caller` oversees if it is an admin. Without a journal there are none. */
  async list(caller: Caller): Promise<TransactionList> {
    const rows =
      (await this.parts?.transactionLog.unfinished(caller.oversees ? undefined : caller.name, MAX_LISTED)) ??
      [];
    const transactions = rows.filter((row) => isVisible(row, caller)).map((row) => viewOf([row]));
    return { transactions, omitted: (rows[0]?.total ?? 0) - rows.length };
  }

  async get(caller: Caller, id: string): Promise<Transaction> {
    const epochs = (isId(id) ? await this.parts?.transactionLog.find(id) : undefined) ?? [];
    if (epochs[0] && isVisible(epochs[0], caller)) return viewOf(epochs);
    const causes = this.parts
      ? "it never began, was pruned after journal.keepMs, or is another token's"
      : 'there is no journal';
    throw new Refusal(
      'unknown_transaction',
      `there is no atomic transaction ${JSON.stringify(id)}: ${causes}`,
    );
  }

  /** Tries now what a replica tries by itself, which a command that runs in process does not. */
  async recover(caller: Caller): Promise<TransactionList> {
    requireAdmin(caller, 'recover transactions');
    await this.recovery?.recoverNow();
    return this.list(caller);
  }

  /** Stops trying a transaction that an admin has finished by hand, or whose target is gone for good. */
  async forget(caller: Caller, id: string): Promise<void> {
    requireAdmin(caller, 'forget a transaction');
    const { outcome, caller: owner } = await this.get(caller, id);
    if (outcome === 'undecided')
      throw new Refusal(
        'transaction_undecided',
        'the transaction is not decided yet: wait for it, or cancel its work',
      );
    if (await this.parts!.transactionLog.forget(id))
      auditAction(this.parts!.log, caller, 'forgotten', { id, kind: 'transaction', owner });
  }
}

function isVisible({ caller: owner, participants }: StoredTransaction, caller: Caller): boolean {
  return mayActOn(caller, owner, () => participants.map(({ target }) => target));
}

/** The latest epoch has the outcome, and any epoch may have left something prepared. */
function viewOf(epochs: StoredTransaction[]): Transaction {
  const { id, caller, label, outcome, createdAt, ageMs, jobRuns } = epochs[0]!;
  const prepared = epochs.flatMap(({ pending, participants, errors }, age) =>
    pending.map((place) => ({
      target: participants[place]!.target,
      gid: participants[place]!.gid,
      error:
        age === 0
          ? errors?.[place]
          : `an earlier attempt left it, and it is to be rolled back: ${errors?.[place] ?? 'not yet tried'}`,
    })),
  );
  return {
    id,
    caller,
    label: label ?? undefined,
    outcome: outcome === null || (outcome === 'rolledBack' && jobRuns) ? 'undecided' : outcome,
    createdAt: new Date(createdAt).toISOString(),
    ageMs: roundMs(ageMs),
    pending: [...new Set(prepared.map(({ target }) => target))],
    prepared,
  };
}
