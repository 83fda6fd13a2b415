import { exposureOf, readAuth } from './auth.js';
import { readConnections } from './connections.js';
import { host } from './formats.js';
import { ConfigReader, isMap, type KeyPath } from './reader.js';
import { readSchedules, type RequestCheck } from './schedules.js';
import { rootSchema, serverSchema } from './schema.js';
import type { ValuesOf } from './setting.js';
import { readSinks } from './sinks.js';
import type { Config, NoticesConfig, ServerConfig, TlsFiles } from './types.js';
import { readWire } from './wire.js';
import { readYamlFile } from './yaml-file.js';

const MB = 1024 * 1024;

export interface ConfigSources {
  /** The path of a YAML or JSON file. Relative paths in the file start at its folder. */
  file?: string;
  /** The settings as an object, in place of a file. `${}` is not expanded in it. */
  document?: unknown;
  env?: NodeJS.ProcessEnv;
  /** Command-line values by dotted key, such as `http.port`. Undefined values are ignored. */
  flags?: Record<string, unknown>;
  /** NAME=DSN arguments, added to the file's connections. */
  connections?: string[];
  /** Top-level sections to leave at their defaults, whatever the source and the variables say. */
  ignore?: string[];
  /** Throws for a DSN that cannot be used. The message is shown, so it must hold no secret. */
  checkDsn?: (dsn: string) => void;
  checkRequest?: RequestCheck;
}

/** Flags override variables, which override the file. Throws one SetupError with a line per problem. */
export function loadConfig(sources: ConfigSources): Config {
  const { file, document, env = process.env, flags, connections: args = [] } = sources;
  const source = file === undefined ? { root: document, folder: process.cwd() } : readYamlFile(file);
  const { ignore = [] } = sources;
  const isIgnored = (variable: string): boolean =>
    ignore.some((section) => variable.startsWith(`PGFAN_${section.toUpperCase()}_`));
  const reader = new ConfigReader(
    {
      ...source,
      root: isMap(source.root) ? without(source.root, (key) => ignore.includes(key)) : source.root,
    },
    without(env, isIgnored),
    sources.checkDsn,
  );

  const { notices, http, auth, limits, journal, wire, ...settings } = reader.section([], rootSchema, {
    flags,
  });
  const authConfig = readAuth(reader, auth.allowAnonymous);
  const config: Config = {
    ...settings,
    http: {
      ...http,
      allowedHosts: reader.values(['http', 'allowedHosts'], host, '[pgfan.internal]'),
      tls: readTlsFiles(reader, ['http', 'tls'], http.tls),
    },
    auth: authConfig,
    servers: readServers(reader),
    limits: {
      ...limits,
      totalRequestBytes: limits.totalRequestBytes ?? Math.max(16 * limits.requestBytes, 256 * MB),
      totalResponseBytes: limits.totalResponseBytes ?? Math.max(2 * limits.responseBytes, 64 * MB),
      totalLoadBytes: limits.totalLoadBytes ?? Math.max(2 * limits.loadBytes, 64 * MB),
    },
    connections: readConnections(reader, settings.defaults, args),
    schedules: readSchedules(reader, authConfig, sources.checkRequest),
    notices: {
      workers: notices.workers,
      bufferBytes: notices.bufferBytes,
      ...readSpool(reader, notices.spool),
      sinks: readSinks(reader),
    },
  };
  Object.assign(config, readJournal(reader, journal));
  const listener = readWire(
    reader,
    rootSchema.wire,
    wire,
    readTlsFiles(reader, ['wire', 'tls'], wire.tls) ?? config.http.tls,
  );
  if (listener) config.wire = listener;
  const exposure = exposureOf(config.http.host, config.auth);
  if (exposure) reader.problems.add(reader.originOf(['http', 'host']), exposure);
  reader.problems.throwIfAny();
  return config;
}

function without<Value>(map: Record<string, Value>, omits: (key: string) => boolean): Record<string, Value> {
  return Object.fromEntries(Object.entries(map).filter(([key]) => !omits(key)));
}

function readSpool(
  reader: ConfigReader,
  { dir, maxBytes }: ValuesOf<typeof rootSchema.notices.spool>,
): Pick<NoticesConfig, 'spool'> {
  const dirPath = ['notices', 'spool', 'dir'];
  if (dir !== undefined) return { spool: { dir: reader.absolute(dirPath, dir), maxBytes } };
  if (reader.isGiven(['notices', 'spool', 'maxBytes'])) {
    reader.problems.add(dirPath, 'is missing, and maxBytes does nothing without it');
  }
  return {};
}

function readJournal(
  reader: ConfigReader,
  { dsn, ...settings }: ValuesOf<typeof rootSchema.journal>,
): Pick<Config, 'journal'> {
  const dsnPath = ['journal', 'dsn'];
  if (dsn !== undefined) {
    reader.checkDsn(dsn, reader.originOf(dsnPath));
    return { journal: { dsn, ...settings } };
  }
  if (!reader.isGiven(dsnPath) && Object.keys(settings).some((key) => reader.isGiven(['journal', key])))
    reader.problems.add(dsnPath, "is missing, and the journal's other settings do nothing without it");
  return {};
}

function readTlsFiles(
  reader: ConfigReader,
  path: KeyPath,
  { cert, key }: Partial<TlsFiles>,
): TlsFiles | undefined {
  if (cert !== undefined && key !== undefined) {
    return { cert: reader.absolute([...path, 'cert'], cert), key: reader.absolute([...path, 'key'], key) };
  }
  if ((cert ?? key) !== undefined)
    reader.problems.add([...path, cert === undefined ? 'cert' : 'key'], 'is missing');
  return undefined;
}

function readServers(reader: ConfigReader): ServerConfig[] {
  const servers: ServerConfig[] = [];
  for (const path of reader.entries(['servers'], '[{ host: db1, port: 5432, maxConnections: 40 }]')) {
    const { host, port, maxConnections } = reader.section(path, serverSchema);
    if (host === null || maxConnections === null) continue;
    if (servers.some((other) => other.host.toLowerCase() === host.toLowerCase() && other.port === port)) {
      reader.problems.add(path, 'another entry has this host and port');
    }
    servers.push({ host, port, maxConnections });
  }
  return servers;
}
