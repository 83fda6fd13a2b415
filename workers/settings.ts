// Reads, parses and checks the settings for a reload, which takes seconds for a large fleet.
import { serialize } from 'node:v8';
import { loadConfig, type ConfigSources } from '../src/config/load.js';
import type { Config } from '../src/config/types.js';
import { parseConninfo, type Conninfo } from '../src/conninfo/conninfo.js';
import { checkRequest } from '../src/http/check-request.js';

const BATCH_SIZE = 100;

export type SettingsTask = Omit<ConfigSources, 'checkDsn' | 'checkRequest' | 'document' | 'env'>;

export interface SettingsResult {
  settings: Omit<Config, 'connections'>;
  /** Serialized lists of connections with their parsed DSNs, so that the gathering thread can decode one a turn. */
  batches: Uint8Array[];
}

export default function readSettings(task: SettingsTask): SettingsResult {
  const parsed = new Map<string, Conninfo>();
  const { connections, ...settings } = loadConfig({
    ...task,
    checkDsn: (dsn) => void parsed.set(dsn, parseConninfo(dsn)),
    checkRequest,
  });
  const batches: Uint8Array[] = [];
  for (let start = 0; start < connections.length; start += BATCH_SIZE) {
    const batch = connections.slice(start, start + BATCH_SIZE);
    // Each pool has a Conninfo of its own, under which it keeps what it learns of its server.
    batches.push(serialize(batch.map((config) => ({ config, conninfo: { ...parsed.get(config.dsn)! } }))));
  }
  return { settings, batches };
}
