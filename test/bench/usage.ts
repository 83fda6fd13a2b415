// What a process has used, from Linux's /proc. Elsewhere every figure is NaN.
import { readdirSync, readFileSync } from 'node:fs';

export const MB = 1024 * 1024;
export const GB = 1024 * MB;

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

export function peakRssMb(pid: number): number {
  if (process.platform !== 'linux') return NaN;
  return Number(/^VmHWM:\s*(\d+) kB/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]) / 1024;
}
