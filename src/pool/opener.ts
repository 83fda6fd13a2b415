import type { PoolSettings } from '../config/types.js';
import type { BodyListener } from '../connection/backend.js';
import { OutOfDescriptors } from '../connection/connect.js';
import type { Conninfo } from '../conninfo/conninfo.js';
import { interruptible, type AcquireContext } from './acquire-context.js';
import type { CircuitBreaker, TryLogin } from './circuit-breaker.js';
import { DescriptorTimeout, type DescriptorBudget, type DescriptorRequest } from './descriptor-budget.js';
import { logInAndCheck, type Login } from './login-check.js';
import { PooledBackend, type DatabaseFacts } from './pooled-backend.js';
import type { Server } from './server.js';
import type { LoginSettings } from './startup.js';

export interface PoolOptions {
  conninfo: Conninfo;
  server: Server;
  settings: PoolSettings;
  /** The connection has `pooler: transaction`. */
  behindPooler: boolean;
  /** The pool serves schema targets. */
  emptySearchPath?: boolean;
  maxMessageBytes: number;
  /** The client_min_messages for a backend that logs in now. */
  messageLevel: () => string;
  onUnclaimedNotice: BodyListener;
}

/** Opens a pool's backends, within what its server allows. */
export class Opener {
  private readonly breaker: CircuitBreaker;
  /** Ends each probe and login that no caller is waiting for. Most pools of a large fleet never have one. */
  private unattended: Set<AbortController> | undefined;
  private stopped = false;
  private readonly tryLogin: TryLogin = (database) => this.probe(database);

  /** `onClosed` is told of each backend that was opened, when it becomes unusable. */
  constructor(
    private readonly options: PoolOptions,
    private readonly facts: DatabaseFacts,
    private readonly onClosed: (pooled: PooledBackend) => void,
  ) {
    this.breaker = options.server.circuitBreakerOf(options.conninfo);
    this.breaker.logins.add(this.tryLogin);
  }

  /**
   * An interrupt ends the caller's wait but not a login that has begun, which goes to `adopt`. Otherwise short
   * deadlines would keep a silent server from being marked down, and a slow one from ever giving a backend.
   */
  async open(
    context: AcquireContext,
    beyondLimit: boolean,
    adopt: (login: Promise<PooledBackend>) => void,
    loginSettings?: LoginSettings,
  ): Promise<PooledBackend> {
    const { conninfo, settings } = this.options;
    const timeoutMs = conninfo.connectTimeoutMs ?? settings.connectTimeoutMs;
    for (let giveUpAt: number | undefined; ;) {
      try {
        return await this.openOnce({ context, timeoutMs, holdsBackend: beyondLimit }, adopt, loginSettings);
      } catch (error) {
        if (!(error instanceof OutOfDescriptors) || error instanceof DescriptorTimeout) throw error;
        if (performance.now() > (giveUpAt ??= performance.now() + timeoutMs)) throw error;
      }
    }
  }

  /** Ends the probes and logins that no caller is waiting for. */
  stop(): void {
    this.breaker.logins.delete(this.tryLogin);
    this.stopped = true;
    for (const abort of this.unattended ?? []) abort.abort();
  }

  private get descriptors(): DescriptorBudget {
    return this.options.server.registry.connectionLimits.descriptors;
  }

  private async openOnce(
    request: DescriptorRequest,
    adopt: (login: Promise<PooledBackend>) => void,
    loginSettings: LoginSettings | undefined,
  ): Promise<PooledBackend> {
    const { context, holdsBackend: beyondLimit } = request;
    const { server } = this.options;
    const endLogin = await server.beginLogin(context);
    const startedAt = performance.now();
    const abort = new AbortController();
    let login: Promise<PooledBackend> | undefined;
    try {
      await this.breaker.pass(context, this.tryLogin);
      context.interrupt.throwIfTriggered();
      await server.occupy(context, beyondLimit);
      await this.descriptors.reserve(request).catch((error: unknown) => {
        server.vacate();
        throw error;
      });
      login = this.logIn(abort, loginSettings)
        .then((pooled) => (server.limitIsKnown ? pooled : this.askLimit(pooled, abort.signal)))
        .finally(endLogin);
      return await interruptible(context, login);
    } catch (error) {
      if (!login) endLogin();
      else if (error === context.interrupt.reason) adopt(this.untilStopped(login, abort));
      throw error;
    } finally {
      context.connectMs += performance.now() - startedAt;
    }
  }

  private untilStopped<Result>(login: Promise<Result>, abort: AbortController): Promise<Result> {
    const unattended = (this.unattended ??= new Set());
    if (this.stopped) abort.abort();
    unattended.add(abort);
    return login.finally(() => unattended.delete(abort));
  }

  private async logIn(abort: AbortController, loginSettings?: LoginSettings): Promise<PooledBackend> {
    const { server, conninfo } = this.options;
    try {
      const messageLevel = this.options.messageLevel();
      const login = await this.breaker.watch(
        this.connect(conninfo, abort.signal, messageLevel, loginSettings),
      );
      const { backend } = login;
      if (backend.closedBy) throw backend.closedBy;
      const pooled = new PooledBackend(login, messageLevel, this.facts);
      backend.onClosed = () => {
        server.retire(pooled);
        this.descriptors.closed(pooled);
        this.onClosed(pooled);
      };
      this.descriptors.opened(pooled);
      return pooled;
    } catch (error) {
      server.vacate();
      this.descriptors.loginFailed(error);
      throw error;
    }
  }

  private async askLimit(pooled: PooledBackend, signal: AbortSignal): Promise<PooledBackend> {
    const { server, settings } = this.options;
    const close = (): void => void pooled.backend.close();
    signal.addEventListener('abort', close);
    try {
      await pooled.within(settings.connectTimeoutMs, server.learnLimit(pooled));
      return pooled;
    } finally {
      signal.removeEventListener('abort', close);
    }
  }

  private async probe(database: string | undefined): Promise<void> {
    const { conninfo } = this.options;
    const abort = new AbortController();
    if (this.stopped) abort.abort();
    const login = this.connect(database ? { ...conninfo, database } : conninfo, abort.signal, 'error');
    const { backend } = await this.untilStopped(login, abort);
    await backend.close();
  }

  private connect(
    conninfo: Conninfo,
    signal: AbortSignal,
    messageLevel: string,
    loginSettings?: LoginSettings,
  ): Promise<Login> {
    const { behindPooler, settings, maxMessageBytes, onUnclaimedNotice: onNotice } = this.options;
    const timeoutMs = settings.connectTimeoutMs;
    return logInAndCheck({
      conninfo,
      behindPooler,
      emptySearchPath: this.options.emptySearchPath,
      messageLevel,
      maxMessageBytes,
      timeoutMs,
      signal,
      onNotice,
      loginSettings,
    });
  }
}
