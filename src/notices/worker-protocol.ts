// The tasks that the main thread gives the sink, spool and tail threads, and the messages that they send back.
import type { SinkConfig } from '../config/types.js';
import type { WriteLockMemory } from '../telemetry/write-lock.js';
import type { SinkBudget } from './budget.js';
import type { LogPosition } from './notice-block.js';
import type { RingMemory } from './ring-buffer.js';
import type { SinkStateMemory } from './shared-state.js';

export interface SinkTask {
  config: SinkConfig;
  workers: number;
  linesBytes: number;
  ring: RingMemory;
  state: SinkStateMemory;
  latch: Int32Array;
  /** The sink's thread sets this latch when it has made progress. */
  spoolLatch: Int32Array | undefined;
  lock: WriteLockMemory;
  /** Notices numbered below this were recovered from an earlier run's spool. */
  firstNewNotice: number;
  /** Whether an earlier worker ran this task and crashed. */
  isRestart: boolean;
}

/** The shared memory of one sink. */
export interface SinkMemory {
  name: string;
  /** The ring that the main thread fills. */
  queue: RingMemory;
  /** The ring that the sink's thread reads. Without a spool, this is the same ring as `queue`. */
  deliveryRing: RingMemory;
  state: SinkStateMemory;
  latch: Int32Array;
}

export const SpoolPhase = { running: 0, closing: 1, stopping: 2 } as const;

export interface SpoolTask {
  dir: string;
  maxBytes: number;
  budget: SinkBudget;
  sinks: SinkMemory[];
  latch: Int32Array;
  monitor: Int32Array;
  phase: Int32Array;
  isRestart: boolean;
}

export interface TailTask {
  ring: RingMemory;
  latch: Int32Array;
  monitor: Int32Array;
  /** How much of the ring may wait unformatted in a storm. */
  deferredBytes: Int32Array;
  noticeBytes: number;
}

/** A batch of the tail's lines takes no further block past this size, and a block no further notice. */
export const TAIL_BATCH_BYTES = 256 * 1024;

/** The integers that describe a run: neighbouring lines of one block and one severity. `end` is a byte offset. */
export const TailRun = { block: 0, severity: 1, count: 2, end: 3, length: 4 } as const;

/** The lines of the tail's next `blockCount` blocks, which end at the ring's position `to`. */
export interface TailLines {
  kind: 'lines';
  to: number;
  blockCount: number;
  /** The time of the first block. */
  time: number;
  lines: ArrayBuffer;
  /** Every block has at least one run. */
  runs: Int32Array<ArrayBuffer>;
}

/** The part of a sink's log that an earlier run left in the spool. */
export interface RecoveredRange {
  from: LogPosition;
  to: LogPosition;
}

export type WorkerMessage =
  | TailLines
  | { kind: 'started'; recoveredRanges: RecoveredRange[] }
  | { kind: 'log'; level: 'info' | 'warn' | 'error'; message: string; fields: Record<string, unknown> };
