import { readdirSync } from 'node:fs';

export const ROOT = new URL('../../', import.meta.url);

/** As paths from the project's root. */
export function filesUnder(folder: string, ending: string): string[] {
  return readdirSync(new URL(folder, ROOT), { recursive: true, encoding: 'utf8' })
    .filter((name) => name.endsWith(ending))
    .map((name) => `${folder}/${name}`);
}

export const PAGES = ['README.md', 'CONTRIBUTING.md', ...filesUnder('docs', '.md')];
