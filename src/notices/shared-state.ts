/// <reference lib="es2024.sharedmemory" />
// The state that the threads of one sink share. It lives in shared memory, so reading it never waits for a thread.
import type { LogPosition } from './notice-block.js';

function sharedIntegers(count: number): Int32Array {
  return new Int32Array(new SharedArrayBuffer(count * Int32Array.BYTES_PER_ELEMENT));
}

/** Wakes a thread that sleeps until there is work, as a latch does in Postgres. */
export class Latch {
  constructor(readonly memory: Int32Array = sharedIntegers(1)) {}

  /** Read this count before looking for work and pass it to `wait`, so that a `set` between the two is not missed. */
  get setCount(): number {
    return Atomics.load(this.memory, 0);
  }

  set(): void {
    Atomics.add(this.memory, 0, 1);
    Atomics.notify(this.memory, 0);
  }

  async wait(setCountSeen: number, timeoutMs: number): Promise<void> {
    await Atomics.waitAsync(this.memory, 0, setCountSeen, timeoutMs).value;
  }
}

/** How far a sink has got. The position is that of the first line that is neither written nor dropped. */
export interface SinkProgress extends LogPosition {
  /** The number of this run's notices that were admitted and then lost, as when the destination refused them. */
  dropped: number;
  /** The size of the sink's regular file at this point, or -1. */
  fileBytes: number;
}

const PROGRESS_FIELDS = 4;

/** `spoolRefuses` is set while the sink's spool is full or its disk fails. */
const SinkCell = { version: 0, failing: 1, stopping: 2, reopens: 3, childPid: 4, spoolRefuses: 5 } as const;
type SinkCellName = Exclude<keyof typeof SinkCell, 'version'>;

/** `spooledLine` and `spooledNotice` are the log position where the spool ends. */
const SinkGauge = { busySince: 0, spoolBytes: 1, spooledLine: 2, spooledNotice: 3 } as const;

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
      cells: sharedIntegers(Object.keys(SinkCell).length),
      gauges: new BigInt64Array(new SharedArrayBuffer(Object.keys(SinkGauge).length * 8)),
      progress: new Float64Array(new SharedArrayBuffer(2 * PROGRESS_FIELDS * 8)),
    },
  ) {}

  get progress(): SinkProgress {
    const { cells, progress } = this.memory;
    for (;;) {
      const version = Atomics.load(cells, SinkCell.version);
      const at = (version & 1) * PROGRESS_FIELDS;
      const [line, notice] = [progress[at]!, progress[at + 1]!];
      const [dropped, fileBytes] = [progress[at + 2]!, progress[at + 3]!];
      if (Atomics.load(cells, SinkCell.version) === version) return { line, notice, dropped, fileBytes };
    }
  }

  /** Fills the spare copy and then switches to it, so that neither a reader nor a crash sees half an update. */
  commit({ line, notice, dropped, fileBytes }: SinkProgress): void {
    const { cells, progress } = this.memory;
    const version = Atomics.load(cells, SinkCell.version) + 1;
    progress.set([line, notice, dropped, fileBytes], (version & 1) * PROGRESS_FIELDS);
    Atomics.store(cells, SinkCell.version, version);
  }

  get(name: SinkCellName): number {
    return Atomics.load(this.memory.cells, SinkCell[name]);
  }

  set(name: SinkCellName, value: number | boolean): void {
    Atomics.store(this.memory.cells, SinkCell[name], Number(value));
  }

  gauge(name: keyof typeof SinkGauge): number {
    return Number(Atomics.load(this.memory.gauges, SinkGauge[name]));
  }

  setGauge(name: keyof typeof SinkGauge, value: number): void {
    Atomics.store(this.memory.gauges, SinkGauge[name], BigInt(value));
  }

  get healthy(): boolean {
    const busySince = this.gauge('busySince');
    return !this.get('failing') && (busySince === 0 || Date.now() - busySince < STALL_MS);
  }
}
