import type { PoolSettings } from '../config/types.js';
import type { BodyListener } from '../connection/backend.js';
import type { Conninfo } from '../conninfo/conninfo.js';
import { interruptible, type Claim } from './claim.js';
import { dial, type Login } from './dial.js';
import type { Outage } from './outage.js';
import { PooledBackend } from './pooled-backend.js';
import type { Server } from './server.js';

export interface PoolOptions {
  conninfo: Conninfo;
  server: Server;
  settings: PoolSettings;
  behindPooler: boolean;
  maxMessageBytes: number;
  /** The client_min_messages for a backend that logs in now. */
  messageLevel: () => string;
  onStrayNotice: BodyListener;
}

/** Opens a pool's backends, within what its server allows. */
export class Opener {
  private readonly outage: Outage;
  private readonly shutdown = new AbortController();

  /** `onClosed` is told of each backend that was opened, when it becomes unusable. */
  constructor(
    private readonly options: PoolOptions,
    private readonly onClosed: (pooled: PooledBackend) => void,
  ) {
    this.outage = options.server.outageOf(options.conninfo);
  }

  async open(claim: Claim, beyondLimit: boolean): Promise<PooledBackend> {
    const { server } = this.options;
    const endLogin = await server.beginLogin(claim);
    const startedAt = performance.now();
    try {
      await this.outage.pass(claim, (database) => this.probe(database));
      await server.occupy(claim, beyondLimit);
      const pooled = await this.logIn(claim);
      if (!server.limitIsKnown) await this.askLimit(pooled, claim);
      return pooled;
    } finally {
      endLogin();
      claim.connectMs += performance.now() - startedAt;
    }
  }

  /** Ends a probe that no caller is waiting for. */
  stopProbing(): void {
    this.shutdown.abort();
  }

  private async logIn({ interrupt }: Claim): Promise<PooledBackend> {
    const { server, conninfo } = this.options;
    const abort = new AbortController();
    interrupt.listen((reason) => abort.abort(reason));
    try {
      interrupt.throwIfTriggered();
      const messageLevel = this.options.messageLevel();
      const login = await this.outage.watch(this.dial(conninfo, abort.signal, messageLevel));
      const { backend } = login;
      if (backend.closedBy) throw backend.closedBy;
      const pooled = new PooledBackend(login, messageLevel);
      backend.onClosed = () => {
        server.retire(pooled);
        this.onClosed(pooled);
      };
      return pooled;
    } catch (error) {
      server.vacate();
      throw error;
    } finally {
      interrupt.listen(undefined);
    }
  }

  private async askLimit(pooled: PooledBackend, claim: Claim): Promise<void> {
    const { server, settings } = this.options;
    try {
      await interruptible(claim, pooled.within(settings.connectTimeoutMs, server.learnLimit(pooled)));
    } catch (error) {
      void pooled.backend.close();
      throw error;
    }
  }

  private async probe(database: string | undefined): Promise<void> {
    const { conninfo } = this.options;
    const { backend } = await this.dial(
      database ? { ...conninfo, database } : conninfo,
      this.shutdown.signal,
      'error',
    );
    await backend.close();
  }

  private dial(conninfo: Conninfo, signal: AbortSignal, messageLevel: string): Promise<Login> {
    const { behindPooler, settings, maxMessageBytes, onStrayNotice: onNotice } = this.options;
    const timeoutMs = settings.connectTimeoutMs;
    return dial({ conninfo, behindPooler, messageLevel, maxMessageBytes, timeoutMs, signal, onNotice });
  }
}
