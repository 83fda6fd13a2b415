// Tells a tool's question about the catalog from a query of the data.
import { lexemesOf, type Lexeme } from '../../sql/lexemes.js';
import type { ScanOptions } from '../../sql/tokenizer.js';

const CATALOG_SCHEMAS = new Set(['pg_catalog', 'information_schema']);

/** An application may name a table pg_something too, so a name without a schema must be a known one. */
const CATALOG_TABLES = new Set(
  `aggregate am amop amproc attrdef attribute auth_members authid available_extension_versions available_extensions cast
  class collation constraint conversion database db_role_setting default_acl depend description enum event_trigger
  extension foreign_data_wrapper foreign_server foreign_table group index indexes inherits init_privs language matviews
  namespace opclass operator opfamily parameter_acl partitioned_table policies policy proc publication
  publication_namespace publication_rel publication_tables range rewrite roles rules seclabel seclabels sequence settings
  shdepend shdescription shseclabel statistic_ext subscription tables tablespace timezone_abbrevs timezone_names transform
  trigger ts_config ts_config_map ts_dict ts_parser ts_template type user user_mapping user_mappings views`
    .split(/\s+/)
    .map((name) => `pg_${name}`),
);

/** These show each target's own activity or data, and not its definitions. */
const STATISTICS =
  /^pg_(?:stat(?:io)?_|stats|statistic$|locks$|largeobject|sequences$|prepared_xacts$|replication_)/;

/** The functions that read definitions or settings. */
const CATALOG_FUNCTION =
  /^(?:pg_get_\w+|pg_\w+_is_visible|to_reg\w+|(?:obj|col|shobj)_description|has_\w+_privilege|format_type|version|current_(?:schemas?|database|setting)|pg_partition_\w+|pg_options_to_table|ts_token_type|_pg_\w+)$/;
const CATALOG_WORD =
  /^(?:reg(?:class|type|proc|procedure|namespace)|current_(?:schema|catalog|user)|session_user)$/;

/** The functions that tools call beside those, and the keywords that a parenthesis may follow. */
const NEUTRAL_CALLS = new Set(
  `unnest generate_series generate_subscripts aclexplode set_config cast coalesce nullif select from values as in any and or not`.split(
    ' ',
  ),
);

const QUERY_VERBS = new Set(['select', 'with', 'values', 'table']);
const AFTER_FROM = new Set(
  'where group having window order limit offset fetch for union intersect except'.split(' '),
);
const MAX_DEPTH = 100;

/** What is being read inside one pair of parentheses or brackets. */
interface Level {
  clause: 'start' | 'with' | 'select' | 'from' | 'other';
  /** The next word begins the name of a CTE or a table. */
  awaitsName: boolean;
  recursive?: boolean;
  /** The CTE whose body is being read. Unless it is recursive, its name there means a table. */
  cte?: string | undefined;
  ctes: Set<string | undefined>;
}

/**
 * Whether the statement is a SHOW, reads tables of the catalog and no others, or reads no table and calls only the
 * functions of the catalog.
 */
export function isCatalogQuery(sql: string, scan: ScanOptions): boolean {
  const lexemes = lexemesOf(sql, scan);
  let next = lexemes.next().value;
  const take = (): Lexeme | undefined => {
    const taken = next;
    next = lexemes.next().value;
    return taken;
  };
  const verb = next?.word ?? '';
  if (!QUERY_VERBS.has(verb) && verb !== '(') return verb === 'show';

  const levels: Level[] = [{ clause: 'start', awaitsName: false, ctes: new Set() }];
  let readsCatalog = false;
  let asksCatalog = false;
  let callsOthers = false;
  for (let previous = '', lexeme = take(); lexeme; previous = lexeme.word, lexeme = take()) {
    const { word } = lexeme;
    const level = levels.at(-1)!;
    if (word === '(' || word === '[') {
      const joins = level.awaitsName && !QUERY_VERBS.has(next?.word ?? '');
      level.awaitsName = false;
      if (level.clause === 'start') level.clause = 'other';
      if (levels.push({ clause: joins ? 'from' : 'start', awaitsName: joins, ctes: new Set() }) > MAX_DEPTH)
        return false;
    } else if (word === ')' || word === ']') {
      if (levels.length > 1) levels.pop();
    } else if (level.awaitsName && level.clause === 'with') {
      level.recursive ||= word === 'recursive';
      level.awaitsName = word === 'recursive';
      level.cte = lexeme.name;
      if (level.recursive) level.ctes.add(level.cte);
    } else if (level.awaitsName) {
      if (word === 'only' || word === 'lateral') continue;
      level.awaitsName = false;
      const path = [lexeme.name];
      while (next?.word === '.' && take()) path.push(take()?.name);
      const [name = '', schema] = path.reverse();
      if (schema === undefined && next?.word !== '(' && levels.some(({ ctes }) => ctes.has(name))) continue;
      if (STATISTICS.test(name) || (schema !== undefined && !CATALOG_SCHEMAS.has(schema))) return false;
      if (next?.word !== '(') {
        if (schema === undefined && !CATALOG_TABLES.has(name)) return false;
        readsCatalog = true;
      } else if (CATALOG_FUNCTION.test(name)) asksCatalog = true;
      else if (schema === undefined && !NEUTRAL_CALLS.has(name)) return false;
    } else {
      if (previous !== '.' && previous !== 'as') followClause(level, word, previous);
      const name = lexeme.name ?? '';
      // An alias may list its columns, as in `(VALUES ...) s (a, b)`.
      const isAlias = level.clause === 'from' && (previous === ')' || previous === 'as');
      const isCall = next?.word === '(' && name !== '' && !isAlias;
      if (isCall ? CATALOG_FUNCTION.test(name) : CATALOG_WORD.test(word)) asksCatalog = true;
      else callsOthers ||= isCall && !NEUTRAL_CALLS.has(name);
    }
  }
  return readsCatalog || (asksCatalog && !callsOthers);
}

function followClause(level: Level, word: string, previous: string): void {
  const { clause } = level;
  const enter = (next: Level['clause'], awaitsName: boolean): void => {
    if (clause === 'with') level.ctes.add(level.cte);
    level.clause = next;
    level.awaitsName = awaitsName;
  };
  if (word === 'with' && clause === 'start') enter('with', true);
  else if (word === 'select') enter('select', false);
  else if (word === 'table') enter('from', true);
  // FROM also stands in IS DISTINCT FROM, and inside calls such as extract().
  else if (word === 'from' && clause === 'select' && previous !== 'distinct') enter('from', true);
  else if (word === 'join' || (word === ',' && (clause === 'from' || clause === 'with'))) enter(clause, true);
  else if (AFTER_FROM.has(word) || word === 'values' || clause === 'start') enter('other', false);
}
