import type { ListenerApi } from '../gateway/api.js';
import type { Caller } from '../gateway/caller.js';
import type { Target } from '../gateway/targets/target.js';
import type { AcquireContext } from '../pool/acquire-context.js';
import type { ClientMeter } from './client-meter.js';
import type { ClientSettings } from './client-settings.js';
import type { ClientSocket } from './client-socket.js';
import type { PassthroughCredential } from './login/passthrough.js';
import { notAnAdmin, notListed, type WireUsers } from './login/users.js';
import type { WireMetrics } from './wire-metrics.js';

/** What a handler needs in order to serve a client that has logged in. */
export interface ClientContext {
  /** The client's id in the activity and in the admin database. */
  id: string;
  client: ClientSocket;
  meter: ClientMeter;
  identity: ClientIdentity;
  /** The target or group that the client asked for. A discovered database has its full name. */
  database: string;
  settings: ClientSettings;
  /** The ParameterStatus values that the client has been sent. */
  reported: Map<string, string>;
  gateway: ListenerApi;
  metrics: WireMetrics;
  waitTimeoutMs: number;
}

export interface LoggedInClient {
  context: ClientContext;
  kind: 'target' | 'group' | 'admin';
  /** The number by which a CancelRequest names the client. No backend has this pid. */
  pid: number;
  secretKey: number;
  credential: PassthroughCredential | undefined;
  /** How many of its cancels are under way. */
  cancels: number;
}

/** Who a client is, and as whom its SQL runs. */
export class ClientIdentity {
  /** The name of the client's caller, which owns its notices. */
  readonly name: string;

  /** Throws for a user who is not listed. Only passthrough has a `credential`. */
  constructor(
    readonly user: string,
    private readonly users: WireUsers,
    private readonly credential: PassthroughCredential | undefined,
  ) {
    this.name = this.caller.name;
  }

  /** Throws once a reload has removed the user. */
  get caller(): Caller {
    const caller = this.users.callerOf(this.user);
    if (!caller) throw notListed(this.user);
    return caller;
  }

  /** Throws once a reload has made the user no admin. */
  get admin(): Caller {
    const admin = this.users.adminOf(this.user);
    if (!admin) throw notAnAdmin(this.user);
    return admin;
  }

  /** Rejects unless the client may use these targets' servers. */
  authorize(targets: readonly Target[], acquireContext: AcquireContext): Promise<void> | undefined {
    return this.credential?.authorize(targets, acquireContext);
  }

  /** The target whose pool serves this client. `authorize` must have succeeded for it. */
  targetFor(target: Target): Target {
    return this.credential ? this.credential.targetFor(target) : target;
  }
}
