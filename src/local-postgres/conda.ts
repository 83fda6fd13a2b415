import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { chmod, mkdir, mkdtemp, rm, symlink } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { messageOf, SetupError } from '../errors.js';
import { inspectInstallation, type Installation } from './installation.js';
import { cacheFolder, programsOnPath } from './search-paths.js';

export interface InstallOptions {
  env?: NodeJS.ProcessEnv;
  signal?: AbortSignal;
  /** Called when an install begins, since an install can take a minute. */
  onProgress?: (message: string) => void;
}

/**
 * Returns conda-forge's Postgres `major` from the cache folder, installing it if needed. Undefined without an
 * installer.
 */
export async function condaPostgres(
  major: number,
  { env = process.env, signal, onProgress }: InstallOptions = {},
): Promise<Installation | undefined> {
  const cache = cacheFolder(env);
  const home = join(cache, `postgres-${major}`);
  if (!existsSync(home)) {
    const [installer] = ['micromamba', 'mamba', 'conda'].flatMap((name) => programsOnPath(name, env));
    if (!installer) return undefined;

    onProgress?.(`Installing Postgres ${major} from conda-forge into ${cache} ...`);
    try {
      await mkdir(cache, { recursive: true });
      await chmod(cache, 0o755);
      await buildThenLink(home, (prefix) => runInstaller(installer, major, prefix, env, signal));
    } catch (error) {
      signal?.throwIfAborted();
      throw new SetupError(`could not install Postgres ${major} into ${cache}: ${messageOf(error)}`);
    }
  }
  return inspectInstallation(join(home, 'bin'));
}

/**
 * A conda prefix cannot be moved, so it is published by a link, made last so that an unfinished install is never
 * found.
 */
async function buildThenLink(home: string, build: (prefix: string) => Promise<void>): Promise<void> {
  const folder = await mkdtemp(`${home}.`);
  try {
    await chmod(folder, 0o755);
    await build(join(folder, 'prefix'));
    await symlink(join(basename(folder), 'prefix'), home);
  } catch (error) {
    await rm(folder, { recursive: true, force: true });
    const anotherProcessWon = existsSync(home);
    if (!anotherProcessWon) throw error;
  }
}

async function runInstaller(
  installer: string,
  major: number,
  prefix: string,
  env: NodeJS.ProcessEnv,
  signal: AbortSignal | undefined,
): Promise<void> {
  signal?.throwIfAborted();
  const args = ['create', '--yes', '--prefix', prefix];
  args.push('--override-channels', '--channel', 'conda-forge', `postgresql=${major}`);
  // Root's server runs as another user, who must be able to read these files.
  const child = spawn('/bin/sh', ['-c', 'umask 022; exec "$@" 2>&1', 'sh', installer, ...args], {
    env,
    stdio: ['ignore', 'pipe', 'ignore'],
  });
  const stop = (): boolean => child.kill();
  signal?.addEventListener('abort', stop);
  try {
    const [output] = await Promise.all([text(child.stdout), once(child, 'exit')]);
    if (child.exitCode !== 0) {
      throw new Error(`${basename(installer)} failed:\n${output.trim().split('\n').slice(-6).join('\n')}`);
    }
  } finally {
    signal?.removeEventListener('abort', stop);
  }
}
