// A standby can make no table, so there the rows of pgfan_each are held in settings of the transaction: an array for each column.
import { StringDecoder } from 'node:string_decoder';
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { SqlError, SqlState } from '../../errors.js';
import { quoteLiteral } from '../../sql/quote.js';

/** The most bytes of rows. They are in memory, here and several times over on the server. */
const MAX_BYTES = 16 * 1024 * 1024;

const COPY_ESCAPES: Record<string, string> = {
  '\\t': '\t',
  '\\n': '\n',
  '\\r': '\r',
  '\\\\': '\\\\',
  '"': '\\"',
};

/** Under `array_nulls = off` a NULL would be read as a word, so the cast fails with this text instead. */
const NEEDS_ARRAY_NULLS = `CAST(CASE WHEN pg_catalog.current_setting('array_nulls')::pg_catalog.bool THEN 'true'
  ELSE 'on a standby, pgfan_each needs array_nulls' END AS pg_catalog.bool)`;

export interface ArrayColumn {
  alias: string;
  typeName: string;
  /** Empty, or a COLLATE clause. */
  collate: string;
  /** Its text may hold an interval or a label, so it is read once during the load. */
  needsReading: boolean;
}

/** The setting that holds the column at this index. */
function settingOfColumn(index: number): string {
  return `pgfan.each_${index}`;
}

/** A query for the loaded rows. Past the end of a shorter array, its column is NULL. */
export function arrayRowsSql(columns: ArrayColumn[]): string {
  const values = columns.map(
    ({ alias, typeName, collate }) => `CAST(${alias} AS ${typeName}) ${collate} AS ${alias}`,
  );
  const arrays = columns.map((_, at) => `pg_catalog.unnest(${arraySql(at)})`);
  return `SELECT ${values.join(', ')}
    FROM ROWS FROM (${arrays.join(', ')}) AS texts (${columns.map(({ alias }) => alias).join(', ')}) WHERE ${NEEDS_ARRAY_NULLS}`;
}

/** `lines` are for COPY. The transaction's IntervalStyle must be one that reads them. */
export async function loadArrays(
  backend: Backend,
  columns: ArrayColumn[],
  lines: AsyncIterable<Buffer>,
): Promise<void> {
  const arrays = await arraysOf(lines, columns.length);
  for (const [at, column] of columns.entries()) {
    await command(backend, `SELECT WHERE ${setSql(settingOfColumn(at), '$1')} IS NULL`, [arrays[at]!]);
    if (column.needsReading) await reprint(backend, column, at);
  }
}

/** Prints a column's values again, in the IntervalStyle that reads alike under any that the caller may set. */
async function reprint(backend: Backend, { typeName }: ArrayColumn, index: number): Promise<void> {
  const [[style, digits] = []] = await command(
    backend,
    "SELECT pg_catalog.current_setting('IntervalStyle'), pg_catalog.current_setting('extra_float_digits')",
  );
  const setFormats = (intervals: string, floats: string): string =>
    `${setSql('IntervalStyle', quoteLiteral(intervals))}, ${setSql('extra_float_digits', quoteLiteral(floats))}`;
  // The count makes the server read every value before it changes the formats.
  const printed = `ARRAY(SELECT CASE WHEN text IS NOT NULL THEN pg_catalog.format('%s', value) END FROM parsed
    WHERE (SELECT ROW(${setFormats('iso_8601', '3')}, pg_catalog.count(*)) IS NOT NULL FROM parsed) AND ${NEEDS_ARRAY_NULLS})`;
  await command(
    backend,
    `WITH parsed AS MATERIALIZED (SELECT text, CAST(text AS ${typeName}) AS value FROM pg_catalog.unnest(${arraySql(index)}) AS text)
    SELECT WHERE ${setSql(settingOfColumn(index), `${printed}::pg_catalog.text`)} IS NULL;
    SELECT ${setFormats(style!, digits!)}`,
  );
}

/** The text of an array for each of `count` columns. Those that the lines lack are empty. */
async function arraysOf(lines: AsyncIterable<Buffer>, count: number): Promise<string[]> {
  const batches = Array.from({ length: count }, (): string[] => []);
  const decoder = new StringDecoder();
  let partLine = '';
  let bytes = 0;
  for await (const chunk of lines) {
    if ((bytes += chunk.length) > MAX_BYTES)
      throw new SqlError(SqlState.overLimit, `a standby takes at most ${MAX_BYTES / 2 ** 20} MB of rows`, {
        hint: 'Aggregate more on the targets. Or choose a target that is no standby with reduce.on, or on a group with SET pgfan.reduce_on.',
      });
    const texts = decoder.write(chunk).split('\n');
    texts[0] = partLine + texts[0];
    partLine = texts.pop()!;
    const rows = texts.map((line) => line.split('\t'));
    rows[0]?.forEach((_, at) => batches[at]!.push(rows.map((fields) => elementOf(fields[at]!)).join()));
  }
  return batches.map((elements) => `{${elements.join()}}`);
}

function elementOf(field: string): string {
  return field === '\\N' ? 'NULL' : `"${field.replace(/\\.|"/g, (escape) => COPY_ESCAPES[escape]!)}"`;
}

function arraySql(index: number): string {
  return `pg_catalog.current_setting('${settingOfColumn(index)}')::pg_catalog.text[]`;
}

function setSql(name: string, value: string): string {
  return `pg_catalog.set_config('${name}', ${value}, true)`;
}
