// The tables named pgfan_applied: what they hold, and the SQL that reads and writes them.
// These functions run inside a transaction, as the connection's own role, with pg_catalog as the search_path.
import { createHash } from 'node:crypto';
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { SqlError, SqlState, toSqlError } from '../../errors.js';
import { quoteIdentifier, quoteLiteral } from '../../sql/quote.js';

/** The table's comment holds its format. One without, as after a restore with --no-comments, is the first. */
const FORMAT = 1;
const FORMAT_COMMENT = /^pgfan_applied format (\d+)/;
const TENANT_COMMENT =
  /^pgfan_applied format \d+: (created|kept) for (?:(its schema)|the database|the role (.+))$/s;

/** Says whom keys belong to. Only a schema is chosen by a search_path that a DSN or a request gives. */
export type Tenant = { kind: 'schema' } | { kind: 'database' } | { kind: 'role'; role: string };

/** Follows the id in `query_id`, as JSON, wherever the table's comment does not say as much. */
export type RowNote = Tenant & {
  /** The schema in which the SQL ran, if not the table's. Null if there was none. */
  ranIn?: string | null;
};

export interface AppliedTable {
  schema: string;
  oid: string;
  format: number;
  /** Whom the comment names. */
  tenant: Tenant | undefined;
  /** The table may hold keys from pgfan 0.1.0, which did not say whose they were. */
  legacy: boolean;
  /** The table's comment is one that a person wrote. */
  hasOtherComment: boolean;
  readable: boolean;
  writable: boolean;
  owned: boolean;
  /** The role owns it, or has a grant in its own name. */
  granted: boolean;
  /** The table's schema has the name of another role. */
  namedAfterRole: boolean;
}

export interface AppliedRow {
  table: AppliedTable;
  key: string;
  note: RowNote | undefined;
}

export interface NewRow {
  key: string;
  queryId: string;
  label: string | undefined;
  note: RowNote | undefined;
}

export function tableName(schema: string): string {
  return `${quoteIdentifier(schema)}.pgfan_applied`;
}

export function advisoryLockOf(name: string): string {
  return `'${createHash('sha256').update(`pgfan_applied:${name}`).digest().readBigInt64BE()}'::pg_catalog.int8`;
}

/** These words are stored in the comments of pgfan_applied and pgfan_migrations, and read back from them. */
export function describeTenant(tenant: Tenant): string {
  if (tenant.kind === 'role') return `the role ${tenant.role}`;
  return tenant.kind === 'schema' ? 'its schema' : 'the database';
}

export function commentSql(schema: string, verb: 'created' | 'kept', tenant: Tenant): string {
  return `COMMENT ON TABLE ${tableName(schema)} IS ${quoteLiteral(`pgfan_applied format ${FORMAT}: ${verb} for ${describeTenant(tenant)}`)}`;
}

export function refuseNewerFormat(table: AppliedTable | undefined): void {
  if (!table || table.format <= FORMAT) return;
  const message = `${tableName(table.schema)} has format ${table.format}, from a newer pgfan than this one`;
  throw new SqlError(SqlState.notSupported, message);
}

function literal(text: string | undefined): string {
  return text === undefined ? 'NULL' : quoteLiteral(text.replaceAll('\0', '\ufffd'));
}

/** Lists every pgfan_applied; or, given `schemas`, those in them and those of the database or a role. */
export async function listTables(backend: Backend, schemas?: string[]): Promise<AppliedTable[]> {
  const wanted = schemas
    ? `nspname IN (${schemas.map(literal).join(', ')}) OR description LIKE '% for the %'`
    : 'true';
  const rows = await command(
    backend,
    `SELECT nspname, c.oid, description,
      has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'),
      has_table_privilege(c.oid, 'INSERT'), relowner = me.oid,
      me.oid IN (SELECT grantee FROM aclexplode(relacl)),
      nspname <> me.rolname AND nspname IN (SELECT rolname FROM pg_roles)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_roles me ON me.rolname = current_user
    LEFT JOIN pg_description d ON (objoid, classoid, objsubid) = (c.oid, c.tableoid, 0)
    WHERE relname = 'pgfan_applied' AND relkind IN ('r', 'p', 'v', 'f') AND relpersistence <> 't' AND (${wanted})
    ORDER BY 1`,
  );
  return rows.map(([schema, oid, comment, ...flags]) => {
    const [readable = false, insertable = false, owned = false, hasGrant = false, namedAfterRole = false] =
      flags.map((flag) => flag === 't');
    const [, verb, ofSchema, role] = TENANT_COMMENT.exec(comment ?? '') ?? [];
    const tenant: Tenant = role ? { kind: 'role', role } : { kind: ofSchema ? 'schema' : 'database' };
    return {
      schema: schema!,
      oid: oid!,
      format: Number(FORMAT_COMMENT.exec(comment ?? '')?.[1] ?? FORMAT),
      tenant: verb ? tenant : undefined,
      legacy: verb !== 'created',
      hasOtherComment: Boolean(comment) && !FORMAT_COMMENT.test(comment!),
      readable,
      writable: readable && insertable,
      owned,
      granted: owned || hasGrant,
      namedAfterRole,
    };
  });
}

