import type { Logger } from 'pino';
import { loadConfig } from '../../config/load.js';
import type { Config, NoticeSettings, PoolSettings } from '../../config/types.js';
import { Refusal, SetupError } from '../../errors.js';
import type { PoolStats } from '../../pool/pool.js';
import { requireAdmin, type Caller } from '../caller.js';
import type { Discovery, DiscoveryStatus } from './discovery.js';
import type { Fleet } from './fleet.js';
import type { Target } from './target.js';

/** Lets callers see connections, and admins change them while the service runs. Every change is audited. */
export class ConnectionAdmin {
  constructor(
    private readonly fleet: Fleet,
    private readonly log: Logger,
    private readonly defaults: () => Config['defaults'],
  ) {}

  list(caller: Caller): { connections: TargetView[]; discovery: TargetView[] } {
    const { fleet } = this;
    return {
      connections: fleet.visibleTo(caller).all.map((target) => this.view(target)),
      discovery: fleet.discoveringFor(caller).map((target) => this.view(target)),
    };
  }

  get(caller: Caller, name: string): TargetView {
    return this.view(this.fleet.lookUp(caller, name));
  }

  setNotices(caller: Caller, name: string, change: Partial<NoticeSettings>): TargetView {
    const target = this.fleet.setNotices(caller, name, change);
    this.audit(caller, target.name, 'verbosity changed', { notices: target.notices });
    return this.view(target);
  }

  /** Adds or replaces a connection. `entry` is one of the settings' `connections`, without its name. */
  put(caller: Caller, name: string, entry: object): { isNew: boolean; view: TargetView } {
    const { fleet } = this;
    requireAdmin(caller, 'add a connection');
    let isNew: boolean;
    try {
      const document = { defaults: this.defaults(), connections: [{ ...entry, name }] };
      const config = loadConfig({ document, env: {} }).connections[0]!;
      isNew = fleet.put(caller, config);
      // Unlike a reload, this replaces levels that `setNotices` set.
      fleet.setNotices(caller, name, config.notices);
    } catch (error) {
      if (!(error instanceof SetupError)) throw error;
      throw new Refusal('invalid_request', error.message.replaceAll('connections[0].', ''));
    }
    this.audit(caller, name, isNew ? 'added' : 'replaced');
    return { isNew, view: this.get(caller, name) };
  }

  remove(caller: Caller, name: string): void {
    this.fleet.remove(caller, name);
    this.audit(caller, name, 'dropped');
  }

  private view(target: Target): TargetView {
    return viewOf(target, this.fleet.connectionOf(target)?.discovery);
  }

  private audit(caller: Caller, connection: string, change: string, more?: object): void {
    this.log.info({ audit: 'connection', caller: caller.name, connection, ...more }, `connection ${change}`);
  }
}

/** What callers may know of a target. Nothing of its DSN is here. */
export interface TargetView {
  name: string;
  groups: string[];
  notices: NoticeSettings;
  pool: PoolSettings & PoolStats;
  pooler: 'none' | 'transaction';
  /** The `discover` connection that found it. */
  discoveredBy?: string;
  /** The state of discovery, for a `discover` connection itself. */
  discover?: DiscoveryStatus;
}

function viewOf({ name, config, notices, pool }: Target, discovery: Discovery | undefined): TargetView {
  return {
    name,
    groups: config.groups,
    notices,
    pool: { ...config.pool, ...pool.stats },
    pooler: config.pooler,
    discoveredBy: name === config.name ? undefined : config.name,
    discover: discovery?.status,
  };
}
