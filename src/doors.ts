// A service's front doors: HTTP and the listener.
import type { DoorCredentials } from './config/credentials.js';
import type { Config } from './config/types.js';
import type { Gateway } from './gateway/gateway.js';
import type { NoticeTail } from './http/routes/notices.js';
import { startHttpServer, type HttpServer } from './http/server.js';
import type { Reload } from './listener/admin/service.js';
import type { Listener } from './listener/listener.js';
import type { WireMetrics } from './listener/wire-metrics.js';
import type { DescriptorMonitor } from './pool/descriptor-monitor.js';
import type { Metrics } from './telemetry/metrics.js';

export interface DoorParts {
  gateway: Gateway;
  tail: NoticeTail;
  metrics: Metrics;
  wireMetrics: WireMetrics;
  clientLimit: DescriptorMonitor;
  reloadSettings: Reload | undefined;
}

export interface Ports {
  http: number | undefined;
  wire: number | undefined;
}

/** The doors may be in this process, or in its children. Each method may be called after a failed `open`. */
export interface Doors {
  /** Throws a SetupError. */
  open(config: Config, credentials: DoorCredentials, parts: DoorParts): Promise<Ports>;
  accept: HttpServer['accept'];
  /** Takes on tokens, users and certificates. Call it in the turn in which the gateway has taken on `config`. */
  reconfigure(config: Config, credentials: DoorCredentials): Promise<void> | void;
  /** The drain has begun, and the listener's clients are still served. */
  beginDrain(drainMs: number): void;
  /** Resolves when the doors have no more work of their own. */
  drain(drainMs: number): Promise<void> | undefined;
  cancelAll(): void;
  /** Gives answers under way `graceMs` to be read. */
  close(graceMs: number): Promise<void> | undefined;
}

/** The doors of a service of one process. Unless they `listen`, they are reached through `accept` alone. */
export class OwnDoors implements Doors {
  private server: HttpServer | undefined;
  private listener: Listener | undefined;

  constructor(private readonly listen: boolean) {}

  async open(config: Config, credentials: DoorCredentials, parts: DoorParts): Promise<Ports> {
    const { gateway, wireMetrics: metrics, clientLimit, reloadSettings } = parts;
    let wire: number | undefined;
    if (this.listen && config.wire) {
      // The listener is imported here, so that a command that runs in process never loads it.
      const { Listener } = await import('./listener/listener.js');
      this.listener = new Listener(config.wire, credentials.wire, {
        gateway,
        metrics,
        clientLimit,
        reloadSettings,
      });
      wire = await this.listener.listen();
    }
    this.server = await startHttpServer(config, credentials.http, parts, this.listen);
    const http = this.listen ? await this.server.listen(config.http) : undefined;
    clientLimit.start(this.listen ? [http, wire] : []);
    return { http, wire };
  }

  readonly accept: Doors['accept'] = (socket) => this.server!.accept(socket);

  reconfigure({ auth, wire }: Config, credentials: DoorCredentials): void {
    this.server!.reconfigure(auth, credentials.http);
    if (wire) this.listener?.reconfigure(wire.users, credentials.wire);
  }

  beginDrain(): void {
    this.listener?.registry.beginDrain();
  }

  drain(drainMs: number): Promise<void> | undefined {
    return this.listener?.close(drainMs);
  }

  cancelAll(): void {
    this.listener?.cancelAll();
  }

  close(graceMs: number): Promise<void> | undefined {
    return this.server?.close(graceMs);
  }
}
