import { randomInt } from 'node:crypto';
import type { Socket } from 'node:net';
import { performance } from 'node:perf_hooks';
import type { WireConfig } from '../config/types.js';
import { SqlError, SqlState, toSqlError } from '../errors.js';
import type { ListenerApi } from '../gateway/api.js';
import type { Caller } from '../gateway/caller.js';
import { newAcquireContext, type AcquireContext } from '../pool/acquire-context.js';
import { TOO_MANY_CLIENTS, type ClientLimit } from '../pool/descriptor-monitor.js';
import type { Server } from '../pool/server.js';
import { replies } from '../wire/backend-messages.js';
import { AdminHandler, adminParameters } from './admin/admin-handler.js';
import { AdminRunner } from './admin/admin-runner.js';
import { makeReport } from './admin/report.js';
import type { AdminService, Report } from './admin/service.js';
import { DatabaseStats } from './admin/stats.js';
import { ClientIdentity, type ClientContext, type LoggedInClient } from './client-context.js';
import { ClientMeter } from './client-meter.js';
import { ClientSettings } from './client-settings.js';
import { ClientSocket, shuttingDown, type ClientHandler } from './client-socket.js';
import { GroupHandler } from './group/group-handler.js';
import { ClientLeft, Handshake, type ListenerTls, type StartupRequest } from './login/handshake.js';
import { Passthrough, type PassthroughCredential } from './login/passthrough.js';
import { EVERY_TARGET, notAnAdmin, notListed, WireUsers, wrongPassword } from './login/users.js';
import { Relay } from './relay/relay.js';
import { namesAdminDatabase, resolveDatabase, type ResolvedDatabase } from './resolve-database.js';
import { parameterStatusesOf } from './server-parameters.js';
import { CANNOT_CONNECT_NOW, TOO_MANY_CONNECTIONS, UNKNOWN_DATABASE } from './sql-states.js';
import type { WireMetrics } from './wire-metrics.js';

const MAX_PID = 2 ** 31 - 1;

/** Admins may log in beyond `wire.maxClients`, since a full listener is when they are needed. */
const EXTRA_ADMINS = 10;

/** How often a drain looks for pins that hold work up. */
const PIN_CHECK_MS = 100;

/** What the listener of a child needs of the other processes. */
export interface ClientPeers {
  /** A client's pid, divided by `count`, leaves the `index` of its child. */
  index: number;
  count: number;
  saltSecret: Buffer;
  /** Takes one of the service's places for clients, unless `limit` are taken. `leave` gives it back. */
  admit(limit: number): Promise<boolean>;
  leave(): void;
  cancel(index: number, pid: number, secretKey: number): Promise<void>;
}

export interface RegistryParts {
  gateway: ListenerApi;
  metrics: WireMetrics;
  clientLimit: ClientLimit;
  adminService: AdminService;
  peers?: ClientPeers;
}

/** Logs clients in, and keeps every connected client for cancels, reports, reloads and shutdown. */
export class ClientRegistry {
  /** A client's value is undefined until it has logged in. */
  private readonly clients = new Map<ClientSocket, LoggedInClient | undefined>();
  private sockets = 0;
  private admins = 0;
  private isDraining = false;
  private pinChecks: NodeJS.Timeout | undefined;
  private onOnlyAdmins: (() => void) | undefined;

  private readonly gateway: ListenerApi;
  private readonly metrics: WireMetrics;
  private readonly users: WireUsers;
  private readonly passthrough: Passthrough;
  private readonly byPid = new Map<number, LoggedInClient>();
  private readonly stats = new DatabaseStats((name) => this.gateway.targetsOf(EVERY_TARGET).has(name));
  private lastPid: number;

  constructor(
    private config: WireConfig,
    private tls: ListenerTls | undefined,
    private readonly parts: RegistryParts,
  ) {
    const { gateway, metrics, peers } = parts;
    this.gateway = gateway;
    this.metrics = metrics;
    this.users = new WireUsers(peers?.saltSecret);
    this.lastPid = peers?.index ?? 0;
    this.passthrough = new Passthrough(gateway, config.recheckMs);
    this.users.configure(config.users);
    gateway.addWorkSource(() => [...this.clients.keys()].flatMap(({ handler }) => handler.asWork?.() ?? []));
  }

  /** Ends the clients of a user that is gone or has lost their database, since they may be holding a backend. */
  setUsers(users: WireConfig['users']): void {
    const { gateway } = this;
    this.config = { ...this.config, users };
    this.users.configure(users);
    for (const { kind, context } of this.byPid.values()) {
      const { client, identity, database } = context;
      const caller = this.users.callerOf(identity.user);
      if (!caller) client.end(notListed(identity.user));
      else if (kind === 'admin') {
        if (!this.users.adminOf(identity.user)) client.end(notAnAdmin(identity.user));
      } else if (gateway.targetsOf(EVERY_TARGET).find(database) && !gateway.targetsOf(caller).find(database))
        client.end(new SqlError(UNKNOWN_DATABASE, `database "${database}" is no longer served`));
    }
  }

