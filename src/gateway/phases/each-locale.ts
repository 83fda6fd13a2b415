// Text in a database's default collation must sort in the outer query's database as it does where it came from.
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { SqlError, SqlState } from '../../errors.js';
import { EACH } from '../../sql/each-statement.js';
import { quoteLiteral } from '../../sql/quote.js';

/**
 * Spells a row's locale the same way for pg_database and pg_collation, whose columns begin with `prefix`. The row is read as
 * JSON, since the columns differ between versions.
 */
function localeSql(row: string, prefix: string, providerField: string): string {
  const field = (name: string): string => `(pg_catalog.to_jsonb(${row}) ->> '${name}')`;
  const [collate, ctype, locale, icuLocale, rules] = [
    'collate',
    'ctype',
    'locale',
    'iculocale',
    'icurules',
  ].map((name) => field(prefix + name));
  const provider = field(providerField);
  return `CASE WHEN COALESCE(${provider}, 'c') = 'c'
    THEN pg_catalog.replace(pg_catalog.replace(${collate} || '/' || ${ctype}, 'UTF-8', 'utf8'), 'POSIX', 'C')
    ELSE pg_catalog.concat_ws(' ', ${provider}, COALESCE(${locale}, ${icuLocale}, ${collate}), ${rules}) END COLLATE "C"`;
}

const DEFAULT_LOCALE_SQL = `SELECT ${localeSql('d', 'dat', 'datlocprovider')}
  FROM pg_catalog.pg_database d WHERE datname = pg_catalog.current_database()`;

const COLLATION_LOCALE = localeSql('c', 'coll', 'collprovider');

/** The OID of the default collation is fixed. */
const DEFAULT_COLLATION = 100;

/** Gives a column's collation as a JSON array: its locale, and unless it is the default, its schema and name. */
export function collationSql(column: string): string {
  return `(SELECT CASE c.oid WHEN ${DEFAULT_COLLATION} THEN pg_catalog.json_build_array((${DEFAULT_LOCALE_SQL}))
      ELSE pg_catalog.json_build_array(${COLLATION_LOCALE}, n.nspname, c.collname) END
    FROM pg_catalog.pg_collation c JOIN pg_catalog.pg_namespace n ON n.oid = c.collnamespace
    WHERE c.oid = COALESCE(pg_catalog.to_regcollation(pg_catalog.pg_collation_for(${column}))::pg_catalog.oid, ${DEFAULT_COLLATION}))`;
}

/** The quoted name of a collation with this locale. Undefined if that is the database's default. Rejects if it has none. */
export async function collationFor(backend: Backend, locale: string): Promise<string | undefined> {
  const [[own] = []] = await command(backend, DEFAULT_LOCALE_SQL);
  if (own === locale) return undefined;
  const [[name] = []] = await command(
    backend,
    `SELECT pg_catalog.format('%s.%I', collnamespace::pg_catalog.regnamespace, collname) FROM pg_catalog.pg_collation c
    WHERE collisdeterministic AND collencoding IN (-1, pg_catalog.pg_char_to_encoding(pg_catalog.getdatabaseencoding()))
      AND ${COLLATION_LOCALE} = ${quoteLiteral(locale)} ORDER BY oid LIMIT 1`,
  );
  if (name) return name;
  throw new SqlError(
    SqlState.datatypeMismatch,
    `the targets sort text by the locale "${locale}", for which this database has no collation`,
    { hint: `Create such a collation, or give the text columns a COLLATE clause inside ${EACH}.` },
  );
}
