// Finds out whether pgfan could use a journal, without creating or writing anything.
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { SetupError, SqlError, SqlState } from '../../errors.js';
import { quoteIdentifier, quoteLiteral } from '../../sql/quote.js';
import { checkEncoding, readFormat, TABLE_NAMES } from './schema.js';

const READ_ONLY = '25006';
const RESERVED_NAME = '42939';
const UNDEFINED_TABLE = '42P01';
const DUPLICATE_TABLE = '42P07';

const OWN_SCHEMA = 'Set journal.schema to a schema of its own.';

const DATABASE = `SELECT current_user, current_database(), current_setting('transaction_read_only'),
  has_database_privilege(current_database(), 'CREATE'), n.oid, has_schema_privilege(n.oid, 'USAGE'), has_schema_privilege(n.oid, 'CREATE')
FROM (SELECT) one LEFT JOIN pg_namespace n ON nspname = $1`;

const TABLES = `SELECT relname, (SELECT bool_and(has_table_privilege(c.oid, kind))
    FROM unnest(CASE relname WHEN 'format' THEN '{SELECT}' ELSE '{SELECT,INSERT,UPDATE,DELETE}'::text[] END) kind)
FROM pg_class c WHERE relnamespace = $1 AND relname IN (${TABLE_NAMES.map(quoteLiteral).join(', ')}) ORDER BY relname`;

/** Resolves to the journal's format, or to null if it is yet to be created. Rejects with a SqlError whose hint is the fix. */
export async function inspectJournal(backend: Backend, schemaName: string): Promise<number | null> {
  const [row] = await command(backend, DATABASE, [schemaName]);
  const [user, databaseName, readOnly, mayCreateSchema, oid, mayUse, mayCreateTables] = row!;
  const [role, database, schema] = [user!, databaseName!, schemaName].map(quoteIdentifier);
  const denial = (what: string, grant: string): SqlError =>
    new SqlError(SqlState.insufficientPrivilege, `the role ${role} may not ${what}`, {
      hint: `Run GRANT ${grant} TO ${role}.`,
    });

  await withHint("Create a database with ENCODING 'UTF8' for the journal.", () => checkEncoding(backend));
  if (readOnly === 'on') {
    throw new SqlError(READ_ONLY, `the database ${database} is read-only`, {
      hint: 'Point journal.dsn at the primary, and leave default_transaction_read_only off.',
    });
  }
  if (!oid) {
    if (schemaName.startsWith('pg_'))
      throw new SqlError(RESERVED_NAME, `Postgres reserves the name ${schema}`, { hint: OWN_SCHEMA });
    if (mayCreateSchema !== 't')
      throw denial(`create the schema ${schema}`, `CREATE ON DATABASE ${database}`);
    return null;
  }

  const tables = await command(backend, TABLES, [oid]);
  const names = tables.map(([name]) => name!);
  if (!names.includes('format')) {
    if (names.length > 0) {
      const message = `the schema ${schema} holds no journal, but has names that one needs: ${names.join(', ')}`;
      throw new SqlError(DUPLICATE_TABLE, message, { hint: OWN_SCHEMA });
    }
    if (mayUse !== 't' || mayCreateTables !== 't')
      throw denial(`create tables in the schema ${schema}`, `USAGE, CREATE ON SCHEMA ${schema}`);
    return null;
  }

  if (mayUse !== 't') throw denial(`use the schema ${schema}`, `USAGE ON SCHEMA ${schema}`);
  if (tables.some(([, isAllowed]) => isAllowed !== 't')) {
    const grant = `SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA ${schema}`;
    throw denial("read and write the journal's tables", grant);
  }
  const format = await withHint('Upgrade pgfan, or set journal.schema to another schema.', () =>
    readFormat(backend, schemaName),
  );
  const missing = TABLE_NAMES.filter((name) => !names.includes(name));
  if (missing.length === 0) return format;
  throw new SqlError(UNDEFINED_TABLE, `the schema ${schema} lacks the journal's ${missing.join(', ')}`, {
    hint: 'Restore the journal from a backup, or set journal.schema to another schema.',
  });
}

/** Gives `hint` to the error on which the service would refuse to start. */
async function withHint<Result>(hint: string, step: () => Result): Promise<Awaited<Result>> {
  try {
    return await step();
  } catch (error) {
    throw error instanceof SetupError ? new SqlError(SqlState.notSupported, error.message, { hint }) : error;
  }
}
