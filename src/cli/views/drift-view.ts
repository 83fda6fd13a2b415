// The view for --compare: the groups of targets with identical results, and how each differs from the largest.
import { createHash } from 'node:crypto';
import type { Column, GroupsEvent } from '../../client/types.js';
import { TextTable, type TableRow } from '../terminal/table.js';
import type { Terminal } from '../terminal/terminal.js';
import { nameList, paragraph } from '../terminal/text.js';
import { textRow } from './rows-view.js';
import { headingsOf } from './table-format.js';
import type { RawStreamEvent, ResultView } from './view.js';

/** A statement's result, with each row as JSON. `rows` is undefined if there were too many to hold. */
interface HeldResult {
  columns: Column[];
  rows: string[] | undefined;
  characters: number;
}

const MAX_HELD_CHARACTERS = 128 * 1024 * 1024;
const ROW_OVERHEAD = 48;
const MAX_NAMES = 20;

export class DriftView implements ResultView {
  private readonly underWay = new Map<string, HeldResult>();
  /** Each target's last statement. Targets that agree share one copy. */
  private readonly results = new Map<string, HeldResult>();
  private readonly distinct = new Map<string, HeldResult>();
  private groups: GroupsEvent['groups'] = [];
  private heldCharacters = 0;

  constructor(private readonly terminal: Terminal) {}

  accept(event: RawStreamEvent): void {
    if (event.type === 'groups') {
      this.groups = event.groups;
    } else if (event.type === 'columns') {
      this.underWay.set(event.target, { columns: event.columns, rows: [], characters: 0 });
    } else if (event.type === 'row') {
      this.hold(this.underWay.get(event.target)!, JSON.stringify(textRow(event.row)));
    } else if (event.type === 'complete') {
      this.dropRows(this.results.get(event.target));
      this.results.set(
        event.target,
        this.underWay.get(event.target) ?? { columns: [], rows: [], characters: 0 },
      );
      this.underWay.delete(event.target);
    } else if (event.type === 'result') {
      this.dropRows(this.underWay.get(event.target));
      this.share(event.target);
    }
  }

  finish(): Promise<void> {
    return this.terminal.print(this.lines());
  }

  rowsPrinted(): number {
    return 0;
  }

  private hold(held: HeldResult, row: string): void {
    if (this.heldCharacters > MAX_HELD_CHARACTERS) this.dropRows(held);
    if (!held.rows) return;
    held.rows.push(row);
    held.characters += row.length + ROW_OVERHEAD;
    this.heldCharacters += row.length + ROW_OVERHEAD;
  }

  private dropRows(held: HeldResult | undefined): void {
    if (!held?.rows) return;
    this.heldCharacters -= held.characters;
    held.rows = undefined;
  }

  private share(target: string): void {
    const held = this.results.get(target);
    if (!held?.rows) return;
    const hash = createHash('sha256').update(describeColumns(held));
    for (const row of held.rows.toSorted()) hash.update(row);
    const key = hash.digest('base64');
    const first = this.distinct.get(key);
    if (!first) return void this.distinct.set(key, held);
    this.dropRows(held);
    this.results.set(target, first);
  }

  private *lines(): Generator<string> {
    const { groups } = this;
    const style = this.terminal.outStyle;
    if (groups.length === 0) return;
    yield* new TextTable(
      [{ name: 'group', numeric: true }, { name: 'size', numeric: true }, { name: 'targets' }],
      style,
    ).lines(
      groups.map(({ targets }, index) => [
        String(index + 1),
        String(targets.length),
        nameList(targets, index === 0 ? MAX_NAMES : Infinity),
      ]),
    );
    const [largest, ...others] = groups.map(({ targets }) => {
      const results = targets.map((target) => this.results.get(target));
      return results.find((held) => held?.rows) ?? results[0] ?? { columns: [], rows: [], characters: 0 };
    });
    for (const [index, held] of others.entries()) {
      yield '';
      yield style.bold(`Group ${index + 2} against group 1:`);
      if (describeColumns(held) !== describeColumns(largest!)) {
        yield* paragraph(
          `Its columns are (${describeColumns(held)}), not (${describeColumns(largest!)}).`,
          style.width,
        );
      } else if (!held.rows || !largest!.rows) {
        yield 'There are too many rows to show how they differ.';
      } else {
        const table = new TextTable([{ name: 'diff' }, ...headingsOf(held.columns)], style);
        yield* table.lines([
          ...rowsNotIn(largest!.rows, held.rows, 'missing'),
          ...rowsNotIn(held.rows, largest!.rows, 'extra'),
        ]);
      }
    }
  }
}

function describeColumns({ columns }: HeldResult): string {
  return columns.map(({ name, type }) => `${name} ${type}`).join(', ');
}

/** Returns the rows that `others` lacks, counting duplicates, with `label` as their first column. */
function rowsNotIn(rows: string[], others: string[], label: string): TableRow[] {
  const unmatched = new Map<string, number>();
  for (const row of others) unmatched.set(row, (unmatched.get(row) ?? 0) + 1);
  return rows.flatMap((row) => {
    const left = unmatched.get(row) ?? 0;
    unmatched.set(row, left - 1);
    return left > 0 ? [] : [[label, ...(JSON.parse(row) as TableRow)]];
  });
}
