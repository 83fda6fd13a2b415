import type { Backend } from '../../connection/backend.js';
import { command, commitCommand } from '../../connection/command.js';
import { describeParse } from '../../connection/describe.js';
import { SqlError, SqlState, toSqlError } from '../../errors.js';
import type { NoticeLogger } from '../../notices/logger.js';
import { interruptible, newAcquireContext, type AcquireContext } from '../../pool/acquire-context.js';
import type { Lease } from '../../pool/pool.js';
import type { PgType } from '../../values/types.js';
import { Once } from '../once/once.js';
import { Stop, type OutcomeDetails } from '../outcome.js';
import type { TargetOutput } from '../output/output.js';
import { LIMIT_LOCK_WAITS } from '../plan/atomic-steps.js';
import {
  failStatement,
  type EncodedPlan,
  type EncodedRound,
  type UnboundStatement,
} from '../plan/encoded-plan.js';
import { PlanStore, type Pending } from '../plan/plan-store.js';
import { settingOf, withSettingsUnder } from '../plan/settings.js';
import type { TargetPlan } from '../plan/target-plan.js';
import {
  formatCorrections,
  refuseMisreadStrings,
  restoreEncoding,
  scanOptionsOf,
} from '../plan/text-settings.js';
import { alwaysRollsBack } from '../request.js';
import { enterSchema, REFUSE_HIDDEN_RESET, type SchemaAction } from '../targets/search-path.js';
import { messageLevelOf } from '../targets/target.js';
import { identifyBackend, identifyTransaction, learnSystem, type AttemptIdentity } from './attempt.js';
import { isPlain, plannerOn, stateOf, type BackendSource } from './backend-source.js';
import type { Leftovers } from './leftovers.js';
import { checkServer, lacksLockTimeout, prepareTransaction } from './participant.js';
import {
  expireStatements,
  mayBeStale,
  namedRoundOf,
  outdatesStatements,
  preparedStatementsOf,
  type NamedRound,
} from './prepared-statements.js';
import type { ProcedureContext } from './procedure.js';
import { FlowControl, ResultRouter, type ResultSource, type TypesByOid } from './result-router.js';
import { NoticeRouter, runRound, type RoundListeners, type RoundReport } from './round-reader.js';
import { roundInSchema } from './schema-round.js';
import { mayHaveCommitted, noFacts, type Facts } from './verdict.js';

/** The errors of a statement that cannot run in a transaction, and of one that tries to end it. */
const NEEDS_NO_TRANSACTION = new Set<string>([
  SqlState.transactionLeftOpen,
  SqlState.transactionControlRefused,
]);

/** The run that an execution belongs to. */
export interface ExecutionOwner {
  readonly queryId: string;
  readonly plan: TargetPlan;
  readonly source: BackendSource;
  readonly output: TargetOutput;
  readonly context: AcquireContext<Stop>;
  details: OutcomeDetails | undefined;
  openNoticeLogger(): NoticeLogger;
}

/** One target's SQL on one backend, from the first byte sent to the last read. */
export class Execution implements RoundListeners, ResultSource {
  readonly results: ResultRouter;
  readonly notices: NoticeRouter;
  readonly flow: FlowControl;
  readonly leftovers: Leftovers = {};

  private readonly backend: Backend;
  private readonly once: Once | undefined;
  private readonly facts: Facts;
  private cancellation: Cancellation | undefined;
  private lookupContext: AcquireContext | undefined;

  constructor(
    private readonly owner: ExecutionOwner,
    private readonly lease: Lease,
  ) {
    const { plan, output, queryId } = owner;
    const { request, target } = plan;
    this.backend = lease.pooled.backend;
    this.results = new ResultRouter(output, request.maxRows ?? Infinity, target.types, this);
    this.notices = new NoticeRouter(plan.notices, () => owner.openNoticeLogger(), output);
    this.flow = new FlowControl(this.backend, () => this.results.dropRows());
    this.facts = noFacts(alwaysRollsBack(request), plan.participant !== undefined);
    if (request.once !== undefined && !plan.procedure)
      this.once = new Once(this.backend, target, request, queryId);
  }

