// Rows arrive from all targets at once. They are held back, within a bound, to be shown in the targets' order.
import type { Column } from '../../client/types.js';
import type { Row } from '../table/table.js';

/** Rows of one statement of one target. */
export interface Batch {
  target: string;
  /** Counts the target's statements that return rows, from 0. */
  statement: number;
  columns: Column[];
  rows: Row[];
}

interface Lane {
  held: Batch[];
  latest: Omit<Batch, 'rows'> | undefined;
  finished: boolean;
  rowsReleased: number;
}

const MAX_HELD_CHARACTERS = 4 * 1024 * 1024;
/** What holding a value costs beside its text. */
const VALUE_OVERHEAD = 24;

export class RowOrder {
  private readonly lanes: Map<string, Lane>;
  private heldCharacters = 0;

  constructor(targets: string[]) {
    this.lanes = new Map(
      targets.map((target) => [target, { held: [], latest: undefined, finished: false, rowsReleased: 0 }]),
    );
  }

  get isFull(): boolean {
    return this.heldCharacters >= MAX_HELD_CHARACTERS;
  }

  startStatement(target: string, columns: Column[]): void {
    const lane = this.lanes.get(target)!;
    lane.latest = { target, columns, statement: (lane.latest?.statement ?? -1) + 1 };
    lane.held.push({ ...lane.latest, rows: [] });
  }

  add(target: string, row: Row): void {
    const lane = this.lanes.get(target)!;
    if (lane.held.length === 0) lane.held.push({ ...lane.latest!, rows: [] });
    lane.held.at(-1)!.rows.push(row);
    this.heldCharacters += sizeOf(row);
  }

  /** A failed target's rows are dropped, if they are still here. */
  finish(target: string, ok: boolean): void {
    const lane = this.lanes.get(target)!;
    lane.finished = true;
    if (!ok) this.empty(lane);
  }

  rowsReleased(target: string): number {
    return this.lanes.get(target)?.rowsReleased ?? 0;
  }

  /** What can go without breaking the order: up to and including the first target that is still running. */
  takeInOrder(): Batch[] {
    const lanes = [...this.lanes.values()];
    const unfinished = lanes.findIndex(({ finished }) => !finished);
    return this.take(unfinished < 0 ? lanes : lanes.slice(0, unfinished + 1));
  }

  takeFinished(): Batch[] {
    return this.take([...this.lanes.values()].filter(({ finished }) => finished));
  }

  takeAll(): Batch[] {
    return this.take([...this.lanes.values()]);
  }

  private take(lanes: Lane[]): Batch[] {
    return lanes.flatMap((lane) => {
      for (const { rows } of lane.held) lane.rowsReleased += rows.length;
      return this.empty(lane);
    });
  }

  private empty(lane: Lane): Batch[] {
    const batches = lane.held.splice(0);
    for (const { rows } of batches) for (const row of rows) this.heldCharacters -= sizeOf(row);
    return batches;
  }
}

function sizeOf(row: Row): number {
  return row.reduce((sum, value) => sum + VALUE_OVERHEAD + (value?.length ?? 0), VALUE_OVERHEAD);
}
