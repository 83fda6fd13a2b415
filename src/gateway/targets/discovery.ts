import type { Logger } from 'pino';
import { command } from '../../connection/command.js';
import { SqlError, SqlState, toSqlError } from '../../errors.js';
import { newAcquireContext, type AcquireContext } from '../../pool/acquire-context.js';
import { withDsnSettings } from '../../pool/login-check.js';
import { Target, type TargetServices } from './target.js';

/** After a failure the next try comes this soon, then twice as late each time, up to `everyMs`. */
const FIRST_RETRY_MS = 500;

export interface DiscoveryStatus {
  /** How many databases the last good list had; null if there has been none. */
  targets: number | null;
  refreshedAt: string | null;
  /** Why the latest refresh failed, if it did. */
  error?: SqlError;
}

/** Keeps the list of one `discover` connection's databases fresh. A failed refresh keeps the last list. */
export class Discovery {
  /** Resolves when the first refresh has ended, well or not. */
  readonly firstAttempt: Promise<void>;
  attempted = false;
  status: DiscoveryStatus = { targets: null, refreshedAt: null };

  private found = new Map<string, Target>();
  private failures = 0;
  private timer: NodeJS.Timeout | undefined;
  private context: AcquireContext | undefined;
  private running: Promise<void> | undefined;
  /** The refresh that starts when `running` has ended. */
  private queued: Promise<void> | undefined;
  private stopped = false;

  /** `source` is the database that is asked. `onChange` is called when `targets` has changed. */
  constructor(
    private readonly source: Target,
    private readonly services: TargetServices & { log: Logger },
    private readonly onChange: () => void,
  ) {
    source.unavailable = new SqlError(
      SqlState.couldNotConnect,
      `the databases of ${source.name} are not listed yet`,
    );
    this.firstAttempt = this.refresh();
  }

  get targets(): Target[] {
    return this.loaded ? [...this.found.values()] : [this.source];
  }

  /** Resolves when a refresh that started after this call has ended, well or not. Callers at once share one. */
  refresh(): Promise<void> {
    if (this.queued) return this.queued;
    if (!this.running) return (this.running = this.attempt().finally(() => (this.running = undefined)));
    return (this.queued = this.running.then(() => {
      this.queued = undefined;
      return this.refresh();
    }));
  }

  stop(): void {
    this.stopped = true;
    clearTimeout(this.timer);
    this.context?.interrupt.trigger(new Error('discovery has stopped'));
  }

  private get loaded(): boolean {
    return this.status.targets !== null;
  }

  private async attempt(): Promise<void> {
    if (this.stopped) return;
    clearTimeout(this.timer);
    try {
      const databases = await this.listDatabases();
      if (!this.stopped) this.succeed(databases);
    } catch (error) {
      if (!this.stopped) this.fail(toSqlError(error));
    }
    this.context = undefined;
    this.attempted = true;
    if (this.stopped) return;
    const { everyMs } = this.source.config.discover!;
    const delayMs =
      this.failures === 0 ? everyMs : Math.min(everyMs, FIRST_RETRY_MS * 2 ** (this.failures - 1));
    this.timer = setTimeout(() => void this.refresh(), delayMs).unref();
  }

  private async listDatabases(): Promise<string[]> {
    const { pool, config } = this.source;
    const context = (this.context = newAcquireContext(this));
    const lease = await pool.acquire(context);
    const { backend } = lease.pooled;
    const stopListening = context.interrupt.listen(() => void backend.close());
    try {
      const rows = await lease.pooled.within(
        config.pool.connectTimeoutMs,
        command(backend, withDsnSettings(lease.pooled.login, config.discover!.sql)),
      );
      return rows.flatMap(([name]) => (name ? [name] : []));
    } finally {
      stopListening();
      lease.release();
    }
  }

  private succeed(databases: string[]): void {
    const { source, found: before } = this;
    // Sorted, since a query without ORDER BY would shuffle the targets from one refresh to the next.
    const ordered = /\border\s+by\b/i.test(source.config.discover!.sql) ? databases : databases.sort();
    this.found = new Map(
      [...new Set(ordered)].map((name) => [name, before.get(name) ?? this.newTarget(name)]),
    );
    const gone = [...before].filter(([name]) => !this.found.has(name));
    for (const [, target] of gone) void target.pool.close();

    const added = this.found.size - before.size + gone.length;
    if (!this.loaded || this.failures > 0 || added + gone.length > 0) {
      const counts = { targets: this.found.size, added, removed: gone.length };
      this.services.log.info({ connection: source.name, ...counts }, 'discovery listed the databases');
    }
    this.failures = 0;
    this.status = { targets: this.found.size, refreshedAt: new Date().toISOString() };
    this.onChange();
  }

  private fail(error: SqlError): void {
    const { source } = this;
    if (error.message !== this.status.error?.message) {
      const kept = this.loaded ? 'the last list is kept' : 'there is no list yet';
      this.services.log.warn(
        { connection: source.name, code: error.code, cause: error.message },
        `discovery failed; ${kept}`,
      );
    }
    this.failures++;
    this.status = { ...this.status, error };
    if (this.loaded) return;
    source.unavailable = new SqlError(
      error.code,
      `the databases of ${source.name} could not be listed: ${error.message}`,
    );
  }

  private newTarget(database: string): Target {
    const { name, config, conninfo, notices } = this.source;
    const target = new Target(`${name}.${database}`, config, { ...conninfo, database }, this.services);
    target.notices = notices;
    return target;
  }
}
