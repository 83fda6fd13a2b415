import { existsSync } from 'node:fs';
import { isIP } from 'node:net';
import { invalidDsn, type DsnParameters } from './keywords.js';

export interface Host {
  /** A name, an IP address, or the directory of a Unix socket. */
  host: string;
  port: number;
  /** The `hostaddr` to connect to. `host` is then used only for the certificate and the password file. */
  address?: string;
}

const DEFAULT_PORT = 5432;
const PACKAGED_SOCKET_DIRECTORY = '/var/run/postgresql';

/** libpq has its default compiled in: Linux packages use one directory, and other builds /tmp. */
export function defaultHost(): string {
  if (process.platform === 'win32') return 'localhost';
  return existsSync(PACKAGED_SOCKET_DIRECTORY) ? PACKAGED_SOCKET_DIRECTORY : '/tmp';
}

export function isUnixSocket({ host, address }: Host): boolean {
  return address === undefined && host.startsWith('/');
}

export function readHosts(parameters: DsnParameters): Host[] {
  const names = parameters.list('host');
  const addresses = parameters.list('hostaddr');
  const ports = parameters.list('port');
  const count = addresses.length || names.length || 1;
  if (names.length > 0 && names.length !== count) {
    throw invalidDsn(`it has ${names.length} host names for ${count} hostaddr values`);
  }
  if (ports.length > 1 && ports.length !== count) {
    throw invalidDsn(`it has ${ports.length} ports for ${count} hosts; give one port, or one for each`);
  }

  return Array.from({ length: count }, (_, index) => {
    const address = addresses[index];
    if (address && !isIP(address)) throw parameters.problem('hostaddr', 'must be a numeric IP address');
    const host = names[index] || address || defaultHost();
    // Node 20 pads an abstract socket's name with NULs, and so can never reach the one that Postgres listens on.
    if (host.startsWith('@'))
      throw parameters.problem('host', 'is an abstract Unix socket, which is not supported');
    if (!/^(?:\/\P{Cc}*|[\p{L}\p{N}_.:%-]+)$/u.test(host)) {
      throw parameters.problem('host', 'must be a host name, an IP address or an absolute socket directory');
    }
    const port = readPort(parameters, ports[ports.length > 1 ? index : 0]);
    return address ? { host, port, address } : { host, port };
  });
}

function readPort(parameters: DsnParameters, text: string | undefined): number {
  if (!text) return DEFAULT_PORT;
  const port = /^\+?\d+$/.test(text.trim()) ? Number(text) : 0;
  if (port < 1 || port > 65535) throw parameters.problem('port', 'must be a number from 1 to 65535');
  return port;
}