  /** The system chooses the port where the settings say 0. */
  setPort(port: number): void {
    this.config = { ...this.config, port };
  }

  setTls(tls: ListenerTls): void {
    this.tls = tls;
  }

  accept(socket: Socket): void {
    // A client beyond maxClients is still read, to be told why or to have its cancel delivered. This bounds those too.
    if (this.sockets >= this.config.maxClients + Math.max(this.config.backlog, 1024))
      return void socket.destroy();
    this.sockets++;
    socket.on('close', this.onSocketClosed);
    const client = new ClientSocket(socket, this.forget);
    const handshake = new Handshake(client, {
      auth: this.config.auth,
      requireTls: this.config.requireTls,
      users: this.users,
      tls: this.tls,
    });
    client.handler = handshake;
    this.clients.set(client, undefined);
    void this.logIn(client, handshake);
  }

  async cancel(pid: number, secretKey: number): Promise<void> {
    const { peers } = this.parts;
    if (peers && pid % peers.count !== peers.index) return peers.cancel(pid % peers.count, pid, secretKey);
    const loggedIn = this.byPid.get(pid);
    if (loggedIn?.secretKey !== secretKey) return;
    loggedIn.cancels++;
    await loggedIn.context.client.handler.cancel?.();
    loggedIn.cancels--;
  }

  /** This process's part of what the admin database shows. */
  report(admin: Caller): Promise<Report> {
    return makeReport(admin, {
      gateway: this.gateway,
      clients: [...this.byPid.values()],
      clientsLoggingIn: this.clients.size - this.byPid.size,
      stats: this.stats,
      isPassthrough: this.config.auth === 'passthrough',
    });
  }

  /** Clients are still served while jobs finish, but an idle pinned one must not keep a job from its backend. */
  beginDrain(): void {
    this.pinChecks ??= setInterval(() => this.endPinsInTheWay(), PIN_CHECK_MS).unref();
  }

  /**
   * Ends each client as soon as it is idle, and resolves when none is left. Admins and cancels are served meanwhile,
   * and other logins are refused.
   */
  async drain(): Promise<void> {
    this.isDraining = true;
    for (const { kind, context } of this.byPid.values())
      if (kind !== 'admin') context.client.endWhenIdle(shuttingDown());
    if (this.byPid.size > this.admins) await new Promise<void>((resolve) => (this.onOnlyAdmins = resolve));
  }

  endAll(): void {
    this.isDraining = true;
    for (const client of this.clients.keys()) client.end(shuttingDown());
  }

  close(): Promise<void> {
    this.endAll();
    clearInterval(this.pinChecks);
    this.stats.close();
    return this.passthrough.close();
  }

  /** Ends one client for each server, the longest idle, since its backend may be all that is needed. */
  private endPinsInTheWay(): void {
    const longestIdle = new Map<Server, ClientContext>();
    for (const { context } of this.byPid.values()) {
      const { pinReason, idle, pool } = context.client.handler;
      if (!pinReason || !idle || !pool?.isContended) continue;
      const other = longestIdle.get(pool.server);
      if (!other || context.meter.phaseSince < other.meter.phaseSince) longestIdle.set(pool.server, context);
    }
    for (const { client } of longestIdle.values()) client.end(shuttingDown());
  }

  private readonly onSocketClosed = (): void => void this.sockets--;

  private readonly forget = (client: ClientSocket): void => {
    const loggedIn = this.clients.get(client);
    this.clients.delete(client);
    if (!loggedIn) return;
    const { kind, pid, context, credential } = loggedIn;
    this.byPid.delete(pid);
    this.metrics.clients--;
    this.parts.peers?.leave();
    credential?.leave();
    if (kind === 'admin') this.admins--;
    else this.stats.leave(context.database, context.meter);
    if (this.byPid.size === this.admins) this.onOnlyAdmins?.();
  };

  private async logIn(client: ClientSocket, handshake: Handshake): Promise<void> {
    const { metrics, config } = this;
    const acquireContext = newAcquireContext(client);
    const timer = setTimeout(() => {
      client.end(
        new SqlError(
          SqlState.queryCanceled,
          `the login took longer than wire.loginTimeoutMs (${config.loginTimeoutMs} ms)`,
        ),
      );
    }, config.loginTimeoutMs);
    handshake.onClosed = () => acquireContext.interrupt.trigger(new ClientLeft());
    metrics.loginsInFlight++;
    let credential: PassthroughCredential | undefined;
    let authReplies: Buffer[] = [];
    try {
      const request = await handshake.negotiate();
      if (request.kind === 'cancel') {
        await this.cancel(request.pid, request.secretKey);
        // The sender's socket is closed last, which is how the sender knows that the cancel has arrived.
        return client.end();
      }
      ({ authReplies } = request);
      if (this.parts.clientLimit.turnsAway(client.socket)) {
        this.parts.clientLimit.countRefusal();
        throw new SqlError(TOO_MANY_CONNECTIONS, TOO_MANY_CLIENTS);
      }
      if (request.password !== undefined)
        credential = this.passthrough.credentialFor(request.user, request.password);
      await this.completeLogin(client, handshake, request, credential, acquireContext);
      metrics.logins.ok++;
      metrics.loginSeconds.observe((performance.now() - acquireContext.since) / 1000);
    } catch (error) {
      if (handshake.refusal) this.refuse(client, handshake.refusal, undefined, []);
      else if (client.closed || error instanceof ClientLeft) this.abandon(client);
      else this.refuse(client, toSqlError(error), credential, authReplies);
      credential?.leave();
    } finally {
      clearTimeout(timer);
      metrics.loginsInFlight--;
    }
  }

