// With --compare: the groups, and how each differs from the largest.
import { createHash } from 'node:crypto';
import type { Column, GroupsEvent } from '../../client/types.js';
import { Table, type Row } from '../table/table.js';
import type { Terminal } from '../terminal/terminal.js';
import { nameList, paragraph } from '../terminal/words.js';
import { textRow } from './rows-view.js';
import { headingsOf } from './table-format.js';
import type { Event, View } from './view.js';

/** A statement's result, with each row as JSON. Without `rows`, they were too many to hold. */
interface Sample {
  columns: Column[];
  rows: string[] | undefined;
  characters: number;
}

const MAX_HELD_CHARACTERS = 128 * 1024 * 1024;
const ROW_OVERHEAD = 48;
const MOST_NAMES = 20;

export class DriftView implements View {
  private readonly underWay = new Map<string, Sample>();
  /** Each target's last statement. Targets that agree share one copy. */
  private readonly samples = new Map<string, Sample>();
  private readonly distinct = new Map<string, Sample>();
  private groups: GroupsEvent['groups'] = [];
  private heldCharacters = 0;

  constructor(private readonly terminal: Terminal) {}

  accept(event: Event): void {
    if (event.type === 'groups') {
      this.groups = event.groups;
    } else if (event.type === 'columns') {
      this.underWay.set(event.target, { columns: event.columns, rows: [], characters: 0 });
    } else if (event.type === 'row') {
      this.hold(this.underWay.get(event.target)!, JSON.stringify(textRow(event.row)));
    } else if (event.type === 'complete') {
      this.dropRows(this.samples.get(event.target));
      this.samples.set(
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

  private hold(sample: Sample, row: string): void {
    if (this.heldCharacters > MAX_HELD_CHARACTERS) this.dropRows(sample);
    if (!sample.rows) return;
    sample.rows.push(row);
    sample.characters += row.length + ROW_OVERHEAD;
    this.heldCharacters += row.length + ROW_OVERHEAD;
  }

  private dropRows(sample: Sample | undefined): void {
    if (!sample?.rows) return;
    this.heldCharacters -= sample.characters;
    sample.rows = undefined;
  }

  private share(target: string): void {
    const sample = this.samples.get(target);
    if (!sample?.rows) return;
    const hash = createHash('sha256').update(describeColumns(sample));
    for (const row of sample.rows.toSorted()) hash.update(row);
    const key = hash.digest('base64');
    const first = this.distinct.get(key);
    if (!first) return void this.distinct.set(key, sample);
    this.dropRows(sample);
    this.samples.set(target, first);
  }

  private *lines(): Generator<string> {
    const { groups } = this;
    const style = this.terminal.outStyle;
    if (groups.length === 0) return;
    yield* new Table(
      [{ name: 'group', numeric: true }, { name: 'size', numeric: true }, { name: 'targets' }],
      style,
    ).lines(
      groups.map(({ targets }, index) => [
        String(index + 1),
        String(targets.length),
        nameList(targets, index === 0 ? MOST_NAMES : Infinity),
      ]),
    );
    const [largest, ...others] = groups.map(({ targets }) => {
      const samples = targets.map((target) => this.samples.get(target));
      return samples.find((sample) => sample?.rows) ?? samples[0] ?? { columns: [], rows: [], characters: 0 };
    });
    for (const [index, sample] of others.entries()) {
      yield '';
      yield style.bold(`Group ${index + 2} against group 1:`);
      if (describeColumns(sample) !== describeColumns(largest!)) {
        yield* paragraph(
          `Its columns are (${describeColumns(sample)}), not (${describeColumns(largest!)}).`,
          style.width,
        );
      } else if (!sample.rows || !largest!.rows) {
        yield 'There are too many rows to show how they differ.';
      } else {
        const table = new Table([{ name: 'diff' }, ...headingsOf(sample.columns)], style);
        yield* table.lines([
          ...surplus(largest!.rows, sample.rows, 'missing'),
          ...surplus(sample.rows, largest!.rows, 'extra'),
        ]);
      }
    }
  }
}

function describeColumns({ columns }: Sample): string {
  return columns.map(({ name, type }) => `${name} ${type}`).join(', ');
}

/** The rows that `others` lacks, counting repeats, each behind `label`. */
function surplus(rows: string[], others: string[], label: string): Row[] {
  const unmatched = new Map<string, number>();
  for (const row of others) unmatched.set(row, (unmatched.get(row) ?? 0) + 1);
  return rows.flatMap((row) => {
    const left = unmatched.get(row) ?? 0;
    unmatched.set(row, left - 1);
    return left > 0 ? [] : [[label, ...(JSON.parse(row) as Row)]];
  });
}
