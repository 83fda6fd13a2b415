// Opens the client that a command uses: one for a running service, or a gateway in this process.
import { createClient } from '../client/client.js';
import type { Client, Gateway } from '../client/types.js';
import type { Config, SinkConfig } from '../config/types.js';
import { messageOf, SetupError } from '../errors.js';
import { DEFAULT_URL } from './flags.js';

export interface ClientFlags {
  url?: string;
  config?: string;
  db?: string[];
}

const OWN_OUTPUT = /^\/(dev\/(stdout|stderr|tty|fd\/)|proc\/self\/fd\/)/;

/** Flags override variables. Of the two variables PGFAN_URL wins, since PGFAN_CONFIG may be set for `serve`. */
export function runsInProcess(
  { url, config, db }: ClientFlags,
  env: NodeJS.ProcessEnv = process.env,
): boolean {
  if (url !== undefined) return false;
  return config !== undefined || db !== undefined || (!env.PGFAN_URL && Boolean(env.PGFAN_CONFIG));
}

export function serviceClient({ url = process.env.PGFAN_URL || DEFAULT_URL }: ClientFlags): Client {
  try {
    return createClient({ url, token: process.env.PGFAN_TOKEN?.trim() || undefined });
  } catch (error) {
    const isDsn = /^postgres(ql)?:/.test(url);
    throw new SetupError(
      isDsn ? "the url is a service's; give a database as --db NAME=DSN" : messageOf(error),
    );
  }
}

/** The gateway is imported here, so that a call through a service never pays for loading it. */
export async function gatewayInProcess(flags: ClientFlags): Promise<Gateway> {
  const [config, { embed }] = await Promise.all([loadConfigInProcess(flags), import('../embed.js')]);
  return embed(config);
}

export async function loadConfigInProcess({ config: file, db }: ClientFlags): Promise<Config> {
  const [{ loadConfig }, { parseConninfo }] = await Promise.all([
    import('../config/load.js'),
    import('../conninfo/conninfo.js'),
  ]);
  const config = loadConfig({
    // With --db alone, the variable must not add targets that nobody named.
    file: file ?? (db ? undefined : process.env.PGFAN_CONFIG),
    connections: db,
    ignore: ['http', 'auth', 'wire', 'schedules'],
    checkDsn: (dsn) => void parseConninfo(dsn),
  });
  return {
    ...config,
    log: { level: 'silent' },
    // The spool belongs to the service that may be running with this same file.
    notices: { ...config.notices, spool: undefined, sinks: config.notices.sinks.filter(avoidsStdio) },
  };
}

/**
 * Whether a sink stays off stdout and stderr. A pino transport may write anywhere, and the usual one writes to
 * stdout.
 */
function avoidsStdio(sink: SinkConfig): boolean {
  return sink.type === 'postgres' || (sink.type === 'file' && !OWN_OUTPUT.test(sink.path));
}
