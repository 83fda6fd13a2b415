/** The notice levels, from the most verbose to none. */
export const NOTICE_LEVELS = ['debug', 'log', 'notice', 'warning', 'off'] as const;
export type NoticeLevel = (typeof NOTICE_LEVELS)[number];

export const VERBOSITIES = ['terse', 'default', 'verbose'] as const;
export type Verbosity = (typeof VERBOSITIES)[number];

export interface NoticeSettings {
  log: NoticeLevel;
  client: NoticeLevel;
  verbosity: Verbosity;
}

export interface PoolSettings {
  max: number;
  idleMs: number;
  maxLifetimeMs: number;
  connectTimeoutMs: number;
  reset: 'discard' | 'none';
  settings: 'pin' | 'follow';
}

/** One entry of `connections`, with `defaults` already merged in. */
export interface ConnectionConfig {
  name: string;
  dsn: string;
  groups: string[];
  notices: NoticeSettings;
  pool: PoolSettings;
  pooler: 'none' | 'transaction';
  /** With `discover`, the connection becomes one target for each database or schema that `sql` names. */
  discover?: {
    sql: string;
    everyMs: number;
    /** Left out for databases. */
    kind?: 'schemas';
    /** The schemas that follow each target's own. */
    searchPath?: string[];
  };
}

export interface ServerConfig {
  host: string;
  port: number;
  maxConnections: number;
}

export const ACCESS_LEVELS = ['read', 'write', 'admin'] as const;
export type Access = (typeof ACCESS_LEVELS)[number];

export interface TokenConfig {
  name: string;
  token: string;
  access: Access;
  targets: string[];
}

export interface AuthConfig {
  tokens: TokenConfig[];
  allowAnonymous: boolean;
}

/** Absolute paths of PEM files. */
export interface TlsFiles {
  cert: string;
  key: string;
}

/** `name` is unique and labels the sink in metrics. Paths are absolute. */
export type SinkConfig = { name: string } & (
  | { type: 'stdout' }
  | { type: 'file'; path: string }
  | { type: 'postgres'; dsn: string; table: string }
  | { type: 'transport'; target: string; options: Record<string, unknown>; resolveFrom: string }
);

export interface NoticesConfig {
  workers: number;
  bufferBytes: number;
  spool?: { dir: string; maxBytes: number };
  sinks: SinkConfig[];
}

export interface Limits {
  requestBytes: number;
  responseBytes: number;
  totalRequestBytes: number;
  totalResponseBytes: number;
  messageBytes: number;
  reduceBytes: number;
  loadBytes: number;
  totalLoadBytes: number;
  queuedTargets: number;
  drainMs: number;
}

export interface JobsConfig {
  keepMs: number;
  keepBytes: number;
}

export interface JournalConfig {
  dsn: string;
  schema: string;
  takeoverMs: number;
  keepMs: number;
  resultBytes: number;
}

export interface ScheduleConfig {
  name: string;
  cron: string;
  timezone: string;
  /** A token's name. Undefined where there are no tokens. */
  as: string | undefined;
  /** The body of its job as JSON, with the schedule's name as `label`. */
  request: string;
}

export interface HttpConfig {
  host: string;
  port: number;
  backlog: number;
  allowedHosts: string[];
  tls?: TlsFiles;
}

export interface WireConfig {
  host: string;
  port: number;
  backlog: number;
  auth: 'scram-sha-256' | 'passthrough' | 'trust';
  /** A password is plain text or a SCRAM verifier. */
  users: { name: string; password: string | undefined; targets: string[]; admin: boolean }[];
  tls: TlsFiles | undefined;
  requireTls: boolean;
  maxClients: number;
  loginTimeoutMs: number;
  waitTimeoutMs: number;
  recheckMs: number;
}

export type LogLevel = 'debug' | 'info' | 'warn' | 'error' | 'silent';

/** The validated settings, with every default filled in, sizes in bytes and durations in milliseconds. */
export interface Config {
  instance?: string;
  /** With more than one, that many children serve the ports. */
  processes: number;
  http: HttpConfig;
  console: boolean;
  auth: AuthConfig;
  servers: ServerConfig[];
  log: { level: LogLevel };
  defaults: { notices: NoticeSettings; pool: PoolSettings };
  connections: ConnectionConfig[];
  notices: NoticesConfig;
  limits: Limits;
  jobs: JobsConfig;
  journal?: JournalConfig;
  schedules: ScheduleConfig[];
  wire?: WireConfig;
}
