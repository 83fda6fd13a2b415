// Reads the SQL to run from an argument, stdin or files, and joins several files into one script.
import { buffer } from 'node:stream/consumers';
import { readFileBytes } from '../../config/text-file.js';
import { SetupError } from '../../errors.js';
import { splitScript, withoutCopyData } from '../../sql/statements.js';
import { Tokenizer, type ScanOptions } from '../../sql/tokenizer.js';
import { decodeScript } from './script-encoding.js';

export interface SqlSource {
  text: string;
  file?: string;
  /** The files of a script that was joined from several, in place of `file`. */
  spans?: FileSpan[];
}

export const LINE_END = /\r\n?|\n/;
export const SCAN = { standardStrings: true };
const READ_START = /^(select|table|values|show|with|\()$/i;
const WRITE_WORD = /^(insert|update|delete|merge|into)$/i;
const OFF = /^(off?|f|fa|fal|fals|false|no?|0)$/i;
/** pg_dump puts \restrict and \unrestrict lines around its output, and the service skips them. */
const RESTRICT_LINE = /\\(?:un)?restrict[ \t]+[a-z\d]+[ \t]*$/imy;

export async function readSql(
  argument: string | undefined,
  paths: string[] = [],
  settings: Record<string, string | number | boolean> = {},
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
    ([name, value]) => name.toLowerCase() === 'standard_conforming_strings' && OFF.test(String(value)),
  );
  return joinFiles(files, { standardStrings });
}

async function readSqlFile(path: string): Promise<SqlFile> {
  if (path !== '-') return { text: decodeScript(readFileBytes(path), path), file: path };
  return { text: decodeScript(await buffer(process.stdin), 'stdin'), file: 'stdin' };
}

function checked<Source extends SqlSource>(source: Source): Source {
  if (source.text.trim() === '') throw new SetupError(`${source.file ?? 'the SQL'} is empty`);
  refuseBackslashCommands(source);
  return source;
}

export function refuseBackslashCommands({ text, file }: SqlSource): void {
  if (!text.includes('\\')) return;
  // The server's standard_conforming_strings is unknown here, so only a backslash that is a command under both
  // values is refused.
  const at = firstBackslash(text, true);
  if (at === undefined || firstBackslash(text, false) === undefined) return;
  const name = /^\\(?:[a-z_]+|\S?)/i.exec(text.slice(at, at + 30))![0];
  const line = text.slice(0, at).split(LINE_END).length;
  const cause =
    name === '\\.' || name === '\\N'
      ? 'this looks like data for COPY, but no COPY ... FROM stdin; is open here'
      : `${name} is a psql command, not SQL; pgfan runs only SQL`;
  throw new SetupError(`${file === undefined ? 'line ' : `${file}:`}${line}: ${cause}`);
}

function firstBackslash(script: string, standardStrings: boolean): number | undefined {
  const sql = withoutCopyData(script, { standardStrings }, ' ');
  const tokenizer = new Tokenizer(sql, { standardStrings });
  for (let token = tokenizer.next(); token; token = tokenizer.next()) {
    if (token.kind !== 'symbol' || sql[token.start] !== '\\') continue;
    RESTRICT_LINE.lastIndex = token.start;
    if (!RESTRICT_LINE.test(sql)) return token.start;
  }
  return undefined;
}

/**
 * Guesses whether the SQL only reads, to choose the summary's wording. A function that the SQL calls may still
 * write.
 */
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

interface SqlFile {
  file: string;
  text: string;
}

/** A file within a script, by UTF-16 index. */
export interface FileSpan {
  file: string;
  start: number;
  end: number;
}

/** The line break ends a comment, and the semicolon a statement. */
const SEPARATOR = '\n;\n';

/**
 * Whether \' ends a string depends on the server's standard_conforming_strings. This suffix is a comment if the
 * file's last string has ended, and a syntax error if it has not.
 */
const OPEN_STRING_GUARD = "\n--',,";

/** Throws if a statement or its COPY data would run on from one file into the next. */
function joinFiles(files: SqlFile[], scan: ScanOptions): { text: string; spans: FileSpan[] } {
  refuseUnfinished(files, scan);
  let script = '';
  const spans = files.map(({ file, text }, index) => {
    const start = script.length;
    script += text;
    if (index < files.length - 1) script += (text.includes("\\'") ? OPEN_STRING_GUARD : '') + SEPARATOR;
    return { file, start, end: start + text.trimEnd().length };
  });
  return { text: script, spans };
}

function refuseUnfinished(files: SqlFile[], scan: ScanOptions): void {
  const { statements } = splitScript(files.map(({ text }) => text).join(SEPARATOR), scan);
  let fileStart = 0;
  let fileIndex = 0;
  let next = 0;
  for (const { file, text } of files.slice(0, -1)) {
    const fileEnd = fileStart + codePointsIn(text);
    const refuse = (offset: number, cause: string): never => {
      const before = text.slice(0, indexOfCodePoint(text, offset - fileStart));
      throw new SetupError(`${file}:${before.split(LINE_END).length}: ${cause}`);
    };
    for (; (statements[next]?.offset ?? Infinity) < fileEnd; next++) {
      const { copyData, offset } = statements[next]!;
      // The closing line may end in the separator's line break.
      if (copyData && (copyData.text === undefined || copyData.end > fileIndex + text.length + 1))
        refuse(offset, '0A000: this COPY FROM STDIN has no data that a line \\. closes within the file');
    }
    const last = statements[next - 1];
    if (last && last.offset + codePointsIn(last.text) > fileEnd)
      refuse(
        last.offset,
        'what starts here leaves a quote, comment, parenthesis or BEGIN ATOMIC open at the end of the file',
      );
    fileIndex += text.length + SEPARATOR.length;
    fileStart = fileEnd + SEPARATOR.length;
  }
}

/** Statements' offsets count code points, as Postgres does. */
function codePointsIn(text: string): number {
  return text.replace(/[\u{10000}-\u{10ffff}]/gu, ' ').length;
}

export function indexOfCodePoint(text: string, codePoints: number): number {
  let at = 0;
  for (let left = codePoints; left > 0 && at < text.length; left--)
    at += text.codePointAt(at)! > 0xffff ? 2 : 1;
  return at;
}
