// Reads, parses and checks the settings for a reload, which takes seconds for a large fleet.
import { loadConfig, type ConfigSources } from '../src/config/load.js';
import type { Config } from '../src/config/types.js';
import { parseConninfo, type Conninfo } from '../src/conninfo/conninfo.js';
import { packDefinitions } from '../src/gateway/targets/packed-definitions.js';
import { checkRequest } from '../src/http/check-request.js';

export type SettingsTask = Omit<ConfigSources, 'checkDsn' | 'checkRequest' | 'document' | 'env'>;

export interface SettingsResult {
  settings: Omit<Config, 'connections'>;
  /** The connections with their parsed DSNs. */
  batches: Uint8Array[];
}

export default async function readSettings(task: SettingsTask): Promise<SettingsResult> {
  const parsed = new Map<string, Conninfo>();
  const { connections, ...settings } = loadConfig({
    ...task,
    checkDsn: (dsn) => void parsed.set(dsn, parseConninfo(dsn)),
    checkRequest,
  });
  const definitions = connections.map((config) => ({ config, conninfo: parsed.get(config.dsn)! }));
  return { settings, batches: await packDefinitions(definitions) };
}
