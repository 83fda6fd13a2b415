// The Postgres protocol listener. docs/listener.md describes what clients get.
import { constants, X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type AddressInfo, type Server } from 'node:net';
import { createSecureContext } from 'node:tls';
import type { Logger } from 'pino';
import type { Credentials } from '../config/credentials.js';
import type { WireConfig } from '../config/types.js';
import { endPointHash } from '../connection/certificate.js';
import { cannotListen } from '../errors.js';
import { warmUpSocketConstructor } from './accepted-sockets.js';
import type { AdminService, Reload } from './admin/service.js';
import type { ListenerTls } from './login/handshake.js';
import { ClientRegistry, type RegistryParts } from './client-registry.js';

/** Keepalives find a client that vanished without closing its socket, so that its transaction is rolled back. */
const KEEPALIVE_MS = 30_000;

export interface ListenerParts extends Omit<RegistryParts, 'adminService'> {
  /** Serves the admin database in a child. Without it, this process is the whole service. */
  adminService?: AdminService;
  reloadSettings?: Reload | undefined;
}

export class Listener {
  readonly registry: ClientRegistry;
  private readonly log: Logger;
  private server: Server | undefined;

  constructor(
    private readonly config: WireConfig,
    credentials: Credentials | undefined,
    parts: ListenerParts,
  ) {
    const { connections, log } = parts.gateway;
    const adminService: AdminService = parts.adminService ?? {
      reports: async (admin) => [await this.registry.report(admin)],
      pause: (admin, name, signal) => connections.pause(admin, name, undefined, signal),
      resume: (admin, name) => connections.resume(admin, name),
      reconnect: (admin, name) => connections.reconnect(admin, name),
      reload: parts.reloadSettings,
    };
    this.log = log;
    warmUpSocketConstructor();
    this.registry = new ClientRegistry(config, credentials && tlsOf(credentials), { ...parts, adminService });
  }

  /** Resolves to the port. Throws a SetupError. */
  async listen(): Promise<number> {
    const { host, port, backlog } = this.config;
    const server = createServer(
      { noDelay: true, keepAlive: true, keepAliveInitialDelay: KEEPALIVE_MS },
      (socket) => this.registry.accept(socket),
    );
    try {
      await once(server.listen({ host, port, backlog }), 'listening');
    } catch (error) {
      throw cannotListen(`${host}:${port}`, 'wire.port', error);
    }
    this.server = server.on('error', (error) =>
      this.log.error({ cause: error.message }, 'the listener could not accept a client'),
    );
    const { port: boundPort } = server.address() as AddressInfo;
    this.registry.setPort(boundPort);
    return boundPort;
  }

  /** Takes on new users, and a renewed certificate. */
  reconfigure(users: WireConfig['users'], credentials: Credentials | undefined): void {
    this.registry.setUsers(users);
    if (credentials) this.registry.setTls(tlsOf(credentials));
  }

  /** Ends the drain early. */
  cancelAll(): void {
    this.registry.endAll();
  }

  /** Ends each client once it is in no transaction, or after `drainMs`. It listens to the end, so that cancels arrive. */
  async close(drainMs: number): Promise<void> {
    const timer = setTimeout(() => this.cancelAll(), drainMs);
    await this.registry.drain();
    clearTimeout(timer);
    this.server?.close();
    await this.registry.close();
  }
}

function tlsOf(credentials: Credentials): ListenerTls {
  return {
    context: createSecureContext({ ...credentials, secureOptions: constants.SSL_OP_NO_RENEGOTIATION }),
    certificateHash: endPointHash(new X509Certificate(credentials.cert)),
  };
}
