import type { Token } from './tokenizer.js';

/**
 * A token as a short string to compare: a keyword in lower case, a symbol as itself, a name that cannot be a
 * keyword behind a double quote, and any other token as one of the constants below.
 */
export type Term = string;

export const STRING: Term = '<string>';
/** U&"...", which is left undecoded and so may spell any name. */
export const UNICODE_NAME: Term = '<unicode name>';
const OTHER: Term = '<other>';

export function termOf(sql: string, { kind, start, end }: Token, previous: Term | undefined): Term {
  switch (kind) {
    case 'word': {
      const word = sql.slice(start, end).toLowerCase();
      // Even a reserved word is a mere name here: `t.end`, `1 AS into`.
      return previous === '.' || previous === 'as' ? `"${word}` : word;
    }
    case 'quotedName':
      return sql.slice(start, end - 1).toLowerCase();
    case 'symbol':
      return sql.charAt(start);
    case 'string':
      return STRING;
    case 'unicodeName':
      return UNICODE_NAME;
    default:
      return OTHER;
  }
}

/** Whether `term` may be the name of a setting or option, which Postgres takes quoted or not. */
export function mayName(term: Term | undefined, name: string): boolean {
  return term === name || term === `"${name}` || term === UNICODE_NAME;
}
