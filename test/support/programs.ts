import { fileURLToPath } from 'node:url';
import { programsOnPath } from '../../src/local-postgres/search-paths.js';

export const projectFile = (path: string) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

/** Also looks in the sbin folders, which a plain user's PATH lacks. */
export function findProgram(name: string): string | undefined {
  return programsOnPath(name, { PATH: `${process.env.PATH}:/usr/sbin:/usr/local/sbin` })[0];
}

/** Undefined where there is none: use `describe.skipIf(!CHROMIUM)`. */
export const CHROMIUM =
  process.env.PGFAN_TEST_CHROMIUM ??
  ['chromium', 'chromium-browser', 'google-chrome'].map(findProgram).find(Boolean);
