import { addDefaults, inHome, systemAccount } from './defaults.js';
import { isUnixSocket, readHosts, type Host } from './hosts.js';
import { invalidDsn, type DsnParameters, type Keyword } from './keywords.js';
import { parseDsn } from './syntax.js';
import { readTlsSettings, type TlsSettings } from './tls-settings.js';

export type { Host };

const TARGET_SESSION_ATTRS = [
  'any',
  'read-write',
  'read-only',
  'primary',
  'standby',
  'prefer-standby',
] as const;
export type TargetSessionAttrs = (typeof TARGET_SESSION_ATTRS)[number];

const AUTH_METHODS = ['password', 'md5', 'scram-sha-256', 'gss', 'sspi', 'oauth', 'none'] as const;
export type AuthMethod = (typeof AUTH_METHODS)[number];

/**
 * A parsed DSN. It is plain data, so it can be copied and sent to a worker. It holds secrets and must never be
 * logged.
 */
export interface Conninfo {
  hosts: Host[];
  user: string;
  database: string;
  /** `passwordFile` is searched only if the password is undefined, and not if it is empty. */
  password: string | undefined;
  passwordFile: string | undefined;
  options: string | undefined;
  applicationName: string | undefined;
  timeZone: string | undefined;
  connectTimeoutMs: number | undefined;
  /** Undefined turns keepalive off. */
  keepaliveIdleMs: number | undefined;
  targetSession: TargetSessionAttrs;
  shuffleHosts: boolean;
  channelBinding: 'disable' | 'prefer' | 'require';
  allowedAuth: readonly AuthMethod[];
  tls: TlsSettings;
}

interface ConninfoOptions {
  env?: NodeJS.ProcessEnv;
  /** False for a DSN from a remote caller, which may not use this machine's files, environment or user name. */
  ambient?: boolean;
}

const DEFAULT_KEEPALIVE_IDLE_SECONDS = 60;
/** Linux refuses a longer idle time. */
const MAX_KEEPALIVE_IDLE_SECONDS = 32767;

const FILE_KEYWORDS: Keyword[] = [
  'service',
  'passfile',
  'sslrootcert',
  'sslcert',
  'sslkey',
  'sslcrl',
  'sslcrldir',
  'sslkeylogfile',
];

/** These keywords are refused, since ignoring one would drop a check or a credential that the DSN relies on. */
const UNSUPPORTED_KEYWORDS: Keyword[] = [
  'requirepeer',
  'sslcrldir',
  'sslkeylogfile',
  'scram_client_key',
  'scram_server_key',
  'oauth_issuer',
  'oauth_client_id',
  'oauth_client_secret',
  'oauth_scope',
];

/** Reads a URI or a keyword string as libpq does. Throws a SetupError that quotes no secret. */
export function parseConninfo(dsn: string, options: ConninfoOptions = {}): Conninfo {
  const env = options.ambient === false ? undefined : (options.env ?? process.env);
  const parameters = parseDsn(dsn);
  if (env) addDefaults(parameters, env);
  const hosts = readHosts(parameters);
  if (!env) refuseLocalResources(parameters, hosts);
  refuseUnsupported(parameters);

  const user = parameters.text('user') ?? (env && systemAccount()?.username);
  if (!user) throw invalidDsn('it must name a user');
  const timeoutSeconds = parameters.integer('connect_timeout') ?? 0;
  return {
    hosts,
    user,
    database: parameters.text('dbname') ?? user,
    password: parameters.text('password'),
    passwordFile: parameters.text('passfile') ?? (env && inHome(env, '.pgpass')),
    options: parameters.text('options'),
    applicationName: parameters.text('application_name') ?? parameters.text('fallback_application_name'),
    timeZone: env?.PGTZ?.toLowerCase() === 'default' ? undefined : env?.PGTZ || undefined,
    connectTimeoutMs: timeoutSeconds > 0 ? timeoutSeconds * 1000 : undefined,
    keepaliveIdleMs: readKeepaliveIdleMs(parameters),
    targetSession: parameters.choice('target_session_attrs', TARGET_SESSION_ATTRS) ?? 'any',
    shuffleHosts: parameters.choice('load_balance_hosts', ['disable', 'random']) === 'random',
    channelBinding: parameters.choice('channel_binding', ['disable', 'prefer', 'require']) ?? 'prefer',
    allowedAuth: readAllowedAuth(parameters),
    tls: readTlsSettings(parameters, env),
  };
}

function refuseLocalResources(parameters: DsnParameters, hosts: Host[]): void {
  for (const keyword of FILE_KEYWORDS) {
    const value = parameters.text(keyword);
    if (value === undefined || (keyword === 'sslrootcert' && value === 'system')) continue;
    throw parameters.problem(keyword, 'names a local file, which this DSN may not do');
  }
  // Peer authentication would log the caller in as the account that runs pgfan.
  if (hosts.some(isUnixSocket)) throw invalidDsn('it must name a TCP host, and may not use a Unix socket');
}

function refuseUnsupported(parameters: DsnParameters): void {
  const unsupported = UNSUPPORTED_KEYWORDS.find((keyword) => parameters.text(keyword));
  if (unsupported) throw parameters.problem(unsupported, 'is not supported');
  if (parameters.choice('gssencmode', ['disable', 'prefer', 'require']) === 'require') {
    throw parameters.problem('gssencmode', 'require is not supported: pgfan has no GSSAPI');
  }
  if (!/^(?:0|off|false|no)$/i.test(parameters.text('replication') ?? 'off')) {
    throw parameters.problem('replication', 'is not supported');
  }
  const protocols = ['3.0', '3.2', 'latest'];
  parameters.choice('max_protocol_version', protocols);
  if ((parameters.choice('min_protocol_version', protocols) ?? '3.0') !== '3.0') {
    throw parameters.problem('min_protocol_version', 'above 3.0 is not supported');
  }
}

function readKeepaliveIdleMs(parameters: DsnParameters): number | undefined {
  // Node cannot set these three socket options, but their values are still validated.
  for (const keyword of ['keepalives_interval', 'keepalives_count', 'tcp_user_timeout'] as const) {
    parameters.integer(keyword);
  }
  const seconds = parameters.integer('keepalives_idle') ?? 0;
  if (parameters.integer('keepalives') === 0) return undefined;
  return (
    (seconds > 0 ? Math.min(seconds, MAX_KEEPALIVE_IDLE_SECONDS) : DEFAULT_KEEPALIVE_IDLE_SECONDS) * 1000
  );
}

function readAllowedAuth(parameters: DsnParameters): AuthMethod[] {
  const entries = parameters.list('require_auth');
  const negated = entries.every((entry) => entry.startsWith('!'));
  if (!negated && entries.some((entry) => entry.startsWith('!'))) {
    throw parameters.problem('require_auth', 'cannot mix methods with and without "!"');
  }
  const named = negated ? entries.map((entry) => entry.slice(1)) : entries;
  if (!named.every((name) => AUTH_METHODS.includes(name as AuthMethod))) {
    throw parameters.problem('require_auth', `must be a list of ${AUTH_METHODS.join(', ')}`);
  }
  if (new Set(named).size < named.length) throw parameters.problem('require_auth', 'names a method twice');
  return AUTH_METHODS.filter((method) => named.includes(method) !== negated);
}
