// The SQL for loads that COPY cannot do alone. Their rows go into a staging table, and from there into their own.
import type { LoadOptions } from '../../api/load.js';
import { quoteIdentifier } from '../../sql/quote.js';
import type { Mapping } from './mapping.js';
import type { StagingTable } from './staging-table.js';
import type { Column, ForeignKey, Table } from './table.js';

/** The column that numbers the staged rows from 1. */
const ROW = 'pgfan_load_row';

export function columnList(columns: Column[], prefix: string = ''): string {
  return columns.map(({ name }) => prefix + quoteIdentifier(name)).join(', ');
}

/** In these statements `s` is a staged row, and `t` is a row of the table. */
export class StagingSql {
  private readonly key: Column[];
  private readonly columns: Column[];
  private readonly filter: string;

  constructor(
    private readonly table: Table,
    { columns, skipsNulls }: Mapping,
    readonly staged: StagingTable,
  ) {
    this.columns = columns;
    this.filter = skipsNulls ? ` AND ${columnList(columns, 's.')} IS DISTINCT FROM NULL` : '';
    this.key = table.columns.filter(({ isInPrimaryKey }) => isInPrimaryKey);
  }

  get create(): string {
    const columns = this.columns.map(({ name, type }) => `${quoteIdentifier(name)} ${type}`);
    const row = `${ROW} bigint GENERATED ALWAYS AS IDENTITY (CACHE 10000)`;
    const { name, sql, isTemporary } = this.staged;
    const definition = `(${row}, ${columns.join(', ')})`;
    return isTemporary
      ? `CREATE TEMPORARY TABLE ${name} ${definition} ON COMMIT DROP`
      : `CREATE UNLOGGED TABLE ${sql} ${definition}`;
  }

  /** Gives the first two rows that share a key, and that key. */
  get findDuplicate(): string {
    const key = columnList(this.key);
    return `SELECT min(${ROW}), (array_agg(${ROW} ORDER BY ${ROW}))[2], ROW(${key})::text FROM ${this.staged.sql}
      WHERE ROW(${key}) IS NOT NULL GROUP BY ${key} HAVING count(*) > 1 ORDER BY 2 LIMIT 1`;
  }

  /** The statements that write the staged rows from `first` to `last`. Their row counts add up. */
  write(
    mode: LoadOptions['onConflict'] | 'replace',
    first: number,
    last: number,
    also: string = '',
  ): string[] {
    const { table, columns } = this;
    const inRange = `s.${ROW} BETWEEN ${first} AND ${last}${this.filter}${also}`;
    const insert = (condition: string): string =>
      `INSERT INTO ${table.sql} (${columnList(columns)}) OVERRIDING SYSTEM VALUE
      SELECT ${columnList(columns, 's.')} FROM ${this.staged.sql} s WHERE ${condition} ORDER BY s.${ROW}`;
    if (!mode) return [insert(inRange)];

    // A replaced row takes the defaults of the columns that the file lacks, as a new one does.
    const updated = (mode === 'replace' ? table.columns : mode === 'update' ? columns : []).filter(
      (column) => !column.isInPrimaryKey && !column.isGenerated && !column.isAlwaysIdentity,
    );
    const setFrom = (source: string): string =>
      updated.map(({ name }) => `${quoteIdentifier(name)} = ${source}.${quoteIdentifier(name)}`).join(', ');
    const action = updated.length > 0 ? `UPDATE SET ${setFrom('EXCLUDED')}` : 'NOTHING';
    const onConflict = `ON CONFLICT (${columnList(this.key)}) DO ${action}`;
    const loaded = new Set(columns.map(({ name }) => name));
    if (mode === 'replace' || table.columns.every(({ name }) => loaded.has(name)))
      return [`${insert(inRange)} ${onConflict}`];

    // ON CONFLICT checks the row with its defaults first, which a file that has only some columns of old rows would fail.
    const insertNew = `${insert(`${inRange} AND NOT EXISTS (SELECT FROM ${table.sql} t WHERE ${this.sameKey('t')})`)} ${onConflict}`;
    const update = `UPDATE ${table.sql} t SET ${setFrom('s')} FROM ${this.staged.sql} s WHERE ${inRange} AND ${this.sameKey('t')}`;
    return updated.length > 0 ? [update, insertNew] : [insertNew];
  }

