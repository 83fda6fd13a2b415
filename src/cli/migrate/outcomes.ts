// What the targets' outcomes say of a migration run.
import type { MigrateOptions, MigrationReport, TargetOutcome } from '../../client/types.js';
import { SqlState } from '../../errors.js';
import { labelOf } from '../../gateway/migrations/versions.js';
import type { FolderMigration } from './folder.js';

export type MigrateAction = NonNullable<MigrateOptions['action']>;

export interface MigrationRun {
  action: MigrateAction;
  dryRun?: boolean | undefined;
  /** Unknown for a job, since the API does not return its request. */
  files?: FolderMigration[];
}

const CHANGED: Record<MigrateAction, string> = {
  up: 'migrated',
  adopt: 'adopted',
  repair: 'repaired',
  status: 'ok',
};

/** Whether the target's history, and no statement, kept it from being migrated. */
export function isRefused({ migration, error }: TargetOutcome): boolean {
  return (
    error?.code === SqlState.notStarted && !error.hint && migration?.problems.includes(error.message) === true
  );
}

/** The target's report, unless it failed before its history was read. */
export function standingOf(outcome: TargetOutcome): MigrationReport | undefined {
  const { status, migration } = outcome;
  if (!migration || status === 'ok' || isRefused(outcome)) return migration;
  return migration.version !== null || migration.pending.length > 0 ? migration : undefined;
}

/** The outcome in a word or two. */
export function stateOf({ action, dryRun }: MigrationRun, outcome: TargetOutcome): string {
  const { status, migration } = outcome;
  if (status === 'error') return isRefused(outcome) ? 'refused' : 'failed';
  if (status !== 'ok' || !migration) return status;
  if (migration.stoppedBefore) return 'stopped early';
  if (migration.applied.length > 0) return dryRun ? 'ok' : CHANGED[action];
  if (migration.problems.length > 0) return 'blocked';
  if (migration.pending.length === 0) return 'up to date';
  return action === 'status' ? 'behind' : 'unchanged';
}

export function fileOf({ files }: MigrationRun, version: string): FolderMigration | undefined {
  return files?.find((file) => file.version === version);
}

/** A file's path, or for a job its version and name. */
export function nameOf(run: MigrationRun, file: { version: string; name: string }): string {
  return fileOf(run, file.version)?.path ?? `migration ${labelOf(file)}`;
}

/** Rewrites a service's problem with the file's path, and with the commands' whole names. */
export function problemText(run: MigrationRun, problem: string): string {
  const file = fileOf(run, problem.split(' ', 1)[0]!);
  const label = file && labelOf(file);
  const text = label && problem.startsWith(`${label} `) ? file.path + problem.slice(label.length) : problem;
  return text.replace(/ with repair$/, ' with pgfan migrate repair');
}
