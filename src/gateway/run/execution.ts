import type { NoticeSettings } from '../../config/types.js';
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { SqlError, SqlState, toSqlError } from '../../errors.js';
import type { NoticeTap } from '../../notices/pipeline.js';
import { Interrupt, type Claim } from '../../pool/claim.js';
import type { PooledBackend } from '../../pool/pooled-backend.js';
import type { PgType } from '../../values/types.js';
import { Stop } from '../outcome.js';
import type { TargetOutput } from '../output/output.js';
import type { QueryRequest } from '../request.js';
import { messageLevelOf, type Target } from '../target.js';
import { Cancellation } from './cancellation.js';
import { NoticeRouter } from './notice-router.js';
import { alwaysRollsBack, settingSteps, type Plan, type Round, type Work } from './plan.js';
import { ResultRelay, type SideLookup, type Types } from './result-relay.js';
import { describeParams, encodeRound, stepToDescribe } from './round-bytes.js';
import { runRound, type RoundListeners, type RoundReport } from './round-reader.js';
import type { Facts } from './verdict.js';
import { formatCorrections } from './wire-formats.js';

export interface Assignment {
  target: Target;
  request: QueryRequest;
  work: Work;
  output: TargetOutput;
  claim: Claim<Stop>;
  notices: NoticeSettings;
  openTap: () => NoticeTap;
  /** The backend is a session's, and keeps its state and its transaction afterwards. */
  pinned: boolean;
}

/** One target's SQL on one backend, from the first byte sent to the last read. */
export class Execution implements RoundListeners, SideLookup {
  readonly results: ResultRelay;
  readonly notices: NoticeRouter;
  /** Set once a cancel was sent. Resolves to whether it is known to have landed. */
  cancelLanded: Promise<boolean> | undefined;
  /** SQL that leaves a transaction of pgfan's own, while one may be open. */
  undo: string | undefined;

  private readonly backend: Backend;
  private readonly facts: Facts;
  private cancellation: Cancellation | undefined;
  private deadline: NodeJS.Timeout | undefined;
  private sideInterrupt: Interrupt | undefined;
  private waitsForOutput = false;
  private waitsForTypes = false;

  constructor(
    private readonly job: Assignment,
    private readonly pooled: PooledBackend,
  ) {
    this.backend = pooled.backend;
    this.results = new ResultRelay(job.output, job.request.maxRows ?? Infinity, job.target.types, this);
    this.notices = new NoticeRouter(job.notices, job.openTap, job.output);
    this.facts = {
      sent: false,
      finished: false,
      error: undefined,
      lost: false,
      mayHaveCommitted: false,
      leftTransactionOpen: false,
      stop: undefined,
      rowsDropped: false,
      alwaysRollsBack: alwaysRollsBack(job.request),
      writes: false,
    };
  }

  get sent(): boolean {
    return this.facts.sent;
  }

  /** Never rejects. */
  async run(): Promise<Facts> {
    const { facts, backend } = this;
    const { interrupt } = this.job.claim;
    interrupt.listen((stop) => this.cancel(stop));
    try {
      await this.sendRounds();
    } catch (error) {
      if (!(error instanceof Stop)) facts.error = toSqlError(error);
      facts.lost = backend.closedBy !== undefined;
    }
    interrupt.listen(undefined);
    clearTimeout(this.deadline);
    this.results.abandon();
    this.sideInterrupt?.trigger(new Error('the lookup is no longer needed'));
    this.cancelLanded = this.cancellation?.end();
    this.waitsForOutput = false;
    this.wait(false);

    facts.stop = interrupt.reason;
    facts.rowsDropped = this.results.dropping;
    facts.leftTransactionOpen = !this.job.pinned && backend.transaction !== 'I';
    return facts;
  }

  /** Stops or restarts the rows for a slow reader. */
  holdForOutput(waiting: boolean): void {
    this.waitsForOutput = waiting;
    this.updateFlow();
  }

  wait(waiting: boolean): void {
    this.waitsForTypes = waiting;
    this.updateFlow();
  }

  dropRows(error: SqlError): void {
    this.results.dropping = true;
    this.job.claim.interrupt.trigger(new Stop('error', error));
    this.updateFlow();
  }

  oversizedRow(bodyBytes: number): void {
    this.dropRows(
      new SqlError(SqlState.overLimit, `a row of ${bodyBytes} bytes is over limits.messageBytes`),
    );
  }

  async lookUp(oids: number[]): Promise<Types> {
    const { target, claim } = this.job;
    this.sideInterrupt ??= new Interrupt();
    return target.lookUpTypesAside(oids, { ...claim, interrupt: this.sideInterrupt });
  }

  fail(error: unknown): void {
    this.backend.destroy(toSqlError(error));
  }

