// SASLprep (RFC 4013) as Postgres applies it to a password.
import { createRequire } from 'node:module';

interface CodePoints {
  get(codePoint: number): boolean;
}

/** The tables of RFC 3454. */
type StringprepTables = Record<
  | 'unassigned_code_points'
  | 'commonly_mapped_to_nothing'
  | 'non_ASCII_space_characters'
  | 'prohibited_characters'
  | 'bidirectional_r_al'
  | 'bidirectional_l',
  CodePoints
>;

const SPACE = 0x20;

let loaded: StringprepTables | undefined;

/** Postgres checks the text before it normalizes it, and uses a password that fails a check as it is. */
export function saslprep(password: string): string {
  if (/^\p{ASCII}*$/u.test(password)) return password;
  const tables = (loaded ??= loadTables());
  const mapped = Array.from(password, (character) => character.codePointAt(0)!)
    .map((codePoint) => (tables.non_ASCII_space_characters.get(codePoint) ? SPACE : codePoint))
    .filter((codePoint) => !tables.commonly_mapped_to_nothing.get(codePoint));
  if (mapped.length === 0 || isForbidden(mapped, tables)) return password;
  return mapped
    .map((codePoint) => String.fromCodePoint(codePoint))
    .join('')
    .normalize('NFKC');
}

function isForbidden(text: number[], tables: StringprepTables): boolean {
  const has = (table: CodePoints): boolean => text.some((codePoint) => table.get(codePoint));
  if (has(tables.prohibited_characters) || has(tables.unassigned_code_points)) return true;
  // The library's table of noncharacters lacks those of plane 15.
  if (text.some((codePoint) => (codePoint & 0xfffe) === 0xfffe)) return true;
  const rightToLeft = tables.bidirectional_r_al;
  if (!has(rightToLeft)) return false;
  return has(tables.bidirectional_l) || !rightToLeft.get(text[0]!) || !rightToLeft.get(text.at(-1)!);
}

/** Loads the library's unexported tables. Its function is of no use here, since it checks after normalizing. */
function loadTables(): StringprepTables {
  const inLibrary = createRequire(createRequire(import.meta.url).resolve('@mongodb-js/saslprep'));
  const data = inLibrary('./code-points-data.js') as { default: Buffer };
  const reader = inLibrary('./memory-code-points.js') as {
    createMemoryCodePoints(data: Buffer): StringprepTables;
  };
  return reader.createMemoryCodePoints(data.default);
}
