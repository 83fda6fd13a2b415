// Sorts a table's rows by one column, in slices. Numbers are compared exactly, whatever their length.
import { Slices } from '../slices.js';
import { isTime, secondsOf, textOf, type GridColumn, type GridRow, type GridTable } from './table.js';

export interface Sort {
  column: number;
  descending: boolean;
}

type Compare = (a: number, b: number) => number;

const TEXT_TYPES = new Set(['text', 'varchar', 'bpchar', 'name']);
const DECIMAL = /^(-?)(\d+)(?:\.(\d*))?(?:e([+-]?\d+))?$/i;
const INTERVAL =
  /^(?=.)(?:([+-]?\d+) years? ?)?(?:([+-]?\d+) mons? ?)?(?:([+-]?\d+) days? ?)?(?:([+-]?)(\d+):(\d\d):([\d.]+))?$/;

/** In their order. Postgres puts NaN above every number. */
const NON_FINITE: Record<string, number> = { '-Infinity': -1, Infinity: 1, NaN: 2 };

const collator = new Intl.Collator('en', { numeric: true });

/** How many steps pass between looks at the clock. */
const STEPS = 256;

/** The sort is stable, and NULL comes last in both directions. */
export async function sortRows(
  { columns, rows }: GridTable,
  { column, descending }: Sort,
  signal?: AbortSignal,
): Promise<GridRow[]> {
  const slices = new Slices(signal);
  const present: GridRow[] = [];
  const nulls: GridRow[] = [];
  const texts: string[] = [];
  for (const row of rows) {
    const text = textOf(row[column]);
    (text === null ? nulls : present).push(row);
    if (text !== null && texts.push(text) % STEPS === 0 && slices.isDue) await slices.pause();
  }
  const compare = await comparerOf(columns[column]!, texts, slices);
  const order = await mergeSort(texts.length, descending ? (a, b) => compare(b, a) : compare, slices);
  return Array.from(order, (index) => present[index]!).concat(nulls);
}

/** Values that can all be read as a quantity are ordered by it. A domain's type name tells nothing, so its values decide. */
async function comparerOf(column: GridColumn, texts: string[], slices: Slices): Promise<Compare> {
  const byText: Compare = (a, b) => collator.compare(texts[a]!, texts[b]!);
  if (TEXT_TYPES.has(column.type ?? '')) return byText;
  const keyOf = isTime(column)
    ? secondsOf
    : column.type === 'interval'
      ? intervalSeconds
      : column.type === 'money'
        ? moneyOf
        : numberOf;
  const keys = new Float64Array(texts.length);
  for (let index = 0; index < texts.length; index++) {
    if (Number.isNaN((keys[index] = keyOf(texts[index]!)))) return byText;
    if (index % STEPS === 0 && slices.isDue) await slices.pause();
  }
  const breakTie: Compare = keyOf === numberOf ? (a, b) => compareNumbers(texts[a]!, texts[b]!) : () => 0;
  return (a, b) => (keys[a] === keys[b] ? breakTie(a, b) : keys[a]! < keys[b]! ? -1 : 1);
}

function numberOf(text: string): number {
  if (text === 'NaN') return Infinity;
  return DECIMAL.test(text) || Object.hasOwn(NON_FINITE, text) ? Number(text) : NaN;
}

function moneyOf(text: string): number {
  return (/[-(]/.test(text) ? -1 : 1) * Number(text.replace(/\D/g, ''));
}

/** As in Postgres, a month counts as 30 days. */
function intervalSeconds(text: string): number {
  const match = INTERVAL.exec(text);
  if (!match) return NaN;
  const part = (index: number): number => Number(match[index] ?? 0);
  const time = (match[4] === '-' ? -1 : 1) * (part(5) * 3600 + part(6) * 60 + part(7));
  return (part(1) * 360 + part(2) * 30 + part(3)) * 86_400 + time;
}

/** Compares two numbers that round to one double. */
function compareNumbers(a: string, b: string): number {
  if (a === b) return 0;
  const [rankA = 0, rankB = 0] = [NON_FINITE[a], NON_FINITE[b]];
  if (rankA !== 0 || rankB !== 0) return rankA - rankB;
  const [x, y] = [partsOf(a), partsOf(b)];
  if (x.sign !== y.sign) return x.sign - y.sign;
  return x.sign * (x.exponent - y.exponent || (x.digits === y.digits ? 0 : x.digits < y.digits ? -1 : 1));
}

/** The number is sign × 0.digits × 10 ** exponent. */
function partsOf(text: string): { sign: number; digits: string; exponent: number } {
  const [, minus, whole = '', fraction = '', power = '0'] = DECIMAL.exec(text)!;
  const all = whole + fraction;
  const start = all.search(/[1-9]/);
  if (start < 0) return { sign: 0, digits: '', exponent: 0 };
  let end = all.length;
  while (all[end - 1] === '0') end--;
  return {
    sign: minus ? -1 : 1,
    digits: all.slice(start, end),
    exponent: whole.length - start + Number(power),
  };
}

/** Returns the indexes below `count` in order. The built-in sort cannot pause. */
async function mergeSort(count: number, compare: Compare, slices: Slices): Promise<Uint32Array> {
  let from = new Uint32Array(count).map((_, index) => index);
  let to = new Uint32Array(count);
  for (let width = 1; width < count; width *= 2) {
    for (let start = 0; start < count; start += 2 * width) {
      const middle = Math.min(start + width, count);
      const end = Math.min(middle + width, count);
      for (let at = start, left = start, right = middle; at < end; at++) {
        const takesLeft = left < middle && (right === end || compare(from[left]!, from[right]!) <= 0);
        to[at] = from[takesLeft ? left++ : right++]!;
        if (at % STEPS === 0 && slices.isDue) await slices.pause();
      }
    }
    [from, to] = [to, from];
  }
  return from;
}
