// Several files as one script.
import { SetupError } from '../../errors.js';
import { splitScript } from '../../sql/statements.js';
import type { ScanOptions } from '../../sql/tokenizer.js';

export interface SqlFile {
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
 * Whether \' ends a string depends on the server's standard_conforming_strings. This is a comment if the file's
 * last string has ended, and a syntax error if it has not.
 */
const OPEN_STRING_TRAP = "\n--',,";

/** Throws if a statement would run on from one file into the next. */
export function joinFiles(files: SqlFile[], scan: ScanOptions): { text: string; spans: FileSpan[] } {
  refuseUnfinished(files, scan);
  let script = '';
  const spans = files.map(({ file, text }, index) => {
    const start = script.length;
    script += text;
    if (index < files.length - 1) script += (text.includes("\\'") ? OPEN_STRING_TRAP : '') + SEPARATOR;
    return { file, start, end: start + text.trimEnd().length };
  });
  return { text: script, spans };
}

function refuseUnfinished(files: SqlFile[], scan: ScanOptions): void {
  const { statements } = splitScript(files.map(({ text }) => text).join(SEPARATOR), scan);
  let fileStart = 0;
  let next = 0;
  for (const { file, text } of files.slice(0, -1)) {
    const fileEnd = fileStart + codePointsIn(text);
    while ((statements[next]?.offset ?? Infinity) < fileEnd) next++;
    const last = statements[next - 1];
    if (last && last.offset + codePointsIn(last.text) > fileEnd) {
      const before = text.slice(0, indexOfCodePoint(text, last.offset - fileStart));
      throw new SetupError(
        `${file}:${before.split(/\r\n?|\n/).length}: what starts here leaves a quote, comment, parenthesis or BEGIN ATOMIC open at the end of the file`,
      );
    }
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
