// Collapses what many targets have in common to one line. Only a screen gets this: a file or a pipe gets every target.
import { groupBy } from '../../analysis/group-by.js';
import type { TerminalStyle } from './style.js';
import { TextTable } from './table.js';
import { namesWithin, widthOf } from './text.js';

/** Up to this many targets, rows and notices are easier to read one by one. */
export const FEW_TARGETS = 10;

const NARROWEST_NAMES = 24;
/** The width that a table of outcomes needs for its count and its gaps. */
const COUNT_WIDTH = 12;

/** A table whose rows are a target and its outcome. On a screen, each distinct outcome is one row with a count. */
export function outcomeLines(headings: string[], rows: string[][], style: TerminalStyle): Iterable<string> {
  const named = headings.map((name) => ({ name }));
  const groups = [...groupBy(rows, (row) => JSON.stringify(row.slice(1))).values()];
  if (!style.isScreen || groups.length === rows.length)
    return new TextTable([{ name: 'target' }, ...named], style).lines(rows);

  const outcomeWidth = headings.reduce(
    (sum, name, column) =>
      sum + 2 + groups.reduce((most, [row]) => Math.max(most, widthOf(row![column + 1]!)), name.length),
    0,
  );
  const room = Math.max(style.width - COUNT_WIDTH - outcomeWidth, NARROWEST_NAMES);
  return new TextTable([{ name: 'count', numeric: true }, ...named, { name: 'targets' }], style).lines(
    groups
      .sort((a, b) => b.length - a.length)
      .map((group) => {
        const names = group.map(([target]) => target!);
        return [String(group.length), ...group[0]!.slice(1), namesWithin(names, room)];
      }),
  );
}

/** Splits targets, in order, into ranges of many alike neighbours and single others. */
export function rangesOf<Item>(items: Item[], areAlike: (a: Item, b: Item) => boolean): Item[][] {
  const ranges: Item[][] = [];
  for (const item of items) {
    const last = ranges.at(-1);
    if (last && areAlike(last[0]!, item)) last.push(item);
    else ranges.push([item]);
  }
  return ranges.flatMap((range) => (range.length > FEW_TARGETS ? [range] : range.map((item) => [item])));
}

export function rangeName(names: string[]): string {
  return names.length === 1 ? names[0]! : `${names[0]} ... ${names.at(-1)} (${names.length})`;
}
