// The table pgfan_applied, in which each target records the keys of the requests it has applied.
import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { SqlError, SqlState } from '../../errors.js';
import type { Interrupt } from '../../pool/claim.js';
import { quoteLiteral } from '../../sql/quote.js';

/** The table's comment holds its format. One without, as after a restore with --no-comments, is the first. */
const FORMAT = 1;
const FORMAT_COMMENT = /^pgfan_applied format (\d+)/;

const OWN_ROLE = 'SET LOCAL role TO DEFAULT';

/** Without a reset, an earlier request's search_path would lead to a second table, and a second application. */
const AS_AT_LOGIN = `${OWN_ROLE}; SET LOCAL search_path TO DEFAULT`;

const LOCATE = `${AS_AT_LOGIN};
SELECT c.relnamespace::pg_catalog.regnamespace, pg_catalog.obj_description(c.oid, 'pg_class')
FROM pg_catalog.pg_class c WHERE c.oid OPERATOR(pg_catalog.=) pg_catalog.to_regclass('pgfan_applied')`;

// One transaction, under a lock: two CREATE TABLE IF NOT EXISTS at once can both find nothing.
const CREATE = `${AS_AT_LOGIN}; SET LOCAL client_min_messages = error;
SELECT pg_catalog.pg_advisory_xact_lock(${lockOf('')});
CREATE TABLE IF NOT EXISTS pgfan_applied (
  key text PRIMARY KEY,
  applied_at timestamptz NOT NULL DEFAULT pg_catalog.now(),
  query_id text,
  label text
);
COMMENT ON TABLE pgfan_applied IS 'pgfan_applied format ${FORMAT}: the keys of requests sent with "once"'`;

const LOCK_RETRY_MS = 100;
const SERIALIZATION_FAILURE = '40001';

function lockOf(key: string): string {
  return `'${createHash('sha256').update(`pgfan_applied:${key}`).digest().readBigInt64BE()}'::pg_catalog.int8`;
}

/** In hex, so that it is the same text whatever client_encoding the request has set. */
function textValue(text: string | undefined): string {
  if (text === undefined) return 'NULL';
  const hex = Buffer.from(text.replaceAll('\0', '\ufffd')).toString('hex');
  return `pg_catalog.convert_from(pg_catalog.decode('${hex}', 'hex'), 'UTF8')`;
}

export interface OnceRecord {
  key: string;
  queryId: string;
  label: string | undefined;
}

/** One request's key on one backend. */
export class Once {
  /** Set while a lock is held that the end of a transaction does not free. */
  unlock: string | undefined;
  /** With its schema, since the SQL may change the search_path. */
  private table: string | undefined;

  constructor(
    private readonly backend: Backend,
    private readonly entry: OnceRecord,
  ) {}

  /** Finds the table on the connection's search_path. A dry run creates none. */
  async prepare(create: boolean): Promise<void> {
    let [found] = await command(this.backend, LOCATE);
    if (!found && create) {
      await command(this.backend, CREATE).catch((error: SqlError) => {
        throw error.with({
          hint: error.fields.hint ?? 'pgfan was creating the table pgfan_applied, which "once" needs.',
        });
      });
      [found] = await command(this.backend, LOCATE);
      if (!found)
        throw new SqlError(SqlState.internal, 'pgfan_applied was dropped while it was being created');
    }
    if (!found) return;
    const format = Number(FORMAT_COMMENT.exec(found[1] ?? '')?.[1] ?? FORMAT);
    if (format > FORMAT) {
      throw new SqlError(
        SqlState.notSupported,
        `pgfan_applied has format ${format}, from a newer pgfan than this one`,
      );
    }
    this.table = `${found[0]}.pgfan_applied`;
  }

  /** Records the key, and says whether it was new. A twin's uncommitted record makes this wait for its outcome. */
  async record(): Promise<boolean> {
    if (!this.table) return true;
    const { key, queryId, label } = this.entry;
    const values = [key, queryId, label].map(textValue).join(', ');
    return this.findsRow(
      `INSERT INTO ${this.table} (key, query_id, label) VALUES (${values}) ON CONFLICT DO NOTHING RETURNING 1`,
    );
  }

  /** The same, in the request's own transaction, which is ended unless the key is new. */
  async recordOrRollBack(): Promise<boolean> {
    let conflict: SqlError | undefined;
    try {
      if (await this.record()) return true;
    } catch (error) {
      // Above READ COMMITTED, this is how a twin that committed meanwhile shows.
      if (!(error instanceof SqlError) || error.code !== SERIALIZATION_FAILURE) throw error;
      conflict = error;
    }
    await command(this.backend, 'ROLLBACK');
    if (conflict && !(await this.isRecorded())) throw conflict;
    return false;
  }

  /** For statements that commit one by one: keeps twins out until the backend is reset, and says whether the key is new. */
  async lock(interrupt: Interrupt): Promise<boolean> {
    const lock = lockOf(this.entry.key);
    // A statement that waited for the lock would hold a snapshot, and deadlock with a twin's CREATE INDEX CONCURRENTLY.
    while ((await command(this.backend, `SELECT pg_catalog.pg_try_advisory_lock(${lock})`))[0]?.[0] !== 't') {
      await sleep(LOCK_RETRY_MS);
      interrupt.throwIfTriggered();
    }
    this.unlock = `SELECT pg_catalog.pg_advisory_unlock(${lock})`;
    return !(await this.isRecorded());
  }

  private isRecorded(): Promise<boolean> {
    return this.findsRow(
      `SELECT 1 FROM ${this.table} WHERE key OPERATOR(pg_catalog.=) ${textValue(this.entry.key)}`,
    );
  }

  /** Runs `sql` as the connection's own role, since one that the request has taken may have no rights to the table. */
  private async findsRow(sql: string): Promise<boolean> {
    const [shown] = await command(this.backend, 'SHOW role');
    const restore = `SET LOCAL role = ${quoteLiteral(shown?.[0] ?? 'none')}`;
    return (await command(this.backend, `${OWN_ROLE}; ${sql}; ${restore}`)).length > 0;
  }
}
