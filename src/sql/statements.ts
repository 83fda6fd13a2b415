import { SqlError, SqlState } from '../errors.js';
import { StatementClassifier, type StatementTraits } from './classifier.js';
import { copyDataAfter, type CopyData, type TextRange } from './copy-data.js';
import { StandardStringsTracker } from './string-mode.js';
import { skipSpace, termOf, Tokenizer, type ScanOptions, type Term, type Token } from './tokenizer.js';

export interface Statement extends StatementTraits {
  /** The statement without its semicolon. Leading comments are included, since they may be planner hints. */
  text: string;
  /** The characters before `text`, in code points, as Postgres counts an error's position. */
  offset: number;
  /** The statement has a string whose meaning depends on standard_conforming_strings or backslash_quote. */
  hasEscapes: boolean;
  /** In a script, what follows the semicolon of a COPY FROM STDIN. That statement's `text` has no leading comments. */
  copyData?: CopyData | undefined;
}

export interface Script<Item = Statement> {
  /** The script with spaces in place of COPY data and `\restrict` and `\unrestrict` lines, so that error positions stay correct. */
  text: string;
  statements: Item[];
}

/** pg_dump writes these lines to keep psql from running other backslash commands, which pgfan never runs. */
const RESTRICT_LINE = /\\(?:un)?restrict[ \t]+[a-zA-Z0-9]+[ \t]*(?=[\r\n]|$)/y;

/** Each statement takes over 100 bytes here, so 16 MB of `a;a;a;` would otherwise take a gigabyte. */
const MAX_STATEMENTS = 1_000_000;

const MAY_COPY_FROM_CLIENT = /std(?:in|out)\b/i;

/**
 * Splits a script where Postgres's grammar does, leaving out empty statements as it does. Whatever is left
 * open at the end is one last statement, for the server to refuse. Throws a SqlError past MAX_STATEMENTS.
 */
export function splitStatements(sql: string, options: ScanOptions): Statement[] {
  return collect(sql, options, false, (statement) => statement).statements;
}

/** Like `splitStatements`, for text that may have been written for psql, and so may hold data for COPY. */
export function splitScript(sql: string, options: ScanOptions): Script {
  return mapScript(sql, options, (statement) => statement);
}

/** Like `splitScript`, but keeps only what `map` makes of each statement. */
export function mapScript<Item>(
  sql: string,
  options: ScanOptions,
  map: (statement: Statement) => Item,
): Script<Item> {
  return collect(sql, options, true, map);
}

/** A script for scans that must see only SQL. A `fill` of one space keeps every index as it was. */
export function withoutCopyData(sql: string, options: ScanOptions, fill: '' | ' ' = ''): string {
  if (!MAY_COPY_FROM_CLIENT.test(sql)) return sql;
  let kept = '';
  let at = 0;
  split(sql, options, true, ({ copyData }) => {
    if (!copyData) return;
    kept += sql.slice(at, copyData.start) + fill.repeat(copyData.end - copyData.start);
    at = copyData.end;
  });
  return kept + sql.slice(at);
}

function collect<Item>(
  sql: string,
  options: ScanOptions,
  isForPsql: boolean,
  map: (statement: Statement) => Item,
): Script<Item> {
  const statements: Item[] = [];
  const text = split(sql, options, isForPsql, (statement) => {
    if (statements.length === MAX_STATEMENTS) {
      throw new SqlError(SqlState.overLimit, `the script has more than ${MAX_STATEMENTS} statements`);
    }
    statements.push(map(statement));
  });
  return { text, statements };
}

