// Splits a statement whose first CTE is pgfan_each into the CTE, which every target runs, and the outer query.
import { SqlError, SqlState } from '../errors.js';
import { lexemesOf, type Lexeme } from './lexemes.js';
import { keysOfInput, keysOfResult, type SortKey } from './sort-keys.js';
import { splitStatements, withoutCopyData } from './statements.js';
import type { ScanOptions } from './tokenizer.js';

export const EACH = 'pgfan_each';

const MENTIONS_EACH = /pgfan_each|u&"/i;
const SYNTAX_ERROR = '42601';
const MAX_PARAMS = 65_535;

const BEFORE_CTE_NAME = new Set(['with', 'recursive', ',']);
const BEFORE_TABLE_NAME = new Set(['from', 'join', 'table', 'only', 'using', ',', '(']);

/** Each half numbers its own parameters from $1, and every character keeps its place. */
export interface EachStatement {
  /** The statement up to the end of the CTE. */
  cte: string;
  /** The statement up to the end of the CTE's name. */
  opening: string;
  /** The statement after the CTE. */
  closing: string;
  /** For each parameter of a half, its index among those of the whole statement. */
  cteParams: number[];
  outerParams: number[];
  /** The CTE's text shows a write. */
  writes: boolean;
  /** The columns of the CTE by which it chooses its rows, and those by which the outer query sorts. */
  cteSortKeys: SortKey[];
  outerSortKeys: SortKey[];
}

/** Whether any statement of the script defines pgfan_each, in any place. */
export function definesEach(sql: string, scan: ScanOptions): boolean {
  return MENTIONS_EACH.test(sql) && eachDefinitions(withoutCopyData(sql, scan), scan).length > 0;
}

/** Undefined for a statement that does not define pgfan_each. Throws a SqlError if it does so where it cannot be split. */
export function splitEach(sql: string, scan: ScanOptions): EachStatement | undefined {
  const [name, second] = eachDefinitions(sql, scan);
  if (!name) return undefined;
  const before: Lexeme[] = [];
  for (const lexeme of lexemesOf(sql, scan)) {
    if (lexeme.start === name.start) break;
    if (!['(', 'with', 'recursive'].includes(lexeme.word)) throw misplaced(sql, name, before[0] ?? lexeme);
    before.push(lexeme);
  }
  if (second) throw misplaced(sql, second);

  const end = endOfCte(sql, scan, name);
  if (before.at(-1)!.word === 'recursive') refuseLaterCtes(sql, scan, name, end);
  // A statement may begin with parentheses, which the CTE alone would leave open.
  const head = before.map(({ word, start }, at) => {
    const space = sql.slice(before[at - 1]?.end ?? 0, start);
    return space + (word === '(' ? ' ' : sql.slice(start, before[at]!.end));
  });
  const cte = renumbered(head.join('') + sql.slice(before.at(-1)!.end, end), scan);
  const closing = renumbered(sql.slice(end), scan);
  return {
    cte: cte.text,
    opening: sql.slice(0, name.end),
    closing: closing.text,
    cteParams: cte.params,
    outerParams: closing.params,
    writes: splitStatements(cte.text, scan)[0]!.writes,
    cteSortKeys: keysOfResult(sql.slice(startOfBody(sql, scan, name)! + 1, end), scan),
    outerSortKeys: keysOfInput(closing.text, scan),
  };
}

/** How many parameters the whole statement takes. */
export function paramCountOf({ cteParams, outerParams }: EachStatement): number {
  return Math.max(cteParams.at(-1) ?? -1, outerParams.at(-1) ?? -1) + 1;
}

/**
 * The statement for every target. Rows travel as text, so where the caller's settings would round floats or print dates
 * ambiguously, `resetsFormats` changes those between the CTE's last row and the first row that is sent.
 */
export function targetSqlOf({ cte }: EachStatement, resetsFormats: boolean): string {
  if (!resetsFormats) return `${cte} TABLE ${EACH}`;
  return `${cte} SELECT * FROM ${EACH} WHERE (SELECT ROW(pg_catalog.set_config('DateStyle', 'ISO', true),
    pg_catalog.set_config('extra_float_digits', '3', true), pg_catalog.count(*)) IS NOT NULL FROM ${EACH})`;
}

export interface OuterQuery {
  sql: string;
  /** Makes an error of `sql` point into the whole statement. */
  locate: (error: SqlError) => SqlError;
}

/** The outer query, with the query `rows` as its pgfan_each. */
export function outerQueryOf({ cte, opening, closing }: EachStatement, rows: string): OuterQuery {
  const start = `${opening} AS NOT MATERIALIZED (${rows})`;
  return {
    sql: start + closing,
    locate(error) {
      const { position = 0 } = error.fields;
      if (position <= codePointsIn(opening)) return error;
      const inClosing = position - codePointsIn(start);
      return error.with({ position: inClosing > 0 ? codePointsIn(cte) + inClosing : undefined });
    },
  };
}

