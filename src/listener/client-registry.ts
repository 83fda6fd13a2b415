import { randomInt } from 'node:crypto';
import type { Socket } from 'node:net';
import type { WireConfig } from '../config/types.js';
import { SqlError, SqlState, toSqlError } from '../errors.js';
import type { ListenerApi } from '../gateway/api.js';
import type { Caller } from '../gateway/caller.js';
import { newAcquireContext, type AcquireContext } from '../pool/acquire-context.js';
import { TOO_MANY_CLIENTS, type ClientLimit } from '../pool/descriptor-monitor.js';
import { replies } from '../wire/backend-messages.js';
import { ClientIdentity } from './client-context.js';
import { ClientMeter } from './client-meter.js';
import { ClientSettings } from './client-settings.js';
import { ClientSocket, shuttingDown } from './client-socket.js';
import { GroupHandler } from './group/group-handler.js';
import { ClientLeft, Handshake, type ListenerTls, type StartupRequest } from './login/handshake.js';
import { Passthrough, type PassthroughCredential } from './login/passthrough.js';
import { notListed, WireUsers, wrongPassword } from './login/users.js';
import { Relay } from './relay/relay.js';
import { resolveDatabase } from './resolve-database.js';
import { CANNOT_CONNECT_NOW, TOO_MANY_CONNECTIONS, UNKNOWN_DATABASE } from './sql-states.js';
import type { WireMetrics } from './wire-metrics.js';

const MAX_PID = 2 ** 31 - 1;

const EVERY_TARGET: Caller = { name: 'wire', access: 'read', targets: ['*'] };

interface LoggedInClient {
  user: string;
  database: string;
  /** The number by which a CancelRequest names the client. No backend has this pid. */
  pid: number;
  secretKey: number;
  credential: PassthroughCredential | undefined;
}

/** Logs clients in, and keeps every connected client for cancels, reloads and shutdown. */
export class ClientRegistry {
  /** A client's value is undefined until it has logged in. */
  private readonly clients = new Map<ClientSocket, LoggedInClient | undefined>();
  private onEmpty: (() => void) | undefined;

  private readonly users = new WireUsers();
  private readonly passthrough: Passthrough;
  private readonly byPid = new Map<number, ClientSocket>();
  private lastPid = 0;

  constructor(
    private readonly config: WireConfig,
    private readonly gateway: ListenerApi,
    private readonly metrics: WireMetrics,
    private readonly clientLimit: ClientLimit,
    private tls: ListenerTls | undefined,
  ) {
    this.passthrough = new Passthrough(gateway, config.recheckMs);
    this.users.configure(config.users);
    gateway.addWorkSource(() => [...this.clients.keys()].flatMap(({ handler }) => handler.asWork?.() ?? []));
  }

  /** Ends the clients of a user that is gone or has lost their target, since they may be holding a backend. */
  setUsers(users: WireConfig['users']): void {
    const { gateway } = this;
    this.users.configure(users);
    for (const [client, loggedIn] of this.clients) {
      if (!loggedIn) continue;
      const { user, database } = loggedIn;
      const caller = this.users.callerOf(user);
      if (!caller) client.end(notListed(user));
      else if (gateway.targetsOf(EVERY_TARGET).find(database) && !gateway.targetsOf(caller).find(database))
        client.end(new SqlError(UNKNOWN_DATABASE, `database "${database}" is no longer served`));
    }
  }

  setTls(tls: ListenerTls): void {
    this.tls = tls;
  }

  accept(socket: Socket): void {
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

  /** Ends each client as soon as it is idle, and resolves when none is left. */
  async drain(): Promise<void> {
    for (const client of this.clients.keys()) client.endWhenIdle(shuttingDown());
    if (this.clients.size > 0) await new Promise<void>((resolve) => (this.onEmpty = resolve));
  }

  endAll(): void {
    for (const client of this.clients.keys()) client.end(shuttingDown());
  }

  close(): Promise<void> {
    return this.passthrough.close();
  }

  private readonly forget = (client: ClientSocket): void => {
    const loggedIn = this.clients.get(client);
    this.clients.delete(client);
    if (loggedIn) {
      this.byPid.delete(loggedIn.pid);
      this.metrics.clients--;
      loggedIn.credential?.leave();
    }
    if (this.clients.size === 0) this.onEmpty?.();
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
      if (request.kind === 'cancel') return await this.cancel(client, request);
      ({ authReplies } = request);
      if (this.clientLimit.turnsAway(client.socket)) {
        this.clientLimit.countRefusal();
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

  /** The sender's socket is closed last, which is how the sender knows that the cancel has arrived. */
  private async cancel(
    sender: ClientSocket,
    { pid, secretKey }: StartupRequest & { kind: 'cancel' },
  ): Promise<void> {
    const client = this.byPid.get(pid);
    if (client && this.clients.get(client)?.secretKey === secretKey) await client.handler.cancel?.();
    sender.end();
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
    const database = parameters.get('database') || user;
    const settings = ClientSettings.fromStartup(parameters);
    const { isGroup, parameters: reported } = await resolveDatabase(
      gateway,
      identity,
      database,
      settings,
      acquireContext,
    );
    acquireContext.interrupt.throwIfTriggered();
    // The limit is checked last, so that a client whose password is still being checked takes no place.
    if (this.byPid.size >= config.maxClients)
      throw new SqlError(TOO_MANY_CONNECTIONS, `too many clients: wire.maxClients is ${config.maxClients}`);

    const loggedIn = { user, database, credential, pid: this.nextPid(), secretKey: randomInt(2 ** 32) | 0 };
    this.clients.set(client, loggedIn);
    this.byPid.set(loggedIn.pid, client);
    metrics.clients++;
    client.write(
      Buffer.concat([
        ...authReplies,
        replies.parameterStatuses(reported),
        replies.backendKeyData(loggedIn.pid, loggedIn.secretKey),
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
      reported,
      gateway,
      metrics,
      waitTimeoutMs: config.waitTimeoutMs,
    };
    client.switchHandler(isGroup ? new GroupHandler(context) : new Relay(context), handshake.unread);
  }

  private nextPid(): number {
    do this.lastPid = (this.lastPid % MAX_PID) + 1;
    while (this.byPid.has(this.lastPid));
    return this.lastPid;
  }
}
