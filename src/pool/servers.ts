import type { ServerConfig } from '../config/types.js';
import type { Conninfo } from '../conninfo/conninfo.js';
import { PoolRegistry } from './registry.js';
import { Server } from './server.js';

function addressOf({ host, port }: { host: string; port: number }): string {
  return `${host.toLowerCase()}:${port}`;
}

/** The budget of every server in use. */
export class Servers {
  readonly registry = new PoolRegistry();
  private readonly byAddress = new Map<string, Server>();
  private limits = new Map<string, number>();

  get all(): Server[] {
    return [...this.byAddress.values()];
  }

  configure(servers: ServerConfig[]): void {
    this.limits = new Map(servers.map((server) => [addressOf(server), server.maxConnections]));
    for (const server of this.all) server.configure(this.limits.get(server.address));
  }

  /** A DSN with several hosts counts against its first. */
  of(conninfo: Conninfo): Server {
    const address = addressOf(conninfo.hosts[0]!);
    let server = this.byAddress.get(address);
    if (!server) {
      server = new Server(address, this.registry);
      server.configure(this.limits.get(address));
      this.byAddress.set(address, server);
    }
    return server;
  }

  forgetAllBut(used: Set<Server>): void {
    for (const server of this.all) {
      if (!used.has(server) && server.open === 0) this.byAddress.delete(server.address);
    }
  }
}
