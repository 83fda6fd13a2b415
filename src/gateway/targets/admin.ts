import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { Connection as TargetView } from '../../api/connections.js';
import type { Server as ServerView } from '../../api/servers.js';
import { loadConfig } from '../../config/load.js';
import type { Config, NoticeSettings } from '../../config/types.js';
import { Refusal, SetupError } from '../../errors.js';
import type { PoolStats } from '../../pool/pool.js';
import { isFull, sumServerStates, type Server, type ServerState } from '../../pool/server.js';
import type { Activity } from '../activity/activity.js';
import { ANYONE, requireAdmin, type Caller } from '../caller.js';
import type { Discovery } from './discovery.js';
import type { Fleet } from './fleet.js';
import type { Target } from './target.js';

const DEFAULT_PAUSE_TIMEOUT_MS = 30_000;
const PAUSE_CHECK_MS = 10;
const MAX_NAMED_WORK = 20;

/** What one process has of the pools and the servers. */
export interface ProcessUsage {
  /** By the name of the target that owns the pool. A schema has only the callers who wait at its own pause. */
  pools: Map<string, PoolStats>;
  servers: ServerState[];
}

/** The children's copies of the fleet. A change resolves when all of them have it. */
export interface FleetMirrors {
  /** The connection's pauses or notice levels have changed. */
  changed(connection: string): Promise<void>;
  /** The connection was added, replaced or dropped. */
  redefined(connection: string): Promise<void>;
  /** Does what `pauseHere` does, in each child. */
  pause(name: string, timeoutMs: number): Promise<string[] | undefined>;
  reconnect(name: string): Promise<void>;
  usage(): Promise<ProcessUsage[]>;
}

/** Lets callers see connections, and admins change them while the service runs. Every change is audited. */
export class ConnectionAdmin {
  constructor(
    private readonly fleet: Fleet,
    private readonly activity: Activity,
    private readonly log: Logger,
    private readonly defaults: () => Config['defaults'],
    private readonly mirrors: FleetMirrors | undefined,
  ) {}

  /** Each view is made when its turn comes, so that a long list can be sent in slices. */
  async list(
    caller: Caller,
  ): Promise<{ connections: Iterable<TargetView>; discovery: Iterable<TargetView> }> {
    const { fleet } = this;
    const others = await this.othersUsage();
    return {
      connections: this.views(fleet.visibleTo(caller).all, others),
      discovery: this.views(fleet.discoveringFor(caller), others),
    };
  }

  /** The servers of the caller's targets. An address is part of a DSN, so only an admin gets it. */
  async servers(caller: Caller): Promise<ServerView[]> {
    const { fleet } = this;
    const elsewhere = (await this.othersUsage()).flatMap(({ servers }) => servers);
    const connections = new Map<Server, Set<string>>();
    for (const { pool, config } of fleet.visibleTo(caller).all.concat(fleet.discoveringFor(caller)))
      connections.set(pool.server, (connections.get(pool.server) ?? new Set<string>()).add(config.name));
    const states = sumServerStates([...connections.keys()].map(({ state }) => state).concat(elsewhere));
    const isAdmin = caller.access === 'admin';
    return [...connections].map(([{ address }, names]) => {
      const state = states.get(address)!;
      return {
        address: isAdmin ? address : undefined,
        connections: [...names],
        maxConnections: state.limit ?? null,
        open: state.open,
        busy: state.busy,
        full: isFull(state),
        down: state.failure !== undefined,
        error: isAdmin ? state.failure : undefined,
      };
    });
  }

  async get(caller: Caller, name: string): Promise<TargetView> {
    return this.view(this.fleet.lookUp(caller, name));
  }

  async setNotices(caller: Caller, name: string, change: Partial<NoticeSettings>): Promise<TargetView> {
    const target = this.fleet.setNotices(caller, name, change);
    this.audit(caller, target.name, 'verbosity changed', { notices: target.notices });
    await this.mirrors?.changed(target.config.name);
    return this.view(target);
  }

