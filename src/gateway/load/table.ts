// What a target's catalog says of the table that a file is loaded into.
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { SqlError } from '../../errors.js';
import { quoteIdentifier } from '../../sql/quote.js';

const UNDEFINED_TABLE = '42P01';
const WRONG_OBJECT_TYPE = '42809';

const IDENTIFIER = '("(?:[^"]|"")+"|[^\\s."]+)';
const TABLE_NAME = new RegExp(`^(?:${IDENTIFIER}\\.)?${IDENTIFIER}$`);

const NUMBER_TYPES = new Set([20, 21, 23, 700, 701, 1700]);
const MONEY = 790;
/** The types of dates and timestamps, with their arrays, ranges and multiranges. */
const DATE_TYPES = new Set([1082, 1114, 1184, 1115, 1182, 1185, 3908, 3910, 3912, 4533, 4534, 4535]);
/** Below this OID are Postgres's own types, of which no other holds a date. */
const FIRST_USER_OID = 16_384;

export interface Column {
  name: string;
  /** As SQL. */
  type: string;
  typeOid: number;
  notNull: boolean;
  /** It has a default, or is an identity or generated column. */
  hasDefault: boolean;
  isGenerated: boolean;
  isAlwaysIdentity: boolean;
  /** The sequence of an identity or serial column, as SQL. */
  sequence: string | undefined;
  isInPrimaryKey: boolean;
  /** Set for a column of numbers: the decimal mark that the server reads. */
  decimalMark: '.' | ',' | undefined;
  isMoney: boolean;
  hasDates: boolean;
}

export interface Table {
  oid: string;
  name: string;
  /** The qualified name, as SQL. */
  sql: string;
  kind: 'table' | 'view' | 'foreign';
  hasRowSecurity: boolean;
  columns: Column[];
}

/** A foreign key that refers to the table, or to one of its partitions. */
export interface ForeignKey {
  name: string;
  /** The referring and the referred table, as SQL. */
  from: string;
  to: string;
  /** Pairs of a referring and a referred column. */
  columns: [string, string][];
  /** A delete would delete or change the referring rows, in place of failing. */
  cascades: boolean;
  /** Such a delete fails or cascades even if the same statement inserts the row again. */
  actsOnDelete: boolean;
  /** An update of a referred column would change them. */
  cascadesUpdates: boolean;
  isSelfReference: boolean;
  /** Row security keeps some referring rows out of sight. */
  hidesRows: boolean;
}

const KINDS: Record<string, Table['kind']> = { r: 'table', p: 'table', v: 'view', f: 'foreign' };

// Every load on a new backend pays for planning this and for filling the caches that it needs, so it is kept plain.
const COLUMNS = `SELECT c.oid, c.relname, c.relnamespace::pg_catalog.regnamespace, c.relkind,
    c.relrowsecurity AND pg_catalog.row_security_active(c.oid),
    a.attname, a.atttypid, pg_catalog.format_type(a.atttypid, a.atttypmod), a.attnotnull, a.atthasdef,
    a.attidentity, a.attgenerated, a.attnum,
    CASE WHEN (a.atthasdef OR a.attidentity <> '') AND a.atttypid IN (20, 21, 23)
      THEN pg_catalog.pg_get_serial_sequence(c.oid::pg_catalog.regclass::text, a.attname) END
  FROM pg_catalog.pg_class c LEFT JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
  WHERE c.oid = coalesce(pg_catalog.to_regclass($1), pg_catalog.to_regclass($2))`;

const PRIMARY_KEY = `SELECT pg_catalog.unnest(conkey) FROM pg_catalog.pg_constraint WHERE conrelid = $1 AND contype = 'p'`;

/** Each given type with the types inside it, and whether only domains lie between the two. */
const INNER_TYPES = `WITH RECURSIVE found (given, type, is_base) AS (
    SELECT type, type, true FROM pg_catalog.unnest($1::pg_catalog.oid[]) type
    UNION
    SELECT given, part.type, is_base AND part.is_domain
    FROM found JOIN pg_catalog.pg_type t ON t.oid = found.type, LATERAL (
      VALUES (t.typbasetype, true), (t.typelem, false)
      UNION ALL SELECT rngsubtype, false FROM pg_catalog.pg_range r
        WHERE t.oid::text IN (rngtypid::text, pg_catalog.to_jsonb(r) ->> 'rngmultitypid')
      UNION ALL SELECT atttypid, false FROM pg_catalog.pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
    ) part (type, is_domain) WHERE part.type <> 0
  ) TABLE found`;

const INHERITANCE_CHILDREN = `SELECT FROM pg_catalog.pg_inherits JOIN pg_catalog.pg_class ON oid = inhrelid
  WHERE inhparent = $1 AND NOT relispartition LIMIT 1`;

const FOREIGN_KEYS = `WITH RECURSIVE tree (oid) AS (
    SELECT $1::pg_catalog.oid UNION SELECT inhrelid FROM pg_catalog.pg_inherits JOIN tree ON inhparent = tree.oid
  ), keys AS (SELECT * FROM pg_catalog.pg_constraint WHERE contype = 'f' AND confrelid IN (TABLE tree))
  SELECT conname, conrelid::pg_catalog.regclass, confrelid::pg_catalog.regclass,
    (SELECT pg_catalog.json_agg(ARRAY[f.attname, t.attname])
      FROM ROWS FROM (pg_catalog.unnest(conkey), pg_catalog.unnest(confkey)) pair (f, t)
      JOIN pg_catalog.pg_attribute f ON (f.attrelid, f.attnum) = (conrelid, pair.f)
      JOIN pg_catalog.pg_attribute t ON (t.attrelid, t.attnum) = (confrelid, pair.t)),
    confdeltype IN ('c', 'n', 'd'), conrelid IN (TABLE tree), pg_catalog.row_security_active(conrelid),
    confupdtype IN ('c', 'n', 'd'), confdeltype <> 'a'
  FROM keys WHERE conparentid NOT IN (SELECT oid FROM keys) ORDER BY conname`;

