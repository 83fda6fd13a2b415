import { SetupError } from '../errors.js';

/** Every keyword of libpq 18, with the environment variable that is its default. */
export const VARIABLES = {
  service: 'PGSERVICE',
  host: 'PGHOST',
  hostaddr: 'PGHOSTADDR',
  port: 'PGPORT',
  dbname: 'PGDATABASE',
  user: 'PGUSER',
  password: 'PGPASSWORD',
  passfile: 'PGPASSFILE',
  options: 'PGOPTIONS',
  application_name: 'PGAPPNAME',
  fallback_application_name: null,
  client_encoding: 'PGCLIENTENCODING',
  connect_timeout: 'PGCONNECT_TIMEOUT',
  keepalives: null,
  keepalives_idle: null,
  keepalives_interval: null,
  keepalives_count: null,
  tcp_user_timeout: null,
  target_session_attrs: 'PGTARGETSESSIONATTRS',
  load_balance_hosts: 'PGLOADBALANCEHOSTS',
  min_protocol_version: 'PGMINPROTOCOLVERSION',
  max_protocol_version: 'PGMAXPROTOCOLVERSION',
  replication: null,
  channel_binding: 'PGCHANNELBINDING',
  require_auth: 'PGREQUIREAUTH',
  requirepeer: 'PGREQUIREPEER',
  sslmode: 'PGSSLMODE',
  sslnegotiation: 'PGSSLNEGOTIATION',
  sslrootcert: 'PGSSLROOTCERT',
  sslcert: 'PGSSLCERT',
  sslcertmode: 'PGSSLCERTMODE',
  sslkey: 'PGSSLKEY',
  sslpassword: null,
  sslcrl: 'PGSSLCRL',
  sslcrldir: 'PGSSLCRLDIR',
  sslsni: 'PGSSLSNI',
  sslcompression: 'PGSSLCOMPRESSION',
  sslkeylogfile: null,
  ssl_min_protocol_version: 'PGSSLMINPROTOCOLVERSION',
  ssl_max_protocol_version: 'PGSSLMAXPROTOCOLVERSION',
  gssencmode: 'PGGSSENCMODE',
  krbsrvname: 'PGKRBSRVNAME',
  gsslib: 'PGGSSLIB',
  gssdelegation: 'PGGSSDELEGATION',
  scram_client_key: null,
  scram_server_key: null,
  oauth_issuer: null,
  oauth_client_id: null,
  oauth_client_secret: null,
  oauth_scope: null,
} as const;

export type Keyword = keyof typeof VARIABLES;

export const KEYWORDS = Object.keys(VARIABLES) as Keyword[];

export const SECRET_KEYWORDS: readonly Keyword[] = [
  'password',
  'sslpassword',
  'scram_client_key',
  'scram_server_key',
  'oauth_client_secret',
];

export function isKeyword(word: string): word is Keyword {
  return Object.hasOwn(VARIABLES, word);
}

export function invalidDsn(cause: string): SetupError {
  return new SetupError(`invalid DSN: ${cause}`);
}

/**
 * A DSN's values by keyword. Errors never quote a value, since a misplaced quote can put a password in any of
 * them.
 */
export class DsnParameters {
  private readonly values = new Map<Keyword, { value: string; origin: string | undefined }>();

  set(keyword: Keyword, value: string): void {
    this.values.set(keyword, { value, origin: undefined });
  }

  /** As in libpq, a default never replaces a value that was given, even an empty one. */
  setDefault(keyword: Keyword, value: string, origin: string): void {
    if (!this.values.has(keyword)) this.values.set(keyword, { value, origin });
  }

  text(keyword: Keyword): string | undefined {
    return this.values.get(keyword)?.value || undefined;
  }

  list(keyword: Keyword): string[] {
    return this.text(keyword)?.split(',') ?? [];
  }

  choice<const Choice extends string>(keyword: Keyword, choices: readonly Choice[]): Choice | undefined {
    const value = this.values.get(keyword)?.value;
    // An empty value is refused: an empty sslmode more likely comes from an unset variable than from a wish for
    // the weak default.
    if (value === undefined || choices.includes(value as Choice)) return value as Choice | undefined;
    throw this.problem(keyword, `must be one of ${choices.join(', ')}`);
  }

  integer(keyword: Keyword): number | undefined {
    const value = this.text(keyword)?.trim();
    if (value === undefined) return undefined;
    if (!/^[+-]?\d+$/.test(value) || Math.abs(Number(value)) >= 2 ** 31) {
      throw this.problem(keyword, 'must be a whole number');
    }
    return Number(value);
  }

  problem(keyword: Keyword, cause: string): SetupError {
    const origin = this.values.get(keyword)?.origin;
    return invalidDsn(`${keyword}${origin ? ` (from ${origin})` : ''} ${cause}`);
  }
}
