// Reads the folder of migrations that the user has picked.
import { collectMigrations } from '../../analysis/migrations/folder.js';
import { roleOf } from '../../analysis/migrations/layouts.js';
import type { Migration } from '../api/client.js';
import { listOf } from '../ui/format.js';

export interface Folder {
  name: string;
  migrations: Migration[];
}

const MAX_BYTES = 100 * 1024 * 1024;

/** Rejects the folder whole if any file would be misread or left out. */
export async function readFolder(picked: File[]): Promise<Folder> {
  const name = picked[0]?.webkitRelativePath.split('/')[0] ?? 'The folder';
  const pathOf = (names: string[]): string => [name, ...names].join('/');
  const files = picked
    .map((file) => ({ file, names: file.webkitRelativePath.split('/').slice(1) }))
    .filter(({ names }) => !names.some((each) => each.startsWith('.') || each === '__MACOSX'));
  const scripts = files.filter(({ names }) => 'version' in (roleOf(names) ?? {}));
  if (scripts.reduce((sum, { file }) => sum + file.size, 0) > MAX_BYTES)
    throw new Error(`${name} holds over 100 MB of SQL; use pgfan migrate status`);

  const texts = new Map<string, string>();
  for (const { file, names } of scripts) texts.set(pathOf(names), await textOf(file));
  const { migrations, faults } = collectMigrations(
    files.map(({ names }) => names),
    pathOf,
    (path, role) => ({ path, version: role.version, name: role.name, sql: texts.get(path)! }),
  );
  if (faults.length > 0) throw new Error(listOf(faults, 3));
  if (migrations.length === 0)
    throw new Error(`${name} holds no migrations, such as 1_name.sql or V1__name.sql`);
  return { name, migrations: migrations.map(({ version, name, sql }) => ({ version, name, sql })) };
}

async function textOf(file: File): Promise<string> {
  const path = file.webkitRelativePath;
  const bytes = await file.arrayBuffer().catch(() => {
    throw new Error(`${path} has changed or cannot be read; pick the folder again`);
  });
  try {
    // Guessing an encoding could change the checksum, and so report an edit that never was.
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch {
    throw new Error(`${path} is not UTF-8; use pgfan migrate status`);
  }
}