  get sent(): boolean {
    return this.facts.sent;
  }

  /** Sends the plan and reads the answers. Never rejects. */
  async run(): Promise<Facts> {
    const { facts, backend } = this;
    const { interrupt } = this.owner.context;
    const stopListening = interrupt.listen((stop) => {
      this.cancellation = new Cancellation(backend, stop.error);
      this.flow.beginCancel();
    });
    const deadline = this.startDeadline();
    const { schema, behindPooler } = this.owner.plan.target;
    const reported = schema !== undefined && behindPooler ? backend.parametersSignature : undefined;
    try {
      const { procedure, tracker, participant } = this.owner.plan;
      if (participant) await checkServer(backend);
      if (procedure && tracker) await this.recordBackend();
      await (procedure ? procedure(this.procedureContext()) : this.sendPlan());
      this.leftovers.undo = undefined;
      facts.finished = true;
    } catch (error) {
      if (!(error instanceof Stop)) facts.error = toSqlError(error);
      facts.lost = backend.closedBy !== undefined && !(error instanceof Stop);
    }
    if (backend.discardAhead === 'failed') facts.sent = facts.mayHaveCommitted = false;
    stopListening();
    if (deadline) clearTimeout(deadline);
    this.results.abandon();
    this.lookupContext?.interrupt.trigger(new Error('the lookup is no longer needed'));
    this.leftovers.cancelLanded = this.cancellation?.end();
    if (this.once) this.leftovers.unlock = this.once.unlock;
    this.flow.end();
    // A transaction pooler keeps the reported settings for its client, and would give them to the next schema.
    if (reported !== undefined && backend.transaction === 'I' && reported !== backend.parametersSignature)
      this.lease.pooled.retire();

    facts.stop = interrupt.reason;
    facts.rowsDropped = this.results.dropping;
    facts.leftTransactionOpen = !this.owner.source.transaction && backend.transaction !== 'I';
    return facts;
  }

  abortOnOverflow(error: SqlError): void {
    this.results.dropRows();
    this.owner.context.interrupt.trigger(new Stop('error', error));
  }

  oversizedRow(bodyBytes: number): void {
    this.abortOnOverflow(
      new SqlError(SqlState.overLimit, `a row of ${bodyBytes} bytes is over limits.messageBytes`),
    );
  }

  lookUp(oids: number[]): Promise<TypesByOid> {
    this.lookupContext ??= newAcquireContext(this.owner.context.owner, this.owner.plan.request);
    return this.owner.plan.target
      .lookUpTypesAside(oids, this.lookupContext)
      .catch((): TypesByOid => new Map());
  }

  fail(error: unknown): void {
    this.backend.destroy(toSqlError(error));
  }

  /** The deadline also covers pgfan's own queries before the caller's, which can hang just as well. */
  private startDeadline(): NodeJS.Timeout | undefined {
    const { context, plan } = this.owner;
    const { request } = plan;
    if (request.targetTimeoutMs === undefined) return undefined;
    return setTimeout(() => {
      const message = `targetTimeoutMs (${request.targetTimeoutMs} ms) ran out`;
      context.interrupt.trigger(new Stop('timeout', new SqlError(SqlState.queryCanceled, message)));
    }, request.targetTimeoutMs);
  }

  /** Nearly every plan is one round with nothing around it, which spares each target an async call. */
  private sendPlan(): Promise<void> {
    const { plan, source } = this.owner;
    this.correctSession();
    const planned = isPlain(plan) && !source.transaction ? this.planNow() : undefined;
    if (!planned || planned instanceof Promise || !isSingle(planned.rounds)) return this.sendAll(planned);
    this.facts.writes = planned.writes;
    this.leftovers.noState = planned.leavesNoState;
    const [round] = planned.rounds;
    const { config, behindPooler } = plan.target;
    const keeps = plan.request.prepare && config.pool.reset === 'none' && !behindPooler;
    return this.sendRound(planned, round, keeps ? namedRoundOf(round) : undefined);
  }

