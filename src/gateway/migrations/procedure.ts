// From a request with `migrations` to the procedure that each of its targets runs.
import { Refusal, SqlError } from '../../errors.js';
import { isRepeatable, keyOf } from '../../sql/migration-versions.js';
import type { PackedRequest } from '../plan/long-fields.js';
import type { PlanStore } from '../plan/plan-store.js';
import type { Procedure } from '../run/procedure.js';
import { ACTIONS } from './actions.js';
import { readMigrations } from './files.js';
import { Migrator, type MigrationWork } from './migrator.js';
import { Scripts } from './scripts.js';

/** The fields that give other SQL, say how it runs, or work on its rows. */
const CONTRADICTING = [
  'sql',
  'params',
  'perTarget',
  'transaction',
  'once',
  'reduce',
  'compare',
  'csv',
] as const;

/** Undefined for a request without migrations. Throws a Refusal. */
export function migrationProcedure(request: PackedRequest, store: PlanStore): Procedure | undefined {
  const list = request.migrationFiles ?? (request.migrations && readMigrations(request.migrations));
  if (!list) return request.migrate && refuse('migrate: it needs migrations');
  const files = new Map(list.map((file) => [file.key, file]));
  const work: MigrationWork = { request, options: request.migrate ?? {}, files, scripts: new Scripts(store) };
  refuseContradictions(work);
  const action = ACTIONS[work.options.action ?? 'up'];

  return async (context) => {
    const migrator = new Migrator(context, work);
    try {
      await migrator.open().catch((error: unknown) => {
        if (error instanceof SqlError) migrator.report.problems.push(error.message);
        throw error;
      });
      if (context.resumes) await migrator.reportEarlierAttempt();
      await action(migrator);
    } finally {
      await migrator.close();
      // A fleet has more databases than backends, so one that was opened for this would be reset only to be closed.
      const { pooled } = context.lease;
      if (pooled.leases === 1 && context.target.schema === undefined) pooled.retire();
    }
  };
}

function refuseContradictions({ request, options, files }: MigrationWork): void {
  const { action = 'up' } = options;
  const given = (request as PackedRequest).packed?.perTarget
    ? 'perTarget'
    : CONTRADICTING.find((field) => request[field] !== undefined && (field !== 'compare' || request.compare));
  if (given === 'transaction') refuse('transaction: with migrations, it is a field of each file');
  if (given) refuse(`${given}: it cannot go with migrations`);
  if (request.readOnly && action !== 'status')
    refuse(`readOnly: the action ${action} writes; use status, or dryRun`);
  if (options.at !== undefined && action !== 'adopt')
    refuse('migrate.at: it goes only with the action adopt');
  if (options.ignoreMissing && action !== 'status')
    refuse('migrate.ignoreMissing: it goes only with the action status');
  if (options.to !== undefined && (action === 'adopt' || action === 'repair'))
    refuse(`migrate.to: it cannot go with the action ${action}`);
  for (const field of ['to', 'at'] as const) {
    const version = options[field];
    if (version === undefined) continue;
    if (isRepeatable(version))
      refuse(`migrate.${field}: ${version} is repeatable, and so has no place among the versions`);
    if (!files.has(keyOf(version) ?? ''))
      refuse(`migrate.${field}: no file has the version ${JSON.stringify(version)}`);
  }
}

function refuse(message: string): never {
  throw new Refusal('invalid_request', message);
}
