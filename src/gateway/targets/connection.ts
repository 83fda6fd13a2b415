import { isDeepStrictEqual } from 'node:util';
import type { ConnectionConfig, NoticeSettings } from '../../config/types.js';
import type { Conninfo } from '../../conninfo/conninfo.js';
import type { AcquireContext } from '../../pool/acquire-context.js';
import type { FindSuccessor } from '../../pool/pool.js';
import { Discovery, type ConnectionServices, type DiscoveryList } from './discovery.js';
import { forEachInSlices } from './slices.js';
import { Target } from './target.js';

export interface ConnectionDefinition {
  config: ConnectionConfig;
  conninfo: Conninfo;
}

/** What discovery and admins have made of a connection, as plain data for another process. */
export interface ConnectionState {
  name: string;
  /** Left out where it has not changed. */
  list: DiscoveryList | undefined;
  paused: string[];
  notices: NoticeSettings;
  /** The targets whose levels differ from the connection's. */
  noticesByTarget: Map<string, NoticeSettings>;
}

/** One entry of `connections`: a target, or with `discover` as many as it finds. */
export class Connection {
  /** The database that the DSN names. */
  readonly own: Target;
  readonly discovery: Discovery | undefined;

  constructor(
    { config, conninfo }: ConnectionDefinition,
    private readonly services: ConnectionServices,
    onChange: () => void,
  ) {
    this.own = new Target(config.name, config, conninfo, services);
    this.discovery = config.discover && new Discovery(this.own, services, onChange);
  }

  /** The targets that requests can select. */
  get targets(): Target[] {
    return this.discovery?.targets ?? [this.own];
  }

  /** The selectable targets, the database that discovery asks, and the targets that it is adding or dropping. */
  get everyTarget(): Target[] {
    return [this.own].concat(this.discovery?.everyTarget ?? []);
  }

  stateOf(withList: boolean): ConnectionState {
    const { own, everyTarget, discovery } = this;
    const differs = ({ notices }: Target): boolean =>
      notices !== own.notices && !isDeepStrictEqual(notices, own.notices);
    // The schemas of a paused connection wait at its pool.
    const paused = everyTarget.filter((each) => each.paused && !(own.paused && each.schema !== undefined));
    return {
      name: own.name,
      list: withList ? discovery?.list : undefined,
      paused: [...paused.map(({ name }) => name), ...(discovery?.pausedNames ?? [])],
      notices: own.notices,
      noticesByTarget: new Map(everyTarget.filter(differs).map(({ name, notices }) => [name, notices])),
    };
  }

  /** In a mirror: takes the primary's state. One call may run at a time. */
  async adoptState(state: ConnectionState): Promise<void> {
    const { discovery } = this;
    const paused = new Set(state.paused);
    if (discovery && state.list) {
      discovery.pausedNames = new Set(paused);
      await discovery.adopt(state.list);
      discovery.pausedNames.clear();
    }
    for (const target of this.everyTarget) {
      target.notices = state.noticesByTarget.get(target.name) ?? state.notices;
      target.setPaused(paused.has(target.name));
    }
  }

  /** Whether its backends and its list still serve under a new definition. */
  canAdopt({ config, conninfo }: ConnectionDefinition): boolean {
    const { own } = this;
    const sameLogin = config.pooler === own.config.pooler && isDeepStrictEqual(conninfo, own.conninfo);
    return (
      sameLogin &&
      Boolean(config.discover) === Boolean(this.discovery) &&
      config.discover?.kind === own.config.discover?.kind
    );
  }

  adopt(config: ConnectionConfig): void {
    if (config !== this.own.config) for (const target of this.everyTarget) target.reconfigure(config);
  }

  /** Pauses whatever is paused in the connection that this one replaces. */
  inheritPauses({ own, discovery }: Connection): void {
    if (own.paused) this.own.setPaused(true);
    if (!discovery || this.discovery?.kind !== discovery.kind) return;
    if (own.paused) return this.discovery.inheritList(discovery);
    const paused = discovery.targets.filter((target) => target.paused).map(({ name }) => name);
    this.discovery.pausedNames = new Set([...discovery.pausedNames, ...paused]);
  }

  /** Work that has been accepted still runs. Work that waits at a pause goes to what `successorOf` gives. */
  async close(
    successorOf?: (target: Target, context: AcquireContext) => ReturnType<FindSuccessor>,
  ): Promise<void> {
    this.discovery?.stop();
    const closings: Promise<void>[] = [];
    await forEachInSlices(this.everyTarget, (target) => {
      const { hasBackends } = target.pool;
      const closing = this.services.retired.retire(
        target,
        successorOf && ((context) => successorOf(target, context)),
      );
      if (hasBackends) closings.push(closing);
    });
    await Promise.all(closings);
  }
}
