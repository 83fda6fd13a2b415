// Finds the up half of a migration file that also holds its down half. Like those tools, it reads markers by the line.
import { Tokenizer } from './tokenizer.js';

export interface UpHalf {
  /** The file with spaces in place of all that must not run, so that lines and positions stay the file's. */
  sql: string;
  /** A marker says that the file must run outside a transaction. */
  forbidsTransaction: boolean;
}

/** The markers of dbmate, goose and sql-migrate. */
const MARKER =
  /^[ \t]*--+[ \t]*(?:migrate:[ \t]*|\+(?:goose|migrate)[ \t]+)(up|down|statementend|no[ \t]+transaction)\b(.*)/gim;
/** tern's marker, before which all is the up half. */
const DIVIDER = /^---- create above \/ drop below ----/m;
/** The markers of node-pg-migrate and of plain files. One alone may be an ordinary comment, so they count only as a pair. */
const WORDED_MARKER = /^[ \t]*--+[ \t]*(up|down)(?: migration)?[ \t]*$/gim;
const NO_TRANSACTION_OPTION = /\btransaction:[ \t]*false\b|\bnotransaction\b/i;

/** Returns the fault of a file whose halves cannot be told apart. */
export function upHalfOf(file: string): UpHalf | { fault: string } {
  const text = (file.startsWith('\ufeff') ? ` ${file.slice(1)}` : file).split(DIVIDER, 1)[0]!;
  const worded = new Set<string>();
  for (const [, word] of text.matchAll(WORDED_MARKER)) worded.add(word!.toLowerCase());
  const markers = text.matchAll(worded.size === 2 && text.search(MARKER) < 0 ? WORDED_MARKER : MARKER);
  let section: 'none' | 'up' | 'down' = 'none';
  let forbidsTransaction = false;
  let hasUp = false;
  let preamble: string | undefined;
  let sql = '';
  let at = 0;
  for (const { 0: line, 1: word = '', 2: options = '', index } of markers) {
    const marker = word.toLowerCase();
    forbidsTransaction ||=
      marker.startsWith('no') || (marker === 'up' && NO_TRANSACTION_OPTION.test(options));
    if (marker.startsWith('no') || (marker === 'statementend' && section !== 'up')) continue;
    const before = text.slice(at, index);
    preamble ??= before;
    // These tools end a statement at a marker, with or without a semicolon.
    sql +=
      (section === 'down' ? blank(before) : before) + (section === 'up' ? ';' : ' ') + blank(line.slice(1));
    at = index + line.length;
    if (marker === 'up' || marker === 'down') section = marker;
    hasUp ||= marker === 'up';
  }
  if (section !== 'none' && !hasUp) return { fault: 'has a down marker and no up marker' };
  if (preamble && new Tokenizer(preamble, { standardStrings: true }).next())
    return { fault: 'has SQL before its first up or down marker' };
  return { sql: section === 'down' ? sql : sql + text.slice(at), forbidsTransaction };
}

/** Gives a space for each code point, as Postgres counts positions, and keeps the line ends. */
export function blank(text: string): string {
  return text
    .replace(/[\ud800-\udbff][\udc00-\udfff]/g, ' ')
    .replace(/[^\r\n]+/g, ({ length }) => ' '.repeat(length));
}
