// Defaults for the keywords that a DSN leaves out: first from a service file, then from the environment.
import { existsSync, readFileSync } from 'node:fs';
import { userInfo, type UserInfo } from 'node:os';
import { join } from 'node:path';
import { messageOf } from '../errors.js';
import { invalidDsn, isKeyword, KEYWORDS, VARIABLES, type DsnParameters } from './keywords.js';

/** libpq has one of these directories compiled in: Debian's, Red Hat's, or that of a build from source. */
const SYSTEM_CONFIG_DIRECTORIES = ['/etc/postgresql-common', '/etc/sysconfig/pgsql', '/usr/local/pgsql/etc'];

/** A container may run under a user ID that has no account. */
export function systemAccount(): UserInfo<string> | undefined {
  try {
    return userInfo();
  } catch {
    return undefined;
  }
}

export function inHome(env: NodeJS.ProcessEnv, path: string): string | undefined {
  const home = env.HOME || systemAccount()?.homedir;
  return home ? join(home, path) : undefined;
}

export function addDefaults(parameters: DsnParameters, env: NodeJS.ProcessEnv): void {
  if (env.PGSERVICE) parameters.setDefault('service', env.PGSERVICE, 'PGSERVICE');
  const service = parameters.text('service');
  if (service) addService(parameters, service, env);

  for (const keyword of KEYWORDS) {
    const variable = VARIABLES[keyword];
    if (variable && env[variable]) parameters.setDefault(keyword, env[variable], variable);
  }
  if (env.PGREQUIRESSL?.startsWith('1')) parameters.setDefault('sslmode', 'require', 'PGREQUIRESSL');
}

function addService(parameters: DsnParameters, service: string, env: NodeJS.ProcessEnv): void {
  const userFile = env.PGSERVICEFILE || inHome(env, '.pg_service.conf');
  const systemDirectories = env.PGSYSCONFDIR ? [env.PGSYSCONFDIR] : SYSTEM_CONFIG_DIRECTORIES;
  const files = [userFile, ...systemDirectories.map((directory) => join(directory, 'pg_service.conf'))]
    .filter((file) => file !== undefined)
    .filter((file) => file === env.PGSERVICEFILE || existsSync(file));
  if (files.some((file) => addServiceFrom(file, parameters, service))) return;
  const where = files.length > 0 ? `is not defined in ${files.join(' or ')}` : 'needs a ~/.pg_service.conf';
  throw parameters.problem('service', `"${service}" ${where}`);
}

/** Returns whether `file` defines the service. */
function addServiceFrom(file: string, parameters: DsnParameters, service: string): boolean {
  const lines = readLines(file);
  const heading = lines.findIndex((line) => line.startsWith(`[${service}]`));
  if (heading < 0) return false;

  for (let index = heading + 1; index < lines.length && !lines[index]!.startsWith('['); index++) {
    const line = lines[index]!;
    if (line === '' || line.startsWith('#')) continue;
    const origin = `line ${index + 1} of ${file}`;
    const equals = line.indexOf('=');
    const word = line.slice(0, Math.max(equals, 0));
    if (!isKeyword(word)) throw invalidDsn(`${origin} must be a known keyword, "=" and a value`);
    if (word === 'service') throw invalidDsn(`${origin} names another service, and services cannot nest`);
    parameters.setDefault(word, line.slice(equals + 1), origin);
  }
  return true;
}

function readLines(file: string): string[] {
  try {
    return readFileSync(file, 'utf8')
      .split('\n')
      .map((line) => line.trim());
  } catch (error) {
    throw invalidDsn(`could not read the service file ${file}: ${messageOf(error)}`);
  }
}
