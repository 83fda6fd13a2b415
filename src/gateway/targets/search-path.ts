// The SQL that puts a backend in a schema target's schema. It is ASCII, so no client_encoding changes its meaning.
import { command } from '../../connection/command.js';
import { SqlError, SqlState } from '../../errors.js';
import { withDsnSettings, type Login } from '../../pool/login-check.js';
import type { PooledBackend } from '../../pool/pooled-backend.js';
import { quoteIdentifier, quoteLiteral } from '../../sql/quote.js';

/** Each checks the schema. `local` then sets the search_path for the transaction, and `session` for the session. */
export type SchemaAction = 'check' | 'local' | 'session';

export interface SchemaPath {
  schema: string;
  /** A value of search_path that starts with the schema. */
  searchPath: string;
}

export function searchPathOf(schemas: string[]): string {
  return schemas.map((name) => (/^[a-z_][a-z\d_]*$/.test(name) ? name : quoteIdentifier(name))).join(', ');
}

/** Postgres reads this name in a search_path as the role's name, quoted or not. */
export function unreachableSchemaError(schema: string): SqlError | undefined {
  if (schema !== '$user') return undefined;
  return new SqlError(SqlState.notSupported, 'no search_path can name the schema "$user"', {
    hint: 'Rename the schema, or leave it out of discover.sql.',
  });
}

/** An open transaction learns of a dropped schema only when it takes a new lock, as this does for a moment. It is false. */
const REFRESH_CACHES = `pg_catalog.pg_relation_size('pg_catalog.pg_transform') IS NULL`;

/**
 * One statement without rows. A search_path passes over a schema that is missing or that the role may not use, so this
 * fails for them: has_schema_privilege raises 3F000, and to_regclass raises 42501.
 */
export function schemaSql({ schema, searchPath }: SchemaPath, action: SchemaAction): string {
  const set = `pg_catalog.set_config('search_path', ${textOf(searchPath)}, ${action === 'local'}) IS NULL`;
  const refuse = `pg_catalog.to_regclass(${textOf(`${quoteIdentifier(schema)}.pgfan`)}) IS NULL`;
  const mayUse = `pg_catalog.has_schema_privilege(${textOf(schema)}, 'USAGE')`;
  const cases =
    action === 'check' ? `${REFRESH_CACHES} THEN false WHEN ${mayUse} THEN false` : `${mayUse} THEN ${set}`;
  return `SELECT WHERE CASE WHEN ${cases} ELSE ${refuse} END`;
}

/** Rejects if the schema is gone or may not be used, and then no SQL of the caller's may follow. */
export async function enterSchema(
  { backend }: PooledBackend,
  path: SchemaPath,
  action: SchemaAction,
): Promise<void> {
  await command(backend, schemaSql(path, action));
}

/**
 * Fails if the search_path is back at its default. A proxy keeps the empty default from the server, so there a reset
 * inside a function leads to other schemas' tables.
 */
export const REFUSE_HIDDEN_RESET = `DO $$ BEGIN
  IF (SELECT source OPERATOR(pg_catalog.<>) 'session' FROM pg_catalog.pg_settings WHERE name OPERATOR(pg_catalog.=) 'search_path') THEN
    RAISE feature_not_supported USING MESSAGE = 'a function reset search_path, so the SQL went on outside the target''s schema',
      HINT = 'Give that function a SET search_path clause.';
  END IF;
END $$`;

/** An expression of type text, written in ASCII alone. */
export function textOf(text: string): string {
  if (/^[ -~]*$/.test(text)) return `${quoteLiteral(text)}::pg_catalog.text`;
  return `pg_catalog.convert_from(pg_catalog.decode('${Buffer.from(text).toString('hex')}', 'hex'), 'UTF8')`;
}

/** The search_path that a login without options gets, as far as an ordinary role can read it. */
const DEFAULT_PATH = `COALESCE(
  (SELECT substr(setting, length('search_path=') + 1) FROM pg_db_role_setting, unnest(setconfig) setting
    WHERE starts_with(setting, 'search_path=')
    AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user))
    AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
    ORDER BY setrole = 0, setdatabase = 0 LIMIT 1),
  '"$user", public')`;

/** A simple query that runs `sql` under the DSN's or else the default search_path, on a backend whose login emptied it. */
export function withOrdinaryPath(login: Login, dsnPath: string | undefined, sql: string): string {
  if (!login.gotOptions) return withDsnSettings(login, sql);
  const path = dsnPath === undefined ? DEFAULT_PATH : textOf(dsnPath);
  return `SELECT WHERE pg_catalog.set_config('search_path', ${path}, true) IS NULL;${sql}`;
}
