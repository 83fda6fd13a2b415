// The table pgfan_migrations: what it holds, and the SQL that reads and writes it.
import { createHash } from 'node:crypto';
import { SqlError, SqlState } from '../../errors.js';
import { keyOf } from '../../sql/migration-versions.js';
import { quoteIdentifier, quoteLiteral } from '../../sql/quote.js';
import { describeTenant, type Tenant } from '../once/applied-table.js';
import type { MigrationFile } from './files.js';

export const HISTORY_TABLE = 'pgfan_migrations';

/** The table's comment holds its format. One without, as after a restore with --no-comments, is the first. */
const FORMAT = 1;
const COMMENT = /^pgfan_migrations format (\d+)(?:: for (?:(its schema)|(the database)|the role (.+))$)?/s;

/** `started` marks a file that runs outside a transaction and has not been seen to finish. */
export type RowState = 'applied' | 'adopted' | 'started';

export interface HistoryRow {
  version: string;
  name: string;
  checksum: string;
  state: RowState;
}

/** The rows by the keys of their versions. */
export type History = Map<string, HistoryRow>;

/** Runs pgfan's own SQL, and gives the rows of all its statements. */
export type Ask = (sql: string) => Promise<(string | null)[][]>;

export function historyName(schema: string): string {
  return `${quoteIdentifier(schema)}.${HISTORY_TABLE}`;
}

export function tenantIn(comment: string | null): Tenant | undefined {
  const [, , ofSchema, ofDatabase, role] = COMMENT.exec(comment ?? '') ?? [];
  if (role) return { kind: 'role', role };
  return ofSchema ? { kind: 'schema' } : ofDatabase ? { kind: 'database' } : undefined;
}

export function refuseNewerFormat(schema: string, comment: string | null): void {
  const format = Number(COMMENT.exec(comment ?? '')?.[1] ?? FORMAT);
  if (format <= FORMAT) return;
  const message = `${historyName(schema)} has format ${format}, from a newer pgfan than this one`;
  throw new SqlError(SqlState.notSupported, message, { hint: 'Upgrade pgfan.' });
}

/** The two keys of the advisory lock that a runner holds. Both are positive, so pg_locks shows them as they are. */
export function lockKeysOf(schema: string): string {
  const digest = createHash('sha256').update(`${HISTORY_TABLE}:${schema}`).digest();
  return `${digest.readUInt32BE(0) >>> 1}, ${digest.readUInt32BE(4) >>> 1}`;
}

export async function readHistory(ask: Ask, schema: string): Promise<History> {
  const rows = await ask(`SELECT version, name, checksum, state FROM ${historyName(schema)}`);
  return new Map(
    (rows as [string, string, string, RowState][]).map(([version, name, checksum, state]) => [
      keyOf(version) ?? version,
      { version, name, checksum, state },
    ]),
  );
}

export function createTableSql(schema: string, tenant: Tenant): string {
  return `CREATE TABLE ${historyName(schema)} (
    version text PRIMARY KEY,
    name text NOT NULL,
    checksum text NOT NULL,
    state text NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now(),
    duration_ms double precision,
    query_id text
  ); ${commentSql(schema, tenant)}`;
}

export function commentSql(schema: string, tenant: Tenant): string {
  const comment = `${HISTORY_TABLE} format ${FORMAT}: for ${describeTenant(tenant)}`;
  return `COMMENT ON TABLE ${historyName(schema)} IS ${quoteLiteral(comment)}`;
}

export function insertSql(
  schema: string,
  files: readonly MigrationFile[],
  { state, queryId, durationMs }: { state: RowState; queryId: string; durationMs?: number },
): string {
  const rows = files.map(
    ({ version, name, checksum }) =>
      `(${[version, name, checksum, state, queryId].map(quoteLiteral).join(', ')}, ${durationMs ?? 'NULL'})`,
  );
  const columns = 'version, name, checksum, state, query_id, duration_ms';
  return `INSERT INTO ${historyName(schema)} (${columns}) VALUES ${rows.join(', ')}`;
}

export function deleteSql(schema: string, rows: readonly { version: string }[]): string {
  const versions = rows.map(({ version }) => quoteLiteral(version));
  return `DELETE FROM ${historyName(schema)} WHERE version IN (${versions.join(', ')})`;
}

export function checksumSql(schema: string, row: HistoryRow, { checksum }: MigrationFile): string {
  return `UPDATE ${historyName(schema)} SET checksum = '${checksum}' WHERE version = ${quoteLiteral(row.version)}`;
}
