// Says where in the caller's file a server's error lies.
import { SqlError } from '../../errors.js';
import { quoted } from './messages.js';
import type { Column } from './table.js';

/** The row that a COPY into `relation` failed on, from its context. The server may have written that in any language. */
export function copyPosition(
  { fields: { context = '' } }: SqlError,
  relation: string,
  columns: Column[],
): { row: number; column: string | undefined; contextAt(line: number): string } | undefined {
  const name = relation.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
  const found = new RegExp(`^((?:COPY ${name}|${name}\\P{ASCII}+COPY)[^\\d\\n]+)(\\d+)(.*)`, 'mu').exec(
    context,
  );
  if (!found) return undefined;
  const [, before, row, after] = found as string[] as [string, string, string, string];
  const rest = /^[^\s:]+ \S+ (.*)/.exec(after)?.[1] ?? '';
  const column = columns.find(
    ({ name }) => rest.startsWith(name) && /^(?: ?:|$)/.test(rest.slice(name.length)),
  );
  const tail = context.slice(found.index + before.length + row.length);
  return {
    row: Number(row),
    column: column?.name,
    contextAt: (line) => context.slice(0, found.index) + before + line + tail,
  };
}

/** The columns and the values of `Key (a, b)=(1, 2)` in a violation's detail. */
export function violatedKey({ fields }: SqlError): { names: string[]; values: string } | undefined {
  const [, names, values] = /\((.+?)\)=\((.*)\)/s.exec(fields.detail ?? '') ?? [];
  if (names === undefined) return undefined;
  return { names: names.split(', ').map((name) => name.replace(/^"|"$/g, '')), values: values! };
}

export function atLine(error: SqlError, line: number, column: string | undefined): SqlError {
  const place = `line ${line}${column === undefined ? '' : `, column ${quoted(column)}`}`;
  return new SqlError(error.code, `${place}: ${error.message}`, { ...error.fields, column });
}
