import { isLoopback, readSelectors } from './auth.js';
import type { ConfigReader, KeyPath } from './reader.js';
import { wireUserSchema, type rootSchema } from './schema.js';
import { settingsOf, type ValuesOf } from './setting.js';
import type { TlsFiles, WireConfig } from './types.js';

const USERS: KeyPath = ['wire', 'users'];
const EXAMPLE = '[{ name: app, password: "${APP_PASSWORD}" }]';

/** The listener is on once any of its keys is given. */
export function readWire(
  reader: ConfigReader,
  schema: typeof rootSchema.wire,
  values: ValuesOf<typeof rootSchema.wire>,
  tls: TlsFiles | undefined,
): WireConfig | undefined {
  const isOn = reader.isGiven(['wire']) || settingsOf(schema).some(([key]) => reader.isGiven(['wire', key]));
  if (!isOn) return undefined;
  const config = { ...values, tls, users: readUsers(reader, values.auth) };
  const problem = problemOf(config);
  if (problem) reader.problems.add(reader.originOf(['wire', problem.key]), problem.cause);
  return config;
}

function problemOf({
  auth,
  host,
  tls,
  requireTls,
  users,
}: WireConfig): { key: string; cause: string } | undefined {
  if (auth === 'scram-sha-256' && users.length === 0)
    return { key: 'users', cause: `is needed for scram-sha-256, such as ${EXAMPLE}` };
  if (requireTls && !tls) return { key: 'requireTls', cause: 'needs wire.tls' };
  if (isLoopback(host)) return undefined;
  if (auth === 'trust')
    return { key: 'auth', cause: `trust checks no password, so wire.host must be loopback, not ${host}` };
  if (auth === 'passthrough' && !tls)
    return {
      key: 'auth',
      cause: 'passthrough has clients send their passwords, so beyond loopback it needs wire.tls',
    };
  return undefined;
}

function readUsers(reader: ConfigReader, auth: WireConfig['auth']): WireConfig['users'] {
  const users: WireConfig['users'] = [];
  for (const path of reader.entries(USERS, EXAMPLE)) {
    const { name, password, admin } = reader.section(path, wireUserSchema);
    const targets = readSelectors(reader, [...path, 'targets']);
    const passwordPath = [...path, 'password'];
    if (auth === 'scram-sha-256' && password === undefined) reader.problems.add(passwordPath, 'is missing');
    if (auth === 'passthrough' && admin && password === undefined)
      reader.problems.add(passwordPath, 'is missing: no server can check a login to the admin database');
    if (/^md5[\da-f]{32}$/.test(password ?? ''))
      reader.problems.add(passwordPath, 'is an MD5 hash; give the password or a SCRAM verifier');
    if (password?.startsWith('SCRAM-SHA-256$') && !SCRAM_VERIFIER.test(password))
      reader.problems.add(passwordPath, 'is a damaged SCRAM verifier');
    if (name === null) continue;
    if (users.some((other) => other.name === name))
      reader.problems.add([...path, 'name'], 'another user has this name');
    users.push({ name, password, targets, admin });
  }
  return users;
}

/** A SCRAM verifier as pg_authid stores it: iterations, salt, stored key and server key. */
export const SCRAM_VERIFIER = /^SCRAM-SHA-256\$([1-9]\d{0,8}):([\w+/=]+)\$([\w+/]{43}=):([\w+/]{43}=)$/;
