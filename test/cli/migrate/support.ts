import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { tempFolder } from '../../support/process.js';

export type Files = Record<string, string | Buffer>;

/** Writes files by their paths into a new folder, or into `folder`. */
export function folderOf(files: Files, folder = tempFolder()): string {
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), content);
  }
  return folder;
}

/** The cells of a printed table's rows. Empty cells are left out. */
export function rowsOf(table: string): string[][] {
  return table
    .trimEnd()
    .split('\n')
    .slice(2)
    .map((line) => line.split(/ {2,}/));
}
