// What the service log shares with its thread, apart from log.ts so that the thread need not load pino.
import type { TurnMemory } from './turn.js';

/** `refused` is whether stderr has kept refusing the current line. `callEdges` is odd during a write. */
export const LogCell = { queuedBytes: 0, refused: 1, callEdges: 2 } as const;

export interface LogThreadData {
  cells: Int32Array;
  turn: TurnMemory;
}
