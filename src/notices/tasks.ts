// What the main thread gives the workers, and what they tell it.
import type { SinkConfig } from '../config/types.js';
import type { TurnMemory } from '../telemetry/turn.js';
import type { Share } from './budget.js';
import type { RingMemory } from './ring.js';
import type { SinkStateMemory } from './shared-state.js';
import type { Place } from './slab.js';

export interface SinkTask {
  config: SinkConfig;
  workers: number;
  linesBytes: number;
  ring: RingMemory;
  state: SinkStateMemory;
  bell: Int32Array;
  /** Rung when the sink has made progress. */
  spoolBell: Int32Array | undefined;
  turn: TurnMemory;
  /** Notices numbered below this were recovered from an earlier run's spool. */
  firstOwnNotice: number;
  /** Whether an earlier worker ran this task and crashed. */
  isRestart: boolean;
}

export interface SinkMemory {
  name: string;
  queue: RingMemory;
  feed: RingMemory;
  state: SinkStateMemory;
  bell: Int32Array;
}

export const SpoolPhase = { running: 0, closing: 1, stopping: 2 } as const;

export interface SpoolTask {
  dir: string;
  maxBytes: number;
  share: Share;
  sinks: SinkMemory[];
  bell: Int32Array;
  phase: Int32Array;
  isRestart: boolean;
}

/** The part of a sink's stream that an earlier run left in the spool. */
export interface Backlog {
  from: Place;
  to: Place;
}

export type Report =
  | { kind: 'started'; backlogs: Backlog[] }
  | { kind: 'log'; level: 'info' | 'warn' | 'error'; message: string; fields: Record<string, unknown> };
