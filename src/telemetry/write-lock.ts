import { fstatSync } from 'node:fs';

const HOLDER = 0;
const WAITER = 1;
const MID_LINE = 2;
const NOBODY = 0;

export interface WriteLockMemory {
  cells: Int32Array;
  writer: number;
}

/** A lock that lets two threads write to one file or pipe without breaking into each other's lines. */
export class WriteLock {
  private readonly cells: Int32Array;
  private readonly writer: number;

  constructor({ cells, writer }: WriteLockMemory) {
    this.cells = cells;
    this.writer = writer;
  }

  /** Whether the last byte written may be inside a line. The flag outlives the thread that set it. */
  get midLine(): boolean {
    return Atomics.load(this.cells, MID_LINE) === 1;
  }

  set midLine(value: boolean) {
    Atomics.store(this.cells, MID_LINE, Number(value));
  }

  /** Tries for the lock without waiting. A writer that is refused is next in line, and must try again. */
  tryAcquire(): boolean {
    const holder = Atomics.compareExchange(this.cells, HOLDER, NOBODY, this.writer);
    const mine = holder === NOBODY || holder === this.writer;
    if (mine) Atomics.compareExchange(this.cells, WAITER, this.writer, NOBODY);
    else Atomics.store(this.cells, WAITER, this.writer);
    return mine;
  }

  release(): void {
    Atomics.store(this.cells, HOLDER, Atomics.exchange(this.cells, WAITER, NOBODY));
  }

  /** Gives up the lock and the place in line of a writer whose thread has ended. */
  abandon(): void {
    Atomics.compareExchange(this.cells, WAITER, this.writer, NOBODY);
    Atomics.compareExchange(this.cells, HOLDER, this.writer, NOBODY);
  }
}

export function privateLock(): WriteLockMemory {
  return { cells: new Int32Array(new SharedArrayBuffer(3 * Int32Array.BYTES_PER_ELEMENT)), writer: 1 };
}

const stdioCells = privateLock().cells;

/**
 * Stdout and stderr share one lock when they lead to the same file or pipe. Only the main thread may call this,
 * because each thread has its own `stdioCells`.
 */
export function stdioLock(fd: 1 | 2): WriteLockMemory {
  const [stdout, stderr] = [fstatSync(1), fstatSync(2)];
  const isSameFile = stdout.dev === stderr.dev && stdout.ino === stderr.ino;
  return isSameFile ? { cells: stdioCells, writer: fd } : privateLock();
}
