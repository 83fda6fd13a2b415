// What a process and its descendants have used, from Linux's /proc. Elsewhere every figure is NaN.
import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { sum } from './statistics.js';

export const MB = 1024 * 1024;
export const GB = 1024 * MB;

/** A process is idle once it uses less than `cpuMs` within `withinMs`. */
const IDLE = { cpuMs: 1, withinMs: 50, timeoutMs: 10_000 };

/** CPU milliseconds, by where they were spent. */
export interface CpuSplit {
  mainThread: number;
  otherThreads: number;
  descendants: number;
}

export function cpuSplit(pid: number): CpuSplit {
  if (process.platform !== 'linux') return { mainThread: NaN, otherThreads: NaN, descendants: NaN };
  const threadsMs = (pid: number, threads: number[]) => sum(threads.map((id) => threadMs(pid, id)));
  return {
    mainThread: threadMs(pid, pid),
    otherThreads: threadsMs(
      pid,
      threadsOf(pid).filter((id) => id !== pid),
    ),
    descendants: sum(
      descendantsOf(pid).map((child) => unlessEnded(() => threadsMs(child, threadsOf(child)), 0)),
    ),
  };
}

export const totalOf = ({ mainThread, otherThreads, descendants }: CpuSplit) =>
  mainThread + otherThreads + descendants;

export const cpuMs = (pid: number) => totalOf(cpuSplit(pid));

/** Waits for the work that follows an answer, such as resets and garbage collection, and then returns `cpuMs`. */
export async function cpuMsOnceIdle(pid: number): Promise<number> {
  const deadline = performance.now() + IDLE.timeoutMs;
  for (;;) {
    const before = cpuMs(pid);
    await delay(IDLE.withinMs);
    const after = cpuMs(pid);
    if (!(after - before >= IDLE.cpuMs) || performance.now() > deadline) return after;
  }
}

/** The sum of each process's own peak, in which shared pages count once for each. */
export function peakRssMb(pid: number): number {
  if (process.platform !== 'linux') return NaN;
  const peakOf = (pid: number) =>
    Number(/^VmHWM:\s*(\d+) kB/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]) / 1024;
  return peakOf(pid) + sum(descendantsOf(pid).map((child) => unlessEnded(() => peakOf(child), 0) || 0));
}

const threadsOf = (pid: number) => readdirSync(`/proc/${pid}/task`).map(Number);

/** `schedstat` counts nanoseconds, while `stat` has only ticks of 10 ms. */
function threadMs(pid: number, thread: number) {
  return unlessEnded(() => parseInt(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, 'utf8')) / 1e6, 0);
}

/** Node and Postgres start their children from the main thread. */
function descendantsOf(pid: number): number[] {
  const listed = unlessEnded(() => readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8'), '');
  return (listed.match(/\d+/g) ?? []).map(Number).flatMap((child) => [child, ...descendantsOf(child)]);
}

/** A thread or process may end between being listed and being read. */
function unlessEnded<Value>(read: () => Value, otherwise: Value): Value {
  try {
    return read();
  } catch (error) {
    if (['ENOENT', 'ESRCH'].includes((error as NodeJS.ErrnoException).code!)) return otherwise;
    throw error;
  }
}
