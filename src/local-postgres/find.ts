import { existsSync, readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { messageOf, SetupError } from '../errors.js';
import { isRoot } from './account.js';
import { condaPostgres, type InstallOptions } from './conda.js';
import { inspectInstallation, type Installation } from './installation.js';
import { likelyBinDirs } from './search-paths.js';

const MAJOR_TO_INSTALL = 18;

const INSTALL_COMMANDS: [family: RegExp, command: string][] = [
  [/debian|ubuntu/, 'apt-get install postgresql'],
  [/fedora|rhel|centos/, 'dnf install postgresql-server postgresql-contrib'],
  [/suse/, 'zypper install postgresql-server postgresql-contrib'],
  [/alpine/, 'apk add postgresql postgresql-contrib'],
  [/\barch\b/, 'pacman -S postgresql'],
];

/** Returns the Postgres that PGFAN_POSTGRES_BIN names, or else an installed one, or else conda-forge's. */
export async function findPostgres(options: InstallOptions = {}): Promise<Installation> {
  const env = options.env ?? process.env;
  if (env.PGFAN_POSTGRES_BIN) {
    return inspectInstallation(resolve(env.PGFAN_POSTGRES_BIN)).catch((error: unknown) => {
      throw new SetupError(`PGFAN_POSTGRES_BIN: ${messageOf(error)}`);
    });
  }

  const skipReasons = new Set<string>();
  for await (const binDir of likelyBinDirs(env)) {
    if (!existsSync(join(binDir, 'postgres'))) continue; // The folder has only client programs.
    try {
      return await inspectInstallation(binDir);
    } catch (error) {
      skipReasons.add(messageOf(error));
    }
  }

  const installed = await condaPostgres(MAJOR_TO_INSTALL, options);
  if (installed) return installed;

  const reasons = skipReasons.size > 0 ? ` (${[...skipReasons].join('; ')})` : '';
  throw new SetupError(
    `no usable Postgres server is installed${reasons}. ` +
      `Set PGFAN_POSTGRES_BIN to the bin directory of one, or ${installAdvice(systemFamily(), isRoot())}`,
  );
}

/** `family` is `darwin`, or the ID and ID_LIKE of os-release. */
export function installAdvice(family: string, asRoot: boolean): string {
  if (family === 'darwin') return `run:\n  brew install postgresql@${MAJOR_TO_INSTALL}`;
  const command = INSTALL_COMMANDS.find(([pattern]) => pattern.test(family))?.[1];
  if (!command) return 'install it from https://www.postgresql.org/download/';
  return `run:\n  ${asRoot ? '' : 'sudo '}${command}`;
}

function systemFamily(): string {
  if (!existsSync('/etc/os-release')) return process.platform;
  return (readFileSync('/etc/os-release', 'utf8').match(/(?<=^ID(_LIKE)?=).*/gm) ?? []).join(' ');
}
