import { fstatSync } from 'node:fs';

const HOLDER = 0;
const WAITER = 1;
const MID_LINE = 2;
const NOBODY = 0;

export interface TurnMemory {
  cells: Int32Array;
  writer: number;
}

/** Lets two threads write to one destination without breaking into each other's lines. */
export class Turn {
  private readonly cells: Int32Array;
  private readonly writer: number;

  constructor({ cells, writer }: TurnMemory) {
    this.cells = cells;
    this.writer = writer;
  }

  /** Whether the destination's last byte may be inside a line. This outlives the thread that wrote it. */
  get midLine(): boolean {
    return Atomics.load(this.cells, MID_LINE) === 1;
  }

  set midLine(value: boolean) {
    Atomics.store(this.cells, MID_LINE, Number(value));
  }

  /** Never waits: a writer that is refused gets the turn next, and asks again. */
  take(): boolean {
    const holder = Atomics.compareExchange(this.cells, HOLDER, NOBODY, this.writer);
    const mine = holder === NOBODY || holder === this.writer;
    if (mine) Atomics.compareExchange(this.cells, WAITER, this.writer, NOBODY);
    else Atomics.store(this.cells, WAITER, this.writer);
    return mine;
  }

  pass(): void {
    Atomics.store(this.cells, HOLDER, Atomics.exchange(this.cells, WAITER, NOBODY));
  }

  /** Frees the other writer from waiting for this one, whose thread has ended. */
  withdraw(): void {
    Atomics.compareExchange(this.cells, WAITER, this.writer, NOBODY);
    Atomics.compareExchange(this.cells, HOLDER, this.writer, NOBODY);
  }
}

export function unsharedTurn(): TurnMemory {
  return { cells: new Int32Array(new SharedArrayBuffer(3 * Int32Array.BYTES_PER_ELEMENT)), writer: 1 };
}

const stdioCells = unsharedTurn().cells;

/** Call it on the main thread, so that stdout and stderr share their cells when they lead to one place. */
export function stdioTurn(fd: 1 | 2): TurnMemory {
  const [stdout, stderr] = [fstatSync(1), fstatSync(2)];
  const samePlace = stdout.dev === stderr.dev && stdout.ino === stderr.ino;
  return samePlace ? { cells: stdioCells, writer: fd } : unsharedTurn();
}
