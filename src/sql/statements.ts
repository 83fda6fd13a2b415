import { SqlError, SqlState } from '../errors.js';
import { StatementClassifier, type StatementTraits } from './classifier.js';
import { StandardStringsTracker } from './string-mode.js';
import { skipSpace, termOf, Tokenizer, type ScanOptions, type Term, type Token } from './tokenizer.js';

export interface Statement extends StatementTraits {
  /** The statement without its semicolon. Leading comments are included, since they may be planner hints. */
  text: string;
  /** The characters before `text`, in code points, as Postgres counts an error's position. */
  offset: number;
  /** The statement has a string whose meaning depends on standard_conforming_strings or backslash_quote. */
  hasEscapes: boolean;
}

export interface Script<Item = Statement> {
  /** The script with spaces in place of `\restrict` and `\unrestrict` lines, so that error positions stay correct. */
  text: string;
  statements: Item[];
}

/** pg_dump writes these lines to keep psql from running other backslash commands, which pgfan never runs. */
const RESTRICT_LINE = /\\(?:un)?restrict[ \t]+[a-zA-Z0-9]+[ \t]*(?=[\r\n]|$)/y;

/** Each statement takes over 100 bytes here, so 16 MB of `a;a;a;` would otherwise take a gigabyte. */
const MAX_STATEMENTS = 1_000_000;

/**
 * Splits a script where Postgres's grammar does, leaving out empty statements as it does. Whatever is left
 * open at the end is one last statement, for the server to refuse. Throws a SqlError past MAX_STATEMENTS.
 */
export function splitStatements(sql: string, options: ScanOptions): Statement[] {
  return split(sql, options, false, (statement) => statement).statements;
}

/** Like `splitStatements`, for text that may have been written for psql. */
export function splitScript(sql: string, options: ScanOptions): Script {
  return mapScript(sql, options, (statement) => statement);
}

/** Like `splitScript`, but keeps only what `map` makes of each statement. */
export function mapScript<Item>(
  sql: string,
  options: ScanOptions,
  map: (statement: Statement) => Item,
): Script<Item> {
  return split(sql, options, true, map);
}

function split<Item>(
  sql: string,
  { standardStrings }: ScanOptions,
  skipsRestrict: boolean,
  map: (statement: Statement) => Item,
): Script<Item> {
  const statements: Item[] = [];
  const options = { standardStrings };
  const tracker = StandardStringsTracker.of(sql, standardStrings);
  const tokenizer = new Tokenizer(sql, options);
  const escapesIn = escapeFinder(sql);
  let blanked = '';
  let hasEscapes = false;
  let firstToken = 0;
  const codePointsBefore = codePointCounter(sql);
  let classifier = new StatementClassifier();
  let nesting = new StatementNesting();
  let previous: Term | undefined;
  let start = 0;
  let end = 0;

  const finishStatement = (): void => {
    if (classifier.isEmpty) return;
    if (statements.length === MAX_STATEMENTS) {
      throw new SqlError(SqlState.overLimit, `the script has more than ${MAX_STATEMENTS} statements`);
    }
    start = skipSpace(sql, start);
    const traits = classifier.traits();
    statements.push(
      map({ text: sql.slice(start, end), offset: codePointsBefore(start), hasEscapes, ...traits }),
    );
    if (tracker) options.standardStrings = tracker.after(sql.slice(firstToken, end), traits.control);
    hasEscapes = false;
    classifier = new StatementClassifier();
    nesting = new StatementNesting();
  };

  for (let token = tokenizer.next(); token; token = tokenizer.next()) {
    const term = termOf(sql, token, previous);
    if (term === ';' && !nesting.isOpen) {
      finishStatement();
      start = token.end;
    } else if (term === '\\' && skipsRestrict && classifier.isEmpty && isRestrictLine(sql, token.start)) {
      start = RESTRICT_LINE.lastIndex;
      blanked += sql.slice(blanked.length, token.start) + ' '.repeat(start - token.start);
      tokenizer.skipTo(start);
    } else {
      if (classifier.isEmpty) firstToken = token.start;
      if (token.kind === 'string' || token.kind === 'unterminated') hasEscapes ||= escapesIn(token);
      classifier.add(term, nesting.parentheses);
      nesting.add(term, previous, classifier.createsRoutine);
      end = token.end;
    }
    previous = term;
  }
  finishStatement();
  return { text: blanked + sql.slice(blanked.length), statements };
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
  let at = 0;
  let count = 0;
  return (index) => {
    for (; at < index; count++) at += (text.codePointAt(at) ?? 0) > 0xffff ? 2 : 1;
    return count;
  };
}
