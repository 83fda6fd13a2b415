import { isDeepStrictEqual } from 'node:util';
import {
  NOTICE_LEVELS,
  type ConnectionConfig,
  type Limits,
  type NoticeLevel,
  type NoticeSettings,
} from '../../config/types.js';
import type { Conninfo } from '../../conninfo/conninfo.js';
import type { SqlError } from '../../errors.js';
import type { NoticeLog } from '../../notices/logger.js';
import type { AcquireContext } from '../../pool/acquire-context.js';
import {
  Pool,
  type AcquireOptions,
  type FindSuccessor,
  type Lease,
  type QueuedCaller,
} from '../../pool/pool.js';
import type { Servers } from '../../pool/server.js';
import type { PgType } from '../../values/types.js';
import { severityOf } from '../../wire/notice-fields.js';
import type { SchemaPath } from './search-path.js';
import { TypeCatalog } from './type-catalog.js';

export interface TargetServices {
  noticeLog: NoticeLog;
  servers: Servers;
  limits: Limits;
}

export function isQuieter(level: NoticeLevel, than: NoticeLevel): boolean {
  return NOTICE_LEVELS.indexOf(level) > NOTICE_LEVELS.indexOf(than);
}

/** The client_min_messages that makes a server send what either the log or the caller wants, and no more. */
export function messageLevelOf({ log, client }: NoticeSettings): string {
  const lower = isQuieter(log, client) ? client : log;
  return lower === 'off' ? 'error' : lower === 'debug' ? 'debug1' : lower;
}

/** One database, or one schema of a database, that SQL can be sent to. */
export class Target {
  readonly pool: Pool;
  readonly types: TypeCatalog;
  /** Replaced, never changed in place, so that a running query keeps the levels it began with. */
  notices: NoticeSettings;
  /**
   * Set on the database that `discover` asks, which stands in for a list that has never loaded: why every query
   * on it fails. It stays set, or a request that queued before the list loaded would run in the wrong database.
   */
  unavailable: SqlError | undefined;
  /** Set on a target that is one schema of its database. */
  readonly schema: string | undefined;
  /** The pools that `withLogin` has made, for as long as they may have backends. */
  private otherPools: Pool[] = [];

  /** `config` is the connection's, so a discovered target's name differs from its config's. A schema gives its `database`. */
  constructor(
    readonly name: string,
    public config: ConnectionConfig,
    readonly conninfo: Conninfo,
    readonly services: TargetServices,
    database?: Target,
  ) {
    const { noticeLog, servers, limits } = services;
    this.notices = config.notices;
    this.types = database?.types ?? new TypeCatalog();
    this.pool =
      database?.pool ??
      new Pool({
        conninfo,
        server: servers.of(conninfo),
        settings: config.pool,
        behindPooler: this.behindPooler,
        emptySearchPath: config.discover?.kind === 'schemas',
        maxMessageBytes: limits.messageBytes,
        messageLevel: () => messageLevelOf(this.notices),
        onUnclaimedNotice: (bytes, start, end) => {
          const { log, verbosity } = this.notices;
          noticeLog
            .open({ target: name, log, verbosity })
            .push(bytes, start, end, severityOf(bytes, start, end));
        },
      });
  }

  get behindPooler(): boolean {
    return this.config.pooler === 'transaction';
  }

  /** The target whose pool this one uses. */
  get poolOwner(): Target {
    return this;
  }

  /** Set on a schema target. */
  get schemaPath(): SchemaPath | undefined {
    return undefined;
  }

  /** Whether a pause has yet to take effect. */
  get isBusy(): boolean {
    return this.pools.some((pool) => !pool.isEmpty);
  }

  /** The callers who wait at a pause of this target alone, outside its pool. */
  get waitingAtPause(): number {
    return 0;
  }

  /** Every pool that reaches this database under this target's name. */
  get pools(): Pool[] {
    this.otherPools = this.otherPools.filter((pool) => !pool.isFinished);
    return [this.pool, ...this.otherPools];
  }

  get isClosed(): boolean {
    return this.pool.isClosing;
  }

  get paused(): boolean {
    return this.pool.paused;
  }

  /** Leases a backend as the pool does. On a schema target, the caller must then enter the schema. */
  acquire(context: AcquireContext, options?: AcquireOptions): Promise<Lease> {
    return this.pool.acquire(context, options);
  }

  /** Queues for a backend as the pool does. A schema target has more to do than that, so it takes the way of `acquire`. */
  enqueue(context: AcquireContext, options: AcquireOptions & { queue: 'fifo' }, caller: QueuedCaller): void {
    if (this.schema === undefined) this.pool.enqueue(context, options, caller);
    else this.acquire(context, options).then(caller.onLease, caller.onError);
  }

  /** A lease if there is nothing to wait for, as the pool's `tryAcquireAhead` gives it. */
  tryAcquire(options: AcquireOptions, owner: object): Lease | undefined {
    return this.schema === undefined ? this.pool.tryAcquireAhead(options, owner) : undefined;
  }

  close(findSuccessor?: FindSuccessor): Promise<void> {
    return this.pool.close(findSuccessor);
  }

  setPaused(paused: boolean): void {
    for (const pool of this.pools) {
      if (paused) pool.pause();
      else pool.resume();
    }
  }

  /** Closes idle backends now, and the others when they come back. The next login may reach another server. */
  reconnect(): void {
    this.types.forget();
    for (const pool of this.pools) pool.retireBackends();
  }

  typesRenamed(): void {
    this.types.forget();
    this.services.servers.registry.peers?.publish({ kind: 'typesRenamed', target: this.name });
  }

  /** The same database with a pool of its own, which is paused and reconnected with this one. The caller closes it. */
  withLogin(conninfo: Conninfo): Target {
    const other = new Target(this.name, this.config, conninfo, this.services);
    other.setPaused(this.paused);
    this.otherPools = [...this.pools.slice(1), other.pool];
    return other;
  }

  /** This target in the pool of `login`, which `withLogin` has made of its `poolOwner`. */
  through(login: Target): Target {
    return login;
  }

  reconfigure(config: ConnectionConfig): void {
    this.takeConfig(config);
    this.pool.configure(config.pool);
  }

  /** Looks types up on a second backend. Rejects if that fails. */
  async lookUpTypesAside(oids: number[], context: AcquireContext): Promise<Map<number, PgType>> {
    const lease = await this.acquire(context, { queue: 'spare', accepts: () => true });
    const { pooled } = lease;
    try {
      return await pooled.within(this.config.pool.connectTimeoutMs, this.types.resolve(pooled.backend, oids));
    } finally {
      lease.release();
    }
  }

  /** Levels changed live outlast a reload that does not touch them, such as the one for rotating logs. */
  protected takeConfig(config: ConnectionConfig): void {
    if (!isDeepStrictEqual(config.notices, this.config.notices)) this.notices = config.notices;
    this.config = config;
  }
}
