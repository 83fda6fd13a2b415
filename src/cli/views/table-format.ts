import { isDeepStrictEqual } from 'node:util';
import { groupBy } from '../../analysis/group-by.js';
import type { Column, Completion } from '../../client/types.js';
import { FEW_TARGETS, outcomeLines, rangeName, rangesOf } from '../terminal/collapse.js';
import type { TerminalStyle } from '../terminal/style.js';
import { TextTable, type TableHeading, type TableRow } from '../terminal/table.js';
import { isNumeric, type RowBatch, type RowFormat } from './rows-view.js';
import type { RawStreamEvent } from './view.js';

/** A target's statements that returned no rows, by command. */
interface CommandTags {
  totals: Map<string, { statements: number; rows: number | null }>;
  /** The statement under way has columns. */
  returnsRows: boolean;
}

const MAX_WAITING_ROWS = 100;

export function headingsOf(columns: Column[]): TableHeading[] {
  return columns.map((column) => ({ name: column.name, numeric: isNumeric(column) }));
}

/** One table for each statement and set of columns, then one of command tags. */
export class TableFormat implements RowFormat {
  private current: { key: string; table: TextTable } | undefined;
  private targets: string[] = [];
  private finished = 0;
  private readonly running = new Map<string, CommandTags>();
  private readonly tags = new Map<string, string>();
  /** The last range of targets with the same rows, which waits for as long as each call adds to it. */
  private openRange: RowBatch[] = [];

  constructor(private readonly style: TerminalStyle) {}

  *lines(batches: RowBatch[]): Generator<string> {
    const tables = groupBy(
      this.withoutOpenRange(batches).toSorted((a, b) => a.statement - b.statement),
      ({ statement, columns }) => JSON.stringify([statement, headingsOf(columns)]),
    );
    for (const [key, parts] of tables) {
      if (key !== this.current?.key) {
        if (this.current) yield '';
        const headings = [{ name: 'target' }, ...headingsOf(parts[0]!.columns)];
        this.current = { key, table: new TextTable(headings, this.style) };
      }
      const ranges = this.style.isScreen ? rangesOf(parts, haveSameRows) : parts.map((part) => [part]);
      yield* this.current.table.lines(
        ranges.flatMap((range) => {
          const name = rangeName(range.map(({ target }) => target));
          return range[0]!.rows.map((row) => [name, ...row]);
        }),
      );
    }
  }

  reducedLines(columns: Column[], rows: TableRow[]): Iterable<string> {
    return columns.length === 0 ? [] : new TextTable(headingsOf(columns), this.style).lines(rows);
  }

  observe(event: RawStreamEvent): void {
    if (event.type === 'start') this.targets = event.targets;
    else if (event.type === 'columns') this.tagsOf(event.target).returnsRows = true;
    else if (event.type === 'complete') addTag(this.tagsOf(event.target), event);
    else if (event.type === 'result') {
      const text = event.alreadyApplied ? 'already applied' : describeTags(this.tagsOf(event.target));
      if (event.status === 'ok' && text) this.tags.set(event.target, text);
      this.running.delete(event.target);
      this.finished++;
    }
  }

  *closingLines(): Generator<string> {
    yield* this.lines([]);
    const rows = this.targets.flatMap((target) =>
      this.tags.has(target) ? [[target, this.tags.get(target)!]] : [],
    );
    if (rows.length === 0) return;
    if (this.current) yield '';
    yield* outcomeLines(['command'], rows, this.style);
  }

  /** Returns the batches to print: those that waited and the new ones, but for a range that may still grow. */
  private withoutOpenRange(batches: RowBatch[]): RowBatch[] {
    const all = [...this.openRange.splice(0), ...batches];
    const last = batches.at(-1);
    const mayGrow = this.targets.length > FEW_TARGETS && this.finished < this.targets.length;
    if (!last || !this.style.isScreen || !mayGrow) return all;
    const mayWait = ({ target, statement, rows }: RowBatch): boolean =>
      statement === 0 && rows.length <= MAX_WAITING_ROWS && !this.running.has(target);
    const start = all.findLastIndex((batch) => !mayWait(batch) || !haveSameRows(batch, last)) + 1;
    // Each waiting batch shares the last one's rows, so that a range holds them once.
    this.openRange = all.splice(start).map((batch) => ({ ...batch, rows: last.rows }));
    return all;
  }

  private tagsOf(target: string): CommandTags {
    const tags = this.running.get(target) ?? { totals: new Map(), returnsRows: false };
    this.running.set(target, tags);
    return tags;
  }
}

function haveSameRows({ rows }: RowBatch, { rows: others }: RowBatch): boolean {
  return rows.length === others.length && rows.every((row, index) => isDeepStrictEqual(row, others[index]));
}

function addTag(tags: CommandTags, { command, rowCount }: Completion): void {
  if (!tags.returnsRows && command !== null) {
    const { statements, rows } = tags.totals.get(command) ?? { statements: 0, rows: null };
    tags.totals.set(command, {
      statements: statements + 1,
      rows: rowCount === null ? rows : (rows ?? 0) + rowCount,
    });
  }
  tags.returnsRows = false;
}

function describeTags({ totals }: CommandTags): string {
  const parts = [...totals].map(([command, { statements, rows }]) => {
    const tag = rows === null ? command : `${command} ${rows}`;
    return statements === 1 ? tag : `${tag} (${statements} statements)`;
  });
  return parts.join(', ');
}
