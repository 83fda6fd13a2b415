import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { messageOf, SetupError } from '../errors.js';
import { mayUse, serverAccount } from './account.js';

const OLDEST_MAJOR = 13;

/** A folder of Postgres server programs that are known to run on this machine. */
export interface Installation {
  binDir: string;
  /** The version, such as `18.1` or `19beta1`. `parseInt` gives the major version. */
  version: string;
}

/** Proves that `binDir` holds a usable server, or throws a SetupError that says why not. */
export async function inspectInstallation(binDir: string): Promise<Installation> {
  const missing = ['postgres', 'initdb'].find((program) => !existsSync(join(binDir, program)));
  if (missing) throw new SetupError(`${binDir} has no "${missing}" program`);

  const account = await serverAccount();
  if (!(await mayUse(account, binDir, 'enter'))) {
    throw new SetupError(`${binDir} is closed to the unprivileged user that must run Postgres`);
  }
  const postgres = join(binDir, 'postgres');
  const { stdout } = await promisify(execFile)(postgres, ['--version'], account).catch((error: unknown) => {
    throw new SetupError(`${postgres} does not run: ${messageOf(error).trim()}`);
  });

  const version = /\(PostgreSQL\) (\d\S*)/.exec(stdout)?.[1];
  if (!version) throw new SetupError(`${postgres} is not a Postgres server`);
  if (parseInt(version) < OLDEST_MAJOR) {
    throw new SetupError(`${binDir} holds Postgres ${version}, and pgfan needs ${OLDEST_MAJOR} or later`);
  }
  return { binDir, version };
}
