// Uses node:http, because fetch gives up on an answer after 300 s and a migration can take longer.
import * as http from 'node:http';
import * as https from 'node:https';
import type { Socket } from 'node:net';
import { PgfanError } from './error.js';
import type { ClientTransport } from './node-sender.js';
import type { ClientOptions } from './types.js';

const CONNECT_TIMEOUT_MS = 10_000;

/** Servers and proxies keep an idle socket longer than this. A request sent as they close it could not be repeated. */
const IDLE_SOCKET_MS = 4000;

const HINTS: Record<string, string> = {
  ECONNREFUSED: 'the connection was refused; is pgfan serving there?',
  ENOTFOUND: 'the host name is not known',
  EPROTO: 'the TLS handshake failed; does it serve plain http?',
};

export function networkTransport({ url, token, ca }: ClientOptions): ClientTransport {
  const base = parseUrl(url);
  if (token && !/^[\x21-\x7e]+$/.test(token))
    throw new TypeError('the token has a space, a line break or another character that no token has');
  const secure = base.protocol === 'https:';
  const protocol = secure ? https : http;
  const agent = new protocol.Agent({ keepAlive: true, timeout: IDLE_SOCKET_MS, ca });
  const prefix = base.pathname.replace(/\/+$/, '');
  const name = `pgfan at ${base.origin}${prefix}`;

  return {
    name,
    request({ method, path, headers }) {
      if (token) headers = { ...headers, authorization: `Bearer ${token}` };
      const request = protocol.request(base, { method, path: prefix + path, headers, agent });
      let connected = false;
      request.once('socket', (socket: Socket) => {
        connected = request.reusedSocket;
        if (connected) return;
        const giveUp = (): unknown => request.destroy(new Error(`no connection in ${CONNECT_TIMEOUT_MS} ms`));
        const timer = setTimeout(giveUp, CONNECT_TIMEOUT_MS);
        request.once('close', () => clearTimeout(timer));
        socket.once(secure ? 'secureConnect' : 'connect', () => {
          connected = true;
          clearTimeout(timer);
        });
      });
      return {
        request,
        unsent: (error) =>
          connected ? undefined : new PgfanError('unreachable', `cannot reach ${name}: ${causeOf(error)}`),
      };
    },
  };
}

/** No message repeats the URL, which may hold a secret. */
function parseUrl(url: ClientOptions['url']): URL {
  if (!url)
    throw new TypeError('the url must be given, such as http://localhost:7432; is its variable unset?');
  const base = URL.canParse(String(url)) ? new URL(url) : undefined;
  if (base?.protocol !== 'http:' && base?.protocol !== 'https:')
    throw new TypeError('the url must start with http:// or https://, such as http://localhost:7432');
  if (base.username || base.password || base.search)
    throw new TypeError('the url must have no user, password or query; give the token apart from it');
  return base;
}

/** The failure of several addresses has a code and no message. */
function causeOf({ code = '', message }: NodeJS.ErrnoException): string {
  return HINTS[code] ?? (message || code);
}
