// Tokens for scans that must tell names apart exactly as Postgres does.
import { Tokenizer, type ScanOptions, type Token } from './tokenizer.js';

export interface Lexeme extends Token {
  /** An unquoted word in lower case, or a symbol. Empty for any other token. */
  word: string;
  /** The name that a word or a quoted name stands for. */
  name: string | undefined;
}

/** A name in the form U&"..." takes its UESCAPE clause with it. */
export function* lexemesOf(sql: string, scan: ScanOptions, from: number = 0): Generator<Lexeme, undefined> {
  const tokenizer = new Tokenizer(sql, scan);
  tokenizer.skipTo(from);
  for (let token = tokenizer.next(); token; token = tokenizer.next()) {
    const { kind, start, end } = token;
    if (kind === 'unicodeName') {
      yield readUnicodeName(sql, token, tokenizer);
      continue;
    }
    const word = kind === 'word' || kind === 'symbol' ? sql.slice(start, end).toLowerCase() : '';
    const quoted = kind === 'quotedName' ? sql.slice(start + 1, end - 1).replaceAll('""', '"') : undefined;
    yield { kind, start, end, word, name: kind === 'word' ? word : quoted };
  }
  return undefined;
}

function readUnicodeName(sql: string, { kind, start, end }: Token, tokenizer: Tokenizer): Lexeme {
  const written = sql.slice(start + 'U&"'.length, end - 1).replaceAll('""', '"');
  const keyword = tokenizer.next();
  const hasClause = keyword && sql.slice(keyword.start, keyword.end).toLowerCase() === 'uescape';
  const literal = hasClause ? tokenizer.next() : undefined;
  const escape = literal ? characterOf(sql.slice(literal.start, literal.end)) : '\\';
  end = literal?.end ?? end;
  tokenizer.skipTo(end);
  return { kind, start, end, word: '', name: withoutEscapes(written, escape) };
}

/** The value of a string constant that has one ASCII character. */
function characterOf(literal: string): string {
  if (literal.startsWith('$')) return literal.charAt(literal.indexOf('$', 1) + 1);
  const text = literal.slice(literal.indexOf("'") + 1, -1);
  const [, octal, hex] = /^\\(?:([0-7]+)|[xuU]([\da-fA-F]+))$/.exec(text) ?? [];
  if (octal) return String.fromCharCode(parseInt(octal, 8));
  return hex ? String.fromCharCode(parseInt(hex, 16)) : text.slice(-1);
}

/** An escape that Postgres refuses stays as it is written. */
function withoutEscapes(written: string, escape: string): string {
  const mark = `\\u${escape.charCodeAt(0).toString(16).padStart(4, '0')}`;
  const escapes = new RegExp(`${mark}(?:${mark}|([\\da-fA-F]{4}|\\+(?:0[\\da-fA-F]|10)[\\da-fA-F]{4}))`, 'g');
  return written.replace(escapes, (_, hex?: string) =>
    hex ? String.fromCodePoint(parseInt(hex, 16)) : escape,
  );
}