  private async sendAll(ready: Pending<EncodedPlan> | undefined): Promise<void> {
    const { backend, facts, once } = this;
    const { target, request, tracker } = this.owner.plan;
    const { inReadOnlyTransaction = false } = this.owner.source;
    const localSettings = target.behindPooler || inReadOnlyTransaction;
    const locksKey = request.transaction === false && !facts.alwaysRollsBack;
    if (once && locksKey && target.behindPooler) {
      throw new SqlError(
        SqlState.notSupported,
        'once with transaction: false holds a lock that a transaction pooler cannot keep',
      );
    }

    const inSchema = target.schema !== undefined;
    if (inSchema) await this.openSchema();
    if (once) await once.prepare((await this.planNow()).tableEffects!);
    // A failed transaction refuses settings, which must not keep a session from rolling it back.
    const onlyRecovers = backend.transaction === 'E' && (await this.planNow()).onlyControls;
    if (request.settings && !localSettings && !onlyRecovers) {
      await this.applySettings();
      // The settings may have changed the role.
      if (inSchema && backend.transaction === 'I') await this.enterSchema('check');
    }
    const planned = ready ?? this.planNow();
    const plan = planned instanceof Promise ? await planned : planned;
    facts.writes = plan.writes;
    if (tracker && !plan.tracked) await this.recordBackend();

    if (once && locksKey) {
      this.markSent();
      facts.alreadyApplied = !(await once.lock(this.owner.context.interrupt));
      if (tracker?.inDoubt && !facts.alreadyApplied)
        throw new SqlError(
          SqlState.notStarted,
          'some of the statements may have committed without the once key',
        );
    }
    try {
      for (const round of plan.rounds) {
        if (facts.alreadyApplied) break;
        await this.sendRound(plan, round);
      }
      if (inSchema) await this.refuseHiddenReset(plan);
    } catch (error) {
      if (once && locksKey) await once.keepEarlierKeys();
      if (plan.wrapsLoneStatement && error instanceof SqlError)
        facts.refusedWrapping = NEEDS_NO_TRANSACTION.has(error.code);
      throw error;
    }
    if (facts.prepares && !facts.alreadyApplied) await this.prepare();
    if (once && locksKey && !facts.alreadyApplied && backend.transaction === 'I') await once.record();
    this.leftovers.appliedSettings ||= inReadOnlyTransaction;
  }

  private async prepare(): Promise<void> {
    const { plan, context } = this.owner;
    await interruptible(context, plan.participant!.recorded);
    this.markSent();
    await prepareTransaction(this.backend, plan.participant!);
  }

  private procedureContext(): ProcedureContext {
    const { owner, lease, backend, notices, facts, leftovers } = this;
    const { queryId, output, plan, source } = owner;
    const { target, request } = plan;
    const dropped = lease.pooled.login.droppedSettings;
    return {
      ...{ queryId, target, lease, backend, output, notices, facts, leftovers },
      interrupt: owner.context.interrupt,
      details: (owner.details = {}),
      resumes: plan.tracker?.inDoubt ?? false,
      markSent: () => this.markSent(),
      limitLockWaits:
        facts.prepares && lacksLockTimeout(backend) && settingOf(request, 'lock_timeout') === undefined
          ? LIMIT_LOCK_WAITS
          : '',
      commit: async () => {
        if (facts.prepares) return this.prepare();
        this.markSent();
        await commitCommand(backend, 'COMMIT');
        facts.mayHaveCommitted = true;
      },
      applySettings: async () => {
        this.correctSession();
        if (!target.behindPooler) return this.applySettings().then(() => this.enterSchema('session'));
        const local = new PlanStore(withSettingsUnder(request, Object.fromEntries(dropped)));
        await this.sendSettings(await local.settingsPlan('newTransaction'));
        await this.enterSchema('local');
      },
      discardResults: (onComplete) => this.results.discard(onComplete),
      send: async (planner, around = (_, send) => send()) => {
        const state = stateOf(lease, plan, source);
        // Behind a pooler, SQL that comes outside a transaction needs one for its schema's search_path.
        state.localSettings = state.schemaScope === 'local' && !state.inTransaction;
        const planned = await this.unlessStopped(planner.withDropped(dropped, false).plan(state));
        for (const round of planned.rounds) await around(round, () => this.sendRound(planned, round));
        if (target.schema !== undefined) await this.refuseHiddenReset(planned);
      },
    };
  }