/** The names of the first two definitions. */
function eachDefinitions(sql: string, scan: ScanOptions): Lexeme[] {
  const found: Lexeme[] = [];
  if (!MENTIONS_EACH.test(sql)) return found;
  for (const lexeme of cteNames(sql, scan, 0)) if (lexeme.name === EACH && found.push(lexeme) === 2) break;
  return found;
}

function* cteNames(sql: string, scan: ScanOptions, from: number): Generator<Lexeme> {
  let previous = '';
  for (const lexeme of lexemesOf(sql, scan, from)) {
    if (lexeme.name && BEFORE_CTE_NAME.has(previous) && startOfBody(sql, scan, lexeme) !== undefined)
      yield lexeme;
    previous = lexeme.word;
  }
}

/** The place of the parenthesis in `name [(columns)] AS [[NOT] MATERIALIZED] (`, if that is what follows the name. */
function startOfBody(sql: string, scan: ScanOptions, name: Lexeme): number | undefined {
  const lexemes = lexemesOf(sql, scan, name.end);
  let current = lexemes.next().value;
  const take = (word: string): boolean => {
    if (current?.word !== word) return false;
    current = lexemes.next().value;
    return true;
  };
  if (take('(')) {
    while (current && current.word !== ')' && current.word !== '(') current = lexemes.next().value;
    if (!take(')')) return undefined;
  }
  if (!take('as')) return undefined;
  take('not');
  take('materialized');
  return current?.word === '(' ? current.start : undefined;
}

/** A CTE ends with its parenthesis, or with the name that ends its SEARCH or CYCLE clause. */
function endOfCte(sql: string, scan: ScanOptions, name: Lexeme): number {
  const lexemes = lexemesOf(sql, scan, startOfBody(sql, scan, name));
  const next = (): Lexeme => {
    const { value } = lexemes.next();
    if (value) return value;
    throw new SqlError(SYNTAX_ERROR, `the statement ends before the query that reads ${EACH}`, {
      position: codePointsIn(sql) + 1,
    });
  };
  let last = next();
  for (let depth = 1; depth > 0; depth += Number(last.word === '(') - Number(last.word === ')'))
    last = next();
  let following = next();
  for (const [clause, lastKeyword] of [
    ['search', 'set'],
    ['cycle', 'using'],
  ]) {
    if (following.word !== clause) continue;
    while (following.word !== lastKeyword) following = next();
    last = next();
    following = next();
  }
  return last.end;
}

/** Under RECURSIVE a CTE may read later ones. On a target, such a name would mean a table instead. */
function refuseLaterCtes(sql: string, scan: ScanOptions, name: Lexeme, end: number): void {
  const later = new Set(Array.from(cteNames(sql, scan, end), (each) => each.name));
  let previous = '';
  for (const lexeme of lexemesOf(sql.slice(0, end), scan, startOfBody(sql, scan, name))) {
    if (later.has(lexeme.name) && BEFORE_TABLE_NAME.has(previous)) {
      throw refusal(
        sql,
        lexeme,
        `${EACH} runs on the targets, so it cannot read the CTE "${lexeme.name}"`,
        `Define that CTE inside ${EACH}, or give it another name.`,
      );
    }
    previous = lexeme.word;
  }
}

/** A server refuses parameters that its statement does not use. A new number is never longer than the old one. */
function renumbered(sql: string, scan: ScanOptions): { text: string; params: number[] } {
  const uses: { start: number; end: number; index: number }[] = [];
  for (const { kind, start, end } of lexemesOf(sql, scan)) {
    const number = kind === 'parameter' ? Number(sql.slice(start + 1, end)) : 0;
    if (number >= 1 && number <= MAX_PARAMS) uses.push({ start, end, index: number - 1 });
  }
  const params = [...new Set(uses.map(({ index }) => index))].sort((a, b) => a - b);
  const numbers = new Map(params.map((index, at) => [index, at + 1]));
  const parts = uses.map(
    ({ start, end, index }, at) =>
      sql.slice(uses[at - 1]?.end ?? 0, start) + `$${numbers.get(index)}`.padEnd(end - start),
  );
  return { text: parts.join('') + sql.slice(uses.at(-1)?.end ?? 0), params };
}

function misplaced(sql: string, name: Lexeme, first?: Lexeme): SqlError {
  const hint =
    first?.word === 'explain'
      ? 'No one plan covers the targets and the outer query. EXPLAIN the query of the CTE alone.'
      : `Begin the statement with "WITH ${EACH} AS", and define it only once.`;
  return refusal(sql, name, `${EACH} must be the first CTE of a statement that begins with WITH`, hint);
}

function refusal(sql: string, { start }: Lexeme, message: string, hint: string): SqlError {
  return new SqlError(SqlState.notSupported, message, {
    hint,
    position: codePointsIn(sql.slice(0, start)) + 1,
  });
}

/** Postgres counts an error's position in code points. */
function codePointsIn(text: string): number {
  return text.replace(/[\ud800-\udbff](?=[\udc00-\udfff])/g, '').length;
}
