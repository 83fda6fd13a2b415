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
