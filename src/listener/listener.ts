// The Postgres protocol listener. docs/listener.md describes what clients get.
import { constants, X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type AddressInfo } from 'node:net';
import { createSecureContext } from 'node:tls';
import { readCredentials, type Credentials } from '../config/credentials.js';
import type { WireConfig } from '../config/types.js';
import { endPointHash } from '../connection/certificate.js';
import { cannotListen } from '../errors.js';
import type { ListenerApi } from '../gateway/api.js';
import type { ClientLimit } from '../pool/descriptor-monitor.js';
import type { AdminService, Reload } from './admin/service.js';
import type { ListenerTls } from './login/handshake.js';
import { ClientRegistry } from './client-registry.js';
import type { WireMetrics } from './wire-metrics.js';

/** Keepalives find a client that vanished without closing its socket, so that its transaction is rolled back. */
const KEEPALIVE_MS = 30_000;

export interface Listener {
  port: number;
  /** Takes on new users, and a renewed certificate. */
  reconfigure(users: WireConfig['users'], credentials: Credentials | undefined): void;
  /** Ends each client once it is in no transaction, or after `drainMs`. It listens to the end, so that cancels arrive. */
  close(drainMs: number): Promise<void>;
  /** Ends the drain early. */
  cancelAll(): void;
}

export async function startListener(
  config: WireConfig,
  gateway: ListenerApi,
  metrics: WireMetrics,
  clientLimit: ClientLimit,
  reload: Reload | undefined,
): Promise<Listener> {
  const { host, port, backlog } = config;
  const tls = config.tls && tlsOf(readCredentials(config.tls, 'wire.tls'));
  const { connections } = gateway;
  const adminService: AdminService = {
    reports: async (admin) => [await registry.report(admin)],
    pause: (admin, name, signal) => connections.pause(admin, name, undefined, signal),
    resume: (admin, name) => connections.resume(admin, name),
    reconnect: (admin, name) => connections.reconnect(admin, name),
    reload,
  };
  const registry: ClientRegistry = new ClientRegistry(
    config,
    gateway,
    metrics,
    clientLimit,
    tls,
    adminService,
  );
  const server = createServer(
    { noDelay: true, keepAlive: true, keepAliveInitialDelay: KEEPALIVE_MS },
    (socket) => registry.accept(socket),
  );
  // A client beyond maxClients is still read, to be told why or to have its cancel delivered. This bounds those too.
  server.maxConnections = config.maxClients + Math.max(backlog, 1024);
  try {
    await once(server.listen({ host, port, backlog }), 'listening');
  } catch (error) {
    await registry.close();
    throw cannotListen(`${host}:${port}`, 'wire.port', error);
  }
  server.on('error', (error) =>
    gateway.log.error({ cause: error.message }, 'the listener could not accept a client'),
  );

  const { port: boundPort } = server.address() as AddressInfo;
  registry.setPort(boundPort);
  const cancelAll = (): void => registry.endAll();
  return {
    port: boundPort,
    reconfigure(users, credentials) {
      registry.setUsers(users);
      if (credentials) registry.setTls(tlsOf(credentials));
    },
    cancelAll,
    async close(drainMs) {
      const timer = setTimeout(cancelAll, drainMs);
      await registry.drain();
      clearTimeout(timer);
      server.close();
      await registry.close();
    },
  };
}

function tlsOf(credentials: Credentials): ListenerTls {
  return {
    context: createSecureContext({ ...credentials, secureOptions: constants.SSL_OP_NO_RENEGOTIATION }),
    certificateHash: endPointHash(new X509Certificate(credentials.cert)),
  };
}
