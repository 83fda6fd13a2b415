import { interruptible, type AcquireContext } from '../../pool/acquire-context.js';
import { DeferredResets } from '../../pool/deferred-resets.js';
import type { BackendFilter, Lease } from '../../pool/pool.js';
import { quoteIdentifier } from '../../sql/quote.js';
import type { TransactionState } from '../outcome.js';
import { filterOfTexts, textsOf } from '../plan/backend-needs.js';
import type { PackedRequest } from '../plan/long-fields.js';
import type { BackendState } from '../plan/plan.js';
import type { Planner } from '../plan/planner.js';
import { sessionNameOf } from '../plan/settings.js';
import type { TargetPlan } from '../plan/target-plan.js';
import { scanOptionsOf } from '../plan/text-settings.js';
import type { QueryRequest } from '../request.js';
import type { Target } from '../targets/target.js';
import type { Leftovers } from './leftovers.js';
import { lacksLockTimeout } from './participant.js';

/** Where a run gets its backend: the target's pool, a session, or a reduce that has loaded its table. */
export interface BackendSource {
  /** Set if the source itself opens or keeps a transaction, so that the SQL may find one and leave one. */
  readonly transaction?: TransactionState;
  /** The backend is in a read-only transaction that the SQL may not leave. */
  readonly inReadOnlyTransaction?: boolean;
  /** `acquire` has its backend, and is loading a table on it. */
  readonly isLoading?: boolean;
  acquire(context: AcquireContext, plan: TargetPlan): Promise<Lease> | Lease;
  release(lease: Lease, leftovers: Leftovers, plan: TargetPlan): Promise<void> | void;
}

/** The usual source: each target's own pool. */
export class PoolSource implements BackendSource {
  readonly resets = new DeferredResets();

  acquire(context: AcquireContext, plan: TargetPlan): Promise<Lease> | Lease {
    const { target, planner } = plan;
    if (target.unavailable) throw target.unavailable;
    const accepts = filterOfTarget(target) ?? planner.backendFilter();
    if (planner.isLarge || accepts instanceof Promise) return this.acquireForLarge(context, plan, accepts);
    const options = { accepts };
    const mayTry = isPlain(plan) && !context.background && !context.interrupt.reason;
    return (mayTry && target.tryAcquire(options, context.owner)) || target.acquire(context, options);
  }

  release(lease: Lease, leftovers: Leftovers, { request, participant }: TargetPlan): void {
    // A CancelRequest names a backend and not a statement, and may arrive late enough to hit the next caller.
    if (leftovers.cancelLanded) lease.release({ reset: 'close' });
    // Packed settings are too many to reset by name.
    else if (leftovers.appliedSettings && (request as PackedRequest).packedSettings)
      lease.release({ reset: 'close' });
    // A participant's backend is reset at once, to be ready for the decision.
    else
      lease.release({
        cleanUp: cleanUpSql(leftovers, request),
        deferTo: participant ? undefined : this.resets,
        leftNoState: leftovers.noState,
      });
  }

  /**
   * A plan depends on its backend, and work that cannot start should hold none. So a large plan is made when a backend
   * has come free and has shown its state, and that backend serves others meanwhile.
   */
  private async acquireForLarge(
    context: AcquireContext,
    plan: TargetPlan,
    filter: BackendFilter | Promise<BackendFilter>,
  ): Promise<Lease> {
    const accepts = await interruptible(context, Promise.resolve(filter));
    const lease = await plan.target.acquire(context, { accepts });
    const planner = plannerOn(lease, plan, this);
    const state = stateOf(lease, plan, this);
    if (planner.hasPlan(state)) return lease;
    lease.release();
    await planner.prepare(state, context);
    return plan.target.acquire(context, { accepts });
  }
}

/** Whether a target is sent nothing but the rounds of its plan. */
export function isPlain({ request, target, procedure, tracker, participant }: TargetPlan): boolean {
  return (
    !procedure &&
    !tracker &&
    !participant &&
    request.once === undefined &&
    !request.settings &&
    target.schema === undefined
  );
}

/** A source that began the transaction has already made the settings that a proxy dropped. */
export function plannerOn(
  { pooled }: Lease,
  { planner, target }: TargetPlan,
  source: BackendSource,
): Planner {
  return planner.withDropped(pooled.login.droppedSettings, target.behindPooler && !source.transaction);
}

export function stateOf(
  { pooled }: Lease,
  { target, tracker, participant }: TargetPlan,
  { inReadOnlyTransaction = false, transaction }: BackendSource,
): BackendState {
  return {
    standardStrings: scanOptionsOf(pooled.backend).standardStrings,
    inTransaction: pooled.backend.transaction !== 'I',
    roundsFloats: pooled.login.roundsFloats,
    localSettings: target.behindPooler || inReadOnlyTransaction,
    inReadOnlyTransaction,
    tracks: tracker?.wraps,
    prepares: participant !== undefined,
    lacksLockTimeout: participant && lacksLockTimeout(pooled.backend),
    schemaScope: target.schema === undefined ? undefined : target.behindPooler ? 'local' : 'session',
    checksSchema: target.schema !== undefined && (transaction === 'open' || transaction === 'failed'),
  };
}

/** Even a pool that does not reset puts back what pgfan itself changed. */
function cleanUpSql(
  { appliedSettings, unlock }: Leftovers,
  { settings = {} }: QueryRequest,
): string | undefined {
  if (!appliedSettings) return unlock;
  const resets = Object.keys(settings).map((name) => `RESET ${quoteIdentifier(sessionNameOf(name))}`);
  return [...resets, unlock ?? ''].join('; ');
}

const ANY_BACKEND: BackendFilter = () => true;

/** Where callers share their state on purpose, only what a session or a pooler's client left is in the way. */
const WITHOUT_PLACEHOLDERS: BackendFilter = ({ inherited }) => !inherited?.placeholders.size;

/** Says which used backends may take a request's `settings`, whatever its SQL is. */
export function backendFilterFor({ settings }: QueryRequest, target: Target): BackendFilter {
  return filterOfTarget(target) ?? filterOfTexts(textsOf(settings, []));
}

/** The filter of a target on which the SQL makes no difference. */
function filterOfTarget({ config, behindPooler }: Target): BackendFilter | undefined {
  if (behindPooler) return ANY_BACKEND;
  return config.pool.reset === 'none' ? WITHOUT_PLACEHOLDERS : undefined;
}
