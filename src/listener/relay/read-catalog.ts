// Asks a backend for its database's routines, and for what makes a table or a view call them.
import { command, type TextRow } from '../../connection/command.js';
import type { PooledBackend } from '../../pool/pooled-backend.js';
import { literal, READ_COMMITTED } from './backend-session-state.js';

/** The most text that is read of either kind of definition. It stays well under the limit of a command's answer. */
const MAX_BYTES = 8 * 1024 * 1024;

/** Objects with a lower oid are built in. */
const FIRST_USER_OID = 16384;
const IS_USERS = `oid >= ${FIRST_USER_OID}`;

/** The node of a stored expression that calls set_config, for which pg_depend has no row. */
const CALLS_SET_CONFIG = `LIKE '%:funcid 2078 %'`;

/** A row that is made, replaced or dropped changes this sum. */
const VERSION = 'coalesce(sum(xmin::text::int8), 0)';

const catalogVersion = (catalog: string): string => `(SELECT ${VERSION} FROM ${catalog} WHERE ${IS_USERS})`;

const VERSIONS_SQL = `SELECT ${catalogVersion('pg_proc')}, concat_ws(' ',
  ${['pg_rewrite', 'pg_trigger', 'pg_attrdef', 'pg_constraint', 'pg_policy'].map(catalogVersion).join(', ')},
  (SELECT ${VERSION} FROM pg_inherits),
  (SELECT sum(hashname(relname)) FROM pg_class WHERE ${IS_USERS} AND relkind IN ('r', 'p', 'v', 'f') AND relpersistence <> 't'))`;

const BUILT_INS_SQL = `SELECT word FROM pg_get_keywords() UNION SELECT proname::text FROM pg_proc WHERE NOT ${IS_USERS}`;

/**
 * A body in BEGIN ATOMIC is stored parsed, and printing it waits for the locks on its tables. So unless it calls
 * set_config, a list of what it depends on stands in for it. The column that holds it is missing before Postgres 14.
 */
const PARSED_BODY = `CASE WHEN p::text ${CALLS_SET_CONFIG} THEN pg_get_functiondef(p.oid) ELSE concat(
    CASE WHEN p::text ~ ':commandType [2-5] ' THEN 'update ' END,
    (SELECT string_agg(concat(quote_ident(f.proname) || '()', quote_ident(relname)), ', ') FROM pg_depend
      LEFT JOIN pg_proc f ON refclassid = f.tableoid AND refobjid = f.oid
      LEFT JOIN pg_class c ON refclassid = c.tableoid AND refobjid = c.oid WHERE classid = p.tableoid AND objid = p.oid)) END`;

const ROUTINES_SQL = `SELECT proname, lanname,
    CASE WHEN lanname IN ('c', 'internal') THEN NULL WHEN prosrc = '' THEN ${PARSED_BODY} ELSE prosrc END COLLATE "C",
    sum(p.xmin::text::int8)
  FROM pg_proc p JOIN pg_language l ON l.oid = prolang WHERE p.${IS_USERS} GROUP BY 1, 2, 3`;

/**
 * What is read through a view is also written through it. A write reaches partitions, and the tables that it cascades to.
 * Before Postgres 15, a partition's copy of its parent's trigger counts as internal.
 */