  private async sendRounds(): Promise<void> {
    const { backend, facts } = this;
    const { target, request, work, claim } = this.job;
    this.correctSession();
    if (request.settings && !target.behindPooler) await this.applySettings();

    const plan = work.plan({
      standardStrings: backend.parameters.get('standard_conforming_strings') !== 'off',
      behindPooler: target.behindPooler,
      inTransaction: backend.transaction !== 'I',
    });
    facts.writes = plan.writes;
    // A parameter that cannot be sent is better found before earlier statements have committed.
    for (const round of plan.rounds) if (!stepToDescribe(round)) encodeRound(round);

    for (const round of plan.rounds) {
      claim.interrupt.throwIfTriggered();
      if (backend.closedBy) throw backend.closedBy;
      const bytes = stepToDescribe(round)
        ? encodeRound(round, await this.paramTypes(round))
        : encodeRound(round);
      claim.interrupt.throwIfTriggered();
      this.markSent();
      const enteredFailed = backend.transaction === 'E' && round === plan.rounds[0];
      if (!enteredFailed) this.undo = plan.undo;
      const report = await runRound(backend, round, bytes, this);
      this.record(plan, round, report);
      if (report.error) throw report.error;
      if (this.results.awaitedOids) await this.releaseHeldResults(this.results.awaitedOids);
    }
    this.undo = undefined;
    facts.finished = true;
  }

  /** Sent ahead without waiting, and as a query of its own: in the caller's, it would make one transaction of both. */
  private correctSession(): void {
    const { backend, pooled } = this;
    const { target, notices, pinned } = this.job;
    if (backend.transaction === 'E') return;
    const statements = pinned ? [] : formatCorrections(backend);
    const level = messageLevelOf(notices);
    if (!target.behindPooler && pooled.messageLevel !== level) {
      statements.push(`SET client_min_messages = ${level}`);
      // A rollback would undo it.
      pooled.messageLevel = backend.transaction === 'I' ? level : undefined;
    }
    if (statements.length > 0)
      command(backend, statements.join('; ')).catch(() => (pooled.messageLevel = undefined));
  }

  /** Awaited, because the SQL must not run without them. */
  private async applySettings(): Promise<void> {
    const round = { steps: settingSteps(this.job.request, this.backend.transaction !== 'I') };
    if (round.steps.length === 0 || this.backend.transaction === 'E') return;
    this.job.claim.interrupt.throwIfTriggered();
    this.pooled.messageLevel = undefined;
    const { error } = await runRound(this.backend, round, encodeRound(round), this);
    if (error) throw error;
  }

  private async paramTypes(round: Round): Promise<PgType[]> {
    this.markSent();
    const oids = await describeParams(this.backend, round.steps[0]!);
    const types = await this.job.target.types.resolve(this.backend, oids);
    return oids.map((oid) => types.get(oid)!);
  }

  private markSent(): void {
    if (this.facts.sent) return;
    this.facts.sent = true;
    const { request, claim } = this.job;
    if (request.targetTimeoutMs === undefined) return;
    this.deadline = setTimeout(() => {
      const message = `targetTimeoutMs (${request.targetTimeoutMs} ms) ran out`;
      claim.interrupt.trigger(new Stop('timeout', new SqlError(SqlState.queryCanceled, message)));
    }, request.targetTimeoutMs);
  }

  private record(plan: Plan, round: Round, report: RoundReport): void {
    if (report.changedSettings) this.pooled.messageLevel = undefined;
    if (report.renamedTypes) this.job.target.types.forget();
    const reachedCommitInside =
      !plan.enclosed && round.steps.some((step, index) => step.commitsInside && index <= report.completed);
    // A simple query commits before its last tag, so an error after that tag undoes nothing.
    const ranToItsEnd =
      !report.error ||
      (round.script !== undefined && report.completed >= round.steps.length && !endsInRollback(report));
    const autocommitted = ranToItsEnd && this.backend.transaction === 'I' && round.steps.length > 0;
    this.facts.mayHaveCommitted ||= report.committed || reachedCommitInside || autocommitted;
  }

  private async releaseHeldResults(oids: Iterable<number>): Promise<void> {
    // The SQL has run: a lookup that fails costs the types, not the result.
    const types = await this.job.target.types.resolve(this.backend, oids).catch((): Types => new Map());
    try {
      this.results.release(types);
    } catch (error) {
      this.fail(error);
      throw error;
    }
  }

  private cancel(stop: Stop): void {
    this.cancellation = new Cancellation(this.backend, stop.error);
    this.updateFlow();
  }

  private updateFlow(): void {
    const waiting = this.waitsForOutput || this.waitsForTypes;
    // The answer to a cancel comes after the rows already on their way, so those must be read, if only to be dropped.
    if (waiting && this.cancellation) this.results.dropping = true;
    if (waiting && !this.cancellation) this.backend.pause();
    else this.backend.resume();
  }
}

/** A lone COMMIT that was answered with ROLLBACK has completed, and kept nothing. */
function endsInRollback(report: RoundReport): boolean {
  return report.error?.code === SqlState.rolledBack && report.completed === 1;
}
