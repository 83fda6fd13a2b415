import { execFile } from 'node:child_process';
import { existsSync, readdirSync, realpathSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, dirname, isAbsolute, join } from 'node:path';
import { promisify } from 'node:util';
import { isRoot } from './account.js';

/** Folders that hold one installation for each version, with the pattern of the installations' names. */
const PACKAGE_FOLDERS: [parent: string, name: RegExp][] = [
  ['/usr/lib/postgresql', /^\d+$/], // Debian, Ubuntu
  ['/usr', /^pgsql-\d+$/], // Red Hat, from postgresql.org
  ['/usr/local', /^pgsql$/], // built from source
  ['/opt/homebrew/opt', /^postgresql(@\d+)?$/],
  ['/usr/local/opt', /^postgresql(@\d+)?$/],
  ['/home/linuxbrew/.linuxbrew/opt', /^postgresql(@\d+)?$/],
  ['/Applications/Postgres.app/Contents/Versions', /^\d+$/],
];

/** Where pgfan keeps a Postgres that it installed itself. */
export function cacheFolder(env: NodeJS.ProcessEnv): string {
  // The user that runs root's server cannot enter /root, and anyone could plant programs under /tmp.
  if (isRoot()) return '/var/cache/pgfan';
  const base = env.XDG_CACHE_HOME;
  return join(base && isAbsolute(base) ? base : join(homedir(), '.cache'), 'pgfan');
}

export function programsOnPath(name: string, env: NodeJS.ProcessEnv): string[] {
  return (env.PATH ?? '')
    .split(delimiter)
    .filter((directory) => isAbsolute(directory))
    .map((directory) => join(directory, name))
    .filter((program) => existsSync(program));
}

/** Every directory that may hold the server's programs, best first. */
export async function* likelyBinDirs(env: NodeJS.ProcessEnv): AsyncGenerator<string> {
  for (const program of programsOnPath('postgres', env)) yield dirname(realpathSync(program));
  for (const program of programsOnPath('pg_config', env)) {
    const answer = await promisify(execFile)(program, ['--bindir']).catch(() => undefined);
    if (answer) yield answer.stdout.trim();
  }
  for (const [parent, name] of PACKAGE_FOLDERS) yield* newestFirst(parent, name);
  yield* newestFirst(cacheFolder(env), /^postgres-\d+$/);
}

function newestFirst(parent: string, name: RegExp): string[] {
  let entries: string[];
  try {
    entries = readdirSync(parent);
  } catch {
    return [];
  }
  return entries
    .filter((entry) => name.test(entry))
    .sort((a, b) => b.localeCompare(a, 'en', { numeric: true }))
    .map((entry) => join(parent, entry, 'bin'));
}