/** Returns the script's `text`. */
function split(
  sql: string,
  { standardStrings }: ScanOptions,
  isForPsql: boolean,
  visit: (statement: Statement) => void,
): string {
  const options = { standardStrings };
  const tracker = StandardStringsTracker.of(sql, standardStrings);
  let tokenizer = new Tokenizer(sql, options);
  const escapesIn = escapeFinder(sql);
  let blanked = '';
  let blankedUpTo = 0;
  let hasEscapes = false;
  let firstToken = 0;
  const codePointsBefore = codePointCounter(sql);
  let classifier = new StatementClassifier();
  let nesting = new StatementNesting();
  let previous: Term | undefined;
  let start = 0;
  let end = 0;
  /** The data of the COPY statements that end on the current line. The rest of that line is SQL. */
  let dataAhead: TextRange | undefined;
  /** The data that was passed last. A statement that began on the line of its COPY goes on after it. */
  let dataBehind: TextRange | undefined;

  const blank = (range: TextRange): void => {
    blanked += sql.slice(blankedUpTo, range.start) + spacesFor(sql, range);
    blankedUpTo = range.end;
  };

  const textFrom = (index: number): string =>
    dataBehind && index < dataBehind.start && end > dataBehind.end
      ? sql.slice(index, dataBehind.start) + spacesFor(sql, dataBehind) + sql.slice(dataBehind.end, end)
      : sql.slice(index, end);

  /** The tokenizer is kept to the rest of the line, so that it never looks into the data. */
  const takeData = (afterSemicolon: number): CopyData => {
    const data = copyDataAfter(sql, dataAhead ? dataAhead.end - 1 : afterSemicolon);
    dataAhead = { start: (dataAhead ?? data).start, end: data.end };
    tokenizer = new Tokenizer(sql.slice(0, dataAhead.start), options);
    tokenizer.skipTo(afterSemicolon);
    return data;
  };

  const nextToken = (): Token | undefined => {
    const token = tokenizer.next();
    if (token || !dataAhead) return token;
    blank((dataBehind = dataAhead));
    dataAhead = undefined;
    if (classifier.isEmpty) start = dataBehind.end;
    tokenizer = new Tokenizer(sql, options);
    tokenizer.skipTo(dataBehind.end);
    return tokenizer.next();
  };

  const finishStatement = (semicolon?: Token): void => {
    if (classifier.isEmpty) return;
    const traits = classifier.traits();
    const takesData = isForPsql && traits.copiesFromClient;
    start = takesData ? firstToken : skipSpace(sql, start);
    const offset = codePointsBefore(start);
    const statement: Statement = { text: textFrom(start), offset, hasEscapes, ...traits };
    if (takesData && semicolon) statement.copyData = takeData(semicolon.end);
    visit(statement);
    if (tracker) options.standardStrings = tracker.after(textFrom(firstToken), traits.control);
    hasEscapes = false;
    classifier = new StatementClassifier();
    nesting = new StatementNesting();
  };

  for (let token = nextToken(); token; token = nextToken()) {
    const term = termOf(sql, token, previous);
    if (term === ';' && !nesting.isOpen) {
      finishStatement(token);
      start = token.end;
    } else if (term === '\\' && isForPsql && classifier.isEmpty && isRestrictLine(sql, token.start)) {
      start = RESTRICT_LINE.lastIndex;
      blank({ start: token.start, end: start });
      tokenizer.skipTo(start);
    } else {
      if (classifier.isEmpty) firstToken = token.start;
      if (token.kind === 'string' || token.kind === 'unterminated') hasEscapes ||= escapesIn(token);
      classifier.add(term, nesting.parentheses);
      nesting.add(term, previous, classifier.createsRoutine);
      end = token.end;
      // A quote or comment that is open where data begins ends its statement, for the server to refuse.
      if (token.kind === 'unterminated') finishStatement();
    }
    previous = term;
  }
  finishStatement();
  return blanked + sql.slice(blankedUpTo);
}

function spacesFor(sql: string, { start, end }: TextRange): string {
  return ' '.repeat(codePointCounter(sql.slice(start, end))(end - start));
}

function isRestrictLine(sql: string, at: number): boolean {
  RESTRICT_LINE.lastIndex = at;
  return RESTRICT_LINE.test(sql);
}

/**
 * Returns a test for `hasEscapes`, which must be given tokens in order. A U&'' string counts, since Postgres
 * refuses it when standard_conforming_strings is off.
 */
function escapeFinder(sql: string): (token: Token) => boolean {
  let backslash = sql.indexOf('\\');
  return ({ start, end }) => {
    const prefix = sql.charAt(start).toLowerCase();
    if (prefix === 'u') return true;
    if (backslash >= 0 && backslash < start) backslash = sql.indexOf('\\', start);
    if (backslash < 0 || backslash >= end) return false;
    return prefix === "'" || (prefix === 'e' && sql.slice(start, end).includes("\\'"));
  };
}

/** Tracks the two constructs in which a semicolon ends no statement: parentheses, and BEGIN ATOMIC ... END. */
class StatementNesting {
  parentheses = 0;
  private bodies = 0;
  /** The statement being read inside a body. */
  private inner: StatementClassifier | undefined;

  get isOpen(): boolean {
    return this.parentheses > 0 || this.bodies > 0;
  }

  add(term: Term, previous: Term | undefined, inRoutine: boolean): void {
    if (term === '(') this.parentheses++;
    else if (term === ')' && this.parentheses > 0) this.parentheses--;
    if (!inRoutine || this.parentheses > 0) return;

    if (previous === 'begin' && term === 'atomic' && (this.inner?.createsRoutine ?? true)) {
      this.bodies++;
      this.inner = new StatementClassifier();
    } else if (term === ';') {
      this.inner = new StatementClassifier();
    } else if (term === 'end' && this.inner?.isEmpty) {
      // Only a body's own END can stand where a statement would start, so CASE needs no counting.
      this.bodies--;
      this.inner = undefined;
    } else {
      this.inner?.add(term, 0);
    }
  }
}

/** Turns rising string indexes into counts of code points, reading the text once. */
function codePointCounter(text: string): (index: number) => number {
  if (!/[\ud800-\udbff]/.test(text)) return (index) => index;
  let at = 0;
  let count = 0;
  return (index) => {
    for (; at < index; count++) at += (text.codePointAt(at) ?? 0) > 0xffff ? 2 : 1;
    return count;
  };
}
