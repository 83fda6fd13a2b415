import type { Column, ReducedEvent, Value } from '../../client/types.js';
import type { Row } from '../table/table.js';
import type { Terminal } from '../terminal/terminal.js';
import { RowOrder, type Batch } from './row-order.js';
import type { Event, View } from './view.js';

/** A format with a line for each row: the table, or CSV. */
export interface RowFormat {
  /** Takes the batches in the targets' order. */
  lines(batches: Batch[]): Iterable<string>;
  reducedLines(columns: Column[], rows: Row[]): Iterable<string>;
  /** Sees every event, for what it shows beside rows. */
  observe?(event: Event): void;
  closingLines?(): Iterable<string>;
  readonly shortfall?: string | undefined;
}

/** How long rows wait for the rest, before those that are next in order are shown. */
const PATIENCE_MS = 1000;

const NUMERIC_TYPES = new Set(['int2', 'int4', 'int8', 'float4', 'float8', 'numeric', 'oid', 'money']);

export function isNumeric({ type }: Column): boolean {
  return type !== null && NUMERIC_TYPES.has(type);
}

/** A job that another program submitted may have JSON values. */
export function textRow(values: Value[]): Row {
  return values.map((value) => (value === null || typeof value === 'string' ? value : JSON.stringify(value)));
}

export class RowsView implements View {
  private order = new RowOrder([]);
  private reduced: ReducedEvent | undefined;
  private printing: Promise<void> = Promise.resolve();
  private timer: NodeJS.Timeout | undefined;

  /** With `reduces`, the targets send columns but no rows. */
  constructor(
    private readonly format: RowFormat,
    private readonly terminal: Terminal,
    private readonly reduces: boolean,
  ) {}

  get shortfall(): string | undefined {
    return this.format.shortfall;
  }

  accept(event: Event): Promise<void> | void {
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
    this.order = new RowOrder(targets);
    const showWhatIsNext = (): void => {
      if (!this.terminal.isBehind) void this.print(() => this.format.lines(this.order.takeInOrder()));
    };
    this.timer = setInterval(showWhatIsNext, PATIENCE_MS).unref();
  }

  /** One at a time, and rows are taken only when their turn has come. */
  private print(lines: () => Iterable<string>): Promise<void> {
    return (this.printing = this.printing.then(() => this.terminal.print(lines())));
  }
}