  private abandon(client: ClientSocket): void {
    this.metrics.loginsAbandoned++;
    client.end();
  }

  private refuse(
    client: ClientSocket,
    error: SqlError,
    credential: PassthroughCredential | undefined,
    authReplies: Buffer[],
  ): void {
    this.metrics.logins.refused++;
    this.gateway.log.warn(
      { address: client.socket.remoteAddress, code: error.code, cause: error.message },
      'a login was refused',
    );
    // If refused before AuthenticationOk, libpq tries again with or without TLS, or its next host after a 57P03.
    const isAuthenticated = credential?.isVerified ?? true;
    if (isAuthenticated && error.code !== CANNOT_CONNECT_NOW)
      for (const bytes of authReplies) client.write(bytes);
    client.end(credential?.conceal(error) ?? error);
  }

  private async completeLogin(
    client: ClientSocket,
    handshake: Handshake,
    request: StartupRequest & { kind: 'login' },
    credential: PassthroughCredential | undefined,
    acquireContext: AcquireContext,
  ): Promise<void> {
    const { gateway, metrics, config } = this;
    const { user, parameters, authReplies } = request;
    if (credential && !this.users.callerOf(user)) throw wrongPassword(user);
    const identity = new ClientIdentity(user, this.users, credential);
    const dbname = parameters.get('database') || user;
    const settings = ClientSettings.fromStartup(parameters);
    const isAdmin =
      this.users.adminOf(user) && namesAdminDatabase(gateway.targetsOf(identity.caller), dbname);
    if (!isAdmin) this.refuseIfDraining();
    const {
      kind,
      database,
      parameters: reported,
    } = isAdmin
      ? await this.resolveAdminDatabase(request, dbname, settings)
      : await resolveDatabase(gateway, identity, dbname, settings, acquireContext);
    // The limit is checked last, so that a client whose password is still being checked takes no place.
    const { peers } = this.parts;
    const limit = config.maxClients + (isAdmin ? EXTRA_ADMINS : 0);
    const hasPlace = peers ? await peers.admit(limit) : this.byPid.size < limit;
    try {
      acquireContext.interrupt.throwIfTriggered();
      if (!isAdmin) this.refuseIfDraining();
    } catch (error) {
      if (hasPlace) peers?.leave();
      throw error;
    }
    if (!hasPlace)
      throw new SqlError(TOO_MANY_CONNECTIONS, `too many clients: wire.maxClients is ${config.maxClients}`);

    const [pid, secretKey] = [this.nextPid(), randomInt(2 ** 32) | 0];
    client.write(
      Buffer.concat([
        ...authReplies,
        parameterStatusesOf(reported),
        replies.backendKeyData(pid, secretKey),
        replies.ready('I'),
      ]),
    );
    const context = {
      id: gateway.newId(),
      client,
      meter: new ClientMeter(client),
      identity,
      database,
      settings,
      reported: new Map(reported),
      gateway,
      metrics,
      waitTimeoutMs: config.waitTimeoutMs,
    };
    const loggedIn = { context, kind, pid, secretKey, credential, cancels: 0 };
    this.clients.set(client, loggedIn);
    this.byPid.set(pid, loggedIn);
    metrics.clients++;
    if (kind === 'admin') this.admins++;
    else this.stats.join(database, context.meter);
    client.switchHandler(this.handlerFor(loggedIn), handshake.unread);
  }

  /** With passthrough, pgfan checks the password itself, since the admin database must open while every server is down. */
  private async resolveAdminDatabase(
    { user, password }: StartupRequest & { kind: 'login' },
    database: string,
    settings: ClientSettings,
  ): Promise<ResolvedDatabase> {
    if (password !== undefined && !(await this.users.hasPassword(user, password))) throw wrongPassword(user);
    return { kind: 'admin', database, parameters: adminParameters(settings) };
  }

  private handlerFor({ kind, context }: LoggedInClient): ClientHandler {
    if (kind !== 'admin') return kind === 'group' ? new GroupHandler(context) : new Relay(context);
    return new AdminHandler(context, new AdminRunner(context, this.parts.adminService, () => this.config));
  }

  /** On this error, libpq tries its next host. */
  private refuseIfDraining(): void {
    if (this.isDraining) throw new SqlError(CANNOT_CONNECT_NOW, 'pgfan is shutting down');
  }

  private nextPid(): number {
    const { index, count } = this.parts.peers ?? { index: 0, count: 1 };
    do this.lastPid = (this.lastPid + count > MAX_PID ? index : this.lastPid) + count;
    while (this.byPid.has(this.lastPid));
    return this.lastPid;
  }
}
