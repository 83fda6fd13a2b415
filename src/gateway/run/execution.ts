import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { SqlError, SqlState, toSqlError } from '../../errors.js';
import type { NoticeTap } from '../../notices/pipeline.js';
import { newClaim, type Claim } from '../../pool/claim.js';
import type { PooledBackend } from '../../pool/pooled-backend.js';
import type { PgType } from '../../values/types.js';
import type { NoticeChoice } from '../caller.js';
import { Stop } from '../outcome.js';
import type { TargetOutput } from '../output/output.js';
import { alwaysRollsBack, type QueryRequest } from '../request.js';
import { messageLevelOf, type Target } from '../targets/target.js';
import type { BackendSource } from './backend-source.js';
import { Cancellation } from './cancellation.js';
import { Flow } from './flow.js';
import { NoticeRouter } from './notice-router.js';
import { Once } from './once.js';
import type { Plan, Round, Work } from './plan.js';
import { ResultRelay, type SideLookup, type Types } from './result-relay.js';
import { describeParams, encodeRound, stepToDescribe } from './round-bytes.js';
import { runRound, type RoundListeners } from './round-reader.js';
import { refuseResetOfDropped, settingSteps } from './settings.js';
import { refuseMisreadStrings, restoreEncoding, withEncodingKept } from './text-settings.js';
import { mayHaveCommitted, noFacts, type Facts } from './verdict.js';
import { formatCorrections } from './wire-formats.js';

export interface Assignment {
  id: string;
  target: Target;
  request: QueryRequest;
  work: Work;
  output: TargetOutput;
  claim: Claim<Stop>;
  notices: NoticeChoice;
  openTap: () => NoticeTap;
  /** Where the backend comes from, if not from the target's pool. */
  source: BackendSource | undefined;
}

/** One target's SQL on one backend, from the first byte sent to the last read. */
export class Execution implements RoundListeners, SideLookup {
  readonly results: ResultRelay;
  readonly notices: NoticeRouter;
  readonly flow: Flow;
  readonly once: Once | undefined;
  /** Set once a cancel was sent. Resolves to whether it is known to have landed. */
  cancelLanded: Promise<boolean> | undefined;
  /** SQL that leaves a transaction of pgfan's own, while one may be open. */
  undo: string | undefined;
  /** The request's `settings` are in force, and outlast it unless they are put back. */
  appliedSettings = false;

  private readonly backend: Backend;
  private readonly facts: Facts;
  private cancellation: Cancellation | undefined;
  private sideClaim: Claim | undefined;

  constructor(
    private readonly job: Assignment,
    readonly pooled: PooledBackend,
  ) {
    const { request, output } = job;
    this.backend = pooled.backend;
    this.results = new ResultRelay(output, request.maxRows ?? Infinity, job.target.types, this);
    this.notices = new NoticeRouter(job.notices, job.openTap, output);
    this.flow = new Flow(this.backend, () => (this.results.dropping = true));
    this.facts = noFacts(alwaysRollsBack(request));
    if (request.once !== undefined) {
      this.once = new Once(this.backend, job.target.conninfo, request, job.id);
    }
  }

  get target(): Target {
    return this.job.target;
  }

  get sent(): boolean {
    return this.facts.sent;
  }

  /** Never rejects. */
  async run(): Promise<Facts> {
    const { facts, backend } = this;
    const { interrupt } = this.job.claim;
    interrupt.listen((stop) => {
      this.cancellation = new Cancellation(backend, stop.error);
      this.flow.beginCancel();
    });
    const deadline = this.startDeadline();
    try {
      await this.sendAll();
      this.undo = undefined;
      facts.finished = true;
    } catch (error) {
      if (!(error instanceof Stop)) facts.error = toSqlError(error);
      facts.lost = backend.closedBy !== undefined && !(error instanceof Stop);
    }
    interrupt.listen(undefined);
    clearTimeout(deadline);
    this.results.abandon();
    this.sideClaim?.interrupt.trigger(new Error('the lookup is no longer needed'));
    this.cancelLanded = this.cancellation?.end();
    this.flow.end();

    facts.stop = interrupt.reason;
    facts.rowsDropped = this.results.dropping;
    facts.leftTransactionOpen = !this.job.source && backend.transaction !== 'I';
    return facts;
  }

  dropRows(error: SqlError): void {
    this.results.dropping = true;
    this.job.claim.interrupt.trigger(new Stop('error', error));
  }

  oversizedRow(bodyBytes: number): void {
    this.dropRows(
      new SqlError(SqlState.overLimit, `a row of ${bodyBytes} bytes is over limits.messageBytes`),
    );
  }

  lookUp(oids: number[]): Promise<Types> {
    this.sideClaim ??= newClaim(this.job.claim.owner, this.job.request);
    return this.job.target.lookUpTypesAside(oids, this.sideClaim).catch((): Types => new Map());
  }

  fail(error: unknown): void {
    this.backend.destroy(toSqlError(error));
  }

