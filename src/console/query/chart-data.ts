// What a chart draws of a table. It never adds rows up, and its `note` says what it leaves out.
import { countOf, formatCount } from '../ui/format.js';
import {
  displayOf,
  isNumeric,
  isTime,
  secondsOf,
  TARGET_COLUMN,
  textOf,
  type GridRow,
  type GridTable,
} from '../ui/grid/table.js';

const MAX_BARS = 100;

/** There is a color for each. */
const MAX_LINES = 6;

export interface ChartAxes {
  kind: 'bars' | 'lines';
  x: number;
  y: number;
}

export interface Bars {
  bars: { label: string; target?: string; value: number; text: string }[];
  note: string;
}

export interface Lines {
  xs: number[];
  /** This and each line's `texts` have every digit. */
  xTexts: string[];
  lines: { label: string; ys: (number | null)[]; texts: (string | undefined)[] }[];
  note: string;
}

export function defaultAxes({ columns }: GridTable): ChartAxes | undefined {
  const y = columns.findLastIndex(isNumeric);
  if (y < 0) return undefined;
  const time = columns.findIndex(isTime);
  if (time >= 0) return { kind: 'lines', x: time, y };
  return {
    kind: 'bars',
    x: Math.max(
      0,
      columns.findIndex((column, index) => column !== TARGET_COLUMN && index !== y),
    ),
    y,
  };
}

const numberAt = (row: GridRow, index: number): number => Number(textOf(row[index]) ?? NaN);

const leftOut = (count: number): string =>
  count > 0 ? ` It leaves out ${countOf(count, 'row')} without a finite value.` : '';

/** A bar for each row, in the rows' order, or for the largest if there are many. */
export function barsOf({ columns, rows }: GridTable, { x, y }: ChartAxes): Bars {
  const values = Float64Array.from(rows, (row) => numberAt(row, y));
  let indexes = [...values.keys()].filter((index) => Number.isFinite(values[index]));
  const count = indexes.length;
  if (count > MAX_BARS) {
    const least = values.filter(Number.isFinite).sort().at(-MAX_BARS)!;
    const above = indexes.filter((index) => values[index]! > least).sort((a, b) => values[b]! - values[a]!);
    indexes = above.concat(indexes.filter((index) => values[index] === least)).slice(0, MAX_BARS);
  }
  const namesTarget = columns[0] === TARGET_COLUMN && x !== 0;
  return {
    bars: indexes.map((index) => {
      const row = rows[index]!;
      const label = (displayOf(row[x], columns[x]!) ?? 'NULL').slice(0, 200);
      return {
        label,
        target: namesTarget ? textOf(row[0])! : undefined,
        value: values[index]!,
        text: textOf(row[y])!,
      };
    }),
    note:
      (count > MAX_BARS ? `The chart shows the ${MAX_BARS} largest of ${formatCount(count)} rows.` : '') +
      leftOut(rows.length - count),
  };
}

/** A line for each target. Undefined if one has two rows at the same x, which a line cannot show. */
export function linesOf({ columns, rows }: GridTable, { x, y }: ChartAxes): Lines | undefined {
  const hasTargets = columns[0] === TARGET_COLUMN;
  const xOf = isTime(columns[x]!)
    ? (row: GridRow) => secondsOf(textOf(row[x]) ?? '')
    : (row: GridRow) => numberAt(row, x);
  const labels = new Set<string>();
  const points = new Map<string, Map<number, string>>();
  const allXs = new Map<number, string>();
  let skipped = 0;
  for (const row of rows) {
    const label = hasTargets ? textOf(row[0])! : columns[y]!.name;
    if (labels.add(label).size <= MAX_LINES && !points.has(label)) points.set(label, new Map());
    const line = points.get(label);
    if (!line) continue;
    const [at, value] = [xOf(row), numberAt(row, y)];
    if (!Number.isFinite(at) || !Number.isFinite(value)) skipped++;
    else if (line.has(at)) return undefined;
    else {
      line.set(at, textOf(row[y])!);
      allXs.set(at, textOf(row[x])!);
    }
  }
  const xs = Array.from(Float64Array.from(allXs.keys()).sort());
  return {
    xs,
    xTexts: xs.map((at) => allXs.get(at)!),
    lines: [...points].map(([label, line]) => {
      const texts = xs.map((at) => line.get(at));
      return { label, ys: texts.map((text) => (text === undefined ? null : Number(text))), texts };
    }),
    note:
      (labels.size > MAX_LINES
        ? `The chart shows the first ${MAX_LINES} of ${formatCount(labels.size)} targets.`
        : '') + leftOut(skipped),
  };
}
