// The names that the editor offers, from one target's catalog.
import type { Querier } from '../../client/types.js';
import { quoteIdentifier } from '../../sql/quote.js';

export interface CatalogTable {
  schema: string;
  name: string;
  /** It is on the search_path. */
  isVisible: boolean;
  columns: { name: string; type: string }[];
}

export interface Suggestion {
  label: string;
  /** The name as SQL must spell it. */
  apply: string;
  type: 'table' | 'column' | 'schema';
  detail: string;
  boost: number;
}

/** A database of schema targets can have a vast catalog, so the tables on the search_path come first. */
const CATALOG_SQL = `
select nspname as schema, relname as name, visible as "isVisible", (
    select coalesce(json_agg(json_build_object('name', attname, 'type', format_type(atttypid, null)) order by attnum), '[]')
    from pg_attribute where attrelid = t.oid and attnum > 0 and not attisdropped) as columns
from (
  select c.oid, nspname, relname, nspname = any (current_schemas(true)) as visible
  from pg_class c join pg_namespace n on n.oid = relnamespace
  where relkind in ('r', 'p', 'v', 'm', 'f') and not relispartition and has_schema_privilege(n.oid, 'usage')
  order by visible desc, nspname, relname limit 2000) t`;

export async function loadCatalog(
  client: Querier,
  target: string,
  signal?: AbortSignal,
): Promise<CatalogTable[]> {
  const { results } = await client.query<CatalogTable>(
    {
      targets: [target],
      sql: CATALOG_SQL,
      readOnly: true,
      rowFormat: 'object',
      timeoutMs: 10_000,
      label: 'console: completion',
    },
    { signal },
  );
  return results[0]?.rows ?? [];
}

/** Reserved words that are also likely names. */
const RESERVED =
  /^(all|check|column|default|desc|end|from|group|limit|offset|order|references|select|table|to|user|when|where|window)$/;

export function sqlName(name: string): string {
  return /^[a-z_][a-z\d_$]*$/.test(name) && !RESERVED.test(name) ? name : quoteIdentifier(name);
}

const NAME = /"(?:[^"]|"")+"|[\p{L}_][\p{L}\d_$]*/gu;

const unquoted = (name: string): string =>
  name.startsWith('"') ? name.slice(1, -1).replaceAll('""', '"') : name.toLowerCase();

/**
 * After `qualifier.`, the columns of that table or alias, or the tables of that schema. Otherwise the columns of the
 * tables that `sql` names, the visible tables, and the schemas.
 */
export function suggest(catalog: readonly CatalogTable[], sql: string, qualifier?: string): Suggestion[] {
  const words = (sql.match(NAME) ?? []).map(unquoted).filter((word) => word !== 'as');
  const wordSet = new Set(words);
  const named = catalog.filter(
    ({ schema, name, isVisible }) => wordSet.has(name) && (isVisible || wordSet.has(schema)),
  );
  const columnsOf = (tables: readonly CatalogTable[]): Suggestion[] =>
    tables.flatMap(({ columns }) => columns.map(({ name, type }) => suggestion(name, 'column', type, 3)));
  const tableOf = ({ name, schema }: CatalogTable): Suggestion =>
    suggestion(name, 'table', schema, schema === 'pg_catalog' ? 0 : 2);

  if (qualifier === undefined) {
    const schemas = [...new Set(catalog.map(({ schema }) => schema))].map((name) =>
      suggestion(name, 'schema', 'schema', -2),
    );
    return [...columnsOf(named), ...catalog.filter(({ isVisible }) => isVisible).map(tableOf), ...schemas];
  }
  const owner = unquoted(qualifier);
  const aliased = new Set(words.filter((_, index) => words[index + 1] === owner));
  const tables = named.filter(({ name }) => name === owner || aliased.has(name));
  return [...columnsOf(tables), ...catalog.filter(({ schema }) => schema === owner).map(tableOf)];
}

function suggestion(label: string, type: Suggestion['type'], detail: string, boost: number): Suggestion {
  return { label, apply: sqlName(label), type, detail, boost };
}