  /** Enters a schema target's schema, and rejects if it cannot be used. Inside a transaction, the plan sees to that. */
  private async openSchema(): Promise<void> {
    const { plan, source } = this.owner;
    if (this.backend.transaction !== 'I') return;
    if (!plan.target.behindPooler) await this.enterSchema(source.transaction ? 'check' : 'session');
    else if (this.once) await this.enterSchema('check');
  }

  /** Behind a session proxy, rejects if the SQL has reset the search_path unseen, and returns a session to its schema. */
  private async refuseHiddenReset(plan: EncodedPlan): Promise<void> {
    const { login } = this.lease.pooled;
    if (!login.restore || login.gotOptions || plan.onlyControls) return;
    try {
      await command(this.backend, REFUSE_HIDDEN_RESET);
    } catch (error) {
      if (this.backend.transaction === 'I') await this.enterSchema('session');
      throw error;
    }
  }

  private async enterSchema(action: SchemaAction): Promise<void> {
    const { schemaPath } = this.owner.plan.target;
    if (!schemaPath) return;
    this.owner.context.interrupt.throwIfTriggered();
    await enterSchema(this.lease.pooled, schemaPath, action);
  }

  private planNow(): Pending<EncodedPlan> {
    const { plan, source } = this.owner;
    return this.unlessStopped(plannerOn(this.lease, plan, source).plan(stateOf(this.lease, plan, source)));
  }

  private unlessStopped<Value>(value: Pending<Value>): Pending<Value> {
    return value instanceof Promise ? interruptible(this.owner.context, value) : value;
  }

  private async sendRound(plan: EncodedPlan, round: EncodedRound, named?: NamedRound): Promise<void> {
    const { backend, facts, results } = this;
    if (round.closesOnce) await this.once!.record();
    const restoring = restoreEncoding(backend, round);
    if (restoring) await restoring;
    const { standardStrings } = scanOptionsOf(backend);
    const { messages, unbound } = round.schemaMarks
      ? roundInSchema(round, this.owner.plan.target.schemaPath!)
      : round;
    const bytes = unbound
      ? [...messages, unbound.parse, await this.bind(unbound), ...unbound.rest]
      : messages;
    const { opensTracked } = round;
    if (opensTracked?.hasCallersSql) await this.recordBackend(false);
    if (opensTracked?.hasCallersSql !== false) this.markSent();
    if (round.closesTracked) facts.commitSent = round.steps.at(0)!.own ? 'own' : 'callers';
    // In a transaction that has already failed, not even pgfan's savepoint will be made.
    if (backend.transaction !== 'E') this.leftovers.undo = plan.undo;
    const report = await (named
      ? this.runNamed(round, named)
      : opensTracked
        ? this.openTracked(round, bytes)
        : this.runRound(round, bytes));
    if (report.changedSettings || plan.maySetMessageLevel) this.lease.pooled.forgetMessageLevel();
    if (outdatesStatements(plan, round, report)) expireStatements(this.lease.pooled);
    if (report.renamedTypes) this.owner.plan.target.typesRenamed();
    facts.mayHaveCommitted ||= mayHaveCommitted(plan, round, report, backend.transaction);
    if (report.error) throw report.error;
    if (standardStrings !== scanOptionsOf(backend).standardStrings) refuseMisreadStrings(round);

    if (results.awaitedOids) await this.releaseHeldResults(results.awaitedOids);
    if (round.opensOnce) facts.alreadyApplied = !(await this.once!.claimOrRollBack());
    facts.sent ||= facts.alreadyApplied;
  }