export async function findRows(
  backend: Backend,
  tables: AppliedTable[],
  keys: string[],
): Promise<AppliedRow[]> {
  if (tables.length === 0) return [];
  const list = keys.map(literal).join(', ');
  const selects = tables.map(
    ({ schema }, index) =>
      `SELECT ${index}, array_position(ARRAY[${list}], key::text), query_id FROM ${tableName(schema)} WHERE key IN (${list})`,
  );
  return (await command(backend, selects.join(' UNION ALL '))).map(([table, key, queryId]) => ({
    table: tables[Number(table)]!,
    key: keys[Number(key) - 1]!,
    note: noteIn(queryId ?? ''),
  }));
}

function noteIn(queryId: string): RowNote | undefined {
  try {
    return JSON.parse(/ (\{"kind":.*)$/s.exec(queryId)?.[1] ?? '') as RowNote;
  } catch {
    return undefined;
  }
}

/** Says whether the key was new. Another's uncommitted row makes this wait for its outcome. */
export async function insertRow(backend: Backend, schema: string, row: NewRow): Promise<boolean> {
  const queryId = row.note ? `${row.queryId} ${JSON.stringify(row.note)}` : row.queryId;
  const values = [row.key, queryId, row.label].map(literal).join(', ');
  const sql = `INSERT INTO ${tableName(schema)} (key, query_id, label) VALUES (${values}) ON CONFLICT DO NOTHING RETURNING 1`;
  return (await command(backend, sql)).length > 0;
}

/** Roles that may use `grantsFrom`, where the tenant's keys went before, may use the new table too. */
export async function createTable(
  backend: Backend,
  schema: string,
  tenant: Tenant,
  grantsFrom: AppliedTable | undefined,
): Promise<void> {
  const name = tableName(schema);
  try {
    // Under a lock: two CREATE TABLE IF NOT EXISTS at once can both find nothing.
    const grants = await command(
      backend,
      `SELECT 1 WHERE pg_advisory_xact_lock(${advisoryLockOf('')}) IS NULL;
      CREATE TABLE IF NOT EXISTS ${name} (
        key text PRIMARY KEY,
        applied_at timestamptz NOT NULL DEFAULT now(),
        query_id text,
        label text
      );
      SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
      FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
      WHERE oid = ${grantsFrom?.oid ?? 0} AND privilege_type IN ('SELECT', 'INSERT')`,
    );
    if (!(await isBlank(backend, schema))) return;
    const granting = grants.map(([privilege, role]) => `GRANT ${privilege} ON ${name} TO ${role}`);
    await command(backend, [commentSql(schema, 'created', tenant), ...granting].join('; '));
  } catch (thrown) {
    const error = toSqlError(thrown);
    throw error.with({
      hint: error.fields.hint ?? `pgfan was creating the table ${name}, which "once" needs.`,
    });
  }
}

/** Whether the role may give the table a tenant: it has none yet, and no keys. */
export async function isBlank(backend: Backend, schema: string): Promise<boolean> {
  const table = (await listTables(backend, [schema])).find((found) => found.schema === schema);
  if (!table?.owned || table.tenant) return false;
  return (await command(backend, `SELECT 1 FROM ${tableName(schema)} LIMIT 1`)).length === 0;
}

/** Every row as JSON, each with a note if it is to be understood in a table with another comment. */
export async function saveRows(backend: Backend, table: AppliedTable): Promise<string | undefined> {
  const note = literal(table.legacy ? '' : ` ${JSON.stringify(table.tenant)}`);
  const [row] = await command(
    backend,
    `SELECT json_agg(t) FROM (SELECT key, applied_at, label,
      CASE WHEN query_id LIKE '% {"kind":%' THEN query_id ELSE nullif(concat(query_id, ${note}), '') END AS query_id
    FROM ${tableName(table.schema)}) t`,
  );
  return row?.[0] ?? undefined;
}

export async function restoreRows(backend: Backend, schema: string, saved: string): Promise<void> {
  await command(
    backend,
    `INSERT INTO ${tableName(schema)} (key, applied_at, query_id, label)
    SELECT * FROM json_to_recordset($1) AS t (key text, applied_at timestamptz, query_id text, label text)
    ON CONFLICT DO NOTHING`,
    [saved],
  );
}
