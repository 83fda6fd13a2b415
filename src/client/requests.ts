// The requests' types as a caller writes them: lists may be readonly, and a parameter may be any JavaScript value.
import type { ConnectionBody, Duration } from '../api/connections.js';
import type { LoadQuery } from '../api/load.js';
import type { Migration } from '../api/migrations.js';
import type { QueryBody } from '../api/query-request.js';
import type { SessionBody } from '../api/sessions.js';
import type { Config, JournalConfig } from '../config/types.js';

/** Names, groups or globs. */
export type Selectors = string | readonly string[];

/** A Date goes as its ISO text and a Uint8Array as a bytea. Other objects are arrays, JSON or hstore. */
export type Param = null | boolean | number | bigint | string | Date | Uint8Array | object;

/** A script; one statement, if there are params; or a list of statements run as one transaction. */
export type Sql = string | readonly (string | { sql: string; params?: readonly Param[] })[];

export interface QueryRequest extends Omit<
  QueryBody,
  'targets' | 'exclude' | 'sql' | 'params' | 'perTarget' | 'waves' | 'migrations' | 'reduce'
> {
  targets?: Selectors;
  exclude?: Selectors;
  sql?: Sql;
  params?: readonly Param[];
  /** Other SQL or values for some targets, by name. */
  perTarget?: Record<string, { sql?: Sql; params?: readonly Param[] }>;
  /** In place of `sql`: each target runs those that it lacks. */
  migrations?: readonly Migration[];
  /** Stages: a number of targets, a share such as "10%", or selectors. The rest are the last wave. */
  waves?: readonly (number | Selectors)[];
  /** SQL over all the targets' rows together, or the options of a statement with pgfan_each. */
  reduce?: Omit<NonNullable<QueryBody['reduce']>, 'params'> & { params?: readonly Param[] };
}

export interface LoadRequest extends Omit<LoadQuery, 'targets' | 'exclude' | 'waves'> {
  targets: Selectors;
  exclude?: Selectors;
  waves?: QueryRequest['waves'];
}

/** A CSV file's text or bytes, or a stream of them such as `fs.createReadStream` gives. It is never a path. */
export type LoadFile = string | Uint8Array | AsyncIterable<string | Uint8Array>;

export interface SessionRequest extends Omit<SessionBody, 'targets' | 'exclude'> {
  targets: Selectors;
  exclude?: Selectors;
}

export interface ConnectionRequest extends Omit<ConnectionBody, 'groups'> {
  groups?: readonly string[];
}

/** Bytes, or such as `"64MB"`. */
export type Size = number | string;

export type SinkSettings = { name?: string } & (
  | { type: 'stdout' }
  | { type: 'file'; path: string }
  | { type: 'postgres'; dsn: string | undefined; table?: string }
  | { type: 'transport'; target: string; options?: Record<string, unknown> }
);

/** A section of the settings as it is written: every key is optional, and sizes and durations may have units. */
type WithUnits<Section> = {
  [Key in keyof Section]?: Key extends `${string}Bytes`
    ? Size
    : Key extends `${string}Ms`
      ? Duration
      : Section[Key];
};

/** The keys of docs/settings.md that mean something without a port. */
export interface GatewaySettings {
  /** A `dsn` that is undefined, as from an unset variable, is reported as missing. */
  connections: readonly (Omit<ConnectionRequest, 'dsn'> & { name: string; dsn: string | undefined })[];
  defaults?: Pick<ConnectionRequest, 'notices' | 'pool'>;
  servers?: readonly { host: string; port?: number; maxConnections: number }[];
  instance?: string;
  log?: { level?: 'debug' | 'info' | 'warn' | 'error' | 'silent' };
  notices?: WithUnits<Omit<Config['notices'], 'spool' | 'sinks'>> & {
    spool?: { dir: string; maxBytes?: Size };
    sinks?: readonly SinkSettings[];
  };
  limits?: WithUnits<Config['limits']>;
  jobs?: WithUnits<Config['jobs']>;
  journal?: WithUnits<Omit<JournalConfig, 'dsn'>> & { dsn: string | undefined };
}
