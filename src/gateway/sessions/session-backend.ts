import type { Backend } from '../../connection/backend.js';
import { command, type TextRow } from '../../connection/command.js';
import { messageOf, SqlError, SqlState } from '../../errors.js';
import type { AcquireContext } from '../../pool/acquire-context.js';
import type { Lease } from '../../pool/pool.js';
import { DISCARD_ALL, type PooledBackend } from '../../pool/pooled-backend.js';
import { quoteLiteral } from '../../sql/quote.js';
import type { TransactionState } from '../outcome.js';
import { sessionNameOf } from '../plan/settings.js';
import type { TargetPlan } from '../plan/target-plan.js';
import { formatCorrections } from '../plan/text-settings.js';
import type { BackendSource } from '../run/backend-source.js';
import type { Leftovers } from '../run/leftovers.js';
import { enterSchema } from '../targets/search-path.js';
import type { Target } from '../targets/target.js';

const STATES = { I: 'idle', T: 'open', E: 'failed' } as const;

/** One backend kept across requests. If it is lost it stays lost: a new one would lack its state. */
export class SessionBackend implements BackendSource {
  readonly pooled: PooledBackend;
  private markClosed!: () => void;
  readonly closed = new Promise<void>((resolve) => (this.markClosed = resolve));
  /** Called if the backend is lost before it is closed. */
  onLost: (() => void) | undefined;
  /** Puts back the settings of the request that is running. */
  private restore: SettingsRestore | undefined;
  /** The restores of earlier requests, which a rollback could still undo. The newest is first. */
  private restores: SettingsRestore[] = [];
  private closing = false;

  constructor(
    readonly target: Target,
    private readonly lease: Lease,
    /** The backend stays in one read-only transaction, which its SQL may not leave. */
    readonly inReadOnlyTransaction: boolean,
  ) {
    this.pooled = lease.pooled;
    lease.holdIndefinitely();
    // A listener on `backend.gone` could not be removed, and would hold every past session while the backend lives.
    this.pooled.backend.transport.socket.once('close', this.lose);
  }

  get transaction(): TransactionState {
    const { backend } = this.pooled;
    return backend.closedBy ? 'lost' : STATES[backend.transaction];
  }

  /** Rejects if the backend is lost meanwhile, or if the target's schema cannot be used. */
  async prepare(): Promise<void> {
    const { schemaPath } = this.target;
    if (schemaPath) await this.pooled.within(this.timeoutMs, enterSchema(this.pooled, schemaPath, 'session'));
    // Once a query has run, Postgres itself refuses to make the transaction writable.
    await this.runOwn([
      ...formatCorrections(this.pooled.backend),
      ...(this.inReadOnlyTransaction ? ['BEGIN READ ONLY; SELECT'] : []),
    ]);
    this.throwIfLost();
  }

  async acquire(_context: AcquireContext, { request }: TargetPlan): Promise<Lease> {
    this.throwIfLost();
    this.restore =
      request.settings && this.transaction !== 'failed'
        ? await this.pooled.within(
            this.timeoutMs,
            SettingsRestore.before(this.pooled.backend, request.settings),
          )
        : undefined;
    return this.lease;
  }

  /** Ends one request's use of the backend. The session keeps the lease. */
  async release(_lease: Lease, { cancelLanded, undo, appliedSettings }: Leftovers): Promise<void> {
    if (cancelLanded && !(await cancelLanded)) {
      const why = 'a cancel request went astray, and could still interrupt a later statement';
      this.pooled.backend.destroy(new SqlError(SqlState.connectionLost, why));
    }
    if (undo && this.transaction !== 'idle') await this.runOwn([undo]);
    if (this.restore && appliedSettings) this.restores.unshift(this.restore);
    if (this.restores.length === 0 || this.transaction === 'failed') return;

    const { pooled, restores } = this;
    try {
      for (const each of restores) await pooled.within(this.timeoutMs, each.apply());
    } catch (error) {
      const why = `pgfan could not put the request's settings back: ${messageOf(error)}`;
      pooled.backend.destroy(new SqlError(SqlState.connectionLost, why));
    }
    pooled.forgetMessageLevel();
    this.restores = restores.filter(({ revocable }) => revocable);
  }

  /** Gives the backend to its pool. Resolves once the transaction is rolled back and its locks are free. */
  close(): Promise<void> {
    if (!this.closing) {
      this.closing = true;
      void this.discardSession()
        .then(() => this.lease.release())
        .then(this.markClosed);
    }
    return this.closed;
  }

  private readonly lose = (): void => {
    void this.close();
    this.onLost?.();
  };

  /** Locks, LISTENs and temporary tables end with the session, whatever the pool's `reset` is. */
  private discardSession(): Promise<void> {
    const { backend } = this.pooled;
    backend.transport.socket.off('close', this.lose);
    backend.onNotification = undefined;
    return this.runOwn(this.transaction === 'idle' ? [DISCARD_ALL] : ['ROLLBACK', DISCARD_ALL]);
  }

  private throwIfLost(): void {
    const reason = this.pooled.backend.closedBy;
    if (!reason) return;
    throw new SqlError(
      SqlState.connectionLost,
      `the session's backend was lost, and its state with it: ${reason.message}`,
      {
        hint: 'Open a new session.',
      },
    );
  }

  private get timeoutMs(): number {
    return this.target.config.pool.connectTimeoutMs;
  }

  private async runOwn(statements: string[]): Promise<void> {
    if (statements.length > 0) await this.pooled.reset(statements, this.timeoutMs);
  }
}

/** These settings end with their transaction, and Postgres refuses to change them back inside it. */
const OF_THE_TRANSACTION = /^transaction_(isolation|read_only|deferrable)$/i;

/** Puts back what one request's `settings` changed on a session's backend. */
class SettingsRestore {
  /** What the request had set, once a rollback could bring that back. */
  private requested: TextRow | undefined;

  private constructor(
    private readonly backend: Backend,
    private readonly names: string[],
    private readonly original: TextRow,
    /** Inside a transaction the settings are local, and so is their undoing. */
    private readonly local: boolean,
  ) {}

  /** Notes the values that `settings` are about to replace. */
  static async before(backend: Backend, settings: object): Promise<SettingsRestore> {
    const local = backend.transaction !== 'I';
    const given = Object.keys(settings);
    const names = local ? given.filter((name) => !OF_THE_TRANSACTION.test(name)) : given.map(sessionNameOf);
    return new SettingsRestore(backend, names, await read(backend, names), local);
  }

  /** The settings came before the open transaction and their undoing inside it, so `apply` must follow each request. */
  get revocable(): boolean {
    return !this.local && this.backend.transaction !== 'I';
  }

  async apply(): Promise<void> {
    const { backend, names, original, local } = this;
    const current = this.revocable || this.requested ? await read(backend, names) : undefined;
    this.requested ??= current;
    // Any value but the request's has been put back already, or is the session's own SET.
    const writes = names.flatMap((name, index) => {
      if (current?.[index] !== this.requested?.[index]) return [];
      const value = original[index] ?? null;
      return `pg_catalog.set_config(${quoteLiteral(name)}, ${value === null ? 'NULL' : quoteLiteral(value)}, ${local})`;
    });
    if (writes.length > 0) await command(backend, `SELECT ${writes.join(', ')}`);
  }
}

async function read(backend: Backend, names: string[]): Promise<TextRow> {
  if (names.length === 0) return [];
  const reads = names.map((name) => `pg_catalog.current_setting(${quoteLiteral(name)}, true)`);
  return (await command(backend, `SELECT ${reads.join(', ')}`))[0] ?? [];
}
