// From a request to its targets, each with the SQL it is to run.
import { Refusal } from '../errors.js';
import type { QueryRequest, Sql } from './request.js';
import { Work } from './run/plan.js';
import type { TargetIndex } from './selection.js';
import type { Target } from './target.js';

export interface Task {
  target: Target;
  work: Work;
}

/** Throws a Refusal before anything has run. */
export function assign(request: QueryRequest, index: TargetIndex): Task[] {
  const overrides = new Map(
    Object.entries(request.perTarget ?? {}).map(([name, override]) => [
      index.named(name, 'perTarget'),
      override,
    ]),
  );
  if (request.targets === undefined && overrides.size === 0) {
    throw new Refusal('invalid_request', 'targets: is required, such as "*" for every target');
  }
  let targets =
    request.targets === undefined ? [...overrides.keys()] : index.select(request.targets, 'targets');
  if (request.exclude !== undefined) targets = index.without(targets, request.exclude);

  const workOf = (sql: Sql | undefined, params: QueryRequest['params'], field: string): Work => {
    if (sql === undefined) throw new Refusal('invalid_request', `${field}sql: is required`);
    if (typeof sql !== 'string' && params?.length) {
      throw new Refusal(
        'invalid_request',
        `${field}params: a list of statements takes them in each item, as {sql, params}`,
      );
    }
    return new Work(sql, params ?? [], request);
  };
  let common: Work | undefined;
  return targets.map((target) => {
    const override = overrides.get(target);
    if (!override) {
      if (request.sql === undefined && overrides.size > 0) {
        throw new Refusal(
          'invalid_request',
          `sql: is required, since perTarget has none for "${target.name}"`,
        );
      }
      return { target, work: (common ??= workOf(request.sql, request.params, '')) };
    }
    const params = override.params ?? (Array.isArray(override.sql) ? undefined : request.params);
    return { target, work: workOf(override.sql ?? request.sql, params, `perTarget.${target.name}.`) };
  });
}
