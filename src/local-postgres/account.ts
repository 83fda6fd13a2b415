import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { SetupError } from '../errors.js';

const run = promisify(execFile);

/**
 * The user and environment for Postgres's programs, as options for `spawn`. Without `uid`, the current user runs
 * them.
 */
export interface OsAccount {
  uid?: number;
  gid?: number;
  cwd: string;
  env: NodeJS.ProcessEnv;
}

export function isRoot(): boolean {
  return process.geteuid?.() === 0;
}

/** Postgres refuses to run as root, so root runs it as an unprivileged user. */
export async function serverAccount(): Promise<OsAccount> {
  // Nothing else is inherited: PG* variables would redirect the server, and a missing locale stops initdb.
  const { PATH, LD_LIBRARY_PATH } = process.env;
  const own = { cwd: '/', env: { PATH, LD_LIBRARY_PATH, LC_ALL: 'C', TZ: 'UTC' } };
  if (!isRoot()) return own;

  for (const user of ['postgres', 'nobody']) {
    const [uid, gid] = await Promise.all([idOf(user, '-u'), idOf(user, '-g')]);
    if (uid && gid !== undefined) return { ...own, uid, gid };
  }
  throw new SetupError(
    'Postgres cannot run as root, and there is no user "postgres" or "nobody". Run this as an ordinary user.',
  );
}

export function mayUse(account: OsAccount, directory: string, use: 'enter' | 'write'): Promise<boolean> {
  const check = use === 'enter' ? 'cd "$1"' : 'cd "$1" && test -w .';
  return run('/bin/sh', ['-c', check, 'sh', directory], account).then(
    () => true,
    () => false,
  );
}

function idOf(user: string, flag: '-u' | '-g'): Promise<number | undefined> {
  return run('/bin/sh', ['-c', 'command -p id "$@"', 'sh', flag, user]).then(
    ({ stdout }) => Number(stdout),
    () => undefined,
  );
}
