import { command } from '../../connection/command.js';
import { SqlError, SqlState } from '../../errors.js';
import type { Lease } from '../../pool/pool.js';
import { DISCARD_ALL, type PooledBackend } from '../../pool/pooled-backend.js';
import { quoteLiteral } from '../../sql/quote.js';
import type { TransactionState } from '../outcome.js';
import type { QueryRequest } from '../request.js';
import type { BackendSource, Loan } from '../run/backend-source.js';
import type { Execution } from '../run/execution.js';
import { formatCorrections } from '../run/wire-formats.js';
import type { Target } from '../targets/target.js';

const STATES = { I: 'idle', T: 'open', E: 'failed' } as const;

/** Puts back what a request's `settings` changed. Inside a transaction they are local, and so is this. */
interface Restore {
  sql: string;
  local: boolean;
}

/** One backend kept across requests. If it is lost it stays lost: a new one would lack its state. */
export class Pin implements BackendSource {
  readonly pooled: PooledBackend;
  private markReleased!: () => void;
  readonly released = new Promise<void>((resolve) => (this.markReleased = resolve));
  private restores: Restore[] = [];
  private releasing = false;

  constructor(
    readonly target: Target,
    private readonly lease: Lease,
    /** It stays in one read-only transaction, which its SQL may not leave. */
    readonly guarded: boolean,
  ) {
    this.pooled = lease.pooled;
    void this.pooled.backend.gone.then(() => this.release());
  }

  get transaction(): TransactionState {
    const { backend } = this.pooled;
    return backend.closedBy ? 'lost' : STATES[backend.transaction];
  }

  /** Rejects if the backend is lost meanwhile. */
  async prepare(): Promise<void> {
    // Once a query has run, Postgres itself refuses to make the transaction writable.
    await this.runOwn([
      ...formatCorrections(this.pooled.backend),
      ...(this.guarded ? ['BEGIN READ ONLY; SELECT'] : []),
    ]);
    this.throwIfLost();
  }

  async borrow(_claim: unknown, request: QueryRequest): Promise<Loan> {
    this.throwIfLost();
    const restore = await this.restoreFor(Object.keys(request.settings ?? {}));
    return { pooled: this.pooled, giveBack: (execution) => this.tidy(execution, restore) };
  }

  /** Resolves once the transaction is rolled back and its locks are free. */
  release(): Promise<void> {
    if (!this.releasing) {
      this.releasing = true;
      void this.wipe()
        .then(() => this.lease.release())
        .then(this.markReleased);
    }
    return this.released;
  }

  private wipe(): Promise<void> {
    this.pooled.backend.onNotification = undefined;
    return this.runOwn([
      ...(this.transaction === 'idle' ? [] : ['ROLLBACK']),
      ...(this.target.behindPooler ? [] : [DISCARD_ALL]),
    ]);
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

  private async restoreFor(names: string[]): Promise<Restore | undefined> {
    if (names.length === 0 || this.transaction === 'failed') return undefined;
    const local = this.transaction === 'open';
    const reads = names.map((name) => `pg_catalog.current_setting(${quoteLiteral(name)}, true)`);
    const [values = []] = await this.pooled.within(
      this.timeoutMs,
      command(this.pooled.backend, `SELECT ${reads.join(', ')}`),
    );
    const writes = names.map((name, index) => {
      const value = values[index] ?? null;
      return `pg_catalog.set_config(${quoteLiteral(name)}, ${value === null ? 'NULL' : quoteLiteral(value)}, ${local})`;
    });
    return { sql: `SELECT ${writes.join(', ')}`, local };
  }

  private async tidy(execution: Execution | undefined, restore: Restore | undefined): Promise<void> {
    if (execution?.cancelLanded && !(await execution.cancelLanded)) {
      const why = 'a cancel request went astray, and could still interrupt a later statement';
      this.pooled.backend.destroy(new SqlError(SqlState.connectionLost, why));
    }
    if (execution?.undo && this.transaction !== 'idle') await this.runOwn([execution.undo]);
    if (restore && execution?.appliedSettings) this.restores.unshift(restore);
    if (this.restores.length === 0 || this.transaction === 'failed') return;

    await this.runOwn(this.restores.map(({ sql }) => sql));
    this.pooled.messageLevel = undefined;
    // A rollback would undo the undoing of a setting made before the transaction, so that is repeated after it.
    this.restores = this.transaction === 'open' ? this.restores.filter(({ local }) => !local) : [];
  }

  private get timeoutMs(): number {
    return this.target.config.pool.connectTimeoutMs;
  }

  private async runOwn(statements: string[]): Promise<void> {
    if (statements.length > 0) await this.pooled.reset(statements, this.timeoutMs);
  }
}
