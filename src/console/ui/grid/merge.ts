// Merges the targets' rows into tables, within a bound on memory.
import type { Column, StatementResult, TargetResult, Value } from '../../../client/types.js';
import { uniqueNames } from '../../../values/unique-names.js';
import { Slices } from '../slices.js';
import { layoutOf, TARGET_COLUMN, textOf, type GridColumn, type GridRow, type GridTable } from './table.js';

export const MAX_ROWS = 100_000;

/** The estimated size of the rows that are kept. */
const MAX_BYTES = 128 * 1024 * 1024;
const CELL_BYTES = 32;

/** A script, or targets that all differ, could give any number of tables. */
const MAX_TABLES = 100;

/** The rows that one statement gave on the targets where it had the same columns. */
export interface MergedTable extends GridTable {
  /** The statement's index in its script. */
  statement: number;
  targets: string[];
}

interface Layout {
  statement: number;
  columns: GridColumn[];
}

/** One statement's rows on one target. */
interface Part {
  layout: Layout;
  rows: GridRow[];
}

interface TargetRows {
  parts: Part[];
  /** Where its next row goes. */
  current: Part | undefined;
  rowCount: number;
  bytes: number;
  isAccepted: boolean;
  isCut: boolean;
}

export class RowMerger {
  /** The rows that are held, accepted or not. */
  rowCount = 0;
  /** A bound has been reached, and nothing more is kept. */
  isFull = false;
  private bytes = 0;
  private readonly layouts = new Map<string, Layout>();
  private readonly byTarget = new Map<string, TargetRows>();
  private merged: MergedTable[] | undefined;

  /** `order` is that of the targets' rows in each table. A reduce's rows have no target to show. */
  constructor(
    order: readonly string[] = [],
    private readonly showsTarget: boolean = true,
  ) {
    for (const target of order) this.rowsOf(target);
  }

  /** Starts the rows of a target's statement. */
  columns(target: string, statement: number, columns: readonly Column[]): void {
    const held = this.rowsOf(target);
    held.current = undefined;
    const key = `${statement} ${layoutOf(columns)}`;
    let layout = this.layouts.get(key);
    if (!layout && this.layouts.size >= MAX_TABLES) return void (held.isCut = true);
    layout ??= { statement, columns: this.showsTarget ? [TARGET_COLUMN, ...columns] : [...columns] };
    this.layouts.set(key, layout);
    held.parts.push((held.current = { layout, rows: [] }));
  }

  row(target: string, values: readonly Value[]): void {
    const held = this.rowsOf(target);
    if (!held.current) return;
    let bytes = CELL_BYTES;
    for (const value of values) bytes += CELL_BYTES + (textOf(value)?.length ?? 0);
    this.isFull ||= this.rowCount >= MAX_ROWS || this.bytes + bytes > MAX_BYTES;
    if (this.isFull) return void (held.isCut = true);
    held.current.rows.push(this.showsTarget ? ([target] as Value[]).concat(values) : values);
    held.rowCount++;
    held.bytes += bytes;
    this.rowCount++;
    this.bytes += bytes;
  }

  /** A target's rows show only after this, since they do not count until its result does. */
  accept(target: string): void {
    this.rowsOf(target).isAccepted = true;
    this.merged = undefined;
  }

  discard(target: string): void {
    const held = this.rowsOf(target);
    this.rowCount -= held.rowCount;
    this.bytes -= held.bytes;
    this.byTarget.set(target, noRows());
  }

  /** Takes a whole result, as a job or a reduce gives it. A failed target's has no rows. */
  async add(result: TargetResult<unknown>, slices: Slices = new Slices()): Promise<void> {
    if (result.status !== 'ok') return;
    const statements: StatementResult<unknown>[] = [...(result.earlier ?? []), result];
    for (const [statement, { columns, rows }] of statements.entries()) {
      if (columns.length === 0) continue;
      this.columns(result.target, statement, columns);
      // An object's own order would put a column named 2024 first.
      const keys = uniqueNames(columns);
      for (const row of rows) {
        this.row(
          result.target,
          Array.isArray(row)
            ? (row as Value[])
            : keys.map((key) => (row as Record<string, Value>)[key] ?? null),
        );
        if (slices.isDue) await slices.pause();
      }
    }
    this.accept(result.target);
  }

  /** Whether a bound has kept out some of this target's rows. */
  isCut(target: string): boolean {
    return this.byTarget.get(target)?.isCut ?? false;
  }

  /** The accepted rows, by statement, and of one statement the table of most targets first. */
  get tables(): MergedTable[] {
    if (this.merged) return this.merged;
    const tables = new Map<Layout, MergedTable & { rows: GridRow[] }>();
    for (const [target, { parts, isAccepted }] of this.byTarget) {
      for (const { layout, rows } of isAccepted ? parts : []) {
        const table = tables.get(layout) ?? { ...layout, targets: [], rows: [] };
        tables.set(layout, table);
        table.targets.push(target);
        for (const row of rows) table.rows.push(row);
      }
    }
    return (this.merged = [...tables.values()].sort(
      (a, b) => a.statement - b.statement || b.targets.length - a.targets.length,
    ));
  }

  /** The rows of one target's last statement that gave any columns. */
  lastTableOf(target: string): GridTable | undefined {
    const part = this.byTarget.get(target)?.parts.at(-1);
    return part && { columns: part.layout.columns, rows: part.rows };
  }

  private rowsOf(target: string): TargetRows {
    let held = this.byTarget.get(target);
    if (!held) this.byTarget.set(target, (held = noRows()));
    return held;
  }
}

function noRows(): TargetRows {
  return { parts: [], current: undefined, rowCount: 0, bytes: 0, isAccepted: false, isCut: false };
}
