import type { AcquireContext } from '../../pool/acquire-context.js';
import { DeferredResets, type BackendFilter, type Lease } from '../../pool/pool.js';
import {
  asSetStatements,
  backendEffectsOfAll,
  type BackendEffects,
  type SqlText,
} from '../../sql/backend-effects.js';
import { quoteIdentifier } from '../../sql/quote.js';
import type { TransactionState } from '../outcome.js';
import { sessionNameOf } from '../plan/settings.js';
import type { TargetPlan } from '../plan/target-plan.js';
import type { QueryRequest } from '../request.js';
import type { Target } from '../targets/target.js';

/** What an execution has left on its backend. */
export interface Leftovers {
  /** Set if a cancel was sent. Resolves to whether it is known to have reached the server. */
  cancelLanded?: Promise<boolean>;
  /** SQL that leaves a transaction of pgfan's own, while one may be open. */
  undo?: string;
  /** SQL that frees the advisory lock of `once`. */
  unlock?: string;
  /** The request's `settings` are in force, and outlast it unless they are put back. */
  appliedSettings?: boolean;
}

/** Where a run gets its backend: the target's pool, a session, or a reduce that has loaded its table. */
export interface BackendSource {
  /** Set if the source itself opens or keeps a transaction, so that the SQL may find one and leave one. */
  readonly transaction?: TransactionState;
  /** The backend is in a read-only transaction that the SQL may not leave. */
  readonly inReadOnlyTransaction?: boolean;
  acquire(context: AcquireContext, plan: TargetPlan): Promise<Lease>;
  release(lease: Lease, leftovers: Leftovers, plan: TargetPlan): Promise<void> | void;
}

/** The usual source: each target's own pool. */
export class PoolSource implements BackendSource {
  readonly resets = new DeferredResets();

  acquire(context: AcquireContext, { target, request }: TargetPlan): Promise<Lease> {
    if (target.unavailable) throw target.unavailable;
    return target.pool.acquire(context, { accepts: backendFilterFor(request, target) });
  }

  release(lease: Lease, leftovers: Leftovers, { request }: TargetPlan): void {
    // A CancelRequest names a backend and not a statement, and may arrive late enough to hit the next caller.
    if (leftovers.cancelLanded) lease.release({ reset: 'close' });
    else lease.release({ cleanUp: cleanUpSql(leftovers, request), deferTo: this.resets });
  }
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

/** Only the opening statements and a few names matter here, so the server's real setting need not be known. */
const SCAN_OPTIONS = { standardStrings: true };

const MAY_NEED_NEW_BACKEND = /temp_buffers|dblink/i;

const ANY_BACKEND: BackendFilter = () => true;

const filtersByRequest = new WeakMap<object, BackendFilter>();

/** Says which used backends a request may run on, given what earlier callers left that DISCARD ALL does not clear. */
export function backendFilterFor(
  request: QueryRequest,
  { name, config, behindPooler }: Target,
): BackendFilter {
  if (behindPooler) return ANY_BACKEND;
  // Where callers share their state on purpose, only what a session or a pooler's client left is in the way.
  if (config.pool.reset === 'none') return ({ inherited }) => !inherited?.placeholders.size;
  const override = request.perTarget?.[name];
  const key = override?.sql === undefined ? request : override;
  let accepts = filtersByRequest.get(key);
  if (!accepts) filtersByRequest.set(key, (accepts = filterOf(textsOf(request, key))));
  return accepts;
}

function filterOf(texts: SqlText[]): BackendFilter {
  let scanned: { effects: BackendEffects | undefined } | undefined;
  const effects = (): BackendEffects | undefined =>
    (scanned ??= { effects: backendEffectsOfAll(texts, SCAN_OPTIONS) }).effects;
  if (texts.some(({ text }) => MAY_NEED_NEW_BACKEND.test(text)) && effects()?.needsNewBackend)
    return ({ leases }) => leases === 0;
  return ({ inherited }) =>
    !inherited || [...inherited.placeholders].every((name) => effects()?.placeholdersSetFirst.has(name));
}

function textsOf(
  request: QueryRequest,
  { sql = [], params = request.params }: Pick<QueryRequest, 'sql' | 'params'>,
): SqlText[] {
  const settings = asSetStatements(Object.keys(request.settings ?? {}));
  if (typeof sql === 'string') return [...settings, { text: sql, params }];
  const statements = sql.map((item) =>
    typeof item === 'string' ? { text: item } : { text: item.sql, params: item.params },
  );
  return [...settings, ...statements];
}
