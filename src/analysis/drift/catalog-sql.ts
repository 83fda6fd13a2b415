// The SQL that reads a target's schema from the catalog, as a digest and optionally as one row for each object.
import type { Sql } from '../../client/types.js';

/** What to read of each target. */
export interface Scope {
  /** When the first schema on a search_path that the DSN or pgfan gives is the tenant, and is read alone. */
  tenant: 'always' | 'unlessPublic' | 'never';
  /** The schemas to read where there is no tenant. Undefined means all user schemas. */
  schemas: string[] | undefined;
  columnOrder: boolean;
}

export interface SummaryRow {
  digest: string;
  /** The first schema on a search_path that the DSN or pgfan gives. */
  pathSchema: string | null;
  isTenant: boolean;
  /** The schema whose name does not count: the tenant, the only one asked for, or else public. */
  home: string;
  /** The schemas that were read. It is given only if the scope names some. */
  found: string[];
  serverVersion: number;
}

export type ObjectClass =
  | 'schema'
  | 'extension'
  | 'type'
  | 'relation'
  | 'column'
  | 'constraint'
  | 'index'
  | 'trigger'
  | 'policy'
  | 'rule'
  | 'sequence'
  | 'routine'
  | 'event trigger';

export interface ObjectRow {
  class: ObjectClass;
  /** Null for the home schema, and for an object of the whole database. */
  schema: string | null;
  /** The table or type that the object is a part of. */
  owner: string | null;
  name: string;
  /** For a part that is inherited: the schema, owner and name of the part that it comes from. */
  origin: [string | null, string, string] | null;
  /** Labels and values in turn. A null value means that the object lacks that property. */
  properties: (string | null)[];
}

/** Tables in which pgfan and migration tools keep their history. */
const HISTORY_TABLES = [
  'pgfan_applied',
  'pgfan_migrations',
  'flyway_schema_history',
  'schema_migrations',
  'goose_db_version',
  '_prisma_migrations',
  '__drizzle_migrations',
  '__diesel_schema_migrations',
  '__EFMigrationsHistory',
  '_sqlx_migrations',
  'alembic_version',
  'ar_internal_metadata',
  'atlas_schema_revisions',
  'databasechangelog',
  'databasechangeloglock',
  'django_migrations',
  'knex_migrations',
  'knex_migrations_lock',
  'SequelizeMeta',
];

/** Schemas that a migration tool creates for its history. Other objects in them are still compared. */
const HISTORY_SCHEMAS = ['drizzle', 'supabase_migrations', 'atlas_schema_revisions'];

const SETTINGS = {
  // These change how Postgres prints a definition.
  DateStyle: 'ISO, MDY',
  IntervalStyle: 'postgres',
  TimeZone: 'UTC',
  extra_float_digits: '3',
  bytea_output: 'hex',
  lc_monetary: 'C',
  standard_conforming_strings: 'on',
  quote_all_identifiers: 'off',
  // Each join is written as a look-up by index, so that a tenant's cost does not grow with its neighbours' number.
  join_collapse_limit: '1',
  enable_hashjoin: 'off',
  enable_mergejoin: 'off',
  enable_seqscan: 'off',
  jit: 'off',
};

/**
 * With this search_path, Postgres qualifies every name of the user's. Its last item holds the target's own path for SAVED_PATH,
 * and matches no schema, since the prefix `pg_` is reserved. In a custom setting, that path would make the pool close the backend.
 */
const CATALOG_PATH = `pg_catalog.concat('pg_catalog, pg_temp, "pg_ ',
  CASE WHEN source OPERATOR(pg_catalog.=) ANY ('{client,session}'::pg_catalog.text[]) THEN pg_catalog.replace(setting, '"', '""') END, '"')`;

const SAVED_PATH = `replace(substring(current_setting('search_path') FROM '"pg_ (.*)"$'), '""', '"')`;

/** It runs under the target's own search_path, so every name in it is qualified. It returns no row. */
const APPLY_SETTINGS = `
  SELECT FROM pg_catalog.pg_settings WHERE CASE WHEN name OPERATOR(pg_catalog.=) 'search_path' THEN pg_catalog.concat(
    pg_catalog.set_config('search_path', ${CATALOG_PATH}, true),
    ${Object.entries(SETTINGS)
      .map(([name, value]) => `pg_catalog.set_config('${name}', '${value}', true)`)
      .join(', ')}) IS NULL END`;

