import { BlockList, isIP } from 'node:net';
import * as formats from './formats.js';
import type { ConfigReader, KeyPath } from './reader.js';
import { tokenSchema } from './schema.js';
import type { AuthConfig, Config, TokenConfig } from './types.js';

const TOKENS: KeyPath = ['auth', 'tokens'];

const loopback = new BlockList();
loopback.addSubnet('127.0.0.0', 8);
loopback.addAddress('::1', 'ipv6');

export function isLoopback(host: string): boolean {
  const family = isIP(host);
  return family === 0
    ? host.toLowerCase() === 'localhost'
    : loopback.check(host, family === 6 ? 'ipv6' : 'ipv4');
}

/** Returns a problem if listening on `host` would leave the databases open to the network. */
export function exposureOf(host: string, auth: AuthConfig): string | undefined {
  if (auth.tokens.length > 0 || auth.allowAnonymous || isLoopback(host)) return undefined;
  return `${host} is not loopback, so anyone who can reach it could run SQL; add auth.tokens, or set auth.allowAnonymous to true`;
}

/** Like `exposureOf`, for a reload, which keeps the address in use. A half-saved file must not open the gateway. */
export function exposureOnReload(running: Config, auth: AuthConfig): string | undefined {
  if (running.auth.tokens.length > 0 && auth.tokens.length === 0 && !auth.allowAnonymous) {
    return 'auth.tokens: with none left, every caller would be an admin; to mean that, set auth.allowAnonymous to true';
  }
  return exposureOf(running.http.host, auth);
}

export function readAuth(reader: ConfigReader, allowAnonymous: boolean): AuthConfig {
  const tokens: TokenConfig[] = [];
  for (const path of reader.entries(TOKENS, '[{ name: reports, token: "${REPORTS_TOKEN}", access: read }]')) {
    const { name, token, access } = reader.section(path, tokenSchema);
    const targets = readSelectors(reader, [...path, 'targets']);
    if (name === null || token === null) continue;
    if (tokens.some((other) => other.name === name))
      reader.problems.add([...path, 'name'], 'another token has this name');
    if (tokens.some((other) => other.token === token))
      reader.problems.add([...path, 'token'], 'another token has this value');
    tokens.push({ name, token, access, targets });
  }
  if (allowAnonymous && tokens.length > 0) {
    reader.problems.add(
      ['auth', 'allowAnonymous'],
      'would make every caller an admin, so it cannot go with auth.tokens',
    );
  }
  return { tokens, allowAnonymous };
}

/** Reads a `targets` key. A missing key means every target, but an empty one is refused so that it opens nothing. */
export function readSelectors(reader: ConfigReader, path: KeyPath): string[] {
  const entry = reader.rawValue(path.slice(0, -1));
  if (typeof entry === 'object' && entry !== null && !(path.at(-1)! in entry)) return ['*'];
  const selectors = reader.values(path, formats.text, '[eu, "tenant.*"]');
  if (selectors.length === 0) reader.problems.add(path, 'is empty; leave it out for every target');
  return selectors;
}