const DEPENDENCIES_SQL = `WITH part (catalog, id, relation, kind, sql) AS (
    SELECT tableoid, oid, ev_class, CASE ev_type WHEN '1' THEN 'read' ELSE 'write' END,
      CASE WHEN ev_action::text ${CALLS_SET_CONFIG} THEN pg_get_ruledef(oid) END FROM pg_rewrite WHERE ${IS_USERS}
    UNION ALL SELECT tableoid, oid, tgrelid, 'write', NULL FROM pg_trigger WHERE NOT tgisinternal OR tgfoid >= ${FIRST_USER_OID}
    UNION ALL SELECT tableoid, oid, adrelid, 'write',
      CASE WHEN adbin::text ${CALLS_SET_CONFIG} THEN pg_get_expr(adbin, adrelid) END FROM pg_attrdef
    UNION ALL SELECT tableoid, oid, conrelid, 'write',
      CASE WHEN conbin::text ${CALLS_SET_CONFIG} THEN pg_get_expr(conbin, conrelid) END FROM pg_constraint WHERE contype = 'c'
    UNION ALL SELECT tableoid, oid, polrelid, 'read', CASE WHEN concat(polqual, polwithcheck) ${CALLS_SET_CONFIG}
      THEN concat(pg_get_expr(polqual, polrelid), ';', pg_get_expr(polwithcheck, polrelid)) END FROM pg_policy
  ), dependency AS (
    SELECT part.*, refclassid, refobjid FROM part JOIN pg_depend ON classid = catalog AND objid = id
  ), between_relations (relation, kind, other_kind, other) AS (
    SELECT relation, kind, 'read', refobjid FROM dependency WHERE refclassid = 'pg_class'::regclass
    UNION ALL SELECT relation, 'write', 'write', refobjid FROM dependency
      WHERE refclassid = 'pg_class'::regclass AND catalog = 'pg_rewrite'::regclass
    UNION ALL SELECT inhparent, 'write', 'write', inhrelid FROM pg_inherits
    UNION ALL SELECT confrelid, 'write', 'write', conrelid FROM pg_constraint
      WHERE confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd')
  ), edge (relation, kind, other_kind, other) AS (
    SELECT relation, kind, other_kind, relname::text FROM between_relations JOIN pg_class ON oid = other WHERE other <> relation
    UNION ALL SELECT relation, kind, 'call', proname::text FROM dependency JOIN pg_proc ON oid = refobjid
      WHERE refclassid = 'pg_proc'::regclass
    UNION ALL SELECT relation, kind, 'sql', sql FROM part WHERE sql IS NOT NULL
  )
  SELECT DISTINCT kind, relname, other_kind, other FROM edge JOIN pg_class ON oid = relation WHERE relkind IN ('r', 'p', 'v', 'f')`;

/** Its methods reject if the server refuses, takes too long, or has too much to tell. */
export class CatalogReader {
  constructor(
    private readonly pooled: PooledBackend,
    private readonly timeoutMs: number,
  ) {}

  get isLost(): boolean {
    return this.pooled.backend.closedBy !== undefined;
  }

  /** The keywords, and the names of the built-in functions. */
  async builtIns(): Promise<string[]> {
    return (await this.query(BUILT_INS_SQL)).map(([name]) => name!);
  }

  /** Two texts that change whenever the answer of `routines` or of `dependencies` does. */
  async versions(): Promise<{ routines: string; dependencies: string }> {
    const [row] = await this.query(VERSIONS_SQL);
    return { routines: row![0]!, dependencies: row![1]! };
  }

  /** The sum of the versions of the routines that have these names. */
  async versionOf(names: string[] | 'all'): Promise<number> {
    // The cast keeps the server to the index on names.
    const condition =
      names === 'all'
        ? IS_USERS
        : `proname IN (${names.map(literal).join(', ')}) AND oid::int8 >= ${FIRST_USER_OID}`;
    const [row] = await this.query(`SELECT ${VERSION} FROM pg_proc WHERE ${condition}`);
    return Number(row![0]);
  }

  /** Rows of a name, a language, a body unless it is compiled, and a version. */
  routines(): Promise<TextRow[]> {
    return this.boundedQuery(ROUTINES_SQL);
  }

  /** Rows of a kind of use and a relation's name, and then a kind of use that follows and its name, or `sql` and its text. */
  dependencies(): Promise<TextRow[]> {
    return this.boundedQuery(DEPENDENCIES_SQL);
  }

  /** Takes SQL with four columns. An answer that is too large would end the backend, so the server holds it back. */
  private async boundedQuery(sql: string): Promise<TextRow[]> {
    const rows = await this.query(`WITH answer (a, b, c, d) AS (${sql}),
      size AS (SELECT coalesce(sum(octet_length(concat(a, b, c, d)) + 20), 0) <= ${MAX_BYTES} AS fits FROM answer)
      SELECT answer.* FROM answer, size WHERE fits UNION ALL SELECT NULL, NULL, NULL, NULL FROM size WHERE NOT fits`);
    if (rows[0]?.[0] === null) throw new Error(`the definitions are over ${MAX_BYTES} bytes`);
    return rows;
  }

  /** The session has a client's settings, which must not change what the query means. */
  private query(sql: string): Promise<TextRow[]> {
    const { pooled, timeoutMs } = this;
    const settings = `SET LOCAL statement_timeout = ${Math.ceil(timeoutMs / 2)}; SET LOCAL jit = off;
      SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL client_encoding = UTF8`;
    const text = `/* pgfan routines */ ${READ_COMMITTED}; ${settings}; ${sql}`;
    return pooled.within(timeoutMs, command(pooled.backend, text));
  }
}
