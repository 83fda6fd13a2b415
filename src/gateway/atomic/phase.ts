// Coordinates an atomic fan-out: every target prepares, the journal records the decision, and then the targets carry it out.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { AtomicReport } from '../../api/query-answer.js';
import { messageOf, SqlError, SqlState } from '../../errors.js';
import type { FanOut, Phase } from '../fan-out.js';
import { Stop, type Verdict } from '../outcome.js';
import type { AnswerOutput } from '../output/output.js';
import { explainFailure, type Participant } from '../run/participant.js';
import { forEachInSlices } from '../targets/slices.js';
import type { Coordinators } from './coordinators.js';
import {
  COMMIT_LOST,
  finishAll,
  type Decision,
  type PreparedTransaction,
  type Unfinished,
} from './finish.js';
import type { TransactionKey, TransactionLog } from './transaction-log.js';

/** How long a query goes on asking the journal for a decision whose answer was lost. */
const DOUBT_MS = 5000;
const RETRY_MS = 100;

export interface CoordinatorParts {
  transactionLog: TransactionLog;
  /** Recovery leaves their transactions alone. */
  coordinators: Coordinators;
  log: Logger;
  isClosing(): boolean;
}

interface Member extends Participant {
  gid: string;
  /** Set once the target has voted to commit. */
  success?: { verdict: Verdict & { status: 'ok' }; resolve(verdict: Verdict): void };
}

/** The error of a target that did not fail itself. */
export function rolledBack(cause: string): SqlError {
  return new SqlError(SqlState.rolledBack, `rolled back, because ${cause}`);
}

/** The phase that takes the place of `RUN_ALL_TARGETS` in a request with `atomic`. */
export class AtomicPhase implements Phase {
  audit: { atomic: { outcome: AtomicReport['outcome']; pending: number } } | undefined;
  private readonly members: Member[] = [];
  private onRecorded!: () => void;
  private onAllVoted!: () => void;
  private readonly recorded = new Promise<void>((resolve) => (this.onRecorded = resolve));
  private readonly allVoted = new Promise<void>((resolve) => (this.onAllVoted = resolve));
  private fanOut!: FanOut;
  private votes = 0;
  /** Set once the transaction can only be rolled back. */
  private failure: SqlError | undefined;

  constructor(
    private readonly output: AnswerOutput,
    private readonly epoch: number,
    private readonly parts: CoordinatorParts,
  ) {}

  /** Call it once for each target, in order. */
  addParticipant(): Participant {
    const place = this.members.length;
    const vote = (verdict: Verdict): Promise<Verdict> | undefined => this.vote(place, verdict);
    this.members.push({ gid: '', recorded: this.recorded, mayBePrepared: false, prepared: undefined, vote });
    return this.members[place]!;
  }

  async run(fanOut: FanOut): Promise<boolean> {
    const { coordinators } = this.parts;
    const { id, runs } = (this.fanOut = fanOut);
    const key = { id, epoch: this.epoch };
    // The other targets would hold their locks for as long as the pause lasts.
    while (!fanOut.stopped && runs.some(({ target }) => target.paused && !target.isClosed))
      await sleep(RETRY_MS);
    const coordinator = { id, startedAt: performance.now(), countPrepared: () => this.prepared().length };
    coordinators.add(coordinator);
    const beginning = this.begin(key);
    const finished = fanOut.runTargets(runs);
    let outcome: AtomicReport['outcome'] = 'inDoubt';
    let left: Unfinished[] = [];
    try {
      await this.allVoted;
      if (fanOut.stopped) this.fail(fanOut.stopped.error.message);
      if (!this.failure) await beginning;
      outcome = this.failure ? 'rolledBack' : await this.decide(key);
      if (outcome !== 'inDoubt') left = await this.carryOut(key, outcome, beginning);
    } catch (error) {
      fanOut.internalError(error);
    }

    const places =
      outcome === 'inDoubt' ? this.prepared().map(({ place }) => place) : left.map(({ place }) => place);
    const pending = places.map((place) => runs[place]!.target.name);
    coordinators.remove(coordinator, pending.length);
    this.audit = { atomic: { outcome, pending: pending.length } };
    if (pending.length > 0) {
      const fields = { queryId: id, outcome, pending: pending.slice(0, 100), cause: left[0]?.error.message };
      this.parts.log.warn(
        fields,
        'an atomic transaction is still prepared, and holds its locks until pgfan can finish it',
      );
    }
    this.output.atomic?.({ outcome, pending });
    const lost = new Map(
      left.filter(({ error }) => error.code === COMMIT_LOST).map(({ place, error }) => [place, error]),
    );
    await forEachInSlices(this.members.entries(), ([place, { success }]) =>
      success?.resolve(this.verdictAfter(outcome, success.verdict, lost.get(place))),
    );
    return finished;
  }

