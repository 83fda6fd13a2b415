// What a process has used, from Linux's /proc. Elsewhere every figure is NaN.
import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';

export const MB = 1024 * 1024;
export const GB = 1024 * MB;

/** A process is idle once it uses less than `cpuMs` within `withinMs`. */
const IDLE = { cpuMs: 1, withinMs: 50, timeoutMs: 10_000 };

/**
 * Returns the CPU time of all the process's threads. `schedstat` counts nanoseconds, while `stat` has only ticks
 * of 10 ms.
 */
export function cpuMs(pid: number): number {
  if (process.platform !== 'linux') return NaN;
  const threads = readdirSync(`/proc/${pid}/task`);
  const nanoseconds = threads.map((id) =>
    parseInt(readFileSync(`/proc/${pid}/task/${id}/schedstat`, 'utf8')),
  );
  return nanoseconds.reduce((sum, each) => sum + each) / 1e6;
}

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

export function peakRssMb(pid: number): number {
  if (process.platform !== 'linux') return NaN;
  return Number(/^VmHWM:\s*(\d+) kB/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]) / 1024;
}
