import { isDeepStrictEqual } from 'node:util';
import type { ConnectionConfig, NoticeSettings } from '../../config/types.js';
import { parseConninfo } from '../../conninfo/conninfo.js';
import { Refusal, SqlError, SqlState } from '../../errors.js';
import { interruptible, type AcquireContext } from '../../pool/acquire-context.js';
import type { FindSuccessor } from '../../pool/pool.js';
import { requireAdmin, type Caller } from '../caller.js';
import { Connection, type ConnectionDefinition } from './connection.js';
import type { ConnectionServices, Discovery } from './discovery.js';
import { RetiredTargets } from './retired-targets.js';
import { matchesAllAfter, matchesGlob } from '../../api/globs.js';
import { TargetIndex } from './selection.js';
import { forEachInSlices } from './slices.js';
import { suggestion } from './suggestion.js';
import type { Target } from './target.js';

/** Connections added or dropped since the start. */
const MAX_LIVE_CHANGES = 10_000;

export type LiveChange = [name: string, definition: ConnectionDefinition | null | undefined];

/** Every connection and target, as the file, discovery and admins change them. */
export class Fleet {
  private connections = new Map<string, Connection>();
  /** The connections of the settings. It is replaced, and never changed in place. */
  fromFile: readonly ConnectionDefinition[] = [];
  /** Connections that admins added, or dropped (null). These override the file until a restart. */
  readonly liveChanges = new Map<string, ConnectionDefinition | null>();
  /** What `whenStaged` has made ready for the next `configure`. */
  private readonly staged = new Map<ConnectionConfig, ConnectionDefinition>();
  private readonly stagedConnections = new Map<ConnectionDefinition, Connection>();
  /** Built when it is first needed, so that many changes in a row cost one pass over the fleet. */
  private cachedIndex: TargetIndex | undefined;
  private indexByCaller = new WeakMap<Caller, TargetIndex>();
  private wasReady = false;

  readonly retired = new RetiredTargets();
  private readonly services: ConnectionServices;

  constructor(services: Omit<ConnectionServices, 'retired'>) {
    this.services = { ...services, retired: this.retired };
  }

  get all(): Connection[] {
    return [...this.connections.values()];
  }

  get targets(): readonly Target[] {
    return this.index.all;
  }

  /** Whether every `discover` has had its first try. One added later must not take a working service out of use. */
  get ready(): boolean {
    return (this.wasReady ||= this.all.every(
      ({ own, discovery }) => !discovery || discovery.attempted || own.paused,
    ));
  }

  async whenReady(): Promise<void> {
    for (const { discovery } of this.all) await discovery?.whenAttempted();
  }

  /** Throws a SetupError for a bad DSN, with nothing changed. */
  configure(connections: ConnectionConfig[]): void {
    this.fromFile = connections.map(
      (config) => this.staged.get(config) ?? { config, conninfo: parseConninfo(config.dsn) },
    );
    this.reconcile(new Set(this.fromFile));
  }

  /**
   * Compares and builds these connections in slices, unseen by requests. Then it calls `commit`, in which a `configure`
   * with them takes little time. Nothing changes if `commit` throws. One call may run at a time.
   */
  async whenStaged<Result>(
    definitions: ConnectionDefinition[],
    commit: () => Promise<Result> | Result,
  ): Promise<Result> {
    let committed;
    try {
      await forEachInSlices(definitions, (definition) =>
        this.staged.set(definition.config, this.stage(definition)),
      );
      committed = commit();
    } finally {
      const unused = [...this.stagedConnections.values()];
      this.staged.clear();
      this.stagedConnections.clear();
      await forEachInSlices(unused, (connection) => void connection.close());
      if (unused.length > 0) this.forgetUnusedServers();
    }
    return committed;
  }

  /** The targets that exist for `caller`. */
  visibleTo(caller: Caller): TargetIndex {
    let index = this.indexByCaller.get(caller);
    if (!index) this.indexByCaller.set(caller, (index = this.index.within(caller.targets)));
    return index;
  }

  /** A target by its name, or a `discover` connection's own if the caller may use all that it finds. */
  lookUp(caller: Caller, name: string): Target {
    const own = this.connections.get(name)?.own;
    const target =
      own?.config.discover && covers(caller, own.config) ? own : this.visibleTo(caller).find(name);
    if (target) return target;
    const discovering = this.discoveringFor(caller).map((each) => each.name);
    const nearest = suggestion(name, discovering, this.visibleTo(caller).names);
    throw new Refusal('unknown_target', `there is no connection ${JSON.stringify(name)}${nearest}`);
  }

  /** The `discover` connections all of whose targets are the caller's. */
  discoveringFor(caller: Caller): Target[] {
    return this.all.map(({ own }) => own).filter(({ config }) => config.discover && covers(caller, config));
  }

