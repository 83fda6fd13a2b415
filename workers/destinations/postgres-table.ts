// The notice table: its name, its definition, and log lines as its rows.
import { SetupError } from '../../src/errors.js';

/**
 * The version is kept in the table's comment. A release that changes the columns must still write to every earlier
 * version.
 */
export const TABLE_VERSION = 1;
const VERSION_COMMENT = /^pgfan notices, format (\d+)/;

/** Each column's name, its type, and its key on a log line. */
const COLUMNS = [
  ['time', 'timestamptz not null', 'time'],
  ['target', 'text not null', 'target'],
  ['query_id', 'text', 'queryId'],
  ['label', 'text', 'label'],
  ['severity', 'text', 'severity'],
  ['code', 'text', 'code'],
  ['message', 'text not null', 'msg'],
  ['detail', 'text', 'detail'],
  ['hint', 'text', 'hint'],
  ['context', 'text', 'context'],
  ['schema_name', 'text', 'schema'],
  ['table_name', 'text', 'table'],
  ['column_name', 'text', 'column'],
  ['data_type', 'text', 'dataType'],
  ['constraint_name', 'text', 'constraint'],
  ['file', 'text', 'file'],
  ['line', 'integer', 'line'],
  ['routine', 'text', 'routine'],
  ['dropped', 'bigint', 'dropped'],
] as const;

const NAME_PART = String.raw`"(?:[^"\0]|"")+"|[^".\0]+`;
const TABLE_NAME = new RegExp(`^(?:(${NAME_PART})\\.)?(${NAME_PART})$`);
const LONGEST_IDENTIFIER_BYTES = 63;

/** Quotes `name` or `schema.name`. Each part is taken as written, or in double quotes if it has a dot or a quote. */
export function quoteTableName(table: string): string {
  const match = TABLE_NAME.exec(table);
  if (!match) throw new SetupError(`the table ${JSON.stringify(table)} is not a name or a schema.name`);
  const parts = match.slice(1).filter((part) => part !== undefined);
  const quoted = parts.map((part) => (part.startsWith('"') ? part : `"${part}"`));
  if (quoted.some((part) => Buffer.byteLength(part.replaceAll('""', '"')) - 2 > LONGEST_IDENTIFIER_BYTES)) {
    throw new SetupError(
      `the table ${JSON.stringify(table)} has a name over ${LONGEST_IDENTIFIER_BYTES} bytes`,
    );
  }
  return quoted.join('.');
}

export function createTableSql(quotedName: string): string {
  const columns = COLUMNS.map(([name, type]) => `${name} ${type}`).join(', ');
  return `create table ${quotedName} (id bigint generated always as identity, ${columns});
    comment on table ${quotedName} is 'pgfan notices, format ${TABLE_VERSION}'`;
}

/** A table that its owner made, or gave another comment, is taken for the first version. */
export function versionOf(comment: string | null): number {
  return Number(VERSION_COMMENT.exec(comment ?? '')?.[1] ?? 1);
}

export function copySql(quotedName: string): string {
  return `copy ${quotedName} (${COLUMNS.map(([name]) => name).join(', ')}) from stdin`;
}

const COPY_ESCAPES: Record<string, string> = { '\\': '\\\\', '\n': '\\n', '\r': '\\r', '\t': '\\t' };
// eslint-disable-next-line no-control-regex -- a label may hold a NUL, which no text column can
const NEEDS_ESCAPE = /[\\\n\r\t\x00]/g;

/** Escapes a character that the database cannot hold as `\u{hex}`, in COPY's text format. */
export function escapeCodePoint(character: string): string {
  return `\\\\u{${character.codePointAt(0)!.toString(16)}}`;
}

/** Converts whole log lines to rows in COPY's text format. */
export function toCopyRows(lines: Buffer): string {
  let rows = '';
  for (const line of lines.toString('utf8', 0, lines.length - 1).split('\n')) {
    const values = JSON.parse(line) as Record<string, string | number | undefined>;
    values.time = new Date(values.time!).toISOString();
    rows += `${COLUMNS.map(([, , key]) => toCopyText(values[key])).join('\t')}\n`;
  }
  return rows;
}

function toCopyText(value: string | number | undefined): string {
  if (value === undefined) return '\\N';
  return String(value).replace(
    NEEDS_ESCAPE,
    (character) => COPY_ESCAPES[character] ?? escapeCodePoint(character),
  );
}