  /** Adds or replaces a connection. `entry` is one of the settings' `connections`, without its name. */
  async put(caller: Caller, name: string, entry: object): Promise<{ isNew: boolean; view: TargetView }> {
    const { fleet } = this;
    requireAdmin(caller, 'add a connection');
    let isNew: boolean;
    let target: Target;
    try {
      const document = { defaults: this.defaults(), connections: [{ ...entry, name }] };
      const config = loadConfig({ document, env: {} }).connections[0]!;
      isNew = fleet.put(caller, config);
      // Unlike a reload, this replaces levels that `setNotices` set.
      target = fleet.setNotices(caller, name, config.notices);
    } catch (error) {
      if (!(error instanceof SetupError)) throw error;
      throw new Refusal('invalid_request', error.message.replaceAll('connections[0].', ''));
    }
    this.audit(caller, name, isNew ? 'added' : 'replaced');
    await this.mirrors?.redefined(name);
    return { isNew, view: await this.view(target) };
  }

  async remove(caller: Caller, name: string): Promise<void> {
    this.fleet.remove(caller, name);
    this.audit(caller, name, 'dropped');
    await this.mirrors?.redefined(name);
  }

  /** Runs the connection's discovery, and resolves once that has ended. Throws a Refusal if it fails. */
  async refresh(caller: Caller, name: string): Promise<TargetView> {
    const { named } = this.scopeOf(caller, name, 'refresh a connection');
    const discovery = this.fleet.connectionOf(named)?.discovery;
    if (!discovery) {
      const advice =
        named.name === named.config.name
          ? 'it has no "discover"'
          : `refresh ${named.config.name}, which found it`;
      throw new Refusal('invalid_request', `${name} has nothing to refresh: ${advice}`);
    }
    if (named.paused)
      throw new Refusal(
        'connection_paused',
        `${name} is paused, so its discovery cannot run; resume it first`,
      );
    this.audit(caller, name, 'refreshed', { action: 'refresh' });
    await discovery.refresh();
    await this.mirrors?.changed(named.name);
    const { error } = discovery.status;
    if (error)
      throw new Refusal(
        'target_unavailable',
        `the ${discovery.kind} of ${name} could not be listed, and the last list is kept: ${error.message}`,
      );
    return this.view(named);
  }

  /** Resolves once no work runs there and all its backends are closed. The pause stays even if this throws a Refusal. */
  async pause(
    caller: Caller,
    name: string,
    timeoutMs = DEFAULT_PAUSE_TIMEOUT_MS,
    signal?: AbortSignal,
  ): Promise<TargetView> {
    const { named } = this.scopeOf(caller, name, 'pause a connection');
    this.audit(caller, name, 'paused', { action: 'pause' });
    const busy = await Promise.all([
      this.pauseHere(name, timeoutMs, signal),
      this.mirrors?.pause(name, timeoutMs),
    ]);
    if (busy.some(Boolean))
      throw stillBusy(
        name,
        busy.flatMap((works) => works ?? []),
        timeoutMs,
      );
    return this.view(named);
  }

  /** The part of `pause` in this process. If it is still busy after `timeoutMs`, resolves to the work that runs there. */
  async pauseHere(name: string, timeoutMs: number, signal?: AbortSignal): Promise<string[] | undefined> {
    const { named, targets: all } = this.scopeOf(ANYONE, name, 'pause a connection');
    const targets = ownersAmong(all, named);
    for (const target of targets) target.setPaused(true);
    const retired = this.fleet.retired.pause(named.name);
    const deadline = performance.now() + timeoutMs;
    for (let busy = targets.concat(retired); ; await sleep(PAUSE_CHECK_MS)) {
      if (!named.paused)
        throw new Refusal('connection_busy', `${name} was resumed before its work had ended`);
      busy = busy.filter(({ isBusy }) => isBusy);
      if (busy.length === 0) return undefined;
      if (signal?.aborted || performance.now() >= deadline) return this.workOn(busy);
    }
  }

  async resume(caller: Caller, name: string): Promise<TargetView> {
    const { named, targets } = this.scopeOf(caller, name, 'resume a connection');
    if (named.schema !== undefined && named.pool.paused) {
      const { name: whole } = named.config;
      throw new Refusal(
        'connection_paused',
        `${name} shares the pool of ${whole}, which is paused; resume ${whole}`,
      );
    }
    for (const target of targets) target.setPaused(false);
    this.audit(caller, name, 'resumed', { action: 'resume' });
    await this.mirrors?.changed(named.config.name);
    return this.view(named);
  }

