import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { ConnectionConfig } from '../../config/types.js';
import { command } from '../../connection/command.js';
import { dsnSettings } from '../../connection/startup-options.js';
import type { Conninfo } from '../../conninfo/conninfo.js';
import { SqlError, SqlState, toSqlError } from '../../errors.js';
import { newAcquireContext, type AcquireContext } from '../../pool/acquire-context.js';
import { withDsnSettings, type Login } from '../../pool/login-check.js';
import type { RetiredTargets } from './retired-targets.js';
import { SchemaTarget } from './schema-target.js';
import { withOrdinaryPath } from './search-path.js';
import { forEachInSlices } from './slices.js';
import { Target, type TargetServices } from './target.js';

/** After a failure the next try comes this soon, then twice as late each time, up to `everyMs`. */
const FIRST_RETRY_MS = 500;

const SORTED_AT_ONCE = 2000;

export interface ConnectionServices extends TargetServices {
  log: Logger;
  retired: RetiredTargets;
  /** The lists come from the primary, and this process asks no server for them. */
  isMirror: boolean;
  /** Told when a connection's `list` has changed. */
  onListed: (connection: string) => void;
}

/** What discovery has found, as plain data for another process. */
export type DiscoveryList = { names: string[] } | { code: string; message: string };

export interface DiscoveryStatus {
  /** How many names the last good list had; null if there has been none. */
  targets: number | null;
  refreshedAt: string | null;
  /** Why the latest refresh failed, if it did. */
  error?: SqlError;
}

/** Keeps the list of one `discover` connection's databases or schemas fresh. A failed refresh keeps the last list. */
export class Discovery {
  attempted = false;
  status: DiscoveryStatus = { targets: null, refreshedAt: null };
  /** Targets that were paused singly in the connection that this one replaced. They are paused again when found. */
  pausedNames = new Set<string>();

  private found = new Map<string, Target>();
  /** The targets that a refresh is making or closing, which no request can select. */
  private readonly unlisted = new Set<Target>();
  private failures = 0;
  private timer: NodeJS.Timeout | undefined;
  private context: AcquireContext | undefined;
  private running: Promise<void> | undefined;
  /** The refresh that starts when `running` has ended. */
  private queued: Promise<void> | undefined;
  private stopped = false;
  /** Rises whenever `list` changes. */
  private revision = 0;
  private readonly awaitingList = new Set<() => void>();

  /** `source` is the database that is asked, from the first `refresh` on. `onChange` is called when `targets` has changed. */
  constructor(
    private readonly source: Target,
    private readonly services: ConnectionServices,
    private readonly onChange: () => void,
  ) {
    source.unavailable = new SqlError(
      SqlState.couldNotConnect,
      `the ${this.kind} of ${source.name} are not listed yet`,
    );
  }

  get kind(): 'databases' | 'schemas' {
    return this.source.config.discover!.kind ?? 'databases';
  }

  get targets(): Target[] {
    return this.loaded ? [...this.found.values()] : [this.source];
  }

  /** Every target that it has made and not yet closed. A change to the connection must reach all of them. */
  get everyTarget(): Target[] {
    return [...this.found.values(), ...this.unlisted];
  }

  find(name: string): Target | undefined {
    return this.found.get(name);
  }

  /** Resolves when the first refresh has ended, well or not. */
  async whenAttempted(): Promise<void> {
    if (this.attempted) return;
    if (this.services.isMirror) await new Promise<void>((resolve) => this.awaitingList.add(resolve));
    else await (this.running ?? this.refresh());
  }

  /** Undefined until there is a list, or a reason why not. */
  get list(): DiscoveryList | undefined {
    const { error } = this.status;
    if (this.loaded) return { names: [...this.found.keys()] };
    return error && { code: error.code, message: error.message };
  }

  /** In a mirror: takes the primary's list. One call may run at a time. */
  async adopt(list: DiscoveryList): Promise<void> {
    await this.running;
    if ('names' in list) await this.succeed(list.names);
    else this.fail(new SqlError(list.code, list.message));
    this.endFirstAttempt();
  }

  /** Resolves when a refresh that started after this call has ended, well or not. Callers at once share one. */
  refresh(): Promise<void> {
    if (this.services.isMirror) return Promise.resolve();
    if (this.queued) return this.queued;
    if (!this.running) return (this.running = this.attempt().finally(() => (this.running = undefined)));
    return (this.queued = this.running.then(() => {
      this.queued = undefined;
      return this.refresh();
    }));
  }

  /** A paused connection cannot list its databases, so until it resumes it keeps the list of the one that it replaces. */
  inheritList(replaced: Discovery): void {
    if (!replaced.loaded || replaced.source.config.discover!.sql !== this.source.config.discover!.sql) return;
    this.running = this.succeed([...replaced.found.keys()], replaced.status.refreshedAt!).finally(
      () => (this.running = undefined),
    );
  }

  stop(): void {
    this.stopped = true;
    clearTimeout(this.timer);
    this.context?.interrupt.trigger(new Error('discovery has stopped'));
    if (this.services.isMirror) this.endFirstAttempt();
  }

  get loaded(): boolean {
    return this.status.targets !== null;
  }