  /** The targets' SQL runs meanwhile, but none prepares before the journal has its gid. Resolves to whether it has. */
  private async begin(key: TransactionKey): Promise<boolean> {
    const { transactionLog } = this.parts;
    const { runs, caller, request, background } = this.fanOut;
    try {
      await transactionLog.replica.ready();
      const prefix = `pgfan:${transactionLog.database.journalId}:${key.id}:${key.epoch}`;
      const participants = runs.map(({ target }, place) => ({
        target: target.name,
        connection: target.schema === undefined ? undefined : target.poolOwner.name,
        gid: (this.members[place]!.gid = `${prefix}:${place + 1}/${runs.length}`),
      }));
      const owner = { caller: caller.name, label: request.label, isJob: background };
      if (await this.insisting(() => transactionLog.begin(key, owner, participants))) return true;
      this.fail('the job has passed to another replica');
    } catch (error) {
      this.fail(messageOf(error));
    } finally {
      this.onRecorded();
    }
    return false;
  }

  private vote(place: number, verdict: Verdict): Promise<Verdict> | undefined {
    if (++this.votes === this.members.length) this.onAllVoted();
    if (verdict.status === 'ok')
      return new Promise((resolve) => (this.members[place]!.success = { verdict, resolve }));
    verdict.error = explainFailure(verdict.error);
    const { name } = this.fanOut.runs[place]!.target;
    this.fail(
      verdict.status === 'error' ? `${name} failed` : `${name} did not finish: ${verdict.error.message}`,
    );
    return undefined;
  }

  private fail(cause: string): void {
    if (this.failure) return;
    const stop = new Stop('error', (this.failure = rolledBack(cause)));
    for (const run of this.fanOut.runs) run.stop(stop);
  }

  private async decide(key: TransactionKey): Promise<AtomicReport['outcome']> {
    const { transactionLog } = this.parts;
    const xids = this.members.map(({ prepared }) => prepared);
    let tries = 0;
    try {
      const decision = await this.insisting(
        async () => {
          await transactionLog.replica.ready();
          if (tries === 0 && this.fanOut.stopped) throw this.fanOut.stopped.error;
          tries++;
          return transactionLog.commit(key, xids);
        },
        () => tries > 0,
      );
      if (decision === 'committed') return decision;
      // An earlier try may have committed a transaction that has since been finished and pruned.
      if (decision === undefined && tries > 1) return 'inDoubt';
      this.fail('its replica had been silent for journal.takeoverMs, and another decided so');
    } catch (error) {
      if (tries > 0) return 'inDoubt';
      this.fail(messageOf(error));
    }
    return 'rolledBack';
  }

  /** A job waits for the journal for as long as it runs here. A query waits only while it `isInDoubt`, and not for long. */
  private async insisting<Result>(
    call: () => Promise<Result>,
    isInDoubt = (): boolean => false,
  ): Promise<Result> {
    const { fanOut, parts } = this;
    for (let giveUpAt: number | undefined; ; await sleep(RETRY_MS)) {
      try {
        return await call();
      } catch (error) {
        giveUpAt ??= performance.now() + DOUBT_MS;
        const isLiveJob = fanOut.background && !fanOut.isAbandoned && !parts.isClosing();
        const goesOn = isInDoubt()
          ? isLiveJob || performance.now() < giveUpAt
          : isLiveJob && !fanOut.stopped && !this.failure;
        if (!goesOn) throw error;
      }
    }
  }

  /** Only the coordinator can decide to commit, so it may roll back before the journal knows. */
  private async carryOut(
    key: TransactionKey,
    decision: Decision,
    beginning: Promise<boolean>,
  ): Promise<Unfinished[]> {
    const left = await finishAll(this.prepared(), decision, false);
    const watches = this.members.some(({ mayBePrepared, prepared }) => mayBePrepared && !prepared);
    // Without this record, recovery finds the transaction and does the same again.
    if (await beginning)
      await this.parts.transactionLog.recordTry(key, decision, left, { watches }).catch(() => undefined);
    return left;
  }

  private prepared(): PreparedTransaction[] {
    return this.members.flatMap(({ mayBePrepared, gid, prepared: id }, place) =>
      mayBePrepared ? [{ place, gid, id, target: this.fanOut.runs[place]!.target }] : [],
    );
  }

  private verdictAfter(
    outcome: AtomicReport['outcome'],
    verdict: Verdict,
    lost: SqlError | undefined,
  ): Verdict {
    const { sent } = verdict;
    if (outcome === 'rolledBack') return { status: 'error', sent, safeToRetry: true, error: this.failure! };
    if (outcome === 'committed' && !lost) return verdict;
    const error =
      lost ??
      new SqlError(
        SqlState.outcomeUnknown,
        'the journal was lost while it recorded the decision, so every target will commit or none',
        {
          hint: `When the journal is back, GET /v1/transactions/${this.fanOut.id} gives the outcome.`,
        },
      );
    return { status: 'unknown', sent, safeToRetry: false, error };
  }
}
