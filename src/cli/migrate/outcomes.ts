// Names the files of a migration run, and the problems that targets report of them.
import type { FolderMigration } from '../../analysis/migrations/folder.js';
import type { MigrationMode } from '../../analysis/migrations/standings.js';
import { labelOf } from '../../sql/migration-versions.js';

export interface MigrationRun extends MigrationMode {
  /** Unknown for a job, since the API does not return its request. */
  files?: FolderMigration[];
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
