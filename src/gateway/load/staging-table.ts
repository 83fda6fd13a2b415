// Where a load keeps the rows that it stages.
import { randomBytes } from 'node:crypto';
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { SqlError, SqlState } from '../../errors.js';
import { quoted } from './messages.js';
import type { Table } from './table.js';

const NAME = 'pgfan_load';

/** The loaded table's own schema if the role may create in it, or else the first such schema of the search_path. */
const FIND_SCHEMA = `SELECT n.oid::pg_catalog.regnamespace FROM pg_catalog.pg_namespace n, pg_catalog.pg_class c,
    pg_catalog.array_position(pg_catalog.current_schemas(false), n.nspname) place
  WHERE c.oid = $1 AND (n.oid = c.relnamespace OR place IS NOT NULL) AND n.oid <> pg_catalog.pg_my_temp_schema()
    AND pg_catalog.has_schema_privilege(n.oid, 'CREATE')
  ORDER BY n.oid <> c.relnamespace, place LIMIT 1`;

export interface StagingTable {
  name: string;
  /** The qualified name, as SQL. */
  sql: string;
  /** A temporary table is dropped by the commit. Any other must be dropped before it. */
  isTemporary: boolean;
}

export const TEMPORARY_STAGING: StagingTable = { name: NAME, sql: `pg_temp.${NAME}`, isTemporary: true };

/**
 * Names an ordinary table for an atomic load, since PREPARE TRANSACTION refuses temporary ones. The name is random, or a
 * load would wait for every uncommitted one that has used it.
 */
export async function preparableStaging(backend: Backend, table: Table): Promise<StagingTable> {
  const [[schema] = []] = await command(backend, FIND_SCHEMA, [table.oid]);
  if (!schema)
    throw new SqlError(
      SqlState.insufficientPrivilege,
      `with atomic, this load stages its rows in an ordinary table, and the role may create none in the schema of ${quoted(table.name)} or on its search_path`,
      {
        hint: 'Grant the role CREATE on one of those schemas, or load without atomic. The table never outlasts the load.',
      },
    );
  const name = `${NAME}_${randomBytes(8).toString('hex')}`;
  return { name, sql: `${schema}.${name}`, isTemporary: false };
}
