// What a caller sends. docs/api.md gives each field's meaning.
import type { NoticeLevel, NoticeSettings, Verbosity } from '../config/types.js';

export type { NoticeLevel, NoticeSettings, Verbosity };

/** Names, groups or globs. */
export type Selectors = string | readonly string[];

/** A Date goes as its ISO text and a Uint8Array as a bytea. Other objects are arrays, JSON or hstore. */
export type Param = null | boolean | number | bigint | string | Date | Uint8Array | object;

/** A script; one statement, if there are params; or a list of statements run as one transaction. */
export type Sql = string | readonly (string | { sql: string; params?: readonly Param[] })[];

export interface QueryRequest {
  targets?: Selectors;
  exclude?: Selectors;
  sql?: Sql;
  params?: readonly Param[];
  /** Other SQL or values for some targets, by name. */
  perTarget?: Record<string, { sql?: Sql; params?: readonly Param[] }>;
  /** `false` runs the statements one by one, each committing by itself. */
  transaction?: boolean;
  /** Server settings for this request alone. */
  settings?: Record<string, string | number | boolean>;
  readOnly?: boolean;
  dryRun?: boolean;
  /** A key that each target records with the work, so that nothing is applied twice. */
  once?: string;
  label?: string;
  concurrency?: number;
  /** One limit shared by all requests and jobs that give this name. */
  queue?: { name: string; concurrency: number };
  priority?: number;
  /** For the whole fan-out, queueing included. */
  timeoutMs?: number;
  /** For each target, from when it gets its backend. */
  targetTimeoutMs?: number;
  onError?: 'continue' | 'stop';
  maxRows?: number;
  rowFormat?: 'array' | 'object';
  values?: 'json' | 'text';
  bigNumbers?: 'string' | 'number';
  notices?: Partial<NoticeSettings> & { max?: number };
  /** Adds `running` and `complete` events to a stream. */
  progress?: boolean;
  session?: string;
  /** Runs `sql` on the connection `on`, over a table `results` of every gathered row. */
  reduce?: { on: string; sql: string; allowPartial?: boolean };
  /** Groups the targets by identical results. */
  compare?: boolean;
  csv?: { escapeFormulas?: boolean };
}

export interface SessionRequest {
  targets: Selectors;
  exclude?: Selectors;
  idleTimeoutMs?: number;
  /** How long opening may wait for backends. */
  timeoutMs?: number;
  priority?: number;
}

/** Milliseconds, or such as `"30s"`. */
export type Duration = number | string;

export interface ConnectionRequest {
  dsn: string;
  groups?: readonly string[];
  notices?: Partial<NoticeSettings>;
  pool?: { max?: number; idleMs?: Duration; connectTimeoutMs?: Duration; reset?: 'discard' | 'none' };
  pooler?: 'none' | 'transaction';
  discover?: { sql: string; everyMs?: Duration };
}

/** Bytes, or such as `"64MB"`. */
export type Size = number | string;

export type SinkSettings = { name?: string } & (
  | { type: 'stdout' }
  | { type: 'file'; path: string }
  | { type: 'postgres'; dsn: string | undefined; table?: string }
  | { type: 'transport'; target: string; options?: Record<string, unknown> }
);

/** The keys of docs/settings.md that mean something without a port. */
export interface GatewaySettings {
  /** A `dsn` that is undefined, as from an unset variable, is reported as missing. */
  connections: readonly (Omit<ConnectionRequest, 'dsn'> & { name: string; dsn: string | undefined })[];
  defaults?: Pick<ConnectionRequest, 'notices' | 'pool'>;
  servers?: readonly { host: string; port?: number; maxConnections: number }[];
  instance?: string;
  log?: { level?: 'debug' | 'info' | 'warn' | 'error' | 'silent' };
  notices?: {
    workers?: number;
    bufferBytes?: Size;
    spool?: { dir: string; maxBytes?: Size };
    sinks?: readonly SinkSettings[];
  };
  limits?: {
    requestBytes?: Size;
    responseBytes?: Size;
    totalRequestBytes?: Size;
    totalResponseBytes?: Size;
    messageBytes?: Size;
    reduceBytes?: Size;
    queuedTargets?: number;
    drainMs?: Duration;
  };
  jobs?: { keepMs?: Duration; keepBytes?: Size };
}
