import { messageOf } from '../errors.js';
import { readConnections, type DsnCheck } from './connections.js';
import { Reader } from './reader.js';
import { rootSchema } from './schema.js';
import type { ValuesOf } from './setting.js';
import { readSinks } from './sinks.js';
import type { Config, NoticesConfig } from './types.js';
import { readYamlFile } from './yaml-file.js';

export interface ConfigSources {
  /** YAML or JSON. Its relative paths start at its folder. */
  file?: string;
  /** In place of a file: the same as an object, without `${}` expansion. */
  document?: unknown;
  env?: NodeJS.ProcessEnv;
  /** By dotted key, such as `http.port`. Undefined values are ignored. */
  flags?: Record<string, unknown>;
  /** NAME=DSN arguments, added to the file's connections. */
  connections?: string[];
  /** Throws for a DSN that cannot be used. The message is shown, so it must hold no secret. */
  checkDsn?: (dsn: string) => void;
}

/** Flags override variables, which override the file. Throws one SetupError with a line per problem. */
export function loadConfig(sources: ConfigSources): Config {
  const { file, document, env = process.env, flags, connections: args = [] } = sources;
  const source = file === undefined ? { root: document, folder: process.cwd() } : readYamlFile(file);
  const reader = new Reader(source, env);
  const checkDsn: DsnCheck = (dsn, place) => {
    try {
      sources.checkDsn?.(dsn);
    } catch (error) {
      reader.problems.add(place, messageOf(error));
    }
  };

  const { notices, ...settings } = reader.section([], rootSchema, { flags });
  const config: Config = {
    ...settings,
    connections: readConnections({ reader, defaults: settings.defaults, checkDsn }, args),
    notices: {
      workers: notices.workers,
      bufferBytes: notices.bufferBytes,
      ...readSpool(reader, notices.spool),
      sinks: readSinks(reader, checkDsn),
    },
  };
  reader.problems.throwIfAny();
  return config;
}

function readSpool(
  reader: Reader,
  { dir, maxBytes }: ValuesOf<typeof rootSchema.notices.spool>,
): Pick<NoticesConfig, 'spool'> {
  const dirPath = ['notices', 'spool', 'dir'];
  if (dir !== undefined) return { spool: { dir: reader.absolute(dirPath, dir), maxBytes } };
  if (reader.isGiven(['notices', 'spool', 'maxBytes'])) {
    reader.problems.add(dirPath, 'is missing, and maxBytes does nothing without it');
  }
  return {};
}
