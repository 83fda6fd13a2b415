// Carries a decision out on the targets, with COMMIT PREPARED or ROLLBACK PREPARED.
import { setTimeout as sleep } from 'node:timers/promises';
import PQueue from 'p-queue';
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { SqlError, SqlState, toSqlError } from '../../errors.js';
import { newAcquireContext } from '../../pool/acquire-context.js';
import type { Lease } from '../../pool/pool.js';
import type { Server } from '../../pool/server.js';
import { quoteLiteral } from '../../sql/quote.js';
import { timelineOf, type TransactionId } from '../run/participant.js';
import type { Target } from '../targets/target.js';

export type Decision = 'committed' | 'rolledBack';

/** One target's transaction, which is prepared or may be. */
export interface PreparedTransaction {
  place: number;
  target: Target;
  gid: string;
  /** A commit has this. */
  id: TransactionId | undefined;
}

export interface Unfinished {
  place: number;
  error: SqlError;
  /** The server listed it as prepared. */
  wasSeen?: boolean;
}

/** The code of a transaction that was to commit, and that its server no longer has. */
export const COMMIT_LOST = '40003';

const UNDEFINED_OBJECT = '42704';
const NO_SUCH_DATABASE = '3D000';

/** Another backend is finishing the transaction, as when recovery and a job's takeover meet. It is given this long. */
const BUSY = '55000';
const BUSY_WAIT_MS = 2000;
const BUSY_RETRY_MS = 50;

const PER_SERVER = 16;
const ANSWER_TIMEOUT_MS = 5000;

/** A pool may be full of work that waits for the transaction's own locks, so after this long the server's spare is asked for too. */
const SPARE_AFTER_MS = 100;
const ABOVE_ALL_CALLERS = 2 ** 31;
const NO_LONGER_NEEDED = new Error('the backend is no longer needed');

/**
 * Tries each once, and resolves to those that are left. Never rejects. `looksFirst` is for transactions that may well
 * be gone, whose commands would fill their servers' logs with errors.
 */
export async function finishAll(
  transactions: readonly PreparedTransaction[],
  decision: Decision,
  looksFirst: boolean,
): Promise<Unfinished[]> {
  const servers = new Map<Server, { queue: PQueue | undefined; silence?: SqlError }>();
  const left: Unfinished[] = [];
  const tasks = transactions.map((transaction) => {
    const { place, target } = transaction;
    const server = servers.get(target.pool.server) ?? {
      queue: transactions.length > PER_SERVER ? new PQueue({ concurrency: PER_SERVER }) : undefined,
    };
    servers.set(target.pool.server, server);
    const task = async (): Promise<void> => {
      if (server.silence) return void left.push({ place, error: server.silence });
      const startedAt = performance.now();
      let wasSeen = false;
      try {
        await finish(transaction, decision, looksFirst ? () => (wasSeen = true) : undefined);
      } catch (thrown) {
        const error = toSqlError(thrown);
        // Each of a silent server's targets would take as long again.
        if (performance.now() - startedAt > ANSWER_TIMEOUT_MS * 0.9) server.silence = error;
        left.push({ place, error, wasSeen });
      }
    };
    return server.queue?.add(task) ?? task();
  });
  await Promise.all(tasks);
  return left.sort((a, b) => a.place - b.place);
}

