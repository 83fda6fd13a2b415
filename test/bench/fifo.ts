import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { program, startNode } from './child.js';
import type { BenchContext } from './context.js';

export const READING_PACES = {
  healthy: 'healthy',
  stuck: 'stuck',
  slow: '1 MB/s',
  pausing: 'pausing 1 s in 2',
};
export type ReadingPace = keyof typeof READING_PACES;

/** The pausing reader reads in the first half of each period of the wall clock, and not in the second. */
export const PAUSE_PERIOD_MS = 2000;

export type LogFifo = Awaited<ReturnType<typeof openFifo>>;

/** A real FIFO, with a process that reads it. */
export async function openFifo(context: BenchContext, pace: ReadingPace) {
  const path = context.newPath('log.fifo');
  execFileSync('mkfifo', ['-m', '622', path]); // Postgres may run as another user.
  const { child, stop } = startNode(
    [program('fifo-reader'), path, pace],
    ['ignore', 'inherit', 'inherit', 'ipc'],
  );
  await once(child, 'message');
  return {
    path,
    /** Lets the reader go at full speed from now on, and gives what it has seen so far. */
    async release(): Promise<{ notices: number; inGaps: number }> {
      child.send('release');
      const [{ lines, gapLines, inGaps }] = await once(child, 'message');
      return { notices: lines - gapLines, inGaps };
    },
    close: stop,
  };
}
