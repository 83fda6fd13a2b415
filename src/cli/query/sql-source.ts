import { basename } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { decodeText, readTextFile } from '../../config/text-file.js';
import { SetupError } from '../../errors.js';
import { splitStatements } from '../../sql/statements.js';
import { Tokenizer } from '../../sql/tokenizer.js';
import { safeLine } from '../terminal/safe-text.js';
import type { Style } from '../terminal/style.js';
import { widthOf } from '../terminal/width.js';

export interface SqlSource {
  text: string;
  file?: string;
}

const LINE_END = /\r\n?|\n/;
const SCAN = { standardStrings: true };
const READ_START = /^(select|table|values|show|with|\()$/i;
const WRITE_WORD = /^(insert|update|delete|merge|into)$/i;
const WIDEST_EXCERPT = 100;
const NARROWEST_EXCERPT = 20;
const ELLIPSIS = '...';

export async function readSql(argument: string | undefined, file: string | undefined): Promise<SqlSource> {
  if (argument !== undefined && file !== undefined)
    throw new SetupError('give the SQL as an argument or with -f, not both');
  if (argument !== undefined && /^[^\s'"]+\.sql$/i.test(argument))
    throw new SetupError(`to run a file, give it with -f: -f ${argument}`);
  let source: SqlSource;
  if (file === '-') source = { text: decodeText(await buffer(process.stdin), 'stdin'), file: 'stdin' };
  else if (file !== undefined) source = { text: readTextFile(file), file };
  else if (argument !== undefined) source = { text: argument };
  else throw new SetupError('give the SQL as an argument, or with -f FILE (-f - reads stdin)');

  if (source.text.trim() === '') throw new SetupError(`${source.file ?? 'the SQL'} is empty`);
  refuseBackslashCommands(source);
  return source;
}

export function refuseBackslashCommands({ text, file }: SqlSource): void {
  if (!text.includes('\\')) return;
  // The server's standard_conforming_strings is not known here, so it must be a command under either.
  const at = firstBackslash(text, true);
  if (at === undefined || firstBackslash(text, false) === undefined) return;
  const name = /^\\(?:[a-z_]+|\S?)/i.exec(text.slice(at, at + 30))![0];
  const line = text.slice(0, at).split(LINE_END).length;
  const cause =
    name === '\\.' || name === '\\N'
      ? 'this is data for COPY FROM STDIN, which pgfan cannot send; use INSERT'
      : `${name} is a psql command, not SQL; pgfan runs only SQL`;
  throw new SetupError(`${file === undefined ? 'line ' : `${file}:`}${line}: ${cause}`);
}

function firstBackslash(sql: string, standardStrings: boolean): number | undefined {
  const tokenizer = new Tokenizer(sql, { standardStrings });
  for (let token = tokenizer.next(); token; token = tokenizer.next())
    if (token.kind === 'symbol' && sql[token.start] === '\\') return token.start;
  return undefined;
}

/** For choosing words only: a function that it calls may still write. */
export function looksLikeRead({ text }: SqlSource): boolean {
  const tokenizer = new Tokenizer(text, SCAN);
  let startsStatement = true;
  for (let token = tokenizer.next(); token; token = tokenizer.next()) {
    const word = text.slice(token.start, token.end);
    if (WRITE_WORD.test(word) || (startsStatement && word !== ';' && !READ_START.test(word))) return false;
    startsStatement = word === ';';
  }
  return true;
}

/** The line that an error is on, with a caret under its position if it has one. */
export function pointAt(
  source: SqlSource,
  { position, statement }: { position?: number; statement?: number },
  style: Style,
): string[] {
  const { text, file } = source;
  const at = position === undefined ? startOfStatement(text, statement) : indexOf(text, position - 1);
  if (at === undefined) return [];
  const linesBefore = text.slice(0, at).split(LINE_END);
  const shown = (part: string): string[] => [...safeLine(part.replaceAll('\t', ' '))];
  const before = shown(
    linesBefore
      .at(-1)!
      .slice(-2 * WIDEST_EXCERPT)
      .trimStart(),
  );
  const after = shown(text.slice(at, at + 2 * WIDEST_EXCERPT).split(LINE_END)[0]!);

  const label = `  ${file === undefined ? 'LINE ' : `${safeLine(basename(file))}:`}${linesBefore.length}: `;
  const room = Math.max(Math.min(style.width, WIDEST_EXCERPT) - widthOf(label) - 1, NARROWEST_EXCERPT);
  const roomBefore = Math.max(room - widthOf(after.join('')), Math.floor(room / 2));
  const head = shorten(before.reverse(), roomBefore).reverse().join('');
  const line = label + head + shorten(after, room - widthOf(head)).join('');
  return position === undefined ? [line] : [line, ' '.repeat(widthOf(label + head)) + style.red('^')];
}

function shorten(characters: string[], width: number): string[] {
  if (widthOf(characters.join('')) <= width) return characters;
  let used = ELLIPSIS.length;
  return [...characters.filter((character) => (used += widthOf(character)) <= width), ELLIPSIS];
}

function startOfStatement(sql: string, index: number | undefined): number | undefined {
  const statement = index === undefined ? undefined : splitStatements(sql, SCAN)[index];
  if (!statement) return undefined;
  return indexOf(sql, statement.offset) + new Tokenizer(statement.text, SCAN).next()!.start;
}

/** Postgres counts code points, and a string UTF-16 units. */
function indexOf(text: string, codePoints: number): number {
  let at = 0;
  for (let left = codePoints; left > 0 && at < text.length; left--)
    at += text.codePointAt(at)! > 0xffff ? 2 : 1;
  return at;
}