/** Whether an object is neither an extension's member nor made by Postgres as a part of another object. */
const isUsers = (catalog: string, oid: string): string => `NOT EXISTS (
  SELECT FROM pg_depend x WHERE x.classid = '${catalog}'::regclass AND x.objid = ${oid} AND x.objsubid = 0
    AND x.deptype IN ('e', 'i'))`;

const isExtensions = (catalog: string, oid: string): string => `EXISTS (
  SELECT FROM pg_depend x WHERE x.classid = '${catalog}'::regclass AND x.objid = ${oid} AND x.deptype = 'e')`;

const flag = (condition: string): string => `CASE WHEN ${condition} THEN '' END`;

const collation = (own: string, type: string): string =>
  `(SELECT ${own}::regcollation::text FROM pg_type y WHERE y.oid = ${type} AND y.typcollation <> ${own})`;

const origin = (table: string, name: string): string => `(
  SELECT ARRAY[nullif(n.nspname::text, (SELECT home FROM scope)), p.relname::text, ${name}::text]
  FROM pg_class p JOIN pg_namespace n ON n.oid = p.relnamespace WHERE p.oid = ${table})`;

const FIRST_PARENT = '(SELECT inhparent FROM pg_inherits WHERE inhrelid = r.oid ORDER BY inhseqno LIMIT 1)';

const SCOPE = `
  path AS MATERIALIZED (
    SELECT (
      SELECT name::name::text FROM regexp_matches(${SAVED_PATH}, '"((?:[^"]|"")*)"|([^,[:space:]]+)', 'g')
        WITH ORDINALITY AS m (parts, position),
      coalesce(replace(parts[1], '""', '"'), lower(parts[2] COLLATE "C")) AS written,
      coalesce(nullif(written, '$user'), (SELECT nspname::text FROM pg_namespace WHERE nspname = current_user)) AS name
      WHERE name !~ '^(pg_|$)' ORDER BY position LIMIT 1
    ) AS first
  ),
  scope AS MATERIALIZED (
    SELECT first, tenant IS NOT NULL AS is_tenant, named,
      CASE WHEN cardinality(named) = 1 THEN named[1] ELSE 'public' END AS home
    FROM path,
    LATERAL (SELECT CASE $1::text WHEN 'always' THEN first WHEN 'unlessPublic' THEN nullif(first, 'public') END) t (tenant),
    LATERAL (SELECT CASE WHEN tenant IS NULL THEN $2::text[] ELSE ARRAY[tenant] END) n (named)
  ),
  schemas AS MATERIALIZED (
    SELECT n.oid, n.nspname::text, nullif(n.nspname::text, home) AS schema
    FROM scope JOIN pg_namespace n ON n.nspname = ANY (named::name[])
    UNION ALL
    SELECT n.oid, n.nspname::text, nullif(n.nspname::text, home)
    FROM scope JOIN pg_namespace n ON n.nspname !~ '^(pg_|information_schema$)'
    WHERE named IS NULL AND NOT ${isExtensions('pg_namespace', 'n.oid')}
  ),
  -- pg_depend is the one catalog that has an index by schema.
  members AS MATERIALIZED (
    SELECT DISTINCT s.schema, d.classid, d.objid
    FROM schemas s JOIN pg_depend d
      ON d.refclassid = 'pg_namespace'::regclass AND d.refobjid = s.oid AND d.deptype = 'n'
  ),
  relations AS MATERIALIZED (
    SELECT m.schema, c.oid, c.relname::text, c.relkind, c.relpersistence, c.relispartition, c.relpartbound,
      c.relrowsecurity, c.relforcerowsecurity, c.relreplident, c.reloptions
    FROM members m JOIN pg_class c ON c.oid = m.objid
    WHERE m.classid = 'pg_class'::regclass AND c.relkind IN ('r', 'p', 'f', 'v', 'm', 'S')
      AND c.relname <> ALL ($4::name[]) AND NOT ${isExtensions('pg_class', 'c.oid')}
  ),
  types AS MATERIALIZED (
    SELECT m.schema, t.oid, t.typname::text, t.typtype, t.typrelid, t.typbasetype, t.typtypmod, t.typnotnull,
      t.typcollation, t.typdefaultbin
    FROM members m JOIN pg_type t ON t.oid = m.objid
    WHERE m.classid = 'pg_type'::regclass AND t.typtype <> 'm' AND ${isUsers('pg_type', 't.oid')}
  )`;

const SCHEMAS = `
  SELECT 'schema', schema, NULL::text, '', NULL::text[], '{}'::text[] FROM schemas WHERE nspname <> ALL ($5::text[])`;