/**
 * Reads `name` as SQL does, or failing that as it is spelled. In a schema target a name without a schema is of that
 * `schema`, so that a tenant which lacks the table does not fill a shared one further along its search_path.
 */
export async function findTable(
  backend: Backend,
  name: string,
  schema: string | undefined,
  needsKey: boolean,
): Promise<Table> {
  const [, givenSchema, givenName = name] = TABLE_NAME.exec(name) ?? [];
  const spellings = [true, false].map((folds) =>
    [givenSchema === undefined ? schema : unquoted(givenSchema, folds), unquoted(givenName, folds)]
      .flatMap((part) => (part === undefined ? [] : quoteIdentifier(part)))
      .join('.'),
  );
  const rows = (await command(backend, COLUMNS, spellings)) as string[][];
  if (rows.length === 0) throw new SqlError(UNDEFINED_TABLE, `relation ${spellings[0]} does not exist`);
  const [oid, relname, namespace, relkind, rowSecurity] = rows[0] as [string, string, string, string, string];
  const kind = KINDS[relkind];
  if (!kind) throw new SqlError(WRONG_OBJECT_TYPE, `${spellings[0]} is not a table`);

  const attributes = rows
    .map((row) => row.slice(5))
    .filter(([attname]) => attname !== null)
    .sort((a, b) => Number(a[7]) - Number(b[7]));
  const key = needsKey ? (await command(backend, PRIMARY_KEY, [oid])).flat() : [];
  const notationOf = await notations(backend, [...new Set(attributes.map(([, type]) => Number(type)))]);
  const columns = attributes.map(
    ([attname, typeOid, type, notNull, hasDefault, identity, generated, attnum, sequence]): Column => ({
      name: attname!,
      type: type!,
      typeOid: Number(typeOid),
      notNull: notNull === 't',
      hasDefault: hasDefault === 't' || identity !== '',
      isGenerated: generated !== '',
      isAlwaysIdentity: identity === 'a',
      sequence: sequence ?? undefined,
      isInPrimaryKey: key.includes(attnum!),
      ...notationOf(Number(typeOid)),
    }),
  );
  const sql = `${namespace}.${quoteIdentifier(relname)}`;
  return { oid, name: relname, sql, kind, hasRowSecurity: rowSecurity === 't', columns };
}

export async function foreignKeysTo(backend: Backend, { oid }: Table): Promise<ForeignKey[]> {
  const rows = await command(backend, FOREIGN_KEYS, [oid]);
  return rows.map(
    ([name, from, to, columns, cascades, isSelfReference, hidesRows, cascadesUpdates, acts]) => ({
      name: name!,
      from: from!,
      to: to!,
      columns: JSON.parse(columns!) as [string, string][],
      cascades: cascades === 't',
      actsOnDelete: acts === 't',
      cascadesUpdates: cascadesUpdates === 't',
      isSelfReference: isSelfReference === 't',
      hidesRows: hidesRows === 't',
    }),
  );
}

/** A table that inherits from this one and has rows. A partition is no such table. */
export async function findFilledChild(backend: Backend, { oid, sql }: Table): Promise<string | undefined> {
  const children = await command(backend, INHERITANCE_CHILDREN, [oid]);
  if (children.length === 0) return undefined;
  const found = await command(
    backend,
    `SELECT tableoid::pg_catalog.regclass FROM ${sql} WHERE tableoid <> ${oid} LIMIT 1`,
  );
  return found[0]?.[0] ?? undefined;
}

function unquoted(identifier: string, folds: boolean): string {
  if (/^".+"$/s.test(identifier)) return identifier.slice(1, -1).replaceAll('""', '"');
  return folds ? identifier.replace(/[A-Z]+/g, (letters) => letters.toLowerCase()) : identifier;
}

/** Says of each of `types` whether its values are numbers, or hold dates. */
async function notations(
  backend: Backend,
  types: number[],
): Promise<(type: number) => Pick<Column, 'decimalMark' | 'isMoney' | 'hasDates'>> {
  const own = types.filter((type) => type >= FIRST_USER_OID);
  const inner = own.length > 0 ? await command(backend, INNER_TYPES, [`{${own.join(',')}}`]) : [];
  const parts = [
    ...types.map((type) => ({ of: type, type, isBase: true })),
    ...inner.map(([of, type, isBase]) => ({ of: Number(of), type: Number(type), isBase: isBase === 't' })),
  ];
  // Money is read by lc_monetary, where a point may be the thousands separator.
  const [[money] = []] = parts.some(({ type }) => type === MONEY)
    ? await command(backend, 'SELECT 1.5::pg_catalog.money')
    : [];
  const moneyMark = money?.includes(',') ? ',' : '.';
  return (given) => {
    const found = parts.filter(({ of }) => of === given);
    const base = found.find(({ type, isBase }) => isBase && (NUMBER_TYPES.has(type) || type === MONEY));
    return {
      decimalMark: base && (base.type === MONEY ? moneyMark : '.'),
      isMoney: base?.type === MONEY,
      hasDates: found.some(({ type }) => DATE_TYPES.has(type)),
    };
  };
}
