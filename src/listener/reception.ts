import { randomInt } from 'node:crypto';
import type { Socket } from 'node:net';
import type { WireConfig } from '../config/types.js';
import { SqlError, SqlState, toSqlError } from '../errors.js';
import type { ListenerApi } from '../gateway/api.js';
import type { Caller } from '../gateway/caller.js';
import { newAcquireContext, type AcquireContext } from '../pool/acquire-context.js';
import { replies } from '../wire/backend-messages.js';
import { ClientSettings } from './client-settings.js';
import { Client } from './client.js';
import { GroupSession } from './group/group-session.js';
import { Identity } from './identity.js';
import { ClientLeft, Login, type Greeting, type ListenerTls } from './login/login.js';
import type { Pass } from './login/pass.js';
import { Passthrough } from './login/passthrough.js';
import { notListed, Users, wrongPassword } from './login/users.js';
import { Relay } from './relay/relay.js';
import { reach } from './welcome.js';
import type { WireMetrics } from './wire-metrics.js';

const MAX_PID = 2 ** 31 - 1;

const CANNOT_CONNECT_NOW = '57P03';

const EVERY_TARGET: Caller = { name: 'wire', access: 'read', targets: ['*'] };

interface Guest {
  user: string;
  database: string;
  /** The number by which a CancelRequest names it. It is no backend's pid. */
  pid: number;
  secretKey: number;
  pass: Pass | undefined;
}

/** Logs clients in, and knows all that are connected. */
export class Reception {
  /** Each with what is known of it once it has logged in. */
  readonly clients = new Map<Client, Guest | undefined>();
  tls: ListenerTls | undefined;
  onEmpty: (() => void) | undefined;

  private readonly users = new Users();
  private readonly passthrough: Passthrough;
  private readonly byPid = new Map<number, Client>();
  private lastPid = 0;

  constructor(
    private readonly config: WireConfig,
    private readonly gateway: ListenerApi,
    private readonly metrics: WireMetrics,
  ) {
    this.passthrough = new Passthrough(gateway, config.recheckMs);
    this.users.configure(config.users);
  }

  /** Ends the clients of a user that is gone or has lost their target, since they may be holding a backend. */
  setUsers(users: WireConfig['users']): void {
    const { gateway } = this;
    this.users.configure(users);
    for (const [client, guest] of this.clients) {
      if (!guest) continue;
      const { user, database } = guest;
      const caller = this.users.callerOf(user);
      if (!caller) client.end(notListed(user));
      else if (gateway.targetsOf(EVERY_TARGET).find(database) && !gateway.targetsOf(caller).find(database))
        client.end(new SqlError('3D000', `database "${database}" is no longer served`));
    }
  }

  accept(socket: Socket): void {
    const client = new Client(socket, this.forget);
    const login = new Login(client, {
      auth: this.config.auth,
      requireTls: this.config.requireTls,
      users: this.users,
      tls: this.tls,
    });
    client.conversation = login;
    this.clients.set(client, undefined);
    void this.logIn(client, login);
  }

  close(): Promise<void> {
    return this.passthrough.close();
  }

  private readonly forget = (client: Client): void => {
    const guest = this.clients.get(client);
    this.clients.delete(client);
    if (guest) {
      this.byPid.delete(guest.pid);
      this.metrics.clients--;
      guest.pass?.leave();
    }
    if (this.clients.size === 0) this.onEmpty?.();
  };

  private async logIn(client: Client, login: Login): Promise<void> {
    const { metrics, config } = this;
    const claim = newAcquireContext(client);
    const timer = setTimeout(() => {
      client.end(
        new SqlError(
          SqlState.queryCanceled,
          `the login took longer than wire.loginTimeoutMs (${config.loginTimeoutMs} ms)`,
        ),
      );
    }, config.loginTimeoutMs);
    login.onClosed = () => claim.interrupt.trigger(new ClientLeft());
    metrics.loginsInFlight++;
    let pass: Pass | undefined;
    let lastWords: Buffer[] = [];
    try {
      const greeting = await login.greet();
      if (greeting.kind === 'cancel') return await this.cancel(client, greeting);
      ({ lastWords } = greeting);
      if (greeting.password !== undefined) pass = this.passthrough.passFor(greeting.user, greeting.password);
      await this.welcome(client, login, greeting, pass, claim);
      metrics.logins.ok++;
      metrics.loginSeconds.observe((performance.now() - claim.since) / 1000);
    } catch (error) {
      if (login.refusal) this.refuse(client, login.refusal, undefined, []);
      else if (client.closed || error instanceof ClientLeft) this.abandon(client);
      else this.refuse(client, toSqlError(error), pass, lastWords);
      pass?.leave();
    } finally {
      clearTimeout(timer);
      metrics.loginsInFlight--;
    }
  }

  private abandon(client: Client): void {
    this.metrics.loginsAbandoned++;
    client.end();
  }

  private refuse(client: Client, error: SqlError, pass: Pass | undefined, lastWords: Buffer[]): void {
    this.metrics.logins.refused++;
    this.gateway.log.warn(
      { address: client.socket.remoteAddress, code: error.code, cause: error.message },
      'a login was refused',
    );
    // Refused before AuthenticationOk, libpq tries again with or without TLS, or after a 57P03 its next host.
    const isAuthenticated = pass?.isProved ?? true;
    if (isAuthenticated && error.code !== CANNOT_CONNECT_NOW)
      for (const bytes of lastWords) client.write(bytes);
    client.end(pass?.conceal(error) ?? error);
  }

  /** The socket is closed only afterwards, which is how its sender knows that the cancel has landed. */
  private async cancel(sender: Client, { pid, secretKey }: Greeting & { kind: 'cancel' }): Promise<void> {
    const client = this.byPid.get(pid);
    if (client && this.clients.get(client)?.secretKey === secretKey) await client.conversation.cancel?.();
    sender.end();
  }

  private async welcome(
    client: Client,
    login: Login,
    greeting: Greeting & { kind: 'login' },
    pass: Pass | undefined,
    claim: AcquireContext,
  ): Promise<void> {
    const { gateway, metrics, config } = this;
    const { user, parameters, lastWords } = greeting;
    if (pass && !this.users.callerOf(user)) throw wrongPassword(user);
    const identity = new Identity(user, this.users, pass);
    const database = parameters.get('database') || user;
    const settings = ClientSettings.fromStartup(parameters);
    const { isGroup, parameters: told } = await reach(gateway, identity, database, settings, claim);
    claim.interrupt.throwIfTriggered();
    // Only now, or a client whose password is still being checked would take a place.
    if (this.byPid.size >= config.maxClients)
      throw new SqlError('53300', `too many clients: wire.maxClients is ${config.maxClients}`);

    const guest = { user, database, pass, pid: this.nextPid(), secretKey: randomInt(2 ** 32) | 0 };
    this.clients.set(client, guest);
    this.byPid.set(guest.pid, client);
    metrics.clients++;
    client.write(
      Buffer.concat([
        ...lastWords,
        replies.parameterStatuses(told),
        replies.backendKeyData(guest.pid, guest.secretKey),
        replies.ready('I'),
      ]),
    );
    const visit = {
      client,
      identity,
      database,
      settings,
      told,
      gateway,
      metrics,
      waitTimeoutMs: config.waitTimeoutMs,
    };
    client.handOver(isGroup ? new GroupSession(visit) : new Relay(visit), login.unread);
  }

  private nextPid(): number {
    do this.lastPid = (this.lastPid % MAX_PID) + 1;
    while (this.byPid.has(this.lastPid));
    return this.lastPid;
  }
}