/** An extension outside the scope is listed too: a tenant may use one that a neighbour's schema holds. */
const EXTENSIONS = `
  SELECT 'extension', NULL, NULL, e.extname::text, NULL, ARRAY[
    'schema', n.nspname::text,
    'version', e.extversion,
    'default version', ${flag(`(e.extname, e.extversion) IN (SELECT name, default_version FROM pg_available_extensions())`)},
    'out of scope', ${flag('n.nspname <> ALL (named)')}]
  FROM scope, pg_extension e JOIN pg_namespace n ON n.oid = e.extnamespace`;

const TYPES = `
  SELECT 'type', t.schema, NULL, t.typname, NULL, ARRAY[
    'kind', CASE t.typtype WHEN 'e' THEN 'enum' WHEN 'd' THEN 'domain' WHEN 'c' THEN 'composite type'
      WHEN 'r' THEN 'range type' ELSE 'type' END,
    'labels', CASE t.typtype WHEN 'e' THEN
      to_json(ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder))::text END,
    'column order', CASE t.typtype WHEN 'c' THEN to_json(ARRAY(
      SELECT attname FROM pg_attribute WHERE attrelid = t.typrelid AND NOT attisdropped ORDER BY attnum))::text END,
    'type', CASE t.typtype WHEN 'd' THEN format_type(t.typbasetype, t.typtypmod) END,
    'not null', ${flag('t.typnotnull')},
    'collation', ${collation('t.typcollation', 't.typbasetype')},
    'default', pg_get_expr(t.typdefaultbin, 0),
    'subtype', (SELECT concat_ws(' ', format_type(rngsubtype, NULL), 'COLLATE ' || ${collation('rngcollation', 'rngsubtype')})
      FROM pg_range WHERE rngtypid = t.oid),
    'subtype_diff', (SELECT nullif(rngsubdiff::oid, 0)::regproc::text FROM pg_range WHERE rngtypid = t.oid)]
  FROM types t
  UNION ALL
  SELECT 'column', t.schema, t.typname, a.attname::text, NULL, ARRAY[
    'kind', 'attribute',
    'type', format_type(a.atttypid, a.atttypmod),
    'collation', ${collation('a.attcollation', 'a.atttypid')}]
  FROM types t JOIN pg_attribute a ON a.attrelid = t.typrelid AND NOT a.attisdropped
  UNION ALL
  SELECT 'constraint', t.schema, t.typname, k.conname::text, NULL, ARRAY[
    'definition', regexp_replace(pg_get_constraintdef(k.oid), ' NOT VALID$', ''),
    'not validated', ${flag('NOT k.convalidated')}]
  FROM types t JOIN pg_constraint k ON k.contypid = t.oid AND k.contype <> 'n'`;

const RELATIONS = `
  SELECT 'relation', r.schema, NULL, r.relname, NULL, ARRAY[
    'kind', CASE r.relkind WHEN 'r' THEN 'table' WHEN 'p' THEN 'partitioned table' WHEN 'f' THEN 'foreign table'
      WHEN 'v' THEN 'view' ELSE 'materialized view' END,
    'unlogged', ${flag(`r.relpersistence = 'u'`)},
    'partition key', CASE r.relkind WHEN 'p' THEN pg_get_partkeydef(r.oid) END,
    'parent', (SELECT string_agg(inhparent::regclass::text, ', ' ORDER BY inhseqno) FROM pg_inherits WHERE inhrelid = r.oid),
    'partition bound', pg_get_expr(r.relpartbound, r.oid),
    'row security', ${flag('r.relrowsecurity')},
    'forced row security', ${flag('r.relforcerowsecurity')},
    'replica identity', CASE WHEN r.relkind IN ('r', 'p') THEN
      CASE r.relreplident WHEN 'd' THEN 'DEFAULT' WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING' ELSE concat('USING INDEX ',
        (SELECT indexrelid::regclass FROM pg_index WHERE indrelid = r.oid AND indisreplident)) END END,
    'server', (SELECT srvname::text FROM pg_foreign_table f JOIN pg_foreign_server s ON s.oid = f.ftserver
      WHERE r.relkind = 'f' AND f.ftrelid = r.oid),
    'query', CASE WHEN r.relkind IN ('v', 'm') THEN pg_get_viewdef(r.oid) END,
    'option list', CASE r.relkind WHEN 'v' THEN (
      SELECT string_agg(o.text, ', ' ORDER BY o.text COLLATE "C") FROM pg_options_to_table(r.reloptions),
      LATERAL (SELECT CASE WHEN option_name = 'check_option' THEN option_name || '=' || lower(option_value)
        WHEN option_value::boolean THEN option_name END) o (text)) END,
    'column order', CASE WHEN $3::boolean AND r.relkind IN ('r', 'p', 'f') THEN to_json(ARRAY(
      SELECT attname FROM pg_attribute WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum))::text END]
  FROM relations r WHERE r.relkind <> 'S'`;

