// The memory that the service log shares with its thread. This file is apart from log.ts so that the thread need not
// load pino.
import type { WriteLockMemory } from './write-lock.js';

/**
 * `refused` is 1 while stderr keeps refusing the current line. `writeSequence` grows before and after each write,
 * so it is odd during one.
 */
export const LogCell = { queuedBytes: 0, refused: 1, writeSequence: 2 } as const;

export interface LogThreadData {
  cells: Int32Array;
  lock: WriteLockMemory;
}
