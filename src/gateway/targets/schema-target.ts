import type { ConnectionConfig } from '../../config/types.js';
import { untilWoken, type AcquireContext } from '../../pool/acquire-context.js';
import {
  removedWhilePaused,
  type AcquireOptions,
  type FindSuccessor,
  type Lease,
  type Pool,
} from '../../pool/pool.js';
import { searchPathOf, unreachableSchemaError, type SchemaPath } from './search-path.js';
import { Target } from './target.js';

/** One schema of a database. It uses that database's pool, which it neither pauses nor closes. */
export class SchemaTarget extends Target {
  /** Set while this schema alone is paused: the callers who wait for it to resume. */
  private awaitingResume: Set<() => void> | undefined;
  private closed: { findSuccessor: FindSuccessor | undefined } | undefined;
  private leases = 0;
  private cachedPath: SchemaPath | undefined;
  /** This schema in the pools that `withLogin` has made of its database. */
  private copies: WeakMap<Target, SchemaTarget> | undefined;

  /** A copy has the pause of its `original`, and counts its leases there. */
  constructor(
    private readonly database: Target,
    override readonly schema: string,
    private readonly original?: SchemaTarget,
  ) {
    super(`${database.name}.${schema}`, database.config, database.conninfo, database.services, database);
  }

  override get poolOwner(): Target {
    return this.database;
  }

  override get schemaPath(): SchemaPath {
    const { schema, config } = this;
    return (this.cachedPath ??= {
      schema,
      searchPath: searchPathOf([schema, ...(config.discover!.searchPath ?? [])]),
    });
  }

  override get pools(): Pool[] {
    return this.database.pools;
  }

  override get paused(): boolean {
    return (this.original ?? this).awaitingResume !== undefined || this.pool.paused;
  }

  override get isClosed(): boolean {
    return this.closed !== undefined || super.isClosed;
  }

  override get isBusy(): boolean {
    return this.leases > 0;
  }

  override get waitingAtPause(): number {
    return this.awaitingResume?.size ?? 0;
  }

  override setPaused(paused: boolean): void {
    if (paused) return void (this.awaitingResume ??= new Set());
    this.wakeWaiters();
    this.awaitingResume = undefined;
  }

  override async acquire(context: AcquireContext, options: AcquireOptions = {}): Promise<Lease> {
    const unreachable = unreachableSchemaError(this.schema);
    if (unreachable) throw unreachable;
    const listed = this.original ?? this;
    // A spare backend serves work that is already running, which a pause lets finish.
    const mustWait = (): boolean => listed.awaitingResume !== undefined && options.queue !== 'spare';
    for (;;) {
      while (mustWait() && !listed.closed) await untilWoken(context, listed.awaitingResume!);
      if (mustWait()) {
        // A successor logs in as the DSN's user, so it cannot serve a copy.
        const findSuccessor = this.closed?.findSuccessor;
        if (!findSuccessor) throw removedWhilePaused();
        return (await findSuccessor(context)).acquire(context, options);
      }
      const lease = await this.pool.acquire(context, { ...options, schema: this.schema });
      if (!mustWait()) return listed.counted(lease);
      lease.release({ reset: options.sharesSession ? 'skip' : 'configured' });
    }
  }

  override through(login: Target): Target {
    let copy = (this.copies ??= new WeakMap()).get(login);
    if (!copy) this.copies.set(login, (copy = new SchemaTarget(login, this.schema, this)));
    if (copy.config !== this.config) copy.reconfigure(this.config);
    copy.notices = this.notices;
    return copy;
  }

  override reconfigure(config: ConnectionConfig): void {
    this.takeConfig(config);
    this.cachedPath = undefined;
  }

  override close(findSuccessor?: FindSuccessor): Promise<void> {
    this.closed = { findSuccessor };
    this.wakeWaiters();
    return Promise.resolve();
  }

  private counted(lease: Lease): Lease {
    this.leases++;
    return {
      ...lease,
      release: (options) => {
        this.leases--;
        lease.release(options);
      },
    };
  }

  private wakeWaiters(): void {
    for (const wake of this.awaitingResume ?? []) wake();
  }
}
