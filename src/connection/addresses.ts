import { randomInt } from 'node:crypto';
import { lookup } from 'node:dns/promises';
import { isIP } from 'node:net';
import { isUnixSocket, type Host } from '../conninfo/hosts.js';

export type Address = { path: string } | { host: string; port: number };

/** The size of `sun_path` less its NUL. Node would cut a longer path, and so name another socket. */
const MAX_SOCKET_PATH_BYTES = process.platform === 'linux' ? 107 : 103;

/** A lookup holds a thread of the pool until it ends, so simultaneous logins share one. */
const lookupsUnderWay = new Map<string, Promise<string[]>>();

export function socketPath({ host, port }: Host): string {
  return `${host}/.s.PGSQL.${port}`;
}

export async function resolveHost(host: Host): Promise<Address[]> {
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

export function shuffled<Item>(items: readonly Item[]): Item[] {
  const result: Item[] = [];
  for (const item of items) result.splice(randomInt(result.length + 1), 0, item);
  return result;
}