  /** One statement that deletes the rows `t` which meet `condition`, and then writes all the staged rows for a replace. */
  rewrite(rows: number, condition: string): string {
    const [write] = this.write('replace', 1, rows, ' AND (SELECT count(*) FROM pgfan_deleted) >= 0');
    return `WITH pgfan_deleted AS (DELETE FROM ${this.table.sql} t WHERE ${condition} RETURNING 1) ${write}`;
  }

  /** The condition that a replace leaves `columns` as they are in the row `alias`. A column that the file lacks may change. */
  keepsValues(columns: Column[], alias: string): string {
    if (!columns.every(({ name }) => this.columns.some((column) => column.name === name))) return 'false';
    const isSame = `ROW(${columnList(columns, 's.')})::text = ROW(${columnList(columns, `${alias}.`)})::text`;
    return `EXISTS (SELECT FROM ${this.staged.sql} s WHERE ${this.sameKey(alias)} AND ${isSame})`;
  }

  /** Gives the first staged row that would change a column which no UPDATE can set. */
  findChanged({ name }: Column): string {
    const column = quoteIdentifier(name);
    return `SELECT s.${ROW} FROM ${this.staged.sql} s JOIN ${this.table.sql} t ON ${this.sameKey('t')}
      WHERE s.${column} IS DISTINCT FROM t.${column} ORDER BY 1 LIMIT 1`;
  }

  /** The condition that the file lacks the row `alias`. */
  isUnstaged(alias: string): string {
    return `NOT EXISTS (SELECT FROM ${this.staged.sql} s WHERE ${this.sameKey(alias)})`;
  }

  /** The condition that a replace would change what `key` refers to in the row `alias`. A column that the file lacks may. */
  changesReferred(key: ForeignKey, alias: string): string {
    const referred = this.table.columns.filter(
      ({ name, isInPrimaryKey }) => !isInPrimaryKey && key.columns.some((pair) => pair[1] === name),
    );
    if (referred.length === 0) return 'false';
    const areLoaded = referred.every(({ name }) => this.columns.some((column) => column.name === name));
    const differs = `ROW(${columnList(referred, 's.')}) IS DISTINCT FROM ROW(${columnList(referred, `${alias}.`)})`;
    return `EXISTS (SELECT FROM ${this.staged.sql} s WHERE ${this.sameKey(alias)}${areLoaded ? ` AND ${differs}` : ''})`;
  }

  private sameKey(alias: string): string {
    return `(${columnList(this.key, 's.')}) = (${columnList(this.key, `${alias}.`)})`;
  }
}

/** Gives a key to which a row `r` refers, in a row `t` that meets `condition`. */
export function findReference(key: ForeignKey, condition: string): string {
  return `SELECT ${sideOf(key, 't')}::text FROM ${key.from} r JOIN ${key.to} t ON ${sideOf(key, 'r')} = ${sideOf(key, 't')}
    WHERE ${condition} LIMIT 1`;
}

/** The condition that `key` may refer to the row `t`. Within one table, a row that is yet to be written may. */
export function isReferred(key: ForeignKey): string {
  if (key.hidesRows || key.isSelfReference) return 'true';
  return `EXISTS (SELECT FROM ${key.from} r WHERE ${sideOf(key, 'r')} = ${sideOf(key, 't')})`;
}

/** The key's columns in the referring row `r`, or in the referred row `t`. */
function sideOf({ columns }: ForeignKey, alias: 'r' | 't'): string {
  return `ROW(${columns.map((pair) => `${alias}.${quoteIdentifier(pair[alias === 'r' ? 0 : 1])}`).join(', ')})`;
}