  connectionNamed(name: string): Connection | undefined {
    return this.connections.get(name);
  }

  connectionOf(target: Target): Connection | undefined {
    const connection = this.connections.get(target.name);
    return connection?.own === target ? connection : undefined;
  }

  /** On a `discover` connection it holds for all its targets, those found later too. */
  setNotices(caller: Caller, name: string, change: Partial<NoticeSettings>): Target {
    const target = this.lookUp(caller, name);
    requireAdmin(caller, "change a connection's verbosity");
    if (target.unavailable) requireCover(caller, target.config);
    for (const each of this.connectionOf(target)?.everyTarget ?? [target])
      each.notices = { ...each.notices, ...change };
    return target;
  }

  /** Adds or replaces a connection, and says whether it is new. Throws a SetupError for a bad DSN. */
  put(caller: Caller, config: ConnectionConfig): boolean {
    const { name, groups } = config;
    const replaced = this.connections.get(name)?.own.config;
    const own = replaced && covers(caller, replaced) ? replaced : undefined;
    // A group gives no right to a name: that would show which are taken, and reach into other tokens' globs.
    requireCover(caller, own ? config : { ...config, groups: [] });
    if (replaced) requireCover(caller, replaced);
    // A group decides whose requests reach this DSN.
    const permitted = [...caller.targets, ...(own?.groups ?? [])];
    const foreign = groups.find((group) => !permitted.includes('*') && !permitted.includes(group));
    if (foreign) throw new Refusal('forbidden', `groups: "${foreign}" is not among this token's targets`);

    const others = this.all.map(({ own }) => own.config).filter((other) => other !== replaced);
    const taken =
      groups.find((group) => group === name || others.some((other) => other.name === group)) ??
      (!replaced &&
        others.some(
          (other) => other.groups.includes(name) || (other.discover && name.startsWith(`${other.name}.`)),
        ) &&
        name);
    if (taken)
      throw new Refusal('name_taken', `"${taken}" is already the name of another connection or a group`);

    this.changeLive(name, { config, conninfo: parseConninfo(config.dsn, { ambient: false }) });
    return !replaced;
  }

  remove(caller: Caller, name: string): void {
    const target = this.lookUp(caller, name);
    requireAdmin(caller, 'drop a connection');
    if (!this.connectionOf(target)) {
      throw new Refusal(
        'invalid_request',
        `${name} was found by discovery; drop ${target.config.name} or change its SQL`,
      );
    }
    requireCover(caller, target.config);
    this.changeLive(name, this.fromFile.some(({ config }) => config.name === name) ? null : undefined);
  }

  /** Takes on connections that were added, dropped (null), or are no longer overridden (undefined). */
  applyLiveChanges(changes: LiveChange[]): void {
    for (const [name, definition] of changes) {
      if (definition === undefined) this.liveChanges.delete(name);
      else this.liveChanges.set(name, definition);
    }
    this.reconcile(new Set(changes.flatMap(([, definition]) => definition ?? [])));
  }

  async close(): Promise<void> {
    await Promise.all(this.all.map((connection) => connection.close()));
  }

  private get index(): TargetIndex {
    if (this.cachedIndex) return this.cachedIndex;
    const { connections } = this;
    const findDiscovered = discoveredIn(connections);
    // A connection that is written out wins over a discovered one of the same name.
    const shadowed = new Set(this.all.map(({ own }) => findDiscovered(own.name)));
    const selectable: Target[] = [];
    for (const { targets } of connections.values())
      for (const target of targets) if (!shadowed.has(target)) selectable.push(target);
    const find = (name: string): Target | undefined => {
      const connection = connections.get(name);
      if (!connection) return findDiscovered(name);
      return connection.discovery?.loaded ? undefined : connection.own;
    };
    return (this.cachedIndex = new TargetIndex(selectable, find));
  }

  /** Reuses the parts of the running connection that have not changed, so that `reconcile` compares them by identity. */
  private stage(definition: ConnectionDefinition): ConnectionDefinition {
    const { config } = definition;
    if (this.liveChanges.has(config.name)) return definition;
    const known = this.connections.get(config.name);
    if (!known?.canAdopt(definition)) {
      this.stagedConnections.set(definition, this.newConnection(definition));
      return definition;
    }
    const { own } = known;
    if (isDeepStrictEqual(config, own.config)) return { config: own.config, conninfo: own.conninfo };
    if (isDeepStrictEqual(config.notices, own.config.notices)) config.notices = own.config.notices;
    return { config, conninfo: own.conninfo };
  }

  private newConnection(definition: ConnectionDefinition): Connection {
    return new Connection(definition, this.services, () => this.dropIndexes());
  }

