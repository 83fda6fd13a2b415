// Replaces rows that trade unique values. Postgres checks a unique index row by row, so no update in place can do that.
import { SqlError } from '../../errors.js';
import type { TextRow } from '../../connection/command.js';
import { quoteIdentifier, quoteLiteral } from '../../sql/quote.js';
import { quoted } from './messages.js';
import { isReferred, type StagingSql } from './staging.js';
import type { Column, ForeignKey, Table } from './table.js';

const CONFLICTS = new Set(['23505', '23P01']);

/** A stand-in that the column's type, a constraint or a trigger does not take. */
const REFUSED_VALUE = /^(?:22|23|42|44|P0)/;

export function isConflict(error: unknown): error is SqlError {
  return error instanceof SqlError && CONFLICTS.has(error.code);
}

export interface SwapWork {
  table: Table;
  /** All the keys that refer to the table. */
  keys: ForeignKey[];
  staging: StagingSql;
  rows: number;
  execute: (sql: string) => Promise<number>;
  query: (sql: string) => Promise<TextRow[]>;
  warn: (message: string) => void;
}

/**
 * Deletes the old rows and writes the staged ones in one statement, at whose end a NO ACTION key finds its row again.
 * A row that another kind of key refers to must stay, so it first gives up its unique value for a stand-in.
 */
export async function replaceWithSwaps(work: SwapWork): Promise<void> {
  const { table, keys, staging, rows, execute } = work;
  const mustStay = ['false', ...keys.filter(({ actsOnDelete }) => actsOnDelete).map(isReferred)].join(' OR ');
  const freed = new Set<string>();
  // Whoever checks a new reference waits, and so does not find its row deleted.
  await execute(`LOCK ${table.sql} IN EXCLUSIVE MODE`);
  for (;;) {
    const error = await attempt(work, staging.rewrite(rows, `NOT (${mustStay})`));
    if (!error) return;
    const index = isConflict(error) ? indexOf(error) : undefined;
    if (index === undefined || freed.has(index)) throw error;
    freed.add(index);
    await freeValues(work, error, index, mustStay);
  }
}

function indexOf({ fields: { schema, constraint } }: SqlError): string | undefined {
  return schema && constraint && `${quoteIdentifier(schema)}.${quoteIdentifier(constraint)}`;
}

/** Gives one column of `index` a stand-in, in the rows that must stay and whose entry in it changes. */
async function freeValues(
  work: SwapWork,
  conflict: SqlError,
  index: string,
  mustStay: string,
): Promise<void> {
  const { table, keys, staging } = work;
  const names = (await work.query(columnsOfIndex(index))).flat();
  const columns = table.columns.filter(({ name }) => names.includes(name));
  const moves = `(${mustStay}) AND NOT ${staging.keepsValues(columns, 't')}`;
  if ((await work.query(`SELECT FROM ${table.sql} t WHERE ${moves} LIMIT 1`)).length === 0) throw conflict;

  const cascades = ({ name }: Column): boolean =>
    keys.some((key) => key.cascadesUpdates && key.columns.some((pair) => pair[1] === name));
  for (const column of columns.filter((each) => !each.isInPrimaryKey && !cascades(each))) {
    const name = quoteIdentifier(column.name);
    for (const standIn of standInsFor(column, work)) {
      const error = await attempt(
        work,
        `UPDATE ${table.sql} u SET ${name} = (${standIn})::${column.type}
        FROM (SELECT tableoid, ctid, (row_number() OVER ())::int FROM ${table.sql} t WHERE ${moves}) m (part, place, number)
        WHERE (u.tableoid, u.ctid) = (m.part, m.place)`,
      );
      if (error && REFUSED_VALUE.test(error.code)) continue;
      if (error) throw error;
      return work.warn(
        `rows trade values of ${quoted(column.name)}, so triggers saw them updated twice, first to a stand-in`,
      );
    }
  }
  throw conflict.with({
    hint: 'If rows trade this value, make the constraint DEFERRABLE: other tables refer to them, and its columns take no stand-in meanwhile.',
  });
}

/** Values that no row has. The server refuses those that do not suit the column. */
function standInsFor({ name }: Column, { table, staging }: SwapWork): string[] {
  const highest = (from: string): string => `(SELECT max(x.${quoteIdentifier(name)}) FROM ${from} x)`;
  return [
    'NULL',
    `greatest(${highest(table.sql)}, ${highest(staging.staged.sql)}) + m.number`,
    'gen_random_uuid()::text',
  ];
}

/** The columns in the index's key, expressions and predicate. */
function columnsOfIndex(index: string): string {
  return `SELECT attname FROM pg_catalog.pg_index JOIN pg_catalog.pg_attribute ON attrelid = indrelid
    WHERE indexrelid = ${quoteLiteral(index)}::pg_catalog.regclass AND (attnum = ANY (indkey[0:indnkeyatts - 1]) OR attnum IN (
      SELECT refobjsubid FROM pg_catalog.pg_depend
      WHERE (classid, objid, refobjid) = ('pg_catalog.pg_class'::pg_catalog.regclass, indexrelid, indrelid)
      AND attnum <> ALL (indkey[indnkeyatts:])))`;
}

/** Resolves to the server's error, with nothing of the statement kept. */
async function attempt({ execute }: SwapWork, sql: string): Promise<SqlError | undefined> {
  await execute('SAVEPOINT pgfan_attempt');
  try {
    await execute(sql);
  } catch (error) {
    if (!(error instanceof SqlError)) throw error;
    await execute('ROLLBACK TO pgfan_attempt').catch(() => Promise.reject(error));
    return error;
  }
  await execute('RELEASE pgfan_attempt');
  return undefined;
}
