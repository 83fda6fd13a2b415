// The table pgfan_applied, in which each target records the keys of the requests it has applied.
import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { SqlError, SqlState } from '../../errors.js';
import type { Interrupt } from '../../pool/claim.js';

/** The table's comment holds its format. One without, as after a restore with --no-comments, is the first. */
const FORMAT = 1;
const FORMAT_COMMENT = /^pgfan_applied format (\d+)/;

const LOCATE = `SELECT c.relnamespace::pg_catalog.regnamespace, pg_catalog.obj_description(c.oid, 'pg_class')
FROM pg_catalog.pg_class c WHERE c.oid OPERATOR(pg_catalog.=) pg_catalog.to_regclass('pgfan_applied')`;

// One transaction, under a lock: two CREATE TABLE IF NOT EXISTS at once can both find nothing.
const CREATE = `SET LOCAL client_min_messages = error;
SELECT pg_catalog.pg_advisory_xact_lock(${lockOf('')});
CREATE TABLE IF NOT EXISTS pgfan_applied (
  key text PRIMARY KEY,
  applied_at timestamptz NOT NULL DEFAULT pg_catalog.now(),
  query_id text,
  label text
);
COMMENT ON TABLE pgfan_applied IS 'pgfan_applied format ${FORMAT}: the keys of requests sent with "once"'`;

const LOCK_RETRY_MS = 100;

function lockOf(key: string): string {
  return `'${createHash('sha256').update(`pgfan_applied:${key}`).digest().readBigInt64BE()}'::pg_catalog.int8`;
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
    private readonly record: OnceRecord,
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
  async insert(): Promise<boolean> {
    if (!this.table) return true;
    const { key, queryId, label = null } = this.record;
    const sql = `INSERT INTO ${this.table} (key, query_id, label) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING RETURNING 1`;
    return (
      (await command(this.backend, sql, [key, queryId, label?.replaceAll('\0', '\ufffd') ?? null])).length > 0
    );
  }

  /** For statements that commit one by one: keeps twins out until the backend is reset, and says whether the key is new. */
  async lock(interrupt: Interrupt): Promise<boolean> {
    const lock = lockOf(this.record.key);
    // A statement that waited for the lock would hold a snapshot, and deadlock with a twin's CREATE INDEX CONCURRENTLY.
    while ((await command(this.backend, `SELECT pg_catalog.pg_try_advisory_lock(${lock})`))[0]?.[0] !== 't') {
      await sleep(LOCK_RETRY_MS);
      interrupt.throwIfTriggered();
    }
    this.unlock = `SELECT pg_catalog.pg_advisory_unlock(${lock})`;
    const sql = `SELECT 1 FROM ${this.table} WHERE key OPERATOR(pg_catalog.=) $1`;
    return (await command(this.backend, sql, [this.record.key])).length === 0;
  }
}