  /** The primary has logged what a mirror is told. */
  private get log(): Logger | undefined {
    return this.services.isMirror ? undefined : this.services.log;
  }

  private async attempt(): Promise<void> {
    clearTimeout(this.timer);
    const { revision, attempted } = this;
    try {
      const names = this.stopped ? [] : await this.ask();
      if (!this.stopped) await this.succeed(names);
    } catch (error) {
      if (!this.stopped) this.fail(toSqlError(error));
    }
    this.context = undefined;
    this.attempted = true;
    if (this.stopped) return;
    if (revision !== this.revision || !attempted) this.services.onListed(this.source.name);
    const { everyMs } = this.source.config.discover!;
    const delayMs =
      this.failures === 0 ? everyMs : Math.min(everyMs, FIRST_RETRY_MS * 2 ** (this.failures - 1));
    this.timer = setTimeout(() => void this.refresh(), delayMs).unref();
  }

  private endFirstAttempt(): void {
    this.attempted = true;
    for (const wake of this.awaitingList) wake();
    this.awaitingList.clear();
  }

  private async ask(): Promise<string[]> {
    const { pool, config, conninfo } = this.source;
    const context = (this.context = newAcquireContext(this));
    const lease = await pool.acquire(context);
    const { backend, login } = lease.pooled;
    const stopListening = context.interrupt.listen(() => void backend.close());
    try {
      return await lease.pooled.within(
        config.pool.connectTimeoutMs,
        listNames(login, conninfo, config.discover!),
      );
    } finally {
      stopListening();
      lease.release();
    }
  }

  /** Requests see the old list until the new one is whole. */
  private async succeed(names: string[], refreshedAt = new Date().toISOString()): Promise<void> {
    const { source, found: before, unlisted } = this;
    // Sorted, since a query without ORDER BY would shuffle the targets from one refresh to the next.
    const ordered = /\border\s+by\b/i.test(source.config.discover!.sql) ? names : await sorted(names);
    const found = new Map<string, Target>();
    const oldOrder = before.keys();
    let changed = !this.loaded;
    await forEachInSlices(ordered, (name) => {
      if (this.stopped || found.has(name)) return;
      changed ||= oldOrder.next().value !== name;
      found.set(name, before.get(name) ?? this.newTarget(name));
    });
    const gone: Target[] = [];
    await forEachInSlices(before, ([name, target]) => void (found.has(name) || gone.push(target)));
    if (this.stopped) return;

    const added = unlisted.size;
    if (!this.loaded || this.failures > 0 || added + gone.length > 0) {
      const counts = { targets: found.size, added, removed: gone.length };
      this.log?.info({ connection: source.name, ...counts }, `discovery listed the ${this.kind}`);
    }
    this.found = found;
    this.failures = 0;
    this.status = { targets: found.size, refreshedAt };
    unlisted.clear();
    for (const target of gone) unlisted.add(target);
    if (changed || gone.length > 0) {
      this.revision++;
      this.onChange();
    }
    await forEachInSlices(gone, (target) => {
      if (!this.stopped) void this.services.retired.retire(target);
      unlisted.delete(target);
    });
  }

  private fail(error: SqlError): void {
    const { source } = this;
    if (error.message !== this.status.error?.message) {
      const kept = this.loaded ? 'the last list is kept' : 'there is no list yet';
      this.log?.warn(
        { connection: source.name, code: error.code, cause: error.message },
        `discovery failed; ${kept}`,
      );
    }
    this.failures++;
    this.status = { ...this.status, error };
    if (this.loaded) return;
    this.revision++;
    source.unavailable = new SqlError(
      error.code,
      `the ${this.kind} of ${source.name} could not be listed: ${error.message}`,
    );
  }

  private newTarget(found: string): Target {
    const { name, config, conninfo, notices, paused } = this.source;
    const isSchema = this.kind === 'schemas';
    const target = isSchema
      ? new SchemaTarget(this.source, found)
      : new Target(`${name}.${found}`, config, { ...conninfo, database: found }, this.services);
    target.notices = notices;
    if (this.pausedNames.delete(target.name) || (paused && !isSchema)) target.setPaused(true);
    this.unlisted.add(target);
    return target;
  }
}

/** Runs a `discover` query, and gives the names in its first column. */
export async function listNames(
  login: Login,
  conninfo: Conninfo,
  { kind, sql }: NonNullable<ConnectionConfig['discover']>,
): Promise<string[]> {
  const query =
    kind === 'schemas'
      ? withOrdinaryPath(login, dsnSettings(conninfo).get('search_path'), sql)
      : withDsnSettings(login, sql);
  return (await command(login.backend, query)).map(([name]) => name ?? '').filter(Boolean);
}

/** A merge sort that lets the event loop turn. `sort` finds both halves in order, and only merges them. */
async function sorted(names: string[]): Promise<string[]> {
  if (names.length <= SORTED_AT_ONCE) return names.sort();
  const half = names.length >> 1;
  const halves = [await sorted(names.slice(0, half)), await sorted(names.slice(half))];
  await nextTurn();
  return halves[0]!.concat(halves[1]!).sort();
}
