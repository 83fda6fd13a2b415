// Splits SQL into tokens as Postgres's lexer does, except that an operator comes one character at a time.

export type TokenKind =
  | 'word'
  | 'quotedName'
  | 'unicodeName'
  | 'string'
  | 'number'
  | 'parameter'
  | 'symbol'
  /** A quote or comment that is still open where the text ends. */
  | 'unterminated';

/** `start` and `end` index the SQL string, in UTF-16 units. */
export interface Token {
  kind: TokenKind;
  start: number;
  end: number;
}

export interface ScanOptions {
  /** The server's standard_conforming_strings. When off, a backslash escapes in plain strings too. */
  standardStrings: boolean;
}

const TAB = 0x09;
const LINE_FEED = 0x0a;
const CARRIAGE_RETURN = 0x0d;
const SPACE = 0x20;
const DOUBLE_QUOTE = 0x22;
const DOLLAR = 0x24;
const QUOTE = 0x27;
const DOT = 0x2e;
const BACKSLASH = 0x5c;
const UNDERSCORE = 0x5f;

const NEVER_CLOSED = -1;

// Past the end of the text, charCodeAt gives NaN, which is in none of these classes.
const isSpace = (code: number): boolean => code === SPACE || (code >= TAB && code <= CARRIAGE_RETURN);
const isLineEnd = (code: number): boolean => code === LINE_FEED || code === CARRIAGE_RETURN;
const isDigit = (code: number): boolean => code >= 0x30 && code <= 0x39;
const isLetter = (code: number): boolean =>
  (code >= 0x61 && code <= 0x7a) || (code >= 0x41 && code <= 0x5a) || code === UNDERSCORE || code >= 0x80;
const isTagPart = (code: number): boolean => isLetter(code) || isDigit(code);
const isWordPart = (code: number): boolean => isTagPart(code) || code === DOLLAR;

export class Tokenizer {
  private position = 0;

  constructor(
    private readonly sql: string,
    private readonly options: ScanOptions,
  ) {}

  /** The next token after any spaces and comments, or undefined at the end. */
  next(): Token | undefined {
    const { sql } = this;
    for (;;) {
      this.position = skipSpace(sql, this.position);
      if (this.position >= sql.length) return undefined;
      if (sql.startsWith('--', this.position)) {
        this.position = endOfLine(sql, this.position);
      } else if (sql.startsWith('/*', this.position)) {
        const end = endOfBlockComment(sql, this.position);
        if (end === NEVER_CLOSED) return this.take('unterminated', sql.length);
        this.position = end;
      } else {
        return this.readToken();
      }
    }
  }

  /** Continues at `index`, skipping text that is not SQL. */
  skipTo(index: number): void {
    this.position = index;
  }

  private readToken(): Token {
    const { sql, position } = this;
    const first = sql.charCodeAt(position);
    if (isLetter(first)) return this.readPrefixedQuote() ?? this.take('word', endOfWord(sql, position));
    if (isDigit(first) || (first === DOT && isDigit(sql.charCodeAt(position + 1)))) {
      return this.take('number', endOfNumber(sql, position));
    }
    if (first === QUOTE) return this.readString(position, !this.options.standardStrings);
    if (first === DOUBLE_QUOTE) return this.take('quotedName', endOfQuotedName(sql, position));
    if (first === DOLLAR) return this.readDollar();
    return this.take('symbol', position + 1);
  }

  private readPrefixedQuote(): Token | undefined {
    const { sql, position } = this;
    switch (sql[position]) {
      case 'e':
      case 'E':
        return sql[position + 1] === "'" ? this.readString(position + 1, true) : undefined;
      case 'b':
      case 'B':
      case 'x':
      case 'X':
        return sql[position + 1] === "'" ? this.readString(position + 1, false) : undefined;
      case 'u':
      case 'U':
        if (sql.startsWith("&'", position + 1)) return this.readString(position + 2, false);
        if (!sql.startsWith('&"', position + 1)) return undefined;
        return this.take('unicodeName', endOfQuotedName(sql, position + 2));
      default:
        return undefined;
    }
  }

  private readString(quote: number, backslashEscapes: boolean): Token {
    return this.take('string', endOfString(this.sql, quote, backslashEscapes));
  }

  private readDollar(): Token {
    const { sql, position } = this;
    let at = position + 1;
    if (isDigit(sql.charCodeAt(at))) return this.take('parameter', endOfDigits(sql, at));
    while (isTagPart(sql.charCodeAt(at))) at++;
    if (sql.charCodeAt(at) !== DOLLAR) return this.take('symbol', position + 1);

    const delimiter = sql.slice(position, at + 1);
    const closing = sql.indexOf(delimiter, at + 1);
    return this.take('string', closing < 0 ? NEVER_CLOSED : closing + delimiter.length);
  }

