// From a request to its targets, each with the SQL it is to run.
import { VERBOSITIES, type NoticeSettings, type Verbosity } from '../../config/types.js';
import { Refusal } from '../../errors.js';
import { requireAdmin, type Caller } from '../caller.js';
import { isStatementList } from '../compact-request.js';
import { migrateActionOf, type QueryRequest } from '../request.js';
import type { Participant } from '../run/participant.js';
import type { Procedure } from '../run/procedure.js';
import type { TargetTracker } from '../run/tracker.js';
import type { TargetIndex } from '../targets/selection.js';
import { isQuieter, type Target } from '../targets/target.js';
import { targetFieldsOf, type Override, type PackedRequest, type TargetFields } from './long-fields.js';
import type { PlanStore } from './plan-store.js';
import { Planner } from './planner.js';
import { refuseOwnSearchPath } from './schema-steps.js';

/** What one target of a fan-out is to run. */
export interface TargetPlan {
  target: Target;
  request: QueryRequest;
  planner: Planner;
  notices: NoticeChoice;
  /** Runs in place of the planner's SQL, which is then empty. */
  procedure?: Procedure | undefined;
  /** Set for a job in the journal. */
  tracker?: TargetTracker;
  /** Set in an atomic fan-out. */
  participant?: Participant;
}

/** The request's targets. Throws a Refusal for a name that `index` lacks. */
export function selectTargets(
  request: QueryRequest,
  index: TargetIndex,
  { targets: given, exclude, overrides }: TargetFields = targetFieldsOf(request),
): Target[] {
  const named = [...overrides.keys()].map((name) => index.named(name, 'perTarget'));
  const selectors = given ?? (named.length === 0 && request.session !== undefined ? '*' : undefined);
  if (selectors === undefined && named.length === 0) throw targetsRequired();
  const targets = selectors === undefined ? [...new Set(named)] : index.select(selectors, 'targets');
  return exclude === undefined ? targets : index.without(targets, exclude);
}

/** Throws a Refusal before anything has run. */
export function planTargets(
  request: QueryRequest,
  targets: Target[],
  caller: Caller,
  store: PlanStore,
  overrides: TargetFields['overrides'],
  procedure?: Procedure,
): TargetPlan[] {
  refuseContradictions(request);
  refuseOwnSearchPath(request, targets);
  store.overrides = overrides.size;
  let common: Planner | undefined;
  const plannerFor = ({ name, unavailable }: Target): Planner => {
    if (procedure) return (common ??= new Planner('', [], request, store));
    const override = overrides.get(name);
    if (override) return plannerOf(request, override, `perTarget.${name}.`, store);
    if (request.sql !== undefined || overrides.size === 0)
      return (common ??= plannerOf(request, {}, '', store));
    if (unavailable) return new Planner('', [], request, store);
    throw new Refusal('invalid_request', `sql: is required, since perTarget has none for "${name}"`);
  };
  let previous: TargetPlan | undefined;
  return targets.map((target) => {
    const planner = plannerFor(target);
    // The targets of one `discover` connection share their levels.
    const notices =
      previous?.target.notices === target.notices ? previous.notices : chooseNotices(request, target, caller);
    return (previous = { target, request, planner, notices, procedure });
  });
}

/** Throws a Refusal for a request outside a session that no fleet could run. */
export function refuseUnplannable(request: PackedRequest, store: PlanStore, procedure?: Procedure): void {
  const { targets, overrides } = targetFieldsOf(request);
  const hasOverrides = overrides.size > 0 || request.packed?.perTarget !== undefined;
  if (!(targets ?? request.packed?.targets) && !hasOverrides) throw targetsRequired();
  refuseContradictions(request);
  if (request.atomic) refuseAtomicConflicts(request);
  if (!procedure && !hasOverrides) plannerOf(request, {}, '', store);
  for (const [name, override] of overrides) plannerOf(request, override, `perTarget.${name}.`, store);
}

function targetsRequired(): Refusal {
  return new Refusal('invalid_request', 'targets: is required, such as "*" for every target');
}

function plannerOf(request: QueryRequest, override: Override, field: string, store: PlanStore): Planner {
  const sql = override.sql ?? request.sql;
  const params = override.params ?? (isStatementList(override.sql) ? [] : (request.params ?? []));
  if (sql === undefined) throw new Refusal('invalid_request', `${field}sql: is required`);
  if (isStatementList(sql) && params.length > 0) {
    throw new Refusal(
      'invalid_request',
      `${field}params: a list of statements takes them in each item, as {sql, params}`,
    );
  }
  return new Planner(sql, params, request, store);
}

function refuseContradictions({ once, readOnly, session, queue }: QueryRequest): void {
  const refuse = (message: string): never => {
    throw new Refusal('invalid_request', message);
  };
  if (once !== undefined && readOnly) refuse('once: it writes its key, so it cannot go with readOnly');
  if (once !== undefined && session !== undefined)
    refuse("once: it needs a transaction of its own, not a session's");
  // The session's COMMIT could wait behind the very work that waits for the session's locks.
  if (queue && session !== undefined)
    refuse("queue: a session's backends are its own, so its queries do not queue");
}

export function refuseAtomicConflicts(request: QueryRequest): void {
  const refuse = (what: string): never => {
    throw new Refusal('invalid_request', `atomic: it cannot go with ${what}`);
  };
  if (request.transaction === false) refuse('transaction: false, which commits each statement');
  if (request.waves) refuse('waves, each of which commits before the next starts');
  if (migrateActionOf(request)) refuse('migrations, each of which commits by itself');
  if (request.session !== undefined) refuse("session, whose transactions are its caller's to end");
}

export interface NoticeChoice extends NoticeSettings {
  /** `verbosity` for the log, which only an admin may lower. */
  logVerbosity: Verbosity;
}

/** The request's levels over the target's. Refuses a quieter log to all but admins. */
export function chooseNotices(
  request: QueryRequest,
  { name, notices }: Target,
  caller: Caller,
): NoticeChoice {
  const { log = notices.log, client = notices.client, verbosity = notices.verbosity } = request.notices ?? {};
  if (isQuieter(log, notices.log))
    requireAdmin(caller, `set notices.log quieter than "${notices.log}" on ${name}`);
  const terser = VERBOSITIES.indexOf(verbosity) < VERBOSITIES.indexOf(notices.verbosity);
  return {
    log,
    client,
    verbosity,
    logVerbosity: terser && caller.access !== 'admin' ? notices.verbosity : verbosity,
  };
}
