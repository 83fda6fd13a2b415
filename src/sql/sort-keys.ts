// Finds what a query sorts by, as far as its text tells. The order inside a view or a function does not show.
import { lexemesOf, type Lexeme } from './lexemes.js';
import type { ScanOptions } from './tokenizer.js';

/** A column's name, its number from 1, or null for an expression that may be of any column. */
export type SortKey = string | number | null;

/** Longer SQL is taken to sort by anything. */
const MAX_LENGTH = 64 * 1024;

const EXTREMES = new Set(['min', 'max', 'greatest', 'least']);
const NUMERIC_AGGREGATES = new Set(['count', 'sum', 'avg']);
const CUTS_ROWS = new Set(['limit', 'offset', 'fetch', 'distinct']);
const AFTER_ORDER_BY = new Set([';', 'limit', 'offset', 'fetch', 'for', 'rows', 'range', 'groups']);
const DIRECTIONS = new Set(['asc', 'desc', 'nulls', 'first', 'last']);

/** A lexeme, or the contents of a pair of parentheses. */
type Node = Lexeme | Node[];

/** The keys whose order decides which rows and values the query gives. They refer to the columns of its result. */
export function keysOfResult(query: string, scan: ScanOptions): SortKey[] {
  if (query.length > MAX_LENGTH) return [null];
  const lists = listsOf(query, scan);
  const keys = lists.flatMap((list) => {
    const isTop = list === lists[0];
    const onlyArranges = isTop && !list.some((node) => CUTS_ROWS.has(wordOf(node)));
    const sorted = onlyArranges ? [] : orderItemsOf(list);
    return [
      ...sorted.map((item) => (isTop ? numberOf(item, query) : null) ?? columnOf(item)),
      ...extremesOf(list).map((at) => (isTop ? outputNameOf(list, at) : null)),
    ];
  });
  return [...new Set(keys)];
}

/** The keys by which the query sorts at all. They refer to the columns that it reads. */
export function keysOfInput(query: string, scan: ScanOptions): SortKey[] {
  if (query.length > MAX_LENGTH) return [null];
  const items = listsOf(query, scan).flatMap((list) => [
    ...orderItemsOf(list),
    ...extremesOf(list).map((at) => list[at + 1] as Node[]),
  ]);
  return [...new Set(items.map(columnOf))];
}

/** Whether any of `keys` may be a column at one of the indexes `among`. */
export function maySortBy(keys: SortKey[], columns: { name: string }[], among: number[]): boolean {
  const mayBeAmong = (key: SortKey): boolean => {
    const matching = columns.flatMap(({ name }, at) => (key === name || key === at + 1 ? [at] : []));
    return matching.length === 0 || matching.some((at) => among.includes(at));
  };
  return among.length > 0 && keys.some(mayBeAmong);
}

/** The top level first, and then the contents of every pair of parentheses. */
function listsOf(sql: string, scan: ScanOptions): Node[][] {
  const lists: Node[][] = [[]];
  const open = [...lists];
  for (const lexeme of lexemesOf(sql, scan)) {
    if (lexeme.word === '(') {
      const list: Node[] = [];
      open.at(-1)!.push(list);
      open.push(list);
      lists.push(list);
    } else if (lexeme.word !== ')') open.at(-1)!.push(lexeme);
    else if (open.length > 1) open.pop();
  }
  return lists;
}

/** The expressions of the list's ORDER BY, without those that are numbers whatever they read. */
function orderItemsOf(list: Node[]): Node[][] {
  const start = list.findIndex((node, at) => wordOf(node) === 'order' && wordOf(list[at + 1]) === 'by');
  if (start < 0) return [];
  const items: Node[][] = [[]];
  for (const node of list.slice(start + 2)) {
    const item = items.at(-1)!;
    const word = wordOf(node);
    const mayBeKeyword = item.length > 0 && wordOf(item.at(-1)) !== '.';
    if (mayBeKeyword && AFTER_ORDER_BY.has(word)) break;
    if (word === ',') items.push([]);
    else if (!(mayBeKeyword && DIRECTIONS.has(word))) item.push(node);
  }
  return items.filter(
    (item) => !(item.length === 2 && NUMERIC_AGGREGATES.has(wordOf(item[0])) && Array.isArray(item[1])),
  );
}

/** The places of the calls that choose a value by its order. */
function extremesOf(list: Node[]): number[] {
  return list.flatMap((node, at) =>
    EXTREMES.has(nameOf(node) ?? '') && Array.isArray(list[at + 1]) ? [at] : [],
  );
}

/** The name of the result's column that the call at `at` ends, if it ends one. */
function outputNameOf(list: Node[], at: number): string | null {
  const endsItem = (place: number): boolean => [',', 'from'].includes(wordOf(list[place]));
  const afterCall = at + (wordOf(list[at + 2]) === 'filter' ? 4 : 2);
  if (endsItem(afterCall)) return nameOf(list[at]);
  const alias = afterCall + Number(wordOf(list[afterCall]) === 'as');
  return endsItem(alias + 1) ? nameOf(list[alias]) : null;
}

function columnOf(item: Node[]): string | null {
  const isColumn = item.length === 1 || (item.length === 3 && wordOf(item[1]) === '.');
  return isColumn ? nameOf(item.at(-1)) : null;
}

function numberOf([node, more]: Node[], sql: string): number | null {
  const isNumber = !more && node && !Array.isArray(node) && node.kind === 'number';
  return isNumber ? Number(sql.slice(node.start, node.end)) : null;
}

function wordOf(node: Node | undefined): string {
  return node && !Array.isArray(node) ? node.word : '';
}

function nameOf(node: Node | undefined): string | null {
  return (node && !Array.isArray(node) && node.name) || null;
}
