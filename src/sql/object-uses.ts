// Finds the routines that SQL may call, and the tables and views that it may read or write. Schemas are ignored.
import { contentOf, foldAscii, Tokenizer, type ScanOptions, type Token } from './tokenizer.js';

export const USE_KINDS = ['call', 'read', 'write'] as const;
export type UseKind = (typeof USE_KINDS)[number];

/** A kind of use and the object's name, as one string to compare. */
export type ObjectUse = `${UseKind} ${string}`;

/** The use of a statement that may make or change an object. */
export const DDL: ObjectUse = 'write ';

/** Stands for a run of characters outside ASCII, whose bytes depend on the encoding. */
export const NON_ASCII = '\x80';

const MAX_NAME_LENGTH = 63;

/** After these words, a name and a parenthesis start a list of columns or parameters. */
const BEFORE_LIST = new Set(['into', 'as', 'with', 'recursive', 'copy', 'table', 'function', 'procedure']);
const WRITES = new Set(['insert', 'update', 'delete', 'merge', 'copy', 'truncate']);

/** How deep strings within strings are read as SQL. */
export const MAX_NESTING = 3;

/** The word before a parenthesis, or the end of a quoted name or a comment there. The table of an INSERT is left out. */
const BEFORE_PARENTHESIS = /\((?<=([\w$\x80-\xff]+|"|\*\/)\s*\()(?<!\binto\s+[\w$."]+\s*\()/gi;

export function useOf(kind: UseKind, name: string): ObjectUse {
  return `${kind} ${name.slice(0, MAX_NAME_LENGTH).replace(/[^\0-\x7f]+/g, NON_ASCII)}`;
}

export function nameOf(use: ObjectUse): string {
  return use.slice(use.indexOf(' ') + 1);
}

/** A quick test that is true of all SQL that calls a name which `matters`, and of some that does not. */
export function mayCall(sql: string, matters: (name: string) => boolean): boolean {
  if (!sql.includes('(')) return false;
  BEFORE_PARENTHESIS.lastIndex = 0;
  for (let match; (match = BEFORE_PARENTHESIS.exec(sql));) if (matters(match[1]!.toLowerCase())) return true;
  return false;
}

/**
 * Any name counts as read, and as written if the SQL writes at all. Strings are read as SQL where they may run: in a DO
 * statement, and in a body that has an EXECUTE.
 */
export function objectUsesOf(sql: string, options: ScanOptions, nesting = 0): Set<ObjectUse> {
  const uses = new Set<ObjectUse>();
  const names = new Set<string>();
  const strings: Token[] = [];
  const tokenizer = new Tokenizer(sql, options);
  let [writes, executes, callMayFollowParenthesis] = [false, false, false];
  let verb: string | undefined;
  /** The last token's name, and the word or symbol before that name and its schema. */
  let name: string | undefined;
  let [beforeName, previous] = ['', ''];
  const readString = (token: Token): void => {
    if (nesting < MAX_NESTING)
      for (const use of objectUsesOf(contentOf(sql, token), options, nesting + 1)) uses.add(use);
  };
  for (let token = tokenizer.next(); token; token = tokenizer.next()) {
    const { kind, start, end } = token;
    const word = kind === 'word' || kind === 'symbol' ? foldAscii(sql.slice(start, end)) : '';
    verb = word === ';' ? undefined : (verb ?? word);
    if (word === '(' && name !== undefined) {
      const isList = BEFORE_LIST.has(beforeName) || (beforeName === ')' && !callMayFollowParenthesis);
      if (!isList) uses.add(useOf('call', name));
    }
    if (kind === 'string' && verb === 'do') readString(token);
    else if (kind === 'string' && nesting > 0) strings.push(token);
    name = kind === 'word' ? word : undefined;
    if (kind === 'quotedName') name = sql.slice(start + 1, end - 1).replaceAll('""', '"');
    if (name !== undefined) names.add(name);
    if (name !== undefined && previous !== '.') beforeName = previous;
    if (word === 'create' || word === 'alter') uses.add(DDL);
    writes ||= WRITES.has(word) && previous !== 'for' && previous !== 'key';
    executes ||= word === 'execute';
    callMayFollowParenthesis ||= word === 'distinct' || word === 'operator';
    previous = word;
  }
  if (executes) strings.forEach(readString);
  for (const each of names) {
    uses.add(useOf('read', each));
    if (writes) uses.add(useOf('write', each));
  }
  return uses;
}
