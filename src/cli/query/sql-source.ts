import { basename } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { decodeText, readTextFile } from '../../config/text-file.js';
import { SetupError } from '../../errors.js';
import { splitScript } from '../../sql/statements.js';
import { Tokenizer } from '../../sql/tokenizer.js';
import { safeLine } from '../terminal/safe-text.js';
import type { Style } from '../terminal/style.js';
import { widthOf } from '../terminal/width.js';
import { indexOfCodePoint, joinFiles, type FileSpan, type SqlFile } from './sql-files.js';

export interface SqlSource {
  text: string;
  file?: string;
  /** In place of `file`, where there are several. */
  spans?: FileSpan[];
}

const LINE_END = /\r\n?|\n/;
const SCAN = { standardStrings: true };
const READ_START = /^(select|table|values|show|with|\()$/i;
const WRITE_WORD = /^(insert|update|delete|merge|into)$/i;
const ROWS_START = /^(select|table|values|with|fetch|call|execute|\()$/i;
const OFF = /^(off?|f|fa|fal|fals|false|no?|0)$/i;
/** pg_dump puts these two around its output, and the service skips them. */
const RESTRICT_LINE = /\\(?:un)?restrict[ \t]+[a-z\d]+[ \t]*$/imy;
const WIDEST_EXCERPT = 100;
const NARROWEST_EXCERPT = 20;
const ELLIPSIS = '...';

export async function readSql(
  argument: string | undefined,
  paths: string[] = [],
  settings: Record<string, string> = {},
): Promise<SqlSource> {
  if (argument !== undefined && /^[^\s'"]+\.sql$/i.test(argument))
    throw new SetupError(
      `to run a file, give it with ${paths.length > 0 ? 'its own ' : ''}-f: -f ${argument}`,
    );
  if (argument !== undefined && paths.length > 0)
    throw new SetupError('give the SQL as an argument or with -f, not both');
  if (argument !== undefined) return checked({ text: argument });
  if (paths.length === 0)
    throw new SetupError('give the SQL as an argument, or with -f FILE (-f - reads stdin)');
  if (paths.indexOf('-') !== paths.lastIndexOf('-'))
    throw new SetupError('-f - is given twice, but stdin can be read only once');

  const files: SqlFile[] = [];
  for (const path of paths) files.push(checked(await readSqlFile(path)));
  if (files.length === 1) return files[0]!;
  const standardStrings = !Object.entries(settings).some(
    ([name, value]) => name.toLowerCase() === 'standard_conforming_strings' && OFF.test(value),
  );
  return joinFiles(files, { standardStrings });
}

async function readSqlFile(path: string): Promise<SqlFile> {
  if (path !== '-') return { text: readTextFile(path), file: path };
  return { text: decodeText(await buffer(process.stdin), 'stdin'), file: 'stdin' };
}

function checked<Source extends SqlSource>(source: Source): Source {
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
  for (let token = tokenizer.next(); token; token = tokenizer.next()) {
    if (token.kind !== 'symbol' || sql[token.start] !== '\\') continue;
    RESTRICT_LINE.lastIndex = token.start;
    if (!RESTRICT_LINE.test(sql)) return token.start;
  }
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
  const index =
    position === undefined
      ? startOfStatement(source.text, statement)
      : indexOfCodePoint(source.text, position - 1);
  if (index === undefined) return [];
  const { text, file, at } = withinFile(source, index);
  const linesBefore = text.slice(0, at).split(LINE_END);
  const shown = (part: string): string[] => [...safeLine(part.replaceAll('\t', ' '))];
  const before = shown(
    linesBefore
      .at(-1)!
      .slice(-2 * WIDEST_EXCERPT)
      .trimStart(),
  );
  const after = shown(text.slice(at, at + 2 * WIDEST_EXCERPT).split(LINE_END)[0]!);

  const label = `  ${file === undefined ? 'LINE ' : `${safeLine(file)}:`}${linesBefore.length}: `;
  const room = Math.max(Math.min(style.width, WIDEST_EXCERPT) - widthOf(label) - 1, NARROWEST_EXCERPT);
  const roomBefore = Math.max(room - widthOf(after.join('')), Math.floor(room / 2));
  const head = shorten(before.reverse(), roomBefore).reverse().join('');
  const line = label + head + shorten(after, room - widthOf(head)).join('');
  return position === undefined ? [line] : [line, ' '.repeat(widthOf(label + head)) + style.red('^')];
}

/**
 * The line of the statement that follows the `completed` ones. A failed target's stream may stop short at a
 * statement that returned a database's own types, so after one that can return rows the failure may lie further on.
 */
export function pointAfter(source: SqlSource, completed: number, style: Style): string[] {
  const [next, later] = splitScript(source.text, SCAN).statements.slice(completed, completed + 2);
  if (!next) return [];
  const { start, end } = new Tokenizer(next.text, SCAN).next()!;
  const mayReturnRows = ROWS_START.test(next.text.slice(start, end)) || /\breturning\b/i.test(next.text);
  const line = pointAt(source, { statement: completed }, style);
  return later && mayReturnRows ? [...line, '  (or a later statement)'] : line;
}

/** The file that `index` is in, by the shortest name that tells it from the others. */
function withinFile({ text, file, spans }: SqlSource, index: number): SqlSource & { at: number } {
  if (!spans) return { text, file: file && basename(file), at: index };
  const { file: path, start, end } = spans.findLast((span) => span.start <= index)!;
  const isAmbiguous = spans.some((other) => other.file !== path && basename(other.file) === basename(path));
  return {
    text: text.slice(start, end),
    file: isAmbiguous ? path : basename(path),
    at: Math.min(index, end) - start,
  };
}

function shorten(characters: string[], width: number): string[] {
  if (widthOf(characters.join('')) <= width) return characters;
  let used = ELLIPSIS.length;
  return [...characters.filter((character) => (used += widthOf(character)) <= width), ELLIPSIS];
}

function startOfStatement(sql: string, index: number | undefined): number | undefined {
  const statement = index === undefined ? undefined : splitScript(sql, SCAN).statements[index];
  if (!statement) return undefined;
  return indexOfCodePoint(sql, statement.offset) + new Tokenizer(statement.text, SCAN).next()!.start;
}