/** With `onSeen`, it first looks whether the transaction is there. */
async function finish(
  transaction: PreparedTransaction,
  decision: Decision,
  onSeen: (() => void) | undefined,
): Promise<void> {
  const lease = await acquire(transaction.target).catch((error: unknown) => {
    // A database that has a prepared transaction can be neither dropped nor renamed.
    if (decision === 'rolledBack' && error instanceof SqlError && error.code === NO_SUCH_DATABASE)
      return undefined;
    throw error;
  });
  if (!lease) return;
  const { pooled } = lease;
  const { backend } = pooled;
  const gid = quoteLiteral(transaction.gid);
  const sql = `${decision === 'committed' ? 'COMMIT' : 'ROLLBACK'} PREPARED ${gid}`;
  const fromOwnRow = `FROM pg_catalog.pg_prepared_xacts WHERE gid OPERATOR(pg_catalog.=) ${gid}`;
  const waitsUntil = performance.now() + BUSY_WAIT_MS;
  let changedRole = false;
  const send = async (): Promise<void> => {
    try {
      const look = `SELECT EXISTS (SELECT ${fromOwnRow}), pg_catalog.pg_is_in_recovery()`;
      const [isListed, isStandby] = onSeen ? (await command(backend, look))[0]! : ['t'];
      if (isListed === 't') onSeen?.();
      // A standby lists none, and refuses the command.
      if (isListed === 't' || isStandby === 't') return void (await command(backend, sql));
    } catch (error) {
      const { code } = toSqlError(error);
      if (code === SqlState.insufficientPrivilege && !changedRole && !transaction.target.behindPooler) {
        changedRole = true;
        await command(backend, `SELECT pg_catalog.set_config('role', owner, false) ${fromOwnRow}`);
        return send();
      }
      if (code === BUSY && performance.now() < waitsUntil) return sleep(BUSY_RETRY_MS).then(send);
      if (code !== UNDEFINED_OBJECT) throw error;
    }
    if (decision === 'committed') await confirmCommit(backend, transaction.id!);
  };
  try {
    await pooled.within(ANSWER_TIMEOUT_MS, send());
  } finally {
    lease.release({ reset: changedRole ? 'close' : 'skip' });
  }
}

/** A transaction that is no longer prepared may have been rolled back by hand, or lost in a failover. */
async function confirmCommit(backend: Backend, { xid, timeline }: TransactionId): Promise<void> {
  if (timeline !== undefined && timeline !== (await timelineOf(backend))) {
    throw new SqlError(
      COMMIT_LOST,
      'it was to commit, but the server that now answers is not the one that prepared it, and does not have it',
      {
        hint: 'If the connection leads to the wrong server, mend it. After a failover, check the data, and then forget the transaction.',
      },
    );
  }
  const [row] = await command(backend, `SELECT pg_catalog.pg_xact_status(${quoteLiteral(xid)})`).catch(
    (error: unknown) => {
      if (toSqlError(error).code !== SqlState.invalidParameter) throw error;
      return [['unheard of']];
    },
  );
  const status = row![0];
  if (status === 'committed') return;
  if (status === 'in progress')
    throw new SqlError(SqlState.notStarted, `its transaction ${xid} is in progress, but not prepared`);
  throw new SqlError(
    COMMIT_LOST,
    `it was to commit, but is no longer prepared, and its transaction ${xid} is ${status ?? 'too old to look up'}`,
    {
      hint: 'It was rolled back by hand, or lost in a failover. Mend the data, and then forget the transaction.',
    },
  );
}

async function acquire({ pool, config }: Target): Promise<Lease> {
  const accepts = (): boolean => true;
  const idle = pool.tryAcquire({ accepts });
  if (idle) return idle;
  const context = newAcquireContext(pool, { priority: ABOVE_ALL_CALLERS });
  const timeoutMs = Math.max(config.pool.connectTimeoutMs, ANSWER_TIMEOUT_MS);
  const timers: NodeJS.Timeout[] = [];
  try {
    return await new Promise((resolve, reject) => {
      let isServed = false;
      const ask = (queue: 'fair' | 'spare'): void =>
        void pool.acquire(context, { accepts, queue }).then((lease) => {
          if (isServed || context.interrupt.reason) return lease.release({ reset: 'skip' });
          isServed = true;
          resolve(lease);
        }, reject);
      const giveUp = (): void =>
        reject(new SqlError(SqlState.couldNotConnect, `it gave no backend within ${timeoutMs} ms`));
      timers.push(setTimeout(ask, SPARE_AFTER_MS, 'spare'), setTimeout(giveUp, timeoutMs));
      ask('fair');
    });
  } finally {
    timers.forEach(clearTimeout);
    context.interrupt.trigger(NO_LONGER_NEEDED);
  }
}