  private take(kind: TokenKind, end: number): Token {
    if (end === NEVER_CLOSED) return this.take('unterminated', this.sql.length);
    const token = { kind, start: this.position, end };
    this.position = end;
    return token;
  }
}

export function skipSpace(sql: string, at: number): number {
  while (isSpace(sql.charCodeAt(at))) at++;
  return at;
}

function endOfLine(sql: string, at: number): number {
  while (at < sql.length && !isLineEnd(sql.charCodeAt(at))) at++;
  return at;
}

function endOfBlockComment(sql: string, at: number): number {
  let depth = 0;
  while (at < sql.length) {
    if (sql.startsWith('/*', at)) {
      depth++;
      at += 2;
    } else if (sql.startsWith('*/', at)) {
      at += 2;
      if (--depth === 0) return at;
    } else {
      at++;
    }
  }
  return NEVER_CLOSED;
}

function endOfWord(sql: string, at: number): number {
  while (isWordPart(sql.charCodeAt(at))) at++;
  return at;
}

function endOfNumber(sql: string, start: number): number {
  let at = endOfDigits(sql, start);
  if (sql.charCodeAt(at) === DOT) at = endOfDigits(sql, at + 1);
  if (sql[at] !== 'e' && sql[at] !== 'E') return at;
  const exponent = sql[at + 1] === '+' || sql[at + 1] === '-' ? at + 2 : at + 1;
  return isDigit(sql.charCodeAt(exponent)) ? endOfDigits(sql, exponent) : at;
}

/** 1_000 is one number since Postgres 16, but before 15 a word may touch a number: 1_a$$ is 1 named _a$$. */
function endOfDigits(sql: string, at: number): number {
  while (isDigit(sql.charCodeAt(at))) at++;
  let grouped = at;
  while (sql.charCodeAt(grouped) === UNDERSCORE || isDigit(sql.charCodeAt(grouped))) grouped++;
  return isWordPart(sql.charCodeAt(grouped)) ? at : grouped;
}

function endOfQuotedName(sql: string, quote: number): number {
  for (let at = sql.indexOf('"', quote + 1); at >= 0; at = sql.indexOf('"', at + 2)) {
    if (sql.charCodeAt(at + 1) !== DOUBLE_QUOTE) return at + 1;
  }
  return NEVER_CLOSED;
}

function endOfString(sql: string, quote: number, backslashEscapes: boolean): number {
  for (let at = quote + 1; at < sql.length; at++) {
    const code = sql.charCodeAt(at);
    if (code === BACKSLASH && backslashEscapes) {
      at++;
    } else if (code === QUOTE) {
      const reopening = findReopeningQuote(sql, at + 1);
      if (reopening === undefined) return at + 1;
      at = reopening;
    }
  }
  return NEVER_CLOSED;
}

/**
 * A string continues, under the same escaping rules, after a doubled quote or at a quote that starts a later
 * line.
 */
function findReopeningQuote(sql: string, start: number): number | undefined {
  let crossedLine = false;
  let at = start;
  for (;;) {
    const code = sql.charCodeAt(at);
    if (isSpace(code)) {
      crossedLine ||= isLineEnd(code);
      at++;
    } else if (sql.startsWith('--', at)) {
      at = endOfLine(sql, at);
    } else {
      return code === QUOTE && (crossedLine || at === start) ? at : undefined;
    }
  }
}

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
      // After a dot or AS, even a reserved word is a name: `t.end`, `1 AS into`.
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

/** Folds only ASCII letters, as the server does: other characters may be single bytes of a multibyte one. */
export function foldAscii(name: string): string {
  return name.replace(/[A-Z]+/g, (letters) => letters.toLowerCase());
}

/** A doubled quote, or the gap between two parts of one string. In an E string, also a backslash and what it escapes. */
const PLAIN_ESCAPE = /''|'[^']*'/g;
const BACKSLASH_ESCAPE = /\\.|''|'[^']*'/gs;

const ESCAPED: Record<string, string> = {
  "''": "'",
  "\\'": "'",
  '\\\\': '\\',
  '\\n': '\n',
  '\\r': '\r',
  '\\t': '\t',
};

/** The text that a string stands for. Escapes by number are left as they are. */
export function contentOf(sql: string, { start, end }: Token): string {
  const text = sql.slice(start, end);
  if (!text.startsWith('$'))
    return text
      .slice(text.indexOf("'") + 1, -1)
      .replace(
        /^e/i.test(text) ? BACKSLASH_ESCAPE : PLAIN_ESCAPE,
        (escape) => ESCAPED[escape] ?? (escape.startsWith("'") ? '' : escape),
      );
  const delimiterLength = text.indexOf('$', 1) + 1;
  return text.slice(delimiterLength, -delimiterLength);
}
