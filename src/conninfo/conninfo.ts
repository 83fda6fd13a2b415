import { addAmbientDefaults, inHome, systemAccount } from './ambient.js';
import { isUnixSocket, readHosts, type Host } from './hosts.js';
import { invalidDsn, type Keyword, type Settings } from './keywords.js';
import { parseDsn } from './syntax.js';
import { readTlsSettings, type TlsSettings } from './tls-settings.js';

export type { Host };

const SESSION_KINDS = ['any', 'read-write', 'read-only', 'primary', 'standby', 'prefer-standby'] as const;
export type SessionKind = (typeof SESSION_KINDS)[number];

const AUTH_METHODS = ['password', 'md5', 'scram-sha-256', 'gss', 'sspi', 'oauth', 'none'] as const;
export type AuthMethod = (typeof AUTH_METHODS)[number];

/** Plain data, so that it can be spread and sent to a worker. It holds secrets: never log it. */
export interface Conninfo {
  hosts: Host[];
  user: string;
  database: string;
  /** Only when undefined is `passwordFile` searched: an empty one never borrows the file's. */
  password: string | undefined;
  passwordFile: string | undefined;
  options: string | undefined;
  applicationName: string | undefined;
  timeZone: string | undefined;
  connectTimeoutMs: number | undefined;
  /** Undefined turns keepalive off. */
  keepaliveIdleMs: number | undefined;
  targetSession: SessionKind;
  shuffleHosts: boolean;
  channelBinding: 'disable' | 'prefer' | 'require';
  allowedAuth: readonly AuthMethod[];
  tls: TlsSettings;
}

interface ParseOptions {
  env?: NodeJS.ProcessEnv;
  /** False for a DSN from a remote caller, who may not borrow this machine's files or identity. */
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

/** To ignore one of these would drop a check or a credential that the DSN counts on. */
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
export function parseConninfo(dsn: string, options: ParseOptions = {}): Conninfo {
  const env = options.ambient === false ? undefined : (options.env ?? process.env);
  const settings = parseDsn(dsn);
  if (env) addAmbientDefaults(settings, env);
  const hosts = readHosts(settings);
  if (!env) refuseAmbient(settings, hosts);
  refuseUnsupported(settings);

  const user = settings.text('user') ?? (env && systemAccount()?.username);
  if (!user) throw invalidDsn('it must name a user');
  const timeoutSeconds = settings.integer('connect_timeout') ?? 0;
  return {
    hosts,
    user,
    database: settings.text('dbname') ?? user,
    password: settings.text('password'),
    passwordFile: settings.text('passfile') ?? (env && inHome(env, '.pgpass')),
    options: settings.text('options'),
    applicationName: settings.text('application_name') ?? settings.text('fallback_application_name'),
    timeZone: env?.PGTZ?.toLowerCase() === 'default' ? undefined : env?.PGTZ || undefined,
    connectTimeoutMs: timeoutSeconds > 0 ? timeoutSeconds * 1000 : undefined,
    keepaliveIdleMs: readKeepaliveIdleMs(settings),
    targetSession: settings.choice('target_session_attrs', SESSION_KINDS) ?? 'any',
    shuffleHosts: settings.choice('load_balance_hosts', ['disable', 'random']) === 'random',
    channelBinding: settings.choice('channel_binding', ['disable', 'prefer', 'require']) ?? 'prefer',
    allowedAuth: readAllowedAuth(settings),
    tls: readTlsSettings(settings, env),
  };
}

function refuseAmbient(settings: Settings, hosts: Host[]): void {
  for (const keyword of FILE_KEYWORDS) {
    const value = settings.text(keyword);
    if (value === undefined || (keyword === 'sslrootcert' && value === 'system')) continue;
    throw settings.problem(keyword, 'names a local file, which this DSN may not do');
  }
  // Peer authentication would log the caller in as the account that runs pgfan.
  if (hosts.some(isUnixSocket)) throw invalidDsn('it must name a TCP host, and may not use a Unix socket');
}

function refuseUnsupported(settings: Settings): void {
  const unsupported = UNSUPPORTED_KEYWORDS.find((keyword) => settings.text(keyword));
  if (unsupported) throw settings.problem(unsupported, 'is not supported');
  if (settings.choice('gssencmode', ['disable', 'prefer', 'require']) === 'require') {
    throw settings.problem('gssencmode', 'require is not supported: pgfan has no GSSAPI');
  }
  if (!/^(?:0|off|false|no)$/i.test(settings.text('replication') ?? 'off')) {
    throw settings.problem('replication', 'is not supported');
  }
  const protocols = ['3.0', '3.2', 'latest'];
  settings.choice('max_protocol_version', protocols);
  if ((settings.choice('min_protocol_version', protocols) ?? '3.0') !== '3.0') {
    throw settings.problem('min_protocol_version', 'above 3.0 is not supported');
  }
}

function readKeepaliveIdleMs(settings: Settings): number | undefined {
  // Node cannot set these three, but a typing error in them is still one.
  for (const keyword of ['keepalives_interval', 'keepalives_count', 'tcp_user_timeout'] as const) {
    settings.integer(keyword);
  }
  const seconds = settings.integer('keepalives_idle') ?? 0;
  if (settings.integer('keepalives') === 0) return undefined;
  return (
    (seconds > 0 ? Math.min(seconds, MAX_KEEPALIVE_IDLE_SECONDS) : DEFAULT_KEEPALIVE_IDLE_SECONDS) * 1000
  );
}

function readAllowedAuth(settings: Settings): AuthMethod[] {
  const entries = settings.list('require_auth');
  const negated = entries.every((entry) => entry.startsWith('!'));
  if (!negated && entries.some((entry) => entry.startsWith('!'))) {
    throw settings.problem('require_auth', 'cannot mix methods with and without "!"');
  }
  const named = negated ? entries.map((entry) => entry.slice(1)) : entries;
  if (!named.every((name) => AUTH_METHODS.includes(name as AuthMethod))) {
    throw settings.problem('require_auth', `must be a list of ${AUTH_METHODS.join(', ')}`);
  }
  if (new Set(named).size < named.length) throw settings.problem('require_auth', 'names a method twice');
  return AUTH_METHODS.filter((method) => named.includes(method) !== negated);
}