  /** Runs the statement that the backend has kept. It is parsed first if there is none, or if that one no longer works. */
  private async runNamed(round: EncodedRound, named: NamedRound): Promise<RoundReport> {
    const { backend } = this;
    const statements = preparedStatementsOf(this.lease.pooled);
    if (statements.isFresh(named)) {
      const report = await this.runRound(round, named.withoutParse);
      if (!mayBeStale(named, report)) return report;
      if (backend.transaction !== 'I') await command(backend, 'ROLLBACK');
      this.markSent();
    }
    return this.runRound(round, statements.parse(named));
  }

  /** Sends the round that opens a transaction, asks for its id in the same write, and has the journal record that. */
  private async openTracked(round: EncodedRound, bytes: readonly Uint8Array[]): Promise<RoundReport> {
    const { backend } = this;
    const { target } = this.owner.plan;
    let answers!: Promise<[PromiseSettledResult<RoundReport>, PromiseSettledResult<AttemptIdentity>]>;
    backend.corked(() => {
      learnSystem(backend, target);
      answers = Promise.allSettled([this.runRound(round, bytes), identifyTransaction(backend, target)]);
    });
    const [opening, identity] = await answers;
    if (opening.status === 'rejected') throw opening.reason;
    if (opening.value.error) return opening.value;
    if (identity.status === 'rejected') throw identity.reason;
    await this.recordStart(identity.value, identity.value.xid !== undefined);
    return opening.value;
  }

  /** Has the journal record SQL that has no transaction id. Read-only SQL keeps no lock, so it is ended only for its slot in a queue. */
  private async recordBackend(commits: boolean = true): Promise<void> {
    const { backend } = this;
    const { readOnly, queue } = this.owner.plan.request;
    const isLeftAlone = (readOnly === true && !queue) || this.owner.source.transaction !== undefined;
    await this.recordStart(isLeftAlone ? { pid: backend.pid } : await identifyBackend(backend), commits);
  }

  private recordStart(identity: AttemptIdentity, commits: boolean): Promise<void> {
    const { context, plan } = this.owner;
    const repeatable = this.once !== undefined || plan.procedure !== undefined;
    return plan.tracker!.recordStart(
      { ...identity, commits: commits && !this.facts.alwaysRollsBack && !this.facts.prepares, repeatable },
      context,
    );
  }

  private runRound(round: EncodedRound, bytes: readonly Uint8Array[]): Promise<RoundReport> {
    if (round.effects) for (const effects of round.effects) this.lease.willRun(effects);
    return runRound(this.backend, round, bytes, this);
  }

  /**
   * Sets the notice level and the formats that pgfan reads, without waiting for the answer. They take a query of their own:
   * in the caller's they would make one transaction of both, which breaks CALL and CONCURRENTLY.
   */
  private correctSession(): void {
    const { backend, lease, owner } = this;
    if (backend.transaction === 'E') return;
    const formats = owner.source.transaction ? [] : formatCorrections(backend);
    const level = messageLevelOf(owner.plan.notices);
    const setsLevel = !owner.plan.target.behindPooler && !lease.pooled.hasMessageLevel(level);
    if (setsLevel || formats.length > 0)
      lease.pooled.configure(setsLevel ? level : undefined, formats).catch(() => undefined);
  }

  /** The settings are awaited, because the SQL must not run without them. */
  private async applySettings(): Promise<void> {
    const scope = this.backend.transaction === 'I' ? 'session' : 'openTransaction';
    if (await this.sendSettings(await this.unlessStopped(this.owner.plan.planner.store.settingsPlan(scope))))
      this.leftovers.appliedSettings = true;
  }

