import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';

/** The cores that this process may run on, or fewer where a container's CPU quota says so. */
export function usableCores(): number {
  const cores = availableParallelism();
  try {
    const [quota, period] = readFileSync('/sys/fs/cgroup/cpu.max', 'utf8').split(' ').map(Number);
    return Math.min(cores, Math.ceil(quota! / period!) || cores);
  } catch {
    return cores;
  }
}
