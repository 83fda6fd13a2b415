// The journal's own backends, apart from the targets' pools and budgets.
import type { JournalConfig } from '../../config/types.js';
import type { Backend } from '../../connection/backend.js';
import { command, type TextRow } from '../../connection/command.js';
import { connect } from '../../connection/connect.js';
import { parseConninfo, type Conninfo } from '../../conninfo/conninfo.js';
import { messageOf, Refusal, SetupError, SqlError, SqlState } from '../../errors.js';
import { newAcquireContext } from '../../pool/acquire-context.js';
import { Semaphore } from '../../pool/semaphore.js';
import { quoteIdentifier, quoteLiteral } from '../../sql/quote.js';
import { openSchema } from './schema.js';
import { runStatement, type Query } from './statement.js';

const MAX_BACKENDS = 4;

/** Reads leave a backend to writes, so that no crowd of readers holds up the jobs. */
const MAX_READERS = MAX_BACKENDS - 1;
const MAX_WAITING = 10_000;

export const LOGIN_TIMEOUT_MS = 5000;

/** The heartbeat notices a journal that hangs. This limit is for one backend that does while the others answer. */
const STATEMENT_TIMEOUT_MS = 60_000;
const MAX_MESSAGE_BYTES = 1024 * 1024 * 1024;

export function journalUnavailable(cause: unknown): Refusal {
  return new Refusal('journal_unavailable', `the journal cannot be used: ${messageOf(cause)}`);
}

/** A transaction was lost while it was committing. */
export class CommitInDoubt extends Error {}

/** Every method that runs SQL rejects with the Refusal `journal_unavailable` if that fails. */
export class JournalDatabase {
  readonly conninfo: Conninfo;
  /** Tells this journal's prepared transactions from any other's. It is known from the first login on. */
  journalId: string | undefined;
  private readonly slots = new Semaphore(MAX_BACKENDS);
  private readonly readers = new Semaphore(MAX_READERS);
  private readonly open = new Set<Backend>();
  private readonly idle: Backend[] = [];
  private logins = new AbortController();
  /** Set while the journal is known to be down: all work fails at once with it. */
  private outage: Refusal | undefined;

  constructor(readonly settings: JournalConfig) {
    this.conninfo = parseConninfo(settings.dsn);
  }

  readonly read: Query = async (sql, params) => {
    const release = await this.take(this.readers);
    return this.write<never>(sql, params).finally(release);
  };

  /** One statement, which commits by itself. So a replica that freezes holds no lock. */
  readonly write: Query = (sql, params) => this.withBackend((backend) => runStatement(backend, sql, params));

  /** Several statements in one message and one transaction, each of which sees what was committed before it. */
  script(sql: string): Promise<TextRow[]> {
    return this.withBackend((backend) => command(backend, sql));
  }

  /** Commits unless `work` throws. Rejects with CommitInDoubt if the COMMIT gets no answer. */
  transaction<Result>(work: (query: Query) => Promise<Result>): Promise<Result> {
    return this.withBackend(async (backend) => {
      command(backend, 'BEGIN').catch(() => undefined);
      try {
        const result = await work((sql, params) => runStatement(backend, sql, params));
        if (backend.closedBy) throw backend.closedBy;
        await command(backend, 'COMMIT').catch((error: unknown) => {
          throw backend.closedBy ? new CommitInDoubt(messageOf(error)) : error;
        });
        return result;
      } finally {
        if (backend.transaction !== 'I') await command(backend, 'ROLLBACK').catch(() => undefined);
      }
    });
  }

  /** Opens a backend for its caller alone, and creates the journal if it is missing. Rejects with a SqlError or a SetupError. */
  async logIn(): Promise<Backend> {
    const { schema, takeoverMs } = this.settings;
    const { signal } = this.logins;
    const backend = await connect(this.conninfo, {
      timeoutMs: LOGIN_TIMEOUT_MS,
      maxMessageBytes: MAX_MESSAGE_BYTES,
      signal,
    });
    this.open.add(backend);
    void backend.gone.then(() => this.open.delete(backend));
    try {
      signal.throwIfAborted();
      const settingUp = command(backend, sessionSql(schema, takeoverMs));
      await within(backend, LOGIN_TIMEOUT_MS, settingUp);
      this.journalId = await within(backend, LOGIN_TIMEOUT_MS + takeoverMs, openSchema(backend, schema));
      return backend;
    } catch (error) {
      void backend.close();
      throw error;
    }
  }

  /** Fails all work, under way and to come, until `markUp`. */
  markDown(cause: unknown): void {
    this.outage = journalUnavailable(cause);
    const reason = new SqlError(SqlState.connectionLost, messageOf(cause));
    this.logins.abort(reason);
    this.logins = new AbortController();
    for (const backend of this.open) backend.destroy(reason);
  }

  markUp(): void {
    this.outage = undefined;
  }

  async close(): Promise<void> {
    const cause = new Error('pgfan is shutting down');
    this.outage = journalUnavailable(cause);
    this.logins.abort(cause);
    await Promise.all([...this.open].map((backend) => backend.close()));
  }

  private async take(limit: Semaphore): Promise<() => void> {
    if (limit.waiting >= MAX_WAITING)
      throw new Refusal('queue_full', 'too many calls are waiting for the journal');
    return limit.acquire(newAcquireContext(this));
  }

  private async withBackend<Result>(work: (backend: Backend) => Promise<Result>): Promise<Result> {
    const release = await this.take(this.slots);
    let backend: Backend | undefined;
    try {
      if (this.outage) throw this.outage;
      do backend = this.idle.pop();
      while (backend?.closedBy);
      backend ??= await this.logIn();
      return await within(backend, STATEMENT_TIMEOUT_MS, work(backend));
    } catch (error) {
      throw error instanceof SqlError || error instanceof SetupError ? journalUnavailable(error) : error;
    } finally {
      if (backend && !backend.closedBy) this.idle.push(backend);
      release();
    }
  }
}

/**
 * A commit must be on disk before a target is sent its SQL, whatever the database's default is. Plans are made once, perhaps
 * while the tables are empty, so they must not settle on reading whole tables.
 */
function sessionSql(schema: string, takeoverMs: number): string {
  return `SET search_path = ${quoteLiteral(schema)}; SET client_min_messages = error;
  SET default_transaction_isolation = 'read committed'; SET statement_timeout = 0; SET lock_timeout = 0;
  SET idle_in_transaction_session_timeout = ${Math.max(takeoverMs, 1000)}; SET enable_seqscan = off; SET jit = off;
  SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
  SELECT set_config('application_name', ${quoteLiteral(`pgfan journal ${quoteIdentifier(schema)}`)}, false)
  WHERE current_setting('application_name') IN ('', 'pgfan')`;
}

/** Destroys the backend if `work` takes longer than `timeoutMs`. */
export async function within<Result>(
  backend: Backend,
  timeoutMs: number,
  work: Promise<Result>,
): Promise<Result> {
  let isDone = false;
  const giveUp = (): void => {
    if (!isDone)
      backend.destroy(new SqlError(SqlState.connectionLost, `it gave no answer within ${timeoutMs} ms`));
  };
  // After this process has been frozen, timers run before sockets are read, and the answer may be waiting in one.
  const timer = setTimeout(() => setImmediate(giveUp), timeoutMs);
  try {
    return await work;
  } finally {
    isDone = true;
    clearTimeout(timer);
  }
}
