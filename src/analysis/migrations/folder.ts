// Picks the migrations among a folder's files, wherever those are read from.
import type { Migration } from '../../client/types.js';
import { compareKeys, keyOf } from '../../sql/migration-versions.js';
import { groupBy } from '../group-by.js';
import { roleOf, type MigrationRole } from './layouts.js';

export interface FolderMigration extends Migration {
  /** The file's path, starting with the folder as it was given. */
  path: string;
}

const DBMATE_UP = /^--\s*migrate:up/m;

/**
 * Gives the migrations in the order in which they run, and a fault for each file that would be left out or has a twin.
 * `files` are paths within the folder, split into their names. `read` gives undefined for a file that it has refused.
 */
export function collectMigrations(
  files: string[][],
  pathOf: (names: string[]) => string,
  read: (path: string, role: MigrationRole) => FolderMigration | undefined,
): { migrations: FolderMigration[]; faults: string[] } {
  const migrations: FolderMigration[] = [];
  const strays: { names: string[]; fault: string }[] = [];
  for (const names of files) {
    const role = roleOf(names);
    if (!role) continue;
    if ('fault' in role) {
      strays.push({ names, ...role });
      continue;
    }
    const migration = read(pathOf(names), role);
    if (migration) migrations.push(migration);
  }

  const isDbmate = migrations.some(({ sql }) => DBMATE_UP.test(sql));
  const faults = strays
    .filter(({ names }) => !isDbmate || names.join('/') !== 'schema.sql')
    .map(({ names, fault }) => `${pathOf(names)} ${fault}`);
  for (const twins of groupBy(migrations, ({ version }) => keyOf(version)!).values()) {
    if (twins.length === 1) continue;
    const paths = twins.map(({ path }) => path).join(' and ');
    faults.push(`${paths} have the same version, ${twins[0]!.version}: give each its own`);
  }
  migrations.sort((one, other) => compareKeys(keyOf(one.version)!, keyOf(other.version)!));
  return { migrations, faults };
}