/** A view's columns follow from its query, but for their defaults. Partitions share an identity only from Postgres 17. */
const COLUMNS = `
  SELECT 'column', r.schema, r.relname, a.attname::text,
    CASE WHEN a.attinhcount > 0 THEN ${origin(FIRST_PARENT, 'a.attname')} END, ARRAY[
    'kind', CASE r.relkind WHEN 'v' THEN 'default of column' END,
    'type', format_type(a.atttypid, a.atttypmod),
    'not null', ${flag('a.attnotnull')},
    'not null not validated', CASE WHEN a.attnotnull THEN (SELECT '' FROM pg_constraint k
      WHERE k.conrelid = r.oid AND k.contype = 'n' AND NOT k.convalidated AND k.conkey[1] = a.attnum LIMIT 1) END,
    'collation', ${collation('a.attcollation', 'a.atttypid')},
    'identity', CASE WHEN NOT r.relispartition THEN
      CASE a.attidentity WHEN 'a' THEN 'GENERATED ALWAYS' WHEN 'd' THEN 'GENERATED BY DEFAULT' END END,
    'default', CASE a.attgenerated WHEN '' THEN pg_get_expr(d.adbin, d.adrelid) END,
    'generation expression', CASE WHEN a.attgenerated <> '' THEN
      pg_get_expr(d.adbin, d.adrelid) || CASE a.attgenerated WHEN 's' THEN ' STORED' ELSE ' VIRTUAL' END END]
  FROM relations r
  JOIN pg_attribute a ON a.attrelid = r.oid AND a.attnum > 0 AND NOT a.attisdropped
  LEFT JOIN pg_attrdef d ON d.adrelid = r.oid AND d.adnum = a.attnum
  WHERE r.relkind IN ('r', 'p', 'f') OR r.relkind = 'v' AND a.atthasdef`;

/**
 * NOT NULL is compared with its column, and a constraint trigger as a trigger. A foreign key has a row for each
 * partition that it refers to, under a name that depends on the version.
 */
const CONSTRAINTS = `
  SELECT 'constraint', r.schema, r.relname, k.conname::text,
    CASE WHEN k.coninhcount > 0 THEN ${origin(FIRST_PARENT, 'coalesce(up.conname, k.conname)')} END, ARRAY[
    'definition', regexp_replace(pg_get_constraintdef(k.oid), ' NOT VALID$', ''),
    'not validated', ${flag('NOT k.convalidated')},
    'invalid index', CASE WHEN k.contype <> 'f' THEN
      (SELECT '' FROM pg_index WHERE indexrelid = k.conindid AND NOT indisvalid) END,
    'disabled triggers', CASE WHEN k.contype = 'f' THEN
      (SELECT '' FROM pg_trigger WHERE tgconstraint = k.oid AND tgenabled IN ('D', 'R') LIMIT 1) END]
  FROM relations r
  JOIN pg_constraint k ON k.conrelid = r.oid AND k.contype NOT IN ('n', 't')
  LEFT JOIN pg_constraint up ON up.oid = k.conparentid
  WHERE up.oid IS NULL OR up.conrelid <> r.oid AND up.confrelid = k.confrelid`;

/** The index of a constraint is compared as that constraint. */
const INDEXES = `
  SELECT 'index', r.schema, r.relname, c.relname::text,
    CASE WHEN c.relispartition THEN ${origin(
      FIRST_PARENT,
      '(SELECT u.relname FROM pg_inherits h JOIN pg_class u ON u.oid = h.inhparent WHERE h.inhrelid = c.oid)',
    )} END, ARRAY[
    'unique', ${flag('i.indisunique')},
    'definition', substring(pg_get_indexdef(c.oid) FROM '^CREATE (?:UNIQUE )?INDEX (?:[^" ]|"[^"]*")+ ON (?:ONLY )?(?:[^" ]|"[^"]*")+ USING (.*)$'),
    'invalid', ${flag('NOT i.indisvalid')}]
  FROM relations r JOIN pg_index i ON i.indrelid = r.oid JOIN pg_class c ON c.oid = i.indexrelid
  WHERE ${isUsers('pg_class', 'c.oid')}`;

