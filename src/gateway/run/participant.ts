// What a run and its execution do for an atomic fan-out: they prepare their transaction in place of committing it.
import type { Backend } from '../../connection/backend.js';
import { command, commitCommand } from '../../connection/command.js';
import { SqlError, SqlState } from '../../errors.js';
import { quoteLiteral } from '../../sql/quote.js';
import type { Verdict } from '../outcome.js';

/** What shows later whether a prepared transaction committed. The journal stores this as it is. */
export interface TransactionId {
  xid: string;
  /** The server's system identifier and timeline, within which alone an xid has its meaning. Some roles may not read them. */
  timeline: string | undefined;
}

/** One target's part in an atomic fan-out. */
export interface Participant {
  readonly gid: string;
  /** Resolves once the journal has the gid, or the run has been stopped. */
  readonly recorded: Promise<unknown>;
  /** From when PREPARE TRANSACTION is written, until the server has refused it. */
  mayBePrepared: boolean;
  /** The id of the transaction, once it is known to be prepared. */
  prepared: TransactionId | undefined;
  /** A failure is final at once. A success gives the promise of the target's verdict after the decision. */
  vote(verdict: Verdict): Promise<Verdict> | undefined;
}

const OUT_OF_MEMORY = '53200';
const LOCK_NOT_AVAILABLE = '55P03';
const INVALID_IN_TRANSACTION = new Set<string>([
  SqlState.transactionLeftOpen,
  SqlState.transactionControlRefused,
]);

const RAISE_LIMIT =
  "Set max_prepared_transactions to at least the number of the server's targets, times the atomic requests that run at once, and restart the server.";

const TIMELINE = `SELECT pg_catalog.concat(system_identifier, '/', pg_catalog.left(pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_lsn()), 8))
FROM pg_catalog.pg_control_system()`;

/** The backends whose server is known to allow prepared transactions. */
const checked = new WeakMap<Backend, { hasLockTimeout: boolean; timeline: string | undefined }>();

export function lacksLockTimeout(backend: Backend): boolean {
  return !checked.get(backend)?.hasLockTimeout;
}

/** Call it outside a transaction. Rejects only if the backend is lost. */
export async function timelineOf(backend: Backend): Promise<string | undefined> {
  try {
    return (await command(backend, TIMELINE))[0]![0]!;
  } catch (error) {
    if (backend.closedBy) throw error;
    return undefined;
  }
}

/** Rejects, before any of the caller's SQL is sent, if the server allows no prepared transactions. */
export async function checkServer(backend: Backend): Promise<void> {
  if (checked.has(backend)) return;
  const sql =
    "SELECT pg_catalog.current_setting('max_prepared_transactions'), pg_catalog.current_setting('lock_timeout')";
  const [limit, lockTimeout] = (await command(backend, sql))[0]!;
  if (limit === '0') {
    const message = "atomic needs prepared transactions, and this server's max_prepared_transactions is 0";
    throw new SqlError(SqlState.notStarted, message, { hint: RAISE_LIMIT });
  }
  checked.set(backend, { hasLockTimeout: lockTimeout !== '0', timeline: await timelineOf(backend) });
}

/** Only the role that is current now may finish the transaction, so it is the one that any backend of the target starts with. */
export async function prepareTransaction(backend: Backend, participant: Participant): Promise<void> {
  if (backend.transaction !== 'T')
    throw new SqlError(SqlState.transactionControlRefused, 'the SQL ended its transaction');
  participant.mayBePrepared = true;
  try {
    const rows = await commitCommand(
      backend,
      `SET LOCAL SESSION AUTHORIZATION DEFAULT; SET LOCAL role TO DEFAULT; SELECT pg_catalog.pg_current_xact_id();
      PREPARE TRANSACTION ${quoteLiteral(participant.gid)}`,
      'PREPARE TRANSACTION',
    );
    participant.prepared = { xid: rows[0]![0]!, timeline: checked.get(backend)!.timeline };
  } catch (error) {
    participant.mayBePrepared = backend.closedBy !== undefined;
    if (!(error instanceof SqlError)) throw error;
    if (error.code === OUT_OF_MEMORY && /max_prepared_transactions/.test(error.fields.hint ?? ''))
      throw error.with({ hint: `${error.fields.hint} ${RAISE_LIMIT}` });
    if (error.code !== SqlState.notSupported) throw error;
    throw error.with({
      hint: 'Postgres cannot prepare a transaction that uses temporary objects, NOTIFY, LISTEN, held cursors or foreign tables. Leave those out, or run it without atomic.',
    });
  }
}

/** Adds the remedy to an error that `atomic` may have caused. */
export function explainFailure(error: SqlError): SqlError {
  if (error.fields.hint !== undefined) return error;
  if (INVALID_IN_TRANSACTION.has(error.code))
    return error.with({
      hint: 'With atomic, all the SQL runs in one transaction. Send this statement in a request without it.',
    });
  if (error.code !== LOCK_NOT_AVAILABLE) return error;
  return error.with({
    hint: 'With atomic, lock_timeout is 5 s unless you set it. The lock may be held by another atomic request, or by another target of this one in the same database.',
  });
}