  private changeLive(name: string, definition: ConnectionDefinition | null | undefined): void {
    if (definition && this.liveChanges.size >= MAX_LIVE_CHANGES && !this.liveChanges.has(name)) {
      throw new Refusal('queue_full', `at most ${MAX_LIVE_CHANGES} connections can be added while running`);
    }
    this.applyLiveChanges([[name, definition]]);
  }

  /** Switches to the wanted connections in one step. Those in `renewed` have just been given, and discover again. */
  private reconcile(renewed: ReadonlySet<ConnectionDefinition>): void {
    const before = this.connections;
    const wanted = new Map<string, ConnectionDefinition | null>(
      this.fromFile.map((each) => [each.config.name, each]),
    );
    for (const [name, definition] of this.liveChanges) wanted.set(name, definition);

    this.connections = new Map();
    const discoveries: Discovery[] = [];
    for (const [name, definition] of wanted) {
      if (!definition) continue;
      let connection = before.get(name);
      if (connection?.canAdopt(definition)) {
        connection.adopt(definition.config);
      } else {
        const replaced = connection;
        connection = this.stagedConnections.get(definition) ?? this.newConnection(definition);
        if (replaced) connection.inheritPauses(replaced);
        this.stagedConnections.delete(definition);
      }
      this.connections.set(name, connection);
      if (connection.discovery && renewed.has(definition)) discoveries.push(connection.discovery);
    }
    const retired = [...before.values()].filter((old) => this.connections.get(old.own.name) !== old);
    for (const { discovery } of retired) discovery?.stop();
    this.dropIndexes();
    void forEachInSlices(retired, (connection) => void connection.close(this.successorOf));
    void forEachInSlices(discoveries, (discovery) => void discovery.refresh());
    this.forgetUnusedServers();
  }

  /** What serves a caller who waited at the pause of `old`, whose connection has been replaced or dropped. */
  private readonly successorOf = async (old: Target, context: AcquireContext): ReturnType<FindSuccessor> => {
    const discoveryOf = (): Discovery | undefined => this.connections.get(old.config.name)?.discovery;
    for (let discovery; (discovery = discoveryOf()) && !discovery.attempted;)
      await interruptible(context, discovery.whenAttempted());
    // A connection's schemas wait at the pool of its own target.
    const isShared = old.config.discover?.kind === 'schemas' && old.schema === undefined;
    const target = isShared ? this.connections.get(old.name)?.own : this.index.find(old.name);
    if (!target || (target.unavailable && !isShared) || !runsSqlAlike(target, old)) {
      const change = this.connections.has(old.config.name) ? 'changed' : 'removed';
      throw new SqlError(
        SqlState.notStarted,
        `not started, because the connection was ${change} while it was paused`,
      );
    }
    // The same OID may be another type on the new server.
    old.types.forget();
    return target;
  };

  private forgetUnusedServers(): void {
    const inUse = [...this.connections.values(), ...this.stagedConnections.values()];
    this.services.servers.forgetAllBut(new Set(inUse.map(({ own }) => own.pool.server)));
  }

  private dropIndexes(): void {
    this.cachedIndex = undefined;
    this.indexByCaller = new WeakMap();
  }
}

/** Returns a look-up of discovered targets. Both parts of CONNECTION.DATABASE may hold dots, so it goes by length. */
function discoveredIn(connections: ReadonlyMap<string, Connection>): (name: string) => Target | undefined {
  const discovering = [...connections.values()].filter(({ discovery }) => discovery);
  const lengths = new Set(discovering.map(({ own }) => own.name.length));
  return (name) => {
    for (const length of lengths) {
      if (name[length] !== '.') continue;
      const target = connections.get(name.slice(0, length))?.discovery?.find(name.slice(length + 1));
      if (target) return target;
    }
    return undefined;
  };
}

/** Whether all the targets of a connection are the caller's. */
function covers(caller: Caller, { name, groups, discover }: ConnectionConfig): boolean {
  return caller.targets.some((selector) => {
    if (selector === name || groups.includes(selector)) return true;
    return discover ? matchesAllAfter(selector, `${name}.`) : matchesGlob(selector, name);
  });
}

function requireCover(caller: Caller, config: ConnectionConfig): void {
  if (!covers(caller, config))
    throw new Refusal('forbidden', `"${config.name}" is not among this token's targets`);
}

/** A waiting caller's SQL was planned for the old target's kind of pooler, and meant for its user and options. */
function runsSqlAlike(one: Target, other: Target): boolean {
  return (
    one.behindPooler === other.behindPooler &&
    one.config.discover?.kind === other.config.discover?.kind &&
    one.conninfo.user === other.conninfo.user &&
    one.conninfo.options === other.conninfo.options
  );
}
