// Tokens for scans that must tell names apart exactly as Postgres does.
import { Tokenizer, type ScanOptions, type Token } from './tokenizer.js';

export interface Lexeme extends Token {
  /** An unquoted word in lower case, or a symbol. Empty for any other token. */
  word: string;
  /** The name that a word or a quoted name stands for. */
  name: string | undefined;
}

export function* lexemesOf(sql: string, scan: ScanOptions, from: number = 0): Generator<Lexeme, undefined> {
  const tokenizer = new Tokenizer(sql, scan);
  tokenizer.skipTo(from);
  for (let token = tokenizer.next(); token; token = tokenizer.next()) {
    const { kind, start, end } = token;
    const word = kind === 'word' || kind === 'symbol' ? sql.slice(start, end).toLowerCase() : '';
    const quoted = kind === 'quotedName' ? sql.slice(start + 1, end - 1).replaceAll('""', '"') : undefined;
    yield { kind, start, end, word, name: kind === 'word' ? word : quoted };
  }
  return undefined;
}
