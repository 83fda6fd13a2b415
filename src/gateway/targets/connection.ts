import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import type { ConnectionConfig } from '../../config/types.js';
import type { Conninfo } from '../../conninfo/conninfo.js';
import { Discovery } from './discovery.js';
import { Target, type TargetServices } from './target.js';

export type ConnectionServices = TargetServices & { log: Logger };

export interface ConnectionDefinition {
  config: ConnectionConfig;
  conninfo: Conninfo;
}

/** One entry of `connections`: a target, or with `discover` as many as it finds. */
export class Connection {
  /** The database that the DSN names. */
  readonly own: Target;
  readonly discovery: Discovery | undefined;

  constructor(
    { config, conninfo }: ConnectionDefinition,
    services: ConnectionServices,
    onChange: () => void,
  ) {
    this.own = new Target(config.name, config, conninfo, services);
    this.discovery = config.discover && new Discovery(this.own, services, onChange);
  }

  /** The targets that requests can select. */
  get targets(): Target[] {
    return this.discovery?.targets ?? [this.own];
  }

  /** The selectable targets, and the database that discovery asks. */
  get everyTarget(): Target[] {
    return [...new Set([this.own, ...this.targets])];
  }

  /** Takes on a new definition if its backends and its list still serve for that, and says whether they do. */
  adopt({ config, conninfo }: ConnectionDefinition): boolean {
    const { own } = this;
    const sameLogin = config.pooler === own.config.pooler && isDeepStrictEqual(conninfo, own.conninfo);
    if (!sameLogin || Boolean(config.discover) !== Boolean(this.discovery)) return false;
    if (config === own.config) return true;
    for (const target of this.everyTarget) target.reconfigure(config);
    void this.discovery?.refresh();
    return true;
  }

  /** Work that has been accepted still runs. */
  async close(): Promise<void> {
    this.discovery?.stop();
    await Promise.all(this.everyTarget.map(({ pool }) => pool.close()));
  }
}