  /** Returns whether there were any. */
  private async sendSettings({ rounds: [round] }: EncodedPlan): Promise<boolean> {
    if (!round) return false;
    await restoreEncoding(this.backend, round);
    this.owner.context.interrupt.throwIfTriggered();
    this.lease.pooled.forgetMessageLevel();
    // The RESET that follows the request also undoes what earlier callers had set.
    expireStatements(this.lease.pooled);
    const { error } = await this.runRound(round, round.messages);
    if (error) throw error;
    return true;
  }

  private async bind(statement: UnboundStatement): Promise<Uint8Array> {
    const types = statement.needsTypes ? await this.paramTypes(statement) : [];
    try {
      return await this.unlessStopped(this.owner.plan.planner.bind(statement, types));
    } catch (error) {
      return failStatement(error, statement.index);
    }
  }

  /** Rejects if the server refuses the statement or is lost. */
  private async paramTypes({ parse, index }: UnboundStatement): Promise<PgType[]> {
    this.markSent();
    const { paramTypes: oids } = await describeParse(this.backend, parse).catch((error: unknown) => {
      if (error === this.backend.closedBy) throw error;
      return failStatement(error, index);
    });
    const types = await this.owner.plan.target.types.resolve(this.backend, oids);
    return oids.map((oid) => types.get(oid)!);
  }

  /** Call it just before each write of the caller's SQL. It throws if the SQL may no longer be sent. */
  private markSent(): void {
    this.owner.context.interrupt.throwIfTriggered();
    if (this.backend.closedBy) throw this.backend.closedBy;
    this.facts.sent = true;
  }

  private async releaseHeldResults(oids: Iterable<number>): Promise<void> {
    // The SQL has run: a lookup that fails costs the types, not the result.
    const types = await this.owner.plan.target.types
      .resolve(this.backend, oids)
      .catch((): TypesByOid => new Map());
    try {
      await this.results.release(types);
    } catch (error) {
      this.fail(error);
      throw error;
    }
  }
}

function isSingle(rounds: Iterable<EncodedRound>): rounds is [EncodedRound] {
  return Array.isArray(rounds) && rounds.length === 1;
}

const CONFIRM_WITHIN_MS = 2000;

/** A server ignores a cancel that arrives before its statement has begun, or between two. */
const REPEAT_AFTER_MS = 200;

/** Cancels what a backend runs until told that it has stopped, and destroys it if that takes too long. */
class Cancellation {
  private readonly deadline: NodeJS.Timeout;
  private repeat: NodeJS.Timeout | undefined;
  private delivered: Promise<boolean> = Promise.resolve(true);
  private ended = false;

  constructor(
    private readonly backend: Backend,
    reason: SqlError,
  ) {
    const message = `${reason.message}, and the server did not confirm the cancel within ${CONFIRM_WITHIN_MS / 1000} s`;
    let { splitReads } = backend;
    const giveUp = (): void => {
      if (splitReads === backend.splitReads)
        return backend.destroy(new SqlError(SqlState.connectionLost, message));
      // The confirmation may lie behind answers that pgfan has yet to read, and a script has only so many.
      splitReads = backend.splitReads;
      this.deadline.refresh();
    };
    this.deadline = setTimeout(giveUp, CONFIRM_WITHIN_MS);
    this.send();
  }

  /** Resolves to whether every cancel is known to have landed, so that none can hit a later statement. */
  end(): Promise<boolean> {
    this.ended = true;
    clearTimeout(this.deadline);
    clearTimeout(this.repeat);
    return this.delivered;
  }

  private send(): void {
    const attempt = this.backend.cancel(CONFIRM_WITHIN_MS).then(
      () => true,
      () => false,
    );
    this.delivered = Promise.all([this.delivered, attempt]).then(([earlier, latest]) => earlier && latest);
    void attempt.then(() => {
      if (!this.ended) this.repeat = setTimeout(() => this.send(), REPEAT_AFTER_MS);
    });
  }
}
