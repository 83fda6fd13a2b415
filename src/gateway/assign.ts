// From a request to its targets, each with the SQL it is to run.
import { Refusal } from '../errors.js';
import { chooseNotices, type Caller, type NoticeChoice } from './caller.js';
import type { QueryRequest, Sql } from './request.js';
import type { BackendSource } from './run/backend-source.js';
import { Work } from './run/plan.js';
import type { TargetIndex } from './targets/selection.js';
import type { Target } from './targets/target.js';

export interface Task {
  target: Target;
  work: Work;
  notices: NoticeChoice;
  source?: BackendSource;
}

type Override = NonNullable<QueryRequest['perTarget']>[string];

/** The request's targets. Throws a Refusal for a name that `index` lacks. */
export function selectTargets(request: QueryRequest, index: TargetIndex): Target[] {
  const named = Object.keys(request.perTarget ?? {}).map((name) => index.named(name, 'perTarget'));
  const selectors =
    request.targets ?? (named.length === 0 && request.session !== undefined ? '*' : undefined);
  if (selectors === undefined && named.length === 0) {
    throw new Refusal('invalid_request', 'targets: is required, such as "*" for every target');
  }
  const targets = selectors === undefined ? [...new Set(named)] : index.select(selectors, 'targets');
  return request.exclude === undefined ? targets : index.without(targets, request.exclude);
}

/** Throws a Refusal before anything has run. */
export function assign(request: QueryRequest, targets: Target[], caller: Caller): Task[] {
  refuseContradictions(request);
  const overrides = new Map(Object.entries(request.perTarget ?? {}));
  let common: Work | undefined;
  const workFor = ({ name, unavailable }: Target): Work => {
    const override = overrides.get(name);
    if (override) return workOf(request, override, `perTarget.${name}.`);
    if (request.sql !== undefined || overrides.size === 0) return (common ??= workOf(request, {}, ''));
    if (unavailable) return new Work('', [], request);
    throw new Refusal('invalid_request', `sql: is required, since perTarget has none for "${name}"`);
  };
  return targets.map((target) => ({
    target,
    work: workFor(target),
    notices: chooseNotices(request, target, caller),
  }));
}

function workOf(request: QueryRequest, override: Override, field: string): Work {
  const sql: Sql | undefined = override.sql ?? request.sql;
  const params = override.params ?? (Array.isArray(override.sql) ? [] : (request.params ?? []));
  if (sql === undefined) throw new Refusal('invalid_request', `${field}sql: is required`);
  if (typeof sql !== 'string' && params.length > 0) {
    throw new Refusal(
      'invalid_request',
      `${field}params: a list of statements takes them in each item, as {sql, params}`,
    );
  }
  return new Work(sql, params, request);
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