const triggerState = (enabled: string): string =>
  `CASE ${enabled} WHEN 'O' THEN 'enabled' WHEN 'D' THEN 'disabled' WHEN 'R' THEN 'enabled on replicas only'
    ELSE 'always enabled' END`;

/** Before Postgres 15, a partition's copy of its parent's trigger is marked as internal. */
const TRIGGERS = `
  SELECT 'trigger', r.schema, r.relname, g.tgname::text,
    CASE WHEN g.tgparentid <> 0 THEN ${origin(FIRST_PARENT, 'g.tgname')} END, ARRAY[
    'definition', pg_get_triggerdef(g.oid),
    'state', ${triggerState('g.tgenabled')}]
  FROM relations r JOIN pg_trigger g ON g.tgrelid = r.oid
  WHERE g.tgconstraint = 0 AND (NOT g.tgisinternal OR g.tgparentid <> 0)
    OR (SELECT contype = 't' FROM pg_constraint WHERE oid = g.tgconstraint)
  UNION ALL
  SELECT 'rule', r.schema, r.relname, w.rulename::text, NULL, ARRAY[
    'definition', pg_get_ruledef(w.oid),
    'state', ${triggerState('w.ev_enabled')}]
  FROM relations r JOIN pg_rewrite w ON w.ev_class = r.oid AND w.rulename <> '_RETURN'
  UNION ALL
  SELECT 'event trigger', NULL, NULL, e.evtname::text, NULL, ARRAY[
    'event', e.evtevent::text,
    'tag list', array_to_string(e.evttags, ', '),
    'function', e.evtfoid::regproc::text,
    'state', ${triggerState('e.evtenabled')}]
  FROM scope, pg_event_trigger e WHERE named IS NULL AND ${isUsers('pg_event_trigger', 'e.oid')}`;

const POLICIES = `
  SELECT 'policy', r.schema, r.relname, p.polname::text, NULL, ARRAY[
    'command', CASE p.polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
      WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
    'state', CASE WHEN p.polpermissive THEN 'permissive' ELSE 'restrictive' END,
    'role list', (SELECT string_agg(name, ', ' ORDER BY name <> (SELECT home FROM scope), name COLLATE "C")
      FROM unnest(p.polroles) AS role,
      LATERAL (SELECT CASE role WHEN 0 THEN 'PUBLIC' ELSE pg_get_userbyid(role)::text END) n (name)),
    'USING clause', pg_get_expr(p.polqual, r.oid),
    'WITH CHECK clause', pg_get_expr(p.polwithcheck, r.oid)]
  FROM relations r JOIN pg_policy p ON p.polrelid = r.oid`;

/** The sequence of an unlogged table is unlogged only from Postgres 15. */
const SEQUENCES = `
  SELECT 'sequence', r.schema, t.relname::text, r.relname, NULL, ARRAY[
    'column', a.attname::text,
    'type', format_type(s.seqtypid, NULL),
    'start', s.seqstart::text,
    'increment', s.seqincrement::text,
    'minimum', s.seqmin::text,
    'maximum', s.seqmax::text,
    'cache', s.seqcache::text,
    'cycle', ${flag('s.seqcycle')},
    'unlogged', ${flag(`r.relpersistence = 'u' AND t.relpersistence IS DISTINCT FROM 'u'`)}]
  FROM relations r JOIN pg_sequence s ON s.seqrelid = r.oid
  LEFT JOIN pg_depend d ON d.classid = 'pg_class'::regclass AND d.objid = r.oid
    AND d.refclassid = 'pg_class'::regclass AND d.deptype IN ('a', 'i')
  LEFT JOIN pg_class t ON t.oid = d.refobjid
  LEFT JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum = d.refobjsubid
  WHERE t.oid IS NULL OR t.relname <> ALL ($4::name[]) AND NOT ${isExtensions('pg_class', 't.oid')}`;