  /** It also covers pgfan's own queries before the caller's, which can hang just as well. */
  private startDeadline(): NodeJS.Timeout | undefined {
    const { request, claim } = this.job;
    if (request.targetTimeoutMs === undefined) return undefined;
    return setTimeout(() => {
      const message = `targetTimeoutMs (${request.targetTimeoutMs} ms) ran out`;
      claim.interrupt.trigger(new Stop('timeout', new SqlError(SqlState.queryCanceled, message)));
    }, request.targetTimeoutMs);
  }

  private async sendAll(): Promise<void> {
    const { backend, facts, once } = this;
    const { target, request, source } = this.job;
    const guarded = source?.guarded ?? false;
    const localSettings = target.behindPooler || guarded;
    const locksKey = request.transaction === false && !facts.alwaysRollsBack;
    if (once && locksKey && target.behindPooler) {
      throw new SqlError(
        SqlState.notSupported,
        'once with transaction: false holds a lock that a transaction pooler cannot keep',
      );
    }

    this.correctSession();
    const { login } = this.pooled;
    // A source has begun its transaction, and set what that needs.
    const work = target.behindPooler && !source ? this.job.work.behindPooler(login) : this.job.work;
    const planNow = (): Plan =>
      work.plan({
        standardStrings: backend.parameters.get('standard_conforming_strings') !== 'off',
        inTransaction: backend.transaction !== 'I',
        localSettings,
        guarded,
      });
    if (once) await once.prepare(planNow().tableEffects!);
    // A failed transaction refuses settings, which must not keep a session from rolling it back.
    const onlyRecovers =
      backend.transaction === 'E' &&
      planNow().rounds.every(({ steps }) => steps.every((step) => step.control));
    if (request.settings && !localSettings && !onlyRecovers) await this.applySettings();
    const plan = planNow();
    facts.writes = plan.writes;
    if (login.droppedSettings.size > 0)
      for (const { steps } of plan.rounds) refuseResetOfDropped(steps, login.droppedSettings);
    // A parameter that cannot be sent is better found before earlier statements have committed.
    for (const round of plan.rounds) if (!stepToDescribe(round)) encodeRound(round);

    if (once && locksKey) {
      this.markSent();
      facts.alreadyApplied = !(await once.lock(this.job.claim.interrupt));
    }
    try {
      for (const round of plan.rounds) if (!facts.alreadyApplied) await this.sendRound(plan, round);
    } catch (error) {
      if (once && locksKey) await once.keepEarlierKeys();
      throw error;
    }
    if (once && locksKey && !facts.alreadyApplied && backend.transaction === 'I') await once.record();
    this.appliedSettings ||= guarded;
  }

  private async sendRound(plan: Plan, round: Round): Promise<void> {
    const { backend, facts, results } = this;
    if (round.closesOnce) await this.once!.record();
    const restoring = restoreEncoding(backend, round);
    if (restoring) await restoring;
    const standardStrings = backend.parameters.get('standard_conforming_strings');
    const bytes = stepToDescribe(round)
      ? encodeRound(round, await this.paramTypes(round))
      : encodeRound(round);
    this.markSent();
    // In a transaction that has already failed, not even pgfan's savepoint will be made.
    if (backend.transaction !== 'E') this.undo = plan.undo;
    const report = await runRound(backend, round, bytes, this);
    if (report.changedSettings || plan.maySetMessageLevel) this.pooled.messageLevel = undefined;
    if (report.renamedTypes) this.job.target.types.forget();
    facts.mayHaveCommitted ||= mayHaveCommitted(plan, round, report, backend.transaction);
    if (report.error) throw report.error;
    if (standardStrings !== backend.parameters.get('standard_conforming_strings'))
      refuseMisreadStrings(round);

    if (results.awaitedOids) await this.releaseHeldResults(results.awaitedOids);
    if (round.opensOnce) facts.alreadyApplied = !(await this.once!.claimOrRollBack());
  }

  /** Sent ahead without waiting, and as a query of its own: in the caller's, it would make one transaction of both. */
  private correctSession(): void {
    const { backend, pooled } = this;
    const { target, notices, source } = this.job;
    if (backend.transaction === 'E') return;
    const statements = source ? [] : formatCorrections(backend);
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
    const scope = this.backend.transaction === 'I' ? 'session' : 'openTransaction';
    const round = withEncodingKept({ steps: settingSteps(this.job.request, scope) });
    if (round.steps.length === 0) return;
    await restoreEncoding(this.backend, round);
    this.job.claim.interrupt.throwIfTriggered();
    this.pooled.messageLevel = undefined;
    const { error } = await runRound(this.backend, round, encodeRound(round), this);
    if (error) throw error;
    this.appliedSettings = true;
  }

  private async paramTypes(round: Round): Promise<PgType[]> {
    this.markSent();
    const oids = await describeParams(this.backend, round.steps[0]!);
    const types = await this.job.target.types.resolve(this.backend, oids);
    return oids.map((oid) => types.get(oid)!);
  }

  /** Comes just before each write of the caller's SQL, and throws if that must not happen. */
  private markSent(): void {
    this.job.claim.interrupt.throwIfTriggered();
    if (this.backend.closedBy) throw this.backend.closedBy;
    this.facts.sent = true;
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
}
