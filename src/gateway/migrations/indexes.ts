// Invalid indexes, which a failed concurrent build leaves behind and IF NOT EXISTS then accepts.
import { SqlError, SqlState } from '../../errors.js';
import type { IndexBuild } from '../../sql/migration-scan.js';
import { quoteLiteral } from '../../sql/quote.js';
import type { Ask } from './history-table.js';

export interface InvalidIndex {
  /** Its name with its schema, quoted for SQL. */
  name: string;
  /** The place of the statement that concerns it. */
  statement: number;
}

/**
 * `send` must run under the file's own search_path. A partitioned index is left out, since it is invalid by design
 * until each partition's index is attached.
 */
export async function findInvalidIndex(
  send: Ask,
  builds: Iterable<[number, IndexBuild]>,
): Promise<InvalidIndex | undefined> {
  const values = [...builds].map(
    ([statement, { relation, name }]) =>
      `(${statement}, ${quoteLiteral(relation)}, ${name === undefined ? 'NULL' : quoteLiteral(name)})`,
  );
  if (values.length === 0) return undefined;
  const [row] = await send(
    `SELECT pg_catalog.format('%s.%I', relnamespace::pg_catalog.regnamespace, relname), statement
    FROM pg_catalog.pg_index JOIN pg_catalog.pg_class c ON c.oid = indexrelid,
      (VALUES ${values.join(', ')}) build (statement, relation, name)
    WHERE NOT indisvalid AND relkind = 'i' AND CASE
      WHEN build.name IS NOT NULL
      THEN relname = (pg_catalog.parse_ident(build.name))[1]::pg_catalog.name AND indrelid = pg_catalog.to_regclass(relation)
      ELSE indrelid = pg_catalog.to_regclass(relation) OR (relname ~ '_cc(new|old)[0-9]*$' AND indrelid =
        (SELECT indrelid FROM pg_catalog.pg_index WHERE indexrelid = pg_catalog.to_regclass(relation))) END
    ORDER BY 2, 1 LIMIT 1`,
  );
  return row && { name: row[0]!, statement: Number(row[1]) };
}

export function invalidIndexError({ name }: InvalidIndex): SqlError {
  return new SqlError(
    SqlState.notStarted,
    `the index ${name} is invalid, since a concurrent build of it did not finish`,
    {
      hint: `Run DROP INDEX CONCURRENTLY ${name}, and migrate again.`,
    },
  );
}
