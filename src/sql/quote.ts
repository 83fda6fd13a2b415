// Writes and reads names and text as Postgres quotes them.
import { SqlError, SqlState } from '../errors.js';

export function quoteIdentifier(name: string): string {
  return `"${withoutNul(name).replaceAll('"', '""')}"`;
}

/** Backslashes call for an E'' string, the one form that ignores standard_conforming_strings. */
export function quoteLiteral(text: string): string {
  const quoted = `'${withoutNul(text).replaceAll("'", "''")}'`;
  return text.includes('\\') ? `E${quoted.replaceAll('\\', '\\\\')}` : quoted;
}

function withoutNul(text: string): string {
  if (text.includes('\0'))
    throw new SqlError(SqlState.nulCharacter, 'Postgres text cannot hold a NUL character');
  return text;
}

/** The names in a value of search_path, read as Postgres reads them. `$user` is left as it is. */
export function parseSearchPath(value: string): string[] {
  return [...value.matchAll(/"((?:[^"]|"")*)"|[^, \t-\r]+/g)].map(([bare, quoted]) =>
    quoted === undefined
      ? bare.replace(/[A-Z]+/g, (letters) => letters.toLowerCase())
      : quoted.replaceAll('""', '"'),
  );
}
