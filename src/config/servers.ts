import type { Reader } from './reader.js';
import { serverSchema } from './schema.js';
import type { ServerConfig } from './types.js';

export function readServers(reader: Reader): ServerConfig[] {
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