/** A body in the SQL standard's form has no source text. It follows the indented lines of the function's heading. */
const ROUTINES = `
  SELECT 'routine', m.schema, NULL, p.proname::text, NULL, ARRAY[
    'kind', CASE p.prokind WHEN 'p' THEN 'procedure' WHEN 'a' THEN 'aggregate' ELSE 'function' END,
    'signature', oidvectortypes(p.proargtypes),
    'argument list', nullif(pg_get_function_arguments(p.oid), ''),
    'return type', pg_get_function_result(p.oid),
    'language', l.lanname::text,
    'volatility', CASE p.provolatile WHEN 'i' THEN 'IMMUTABLE' WHEN 's' THEN 'STABLE' ELSE 'VOLATILE' END,
    'parallel safety', CASE p.proparallel WHEN 's' THEN 'SAFE' WHEN 'r' THEN 'RESTRICTED' ELSE 'UNSAFE' END,
    'security', CASE WHEN p.prosecdef THEN 'DEFINER' ELSE 'INVOKER' END,
    'strict', ${flag('p.proisstrict')},
    'leakproof', ${flag('p.proleakproof')},
    'cost', p.procost::text,
    'row estimate', nullif(p.prorows, 0)::text,
    'SET clause', (SELECT string_agg(item, '; ' ORDER BY item COLLATE "C") FROM unnest(p.proconfig) AS item),
    'library', p.probin,
    'body', nullif(p.prosrc, ''),
    'SQL body', CASE WHEN p.prosrc = '' AND l.lanname = 'sql' THEN
      substring(pg_get_functiondef(p.oid) FROM '(?w)^((?:BEGIN ATOMIC|RETURN ).*)') END,
    'definition', (SELECT concat_ws(', ', 'SFUNC = ' || aggtransfn::text, 'STYPE = ' || format_type(aggtranstype, NULL),
        'FINALFUNC = ' || nullif(aggfinalfn::text, '-'), 'COMBINEFUNC = ' || nullif(aggcombinefn::text, '-'),
        'MSFUNC = ' || nullif(aggmtransfn::text, '-'), 'MINVFUNC = ' || nullif(aggminvtransfn::text, '-'),
        'INITCOND = ' || quote_literal(agginitval))
      FROM pg_aggregate WHERE p.prokind = 'a' AND aggfnoid = p.oid)]
  FROM members m JOIN pg_proc p ON p.oid = m.objid JOIN pg_language l ON l.oid = p.prolang
  WHERE m.classid = 'pg_proc'::regclass AND ${isUsers('pg_proc', 'p.oid')}`;

const OBJECTS = [
  SCHEMAS,
  EXTENSIONS,
  TYPES,
  RELATIONS,
  COLUMNS,
  CONSTRAINTS,
  INDEXES,
  TRIGGERS,
  POLICIES,
  SEQUENCES,
  ROUTINES,
].join('\n  UNION ALL');

/** Tenants that differ only by their own name have one digest. `mentionsOf` finds the same spellings of that name. */
const DIGEST = `
  spellings AS MATERIALIZED (
    SELECT '"' || replace(escaped, '"', '""') || '"|"' || replace(replace(escaped, '"', '""'), '''', '''''') || '"|'
      || '(?<![[:alnum:]_$])' || escaped || '(?![[:alnum:]_$])' AS pattern
    FROM scope, regexp_replace(home, '([][(){}.*+?^$|\\\\])', '\\\\\\1', 'g') AS escaped
  ),
  hashes AS MATERIALIZED (
    SELECT sha256(convert_to(ROW(class, schema, owner, name, origin,
      regexp_replace(array_to_string(properties, chr(1), chr(2)), (SELECT pattern FROM spellings), chr(3), 'g'))::text, 'UTF8')) AS hash
    FROM objects
  )`;

const CATALOG = `
  WITH ${SCOPE},
  objects (class, schema, owner, name, origin, properties) AS MATERIALIZED (${OBJECTS}),
  ${DIGEST}
  SELECT json_build_object(
    'digest', (SELECT encode(sha256(coalesce(string_agg(hash, '' ORDER BY hash), '')), 'hex') FROM hashes),
    'pathSchema', first, 'isTenant', is_tenant, 'home', home,
    'found', ARRAY(SELECT nspname FROM schemas WHERE named IS NOT NULL),
    'serverVersion', current_setting('server_version_num')::int) AS summary, NULL::json AS object
  FROM scope`;

/** The last statement has one row with a `summary`, and with `objects` a row with each `object`. */
export function catalogSql({ tenant, schemas, columnOrder }: Scope, rows: 'summary' | 'objects'): Sql {
  const sql = rows === 'summary' ? CATALOG : `${CATALOG} UNION ALL SELECT NULL, to_json(o) FROM objects o`;
  const params = [tenant, schemas ?? null, columnOrder, HISTORY_TABLES, HISTORY_SCHEMAS];
  return [APPLY_SETTINGS, { sql, params }];
}
