/// <reference lib="es2024.sharedmemory" />
// What the threads of one sink know of each other. It is shared memory, so reading it waits for nobody.
import type { Place } from './slab.js';

function sharedIntegers(count: number): Int32Array {
  return new Int32Array(new SharedArrayBuffer(count * Int32Array.BYTES_PER_ELEMENT));
}

/** Wakes a thread that has work to look for. */
export class Bell {
  constructor(readonly memory: Int32Array = sharedIntegers(1)) {}

  /** Read it before looking for work, and pass it to `wait`, so that no ring between the two is missed. */
  get rings(): number {
    return Atomics.load(this.memory, 0);
  }

  ring(): void {
    Atomics.add(this.memory, 0, 1);
    Atomics.notify(this.memory, 0);
  }

  async wait(ringsSeen: number, timeoutMs: number): Promise<void> {
    await Atomics.waitAsync(this.memory, 0, ringsSeen, timeoutMs).value;
  }
}

/** How far a sink has got. Its `line` and `notice` are the first that are neither written nor dropped. */
export interface Progress extends Place {
  /** This run's notices that were admitted and then lost, as when the sink refused them. */
  dropped: number;
  /** The size of the sink's regular file at this point, or -1. */
  fileBytes: number;
}

const PROGRESS_FIELDS = 4;

const Cell = { version: 0, failing: 1, stopping: 2, reopens: 3, childPid: 4 } as const;
type Flag = Exclude<keyof typeof Cell, 'version'>;

/** `spooledLine` and `spooledNotice` are the place where the spool ends. */
const Gauge = { busySince: 0, spoolBytes: 1, spooledLine: 2, spooledNotice: 3 } as const;

export interface SinkStateMemory {
  cells: Int32Array;
  gauges: BigInt64Array;
  progress: Float64Array;
}

/** A sink that has been offered lines and taken none for this long is stalled. */
const STALL_MS = 1000;

export class SinkState {
  constructor(
    readonly memory: SinkStateMemory = {
      cells: sharedIntegers(Object.keys(Cell).length),
      gauges: new BigInt64Array(new SharedArrayBuffer(Object.keys(Gauge).length * 8)),
      progress: new Float64Array(new SharedArrayBuffer(2 * PROGRESS_FIELDS * 8)),
    },
  ) {}

  get progress(): Progress {
    const { cells, progress } = this.memory;
    for (;;) {
      const version = Atomics.load(cells, Cell.version);
      const at = (version & 1) * PROGRESS_FIELDS;
      const [line, notice] = [progress[at]!, progress[at + 1]!];
      const [dropped, fileBytes] = [progress[at + 2]!, progress[at + 3]!];
      if (Atomics.load(cells, Cell.version) === version) return { line, notice, dropped, fileBytes };
    }
  }

  /** Fills the spare copy and then switches to it, so that neither a reader nor a crash sees half an update. */
  commit({ line, notice, dropped, fileBytes }: Progress): void {
    const { cells, progress } = this.memory;
    const version = Atomics.load(cells, Cell.version) + 1;
    progress.set([line, notice, dropped, fileBytes], (version & 1) * PROGRESS_FIELDS);
    Atomics.store(cells, Cell.version, version);
  }

  get(flag: Flag): number {
    return Atomics.load(this.memory.cells, Cell[flag]);
  }

  set(flag: Flag, value: number | boolean): void {
    Atomics.store(this.memory.cells, Cell[flag], Number(value));
  }

  gauge(name: keyof typeof Gauge): number {
    return Number(Atomics.load(this.memory.gauges, Gauge[name]));
  }

  setGauge(name: keyof typeof Gauge, value: number): void {
    Atomics.store(this.memory.gauges, Gauge[name], BigInt(value));
  }

  get healthy(): boolean {
    const busySince = this.gauge('busySince');
    return !this.get('failing') && (busySince === 0 || Date.now() - busySince < STALL_MS);
  }
}
