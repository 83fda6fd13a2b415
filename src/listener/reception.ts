import { randomInt } from 'node:crypto';
import type { Socket } from 'node:net';
import type { WireConfig } from '../config/types.js';
import { SqlError, SqlState, toSqlError } from '../errors.js';
import type { Caller } from '../gateway/caller.js';
import type { Gateway } from '../gateway/gateway.js';
import { newClaim, type Claim } from '../pool/claim.js';
import { replies } from '../wire/replies.js';
import { ClientSettings } from './client-settings.js';
import { Client } from './client.js';
import { GroupSession } from './group/group-session.js';
import type { Identity } from './identity.js';
import { ClientLeft, Login, type Greeting, type ListenerTls } from './login/login.js';
import { Passthrough } from './login/passthrough.js';
import { Users, wrongPassword } from './login/users.js';
import { Relay } from './relay/relay.js';
import { reach } from './welcome.js';
import type { WireMetrics } from './wire-metrics.js';

const MAX_PID = 2 ** 31 - 1;

interface Guest {
  user: string;
  /** The number by which a CancelRequest names it. It is no backend's pid. */
  pid: number;
  secretKey: number;
  leave: (() => void) | undefined;
}

/** Logs clients in, and knows all that are connected. */
export class Reception {
  /** Each with what is known of it once it has given its name and proved it. */
  readonly clients = new Map<Client, Guest | undefined>();
  tls: ListenerTls | undefined;
  onEmpty: (() => void) | undefined;

  private readonly users = new Users();
  private readonly passthrough: Passthrough;
  private readonly byPid = new Map<number, Client>();
  private lastPid = 0;

  constructor(
    private readonly config: WireConfig,
    private readonly gateway: Gateway,
    private readonly metrics: WireMetrics,
  ) {
    this.passthrough = new Passthrough(gateway, config.recheckMs);
    this.users.configure(config.users);
  }

  /** Clients of a user that is gone are ended. */
  setUsers(users: WireConfig['users']): void {
    this.users.configure(users);
    for (const [client, guest] of this.clients) {
      if (guest && !this.users.callerOf(guest.user)) client.end(removed(guest.user));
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
    if (guest) this.byPid.delete(guest.pid);
    if (!(client.conversation instanceof Login)) this.metrics.clients--;
    guest?.leave?.();
    if (this.clients.size === 0) this.onEmpty?.();
  };

  private async logIn(client: Client, login: Login): Promise<void> {
    const { metrics, config } = this;
    const claim = newClaim(client);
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
    try {
      const greeting = await login.greet();
      if (greeting.kind === 'cancel') return await this.cancel(client, greeting);
      await this.welcome(client, login, greeting, claim);
      metrics.logins.ok++;
      metrics.loginSeconds.observe((performance.now() - claim.since) / 1000);
    } catch (error) {
      if (client.closed || error instanceof ClientLeft) {
        metrics.loginsAbandoned++;
        return client.end();
      }
      const { code, message } = toSqlError(error);
      metrics.logins.refused++;
      this.gateway.log.warn(
        { address: client.socket.remoteAddress, code, cause: message },
        'a login was refused',
      );
      client.end(error);
    } finally {
      clearTimeout(timer);
      metrics.loginsInFlight--;
    }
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
    claim: Claim,
  ): Promise<void> {
    const { gateway, metrics, config } = this;
    const { user, password, parameters, lastWords } = greeting;
    if (!this.users.callerOf(user)) throw config.auth === 'trust' ? removed(user) : wrongPassword(user);
    if (this.byPid.size >= config.maxClients) {
      throw new SqlError('53300', `too many clients: wire.maxClients is ${config.maxClients}`);
    }
    claim.interrupt.throwIfTriggered();
    const own = password === undefined ? undefined : this.passthrough.enter(user, password);
    const guest = { user, pid: this.nextPid(), secretKey: randomInt(2 ** 32) | 0, leave: own?.leave };
    this.clients.set(client, guest);
    this.byPid.set(guest.pid, client);

    const identity = this.identityOf(user, own);
    const database = parameters.get('database') || user;
    const settings = ClientSettings.fromStartup(parameters);
    const { isGroup, parameters: told } = await reach(gateway, identity, database, settings, claim);
    claim.interrupt.throwIfTriggered();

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
    metrics.clients++;
    client.handOver(isGroup ? new GroupSession(visit) : new Relay(visit), login.unread);
  }

  private identityOf(user: string, own: Pick<Identity, 'admit' | 'own'> | undefined): Identity {
    const { users } = this;
    return {
      name: users.callerOf(user)!.name,
      get caller(): Caller {
        const caller = users.callerOf(user);
        if (!caller) throw removed(user);
        return caller;
      },
      admit: own?.admit ?? (() => undefined),
      own: own?.own ?? ((target) => target),
    };
  }

  private nextPid(): number {
    do this.lastPid = (this.lastPid % MAX_PID) + 1;
    while (this.byPid.has(this.lastPid));
    return this.lastPid;
  }
}

function removed(user: string): SqlError {
  return new SqlError('28000', `"${user}" is not among wire.users`);
}
