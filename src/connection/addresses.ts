import { lookup } from 'node:dns/promises';
import { isIP } from 'node:net';
import { isUnixSocket, type Host } from '../conninfo/hosts.js';

export type ServerAddress = { path: string } | { host: string; port: number };

/** The size of `sun_path` without its NUL. Node would truncate a longer path, and so connect to another socket. */
const MAX_SOCKET_PATH_BYTES = process.platform === 'linux' ? 107 : 103;

/** A DNS lookup occupies a libuv thread until it ends, so simultaneous logins share one lookup. */
const lookupsUnderWay = new Map<string, Promise<string[]>>();

export function socketPath({ host, port }: Host): string {
  return `${host}/.s.PGSQL.${port}`;
}

export async function resolveHost(host: Host): Promise<ServerAddress[]> {
  if (isUnixSocket(host)) {
    const path = socketPath(host);
    if (Buffer.byteLength(path) <= MAX_SOCKET_PATH_BYTES) return [{ path }];
    throw new Error(`the socket's path is longer than ${MAX_SOCKET_PATH_BYTES} bytes`);
  }
  const name = host.address ?? host.host;
  const found = isIP(name) ? [name] : await lookUp(name);
  return found.map((address) => ({ host: address, port: host.port }));
}

function lookUp(name: string): Promise<string[]> {
  let pending = lookupsUnderWay.get(name);
  if (!pending) {
    pending = lookup(name, { all: true })
      .then((found) => [...new Set(found.map(({ address }) => address))])
      .finally(() => lookupsUnderWay.delete(name));
    lookupsUnderWay.set(name, pending);
  }
  return pending;
}
