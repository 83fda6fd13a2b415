import type { ConnectionConfig, NoticeSettings } from '../../config/types.js';
import { parseConninfo } from '../../conninfo/conninfo.js';
import { Refusal } from '../../errors.js';
import { requireAdmin, type Caller } from '../caller.js';
import { Connection, type ConnectionDefinition, type ConnectionServices } from './connection.js';
import { matchesAllAfter, matchesGlob, TargetIndex } from './selection.js';
import type { Target } from './target.js';

/** Connections added or dropped since the start. */
const MAX_LIVE_CHANGES = 10_000;

/** Every connection and target, as the file, discovery and admins change them. */
export class Fleet {
  private connections = new Map<string, Connection>();
  private fromFile: ConnectionDefinition[] = [];
  /** Connections that admins added, or dropped (null). These override the file until a restart. */
  private readonly liveChanges = new Map<string, ConnectionDefinition | null>();
  private index = new TargetIndex([]);
  private indexByCaller = new WeakMap<Caller, TargetIndex>();
  private wasReady = false;

  constructor(private readonly services: ConnectionServices) {}

  get all(): Connection[] {
    return [...this.connections.values()];
  }

  get targets(): readonly Target[] {
    return this.index.all;
  }

  /** Whether every `discover` has had its first try. One added later must not take a working service out of use. */
  get ready(): boolean {
    return (this.wasReady ||= this.all.every(({ discovery }) => discovery?.attempted ?? true));
  }

  async whenReady(): Promise<void> {
    for (const { discovery } of this.all) await discovery?.firstAttempt;
  }

  /** Throws a SetupError for a bad DSN, with nothing changed. */
  configure(connections: ConnectionConfig[]): void {
    this.fromFile = connections.map((config) => ({ config, conninfo: parseConninfo(config.dsn) }));
    this.reconcile();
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
    if (!target) throw new Refusal('unknown_target', `there is no connection ${JSON.stringify(name)}`);
    return target;
  }

  /** The `discover` connections all of whose targets are the caller's. */
  discoveringFor(caller: Caller): Target[] {
    return this.all.map(({ own }) => own).filter(({ config }) => config.discover && covers(caller, config));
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

  async close(): Promise<void> {
    await Promise.all(this.all.map((connection) => connection.close()));
  }

  private changeLive(name: string, definition: ConnectionDefinition | null | undefined): void {
    if (definition && this.liveChanges.size >= MAX_LIVE_CHANGES && !this.liveChanges.has(name)) {
      throw new Refusal('queue_full', `at most ${MAX_LIVE_CHANGES} connections can be added while running`);
    }
    if (definition === undefined) this.liveChanges.delete(name);
    else this.liveChanges.set(name, definition);
    this.reconcile();
  }

  private reconcile(): void {
    const before = this.connections;
    const wanted = new Map<string, ConnectionDefinition | null>(
      this.fromFile.map((each) => [each.config.name, each]),
    );
    for (const [name, definition] of this.liveChanges) wanted.set(name, definition);

    this.connections = new Map();
    for (const [name, definition] of wanted) {
      if (!definition) continue;
      const known = before.get(name);
      const connection = known?.adopt(definition)
        ? known
        : new Connection(definition, this.services, () => this.reindex());
      this.connections.set(name, connection);
    }
    for (const [name, connection] of before)
      if (this.connections.get(name) !== connection) void connection.close();
    this.services.servers.forgetAllBut(new Set(this.all.map(({ own }) => own.pool.server)));
    this.reindex();
  }

  private reindex(): void {
    // A connection that is written out wins over a discovered one of the same name.
    const isShadowed = (target: Target): boolean =>
      target.name !== target.config.name && this.connections.has(target.name);
    this.index = new TargetIndex(
      this.all.flatMap(({ targets }) => targets).filter((target) => !isShadowed(target)),
    );
    this.indexByCaller = new WeakMap();
  }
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
