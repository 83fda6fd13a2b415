import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { Connection as TargetView } from '../../api/connections.js';
import type { Server as ServerView } from '../../api/servers.js';
import { loadConfig } from '../../config/load.js';
import type { Config, NoticeSettings } from '../../config/types.js';
import { Refusal, SetupError } from '../../errors.js';
import type { Server } from '../../pool/server.js';
import type { Activity } from '../activity/activity.js';
import { requireAdmin, type Caller } from '../caller.js';
import type { Discovery } from './discovery.js';
import type { Fleet } from './fleet.js';
import type { Target } from './target.js';

const DEFAULT_PAUSE_TIMEOUT_MS = 30_000;
const PAUSE_CHECK_MS = 10;
const MAX_NAMED_WORK = 20;

/** Lets callers see connections, and admins change them while the service runs. Every change is audited. */
export class ConnectionAdmin {
  constructor(
    private readonly fleet: Fleet,
    private readonly activity: Activity,
    private readonly log: Logger,
    private readonly defaults: () => Config['defaults'],
  ) {}

  /** Each view is made when its turn comes, so that a long list can be sent in slices. */
  list(caller: Caller): { connections: Iterable<TargetView>; discovery: Iterable<TargetView> } {
    const { fleet } = this;
    return {
      connections: this.views(fleet.visibleTo(caller).all),
      discovery: this.views(fleet.discoveringFor(caller)),
    };
  }

  /** The servers of the caller's targets. An address is part of a DSN, so only an admin gets it. */
  servers(caller: Caller): ServerView[] {
    const { fleet } = this;
    const connections = new Map<Server, Set<string>>();
    for (const { pool, config } of fleet.visibleTo(caller).all.concat(fleet.discoveringFor(caller)))
      connections.set(pool.server, (connections.get(pool.server) ?? new Set<string>()).add(config.name));
    const isAdmin = caller.access === 'admin';
    return [...connections].map(([{ address, limitIsKnown, slots, open, failure }, names]) => ({
      address: isAdmin ? address : undefined,
      connections: [...names],
      maxConnections: limitIsKnown ? slots.limit : null,
      open,
      busy: slots.taken,
      full: !slots.hasRoom,
      down: failure !== undefined,
      error: isAdmin ? failure?.message : undefined,
    }));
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
    const { named, targets: all } = this.scopeOf(caller, name, 'pause a connection');
    const targets = ownersAmong(all, named);
    for (const target of targets) target.setPaused(true);
    const retired = this.fleet.retired.pause(named.name);
    this.audit(caller, name, 'paused', { action: 'pause' });
    const deadline = performance.now() + timeoutMs;
    for (let busy = targets.concat(retired); ; await sleep(PAUSE_CHECK_MS)) {
      if (!named.paused)
        throw new Refusal('connection_busy', `${name} was resumed before its work had ended`);
      busy = busy.filter(({ isBusy }) => isBusy);
      if (busy.length === 0) return this.view(named);
      if (signal?.aborted || performance.now() >= deadline) throw this.stillBusy(name, busy, timeoutMs);
    }
  }

  resume(caller: Caller, name: string): TargetView {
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
    return this.view(named);
  }

  reconnect(caller: Caller, name: string): TargetView {
    const { named, targets } = this.scopeOf(caller, name, 'reconnect a connection');
    for (const target of ownersAmong(targets, named)) target.reconnect();
    this.audit(caller, name, 'reconnected', { action: 'reconnect' });
    return this.view(named);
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

  private stillBusy(name: string, busy: Target[], timeoutMs: number): Refusal {
    const users = busy.flatMap(
      (target) =>
        this.fleet.connectionOf(target)?.everyTarget.filter(({ poolOwner }) => poolOwner === target) ?? [
          target,
        ],
    );
    const works = this.activity.runningOn(new Set(users.map((target) => target.name)));
    const named = works
      .slice(0, MAX_NAMED_WORK)
      .map(({ kind, id, caller: owner }) => `${kind} ${id} of ${owner}`);
    if (works.length > named.length) named.push(`${works.length - named.length} more`);
    const cause = named.length > 0 ? `in use by ${named.join(', ')}` : 'opening or closing a backend';
    return new Refusal(
      'connection_busy',
      `after ${timeoutMs} ms, ${name} is still ${cause}. The pause stays: wait, cancel that work, or resume`,
    );
  }

  private view(target: Target): TargetView {
    return viewOf(target, this.fleet.connectionOf(target)?.discovery);
  }

  private *views(targets: readonly Target[]): Generator<TargetView> {
    for (const target of targets) yield this.view(target);
  }

  private audit(caller: Caller, connection: string, change: string, more?: object): void {
    this.log.info({ audit: 'connection', caller: caller.name, connection, ...more }, `connection ${change}`);
  }
}

/** A connection's schemas follow its pool, so only one that is `named` by itself needs a step of its own. */
function ownersAmong(targets: Target[], named: Target): Target[] {
  return targets.filter((target) => target === named || target.schema === undefined);
}

/** What callers may know of a target. Nothing of its DSN is here. */
function viewOf(
  { name, config, notices, pool, paused, schema, waitingAtPause }: Target,
  discovery: Discovery | undefined,
): TargetView {
  return {
    name,
    groups: config.groups,
    notices,
    pool: { ...config.pool, ...pool.stats, waiting: pool.stats.waiting + waitingAtPause },
    pooler: config.pooler,
    paused: paused || undefined,
    discoveredBy: name === config.name ? undefined : config.name,
    schema,
    discover: discovery?.status,
  };
}
