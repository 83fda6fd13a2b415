import { messageOf, SqlError, SqlState } from '../../errors.js';
import type { Lease } from '../../pool/pool.js';
import { DISCARD_ALL, type PooledBackend } from '../../pool/pooled-backend.js';
import type { TransactionState } from '../outcome.js';
import type { QueryRequest } from '../request.js';
import type { BackendSource, Loan } from '../run/backend-source.js';
import type { Execution } from '../run/execution.js';
import { formatCorrections } from '../run/wire-formats.js';
import type { Target } from '../targets/target.js';
import { SettingsRestore } from './settings-restore.js';

const STATES = { I: 'idle', T: 'open', E: 'failed' } as const;

/** One backend kept across requests. If it is lost it stays lost: a new one would lack its state. */
export class Pin implements BackendSource {
  readonly pooled: PooledBackend;
  private markReleased!: () => void;
  readonly released = new Promise<void>((resolve) => (this.markReleased = resolve));
  /** Called if the backend is lost before its release. */
  onLost: (() => void) | undefined;
  private restores: SettingsRestore[] = [];
  private releasing = false;

  constructor(
    readonly target: Target,
    private readonly lease: Lease,
    /** It stays in one read-only transaction, which its SQL may not leave. */
    readonly guarded: boolean,
  ) {
    this.pooled = lease.pooled;
    // Not `backend.gone`: a promise would hold every past session for as long as the backend lives in its pool.
    this.pooled.backend.transport.socket.once('close', this.lose);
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
    const restore =
      request.settings && this.transaction !== 'failed'
        ? await this.pooled.within(
            this.timeoutMs,
            SettingsRestore.before(this.pooled.backend, request.settings),
          )
        : undefined;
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

  private readonly lose = (): void => {
    void this.release();
    this.onLost?.();
  };

  /** Whatever the pool's `reset` is: locks, LISTENs and temporary tables end with the session. */
  private wipe(): Promise<void> {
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

  private async tidy(execution: Execution | undefined, restore: SettingsRestore | undefined): Promise<void> {
    if (execution?.cancelLanded && !(await execution.cancelLanded)) {
      const why = 'a cancel request went astray, and could still interrupt a later statement';
      this.pooled.backend.destroy(new SqlError(SqlState.connectionLost, why));
    }
    if (execution?.undo && this.transaction !== 'idle') await this.runOwn([execution.undo]);
    if (restore && execution?.appliedSettings) this.restores.unshift(restore);
    if (this.restores.length === 0 || this.transaction === 'failed') return;

    const { pooled, restores } = this;
    try {
      for (const each of restores) await pooled.within(this.timeoutMs, each.apply());
    } catch (error) {
      const why = `pgfan could not put the request's settings back: ${messageOf(error)}`;
      pooled.backend.destroy(new SqlError(SqlState.connectionLost, why));
    }
    pooled.messageLevel = undefined;
    this.restores = restores.filter(({ revocable }) => revocable);
  }

  private get timeoutMs(): number {
    return this.target.config.pool.connectTimeoutMs;
  }

  private async runOwn(statements: string[]): Promise<void> {
    if (statements.length > 0) await this.pooled.reset(statements, this.timeoutMs);
  }
}
