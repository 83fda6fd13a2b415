// The view for formats with a line for each row. Rows arrive from all targets at once, and are buffered, within a
// bound, to be printed in the targets' order.
import type { Column, ReducedEvent, Value } from '../../client/types.js';
import type { TableRow } from '../terminal/table.js';
import type { Terminal } from '../terminal/terminal.js';
import type { RawStreamEvent, ResultView } from './view.js';

/** A format with a line for each row: the table, or CSV. */
export interface RowFormat {
  /** Formats batches that are given in the targets' order. */
  lines(batches: RowBatch[]): Iterable<string>;
  reducedLines(columns: Column[], rows: TableRow[]): Iterable<string>;
  /** Receives every event, for formats that show more than rows. */
  observe?(event: RawStreamEvent): void;
  closingLines?(): Iterable<string>;
  readonly missingOutput?: string | undefined;
}

/** How often the rows that are next in order are printed while targets are still running. */
const PRINT_INTERVAL_MS = 1000;

const NUMERIC_TYPES = new Set(['int2', 'int4', 'int8', 'float4', 'float8', 'numeric', 'oid', 'money']);

export function isNumeric({ type }: Column): boolean {
  return type !== null && NUMERIC_TYPES.has(type);
}

/** A job that another program submitted may have JSON values. */
export function textRow(values: Value[]): TableRow {
  return values.map((value) => (value === null || typeof value === 'string' ? value : JSON.stringify(value)));
}

export class RowsView implements ResultView {
  private order = new RowReorderBuffer([]);
  private reduced: ReducedEvent | undefined;
  private printing: Promise<void> = Promise.resolve();
  private timer: NodeJS.Timeout | undefined;

  /** With `reduces`, the targets send columns but no rows. */
  constructor(
    private readonly format: RowFormat,
    private readonly terminal: Terminal,
    private readonly reduces: boolean,
  ) {}

  get missingOutput(): string | undefined {
    return this.format.missingOutput;
  }

  accept(event: RawStreamEvent): Promise<void> | void {
    if (event.type === 'reduced') this.reduced = event;
    if (this.reduces) return;
    this.format.observe?.(event);
    if (event.type === 'row') this.order.add(event.target, textRow(event.row));
    else if (event.type === 'columns') this.order.startStatement(event.target, event.columns);
    else if (event.type === 'result') this.order.finish(event.target, event.status === 'ok');
    else if (event.type === 'start') this.start(event.targets);
    if (this.order.isFull) return this.print(() => this.format.lines(this.order.takeAll()));
  }

  async finish(): Promise<void> {
    const { format, reduced } = this;
    clearInterval(this.timer);
    await this.print(() => format.lines(this.order.takeFinished()));
    if (reduced?.status === 'ok')
      await this.print(() => format.reducedLines(reduced.columns, reduced.rows.map(textRow)));
    await this.print(() => format.closingLines?.() ?? []);
  }

  rowsPrinted(target: string): number {
    return this.order.rowsReleased(target);
  }

  private start(targets: string[]): void {
    this.order = new RowReorderBuffer(targets);
    const showWhatIsNext = (): void => {
      if (!this.terminal.needsDrain) void this.print(() => this.format.lines(this.order.takeInOrder()));
    };
    this.timer = setInterval(showWhatIsNext, PRINT_INTERVAL_MS).unref();
  }

  /** Prints run one at a time, and `lines` is called only when the previous print has ended. */
  private print(lines: () => Iterable<string>): Promise<void> {
    return (this.printing = this.printing.then(() => this.terminal.print(lines())));
  }
}

/** Rows of one statement of one target. */
export interface RowBatch {
  target: string;
  /** Counts the target's statements that return rows, from 0. */
  statement: number;
  columns: Column[];
  rows: TableRow[];
}

interface TargetRows {
  held: RowBatch[];
  latest: Omit<RowBatch, 'rows'> | undefined;
  finished: boolean;
  rowsReleased: number;
}

const MAX_HELD_CHARACTERS = 4 * 1024 * 1024;
/** The estimated memory of a value, beyond its text. */
const VALUE_OVERHEAD = 24;

export class RowReorderBuffer {
  private readonly buffers: Map<string, TargetRows>;
  private heldCharacters = 0;

  constructor(targets: string[]) {
    this.buffers = new Map(
      targets.map((target) => [target, { held: [], latest: undefined, finished: false, rowsReleased: 0 }]),
    );
  }

  get isFull(): boolean {
    return this.heldCharacters >= MAX_HELD_CHARACTERS;
  }

  startStatement(target: string, columns: Column[]): void {
    const buffer = this.buffers.get(target)!;
    buffer.latest = { target, columns, statement: (buffer.latest?.statement ?? -1) + 1 };
    buffer.held.push({ ...buffer.latest, rows: [] });
  }

  add(target: string, row: TableRow): void {
    const buffer = this.buffers.get(target)!;
    if (buffer.held.length === 0) buffer.held.push({ ...buffer.latest!, rows: [] });
    buffer.held.at(-1)!.rows.push(row);
    this.heldCharacters += sizeOf(row);
  }

  /** Marks the target as finished. If it failed, its buffered rows are dropped. */
  finish(target: string, ok: boolean): void {
    const buffer = this.buffers.get(target)!;
    buffer.finished = true;
    if (!ok) this.empty(buffer);
  }

  rowsReleased(target: string): number {
    return this.buffers.get(target)?.rowsReleased ?? 0;
  }

  /**
   * Takes the rows that can be printed in order: those up to and including the first target that is still
   * running.
   */
  takeInOrder(): RowBatch[] {
    const buffers = [...this.buffers.values()];
    const unfinished = buffers.findIndex(({ finished }) => !finished);
    return this.take(unfinished < 0 ? buffers : buffers.slice(0, unfinished + 1));
  }

  takeFinished(): RowBatch[] {
    return this.take([...this.buffers.values()].filter(({ finished }) => finished));
  }

  takeAll(): RowBatch[] {
    return this.take([...this.buffers.values()]);
  }

  private take(buffers: TargetRows[]): RowBatch[] {
    return buffers.flatMap((buffer) => {
      for (const { rows } of buffer.held) buffer.rowsReleased += rows.length;
      return this.empty(buffer);
    });
  }

  private empty(buffer: TargetRows): RowBatch[] {
    const batches = buffer.held.splice(0);
    for (const { rows } of batches) for (const row of rows) this.heldCharacters -= sizeOf(row);
    return batches;
  }
}

function sizeOf(row: TableRow): number {
  return row.reduce((sum, value) => sum + VALUE_OVERHEAD + (value?.length ?? 0), VALUE_OVERHEAD);
}
