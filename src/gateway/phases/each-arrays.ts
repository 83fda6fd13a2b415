// A standby can make no table, so there the rows of pgfan_each are held in settings of the transaction.
// Each column has one setting, which is the text of an array without its braces.
import { StringDecoder } from 'node:string_decoder';
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { SqlError, SqlState } from '../../errors.js';
import { quoteLiteral } from '../../sql/quote.js';

/** The most bytes of rows. The server has them in memory several times over. */
const MAX_BYTES = 16 * 1024 * 1024;

/** pgfan holds one batch at a time, and the server copies each setting once for every batch. */
const BATCH_CHARACTERS = 1024 * 1024;

/** What an array's quoted element has in place of each escape of COPY, and of a quote. */
const ELEMENT_ESCAPES: Record<string, string> = {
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
  /** Its values may hold an interval, whose text depends on IntervalStyle, or a label that this database lacks. */
  needsReprint: boolean;
  /** CAST from text would call a function, which need not read the text as the type's input function does. */
  hasCastFunction?: boolean | undefined;
}

/** A query for the loaded rows. Past the end of a shorter array, its column is NULL. */
export function arrayRowsSql(columns: ArrayColumn[]): string {
  const values = columns.map(
    (column) => `${valueSql(column.alias, column)} ${column.collate} AS ${column.alias}`,
  );
  const arrays = columns.map((_, at) => `pg_catalog.unnest(${arraySql(at)})`);
  return `SELECT ${values.join(', ')}
    FROM ROWS FROM (${arrays.join(', ')}) AS texts (${columns.map(({ alias }) => alias).join(', ')}) WHERE ${NEEDS_ARRAY_NULLS}`;
}

/** `lines` are in the text format of COPY. The transaction's IntervalStyle must be one that reads them. */
export async function loadArrays(
  backend: Backend,
  columns: ArrayColumn[],
  lines: AsyncIterable<Buffer>,
): Promise<void> {
  await command(backend, storeSql(columns.map((_, at) => [at, "''"])));
  for await (const batch of batchesOf(lines)) {
    const rows = batch.split('\n').map((line) => line.split('\t'));
    const elements = rows[0]!.map((_, at) => rows.map((fields) => elementOf(fields[at]!)).join());
    await command(backend, storeSql(elements.map((_, at) => [at, appendedSql(at)])), elements);
  }
  for (const [at, column] of columns.entries()) if (column.needsReprint) await reprint(backend, column, at);
}

/** Reads a column's values and stores them again, with intervals in ISO 8601, which every IntervalStyle reads alike. */
async function reprint(backend: Backend, column: ArrayColumn, index: number): Promise<void> {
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
    `WITH parsed AS MATERIALIZED (SELECT text, ${valueSql('text', column)} AS value FROM pg_catalog.unnest(${arraySql(index)}) AS text)
    ${storeSql([[index, `pg_catalog.btrim(${printed}::pg_catalog.text, '{}')`]])};
    SELECT ${setFormats(style!, digits!)}`,
  );
}

/** Whole lines, without the last one's newline. */
async function* batchesOf(lines: AsyncIterable<Buffer>): AsyncGenerator<string> {
  const decoder = new StringDecoder();
  let text = '';
  let bytes = 0;
  for await (const chunk of lines) {
    if ((bytes += chunk.length) > MAX_BYTES)
      throw new SqlError(SqlState.overLimit, `a standby takes at most ${MAX_BYTES / 2 ** 20} MB of rows`, {
        hint: 'Aggregate more on the targets. Or choose a target that is no standby with reduce.on, or on a group with SET pgfan.reduce_on.',
      });
    text += decoder.write(chunk);
    if (text.length < BATCH_CHARACTERS || !chunk.includes('\n')) continue;
    const end = text.lastIndexOf('\n');
    yield text.slice(0, end);
    text = text.slice(end + 1);
  }
  if (text) yield text.slice(0, -1);
}

function elementOf(field: string): string {
  return field === '\\N' ? 'NULL' : `"${field.replace(/\\.|"/g, (escape) => ELEMENT_ESCAPES[escape]!)}"`;
}

/** The value that `text` spells. json_to_record gives a string to the type's input function, but is slower than a cast. */
function valueSql(text: string, { typeName, hasCastFunction }: ArrayColumn): string {
  return hasCastFunction
    ? `(SELECT value FROM pg_catalog.json_to_record(pg_catalog.json_build_object('value', ${text})) AS input (value ${typeName}))`
    : `CAST(${text} AS ${typeName})`;
}

/** A statement that gives the columns at these indexes new elements, and returns no row. */
function storeSql(columns: [index: number, elements: string][]): string {
  const calls = columns.map(([index, elements]) => `${setSql(settingOf(index), elements)} IS NULL`);
  return `SELECT WHERE ${calls.join(' OR ')}`;
}

/** A column's elements, followed by those of its parameter. */
function appendedSql(index: number): string {
  return `pg_catalog.concat_ws(',', NULLIF(${elementsSql(index)}, ''), $${index + 1}::pg_catalog.text)`;
}

function arraySql(index: number): string {
  return `pg_catalog.concat('{', ${elementsSql(index)}, '}')::pg_catalog.text[]`;
}

function elementsSql(index: number): string {
  return `pg_catalog.current_setting('${settingOf(index)}')`;
}

function settingOf(index: number): string {
  return `pgfan.each_${index}`;
}

function setSql(name: string, value: string): string {
  return `pg_catalog.set_config('${name}', ${value}, true)`;
}