  async reconnect(caller: Caller, name: string): Promise<TargetView> {
    const { named } = this.scopeOf(caller, name, 'reconnect a connection');
    this.reconnectHere(name);
    this.audit(caller, name, 'reconnected', { action: 'reconnect' });
    await this.mirrors?.reconnect(name);
    return this.view(named);
  }

  /** The part of `reconnect` in this process. */
  reconnectHere(name: string): void {
    const { named, targets } = this.scopeOf(ANYONE, name, 'reconnect a connection');
    for (const target of ownersAmong(targets, named)) target.reconnect();
  }

  /** The pools of this process that are in use. */
  poolsHere(): ProcessUsage['pools'] {
    const pools: ProcessUsage['pools'] = new Map();
    for (const { name, schema, pool, waitingAtPause } of this.fleet.all.flatMap(
      ({ everyTarget }) => everyTarget,
    )) {
      const stats = schema === undefined ? pool.stats : { open: 0, idle: 0, waiting: waitingAtPause };
      if (stats.open + stats.waiting > 0) pools.set(name, stats);
    }
    return pools;
  }

  /** A `discover` connection stands for all the targets that it has found. */
  private scopeOf(caller: Caller, name: string, action: string): { named: Target; targets: Target[] } {
    const named = this.fleet.lookUp(caller, name);
    requireAdmin(caller, action);
    const connection = this.fleet.connectionOf(named);
    if (connection?.discovery && !this.fleet.discoveringFor(caller).includes(named))
      throw new Refusal('forbidden', `"${name}" is not among this token's targets`);
    return { named, targets: connection?.everyTarget ?? [named] };
  }

  private workOn(busy: Target[]): string[] {
    const users = busy.flatMap(
      (target) =>
        this.fleet.connectionOf(target)?.everyTarget.filter(({ poolOwner }) => poolOwner === target) ?? [
          target,
        ],
    );
    const works = this.activity.runningOn(new Set(users.map((target) => target.name)));
    return works.map(({ kind, id, caller }) => `${kind} ${id} of ${caller}`);
  }

  private async othersUsage(): Promise<ProcessUsage[]> {
    return (await this.mirrors?.usage()) ?? [];
  }

  private async view(target: Target): Promise<TargetView> {
    const [view] = this.views([target], await this.othersUsage());
    return view!;
  }

  private *views(targets: readonly Target[], others: ProcessUsage[]): Generator<TargetView> {
    for (const target of targets) yield viewOf(target, this.fleet.connectionOf(target)?.discovery, others);
  }

  private audit(caller: Caller, connection: string, change: string, more?: object): void {
    this.log.info({ audit: 'connection', caller: caller.name, connection, ...more }, `connection ${change}`);
  }
}

function stillBusy(name: string, works: string[], timeoutMs: number): Refusal {
  const named = works.slice(0, MAX_NAMED_WORK);
  if (works.length > named.length) named.push(`${works.length - named.length} more`);
  const cause = named.length > 0 ? `in use by ${named.join(', ')}` : 'opening or closing a backend';
  return new Refusal(
    'connection_busy',
    `after ${timeoutMs} ms, ${name} is still ${cause}. The pause stays: wait, cancel that work, or resume`,
  );
}

function poolStatsOf({ name, pool, poolOwner, waitingAtPause }: Target, others: ProcessUsage[]): PoolStats {
  const sum = pool.stats;
  sum.waiting += waitingAtPause;
  for (const { pools } of others) {
    for (const stats of [pools.get(name), name === poolOwner.name ? undefined : pools.get(poolOwner.name)]) {
      sum.open += stats?.open ?? 0;
      sum.idle += stats?.idle ?? 0;
      sum.waiting += stats?.waiting ?? 0;
    }
  }
  return sum;
}

/** A connection's schemas follow its pool, so only one that is `named` by itself needs a step of its own. */
function ownersAmong(targets: Target[], named: Target): Target[] {
  return targets.filter((target) => target === named || target.schema === undefined);
}

/** What callers may know of a target. Nothing of its DSN is here. */
function viewOf(target: Target, discovery: Discovery | undefined, others: ProcessUsage[]): TargetView {
  const { name, config, notices, paused, schema } = target;
  return {
    name,
    groups: config.groups,
    notices,
    pool: { ...config.pool, ...poolStatsOf(target, others) },
    pooler: config.pooler,
    paused: paused || undefined,
    discoveredBy: name === config.name ? undefined : config.name,
    schema,
    discover: discovery?.status,
  };
}
