// Separates waiting for pgfan's event loop from waiting for a core, by giving processes cores as if on other machines.
import { spawnSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';

const LAST_CORE = availableParallelism() - 1;

function confine(pids: number[], cores: string): boolean {
  return pids.every((pid) => spawnSync('taskset', ['-acp', cores, String(pid)]).status === 0);
}

/** Keeps these processes, and the children that they start later, off the first core. False if it cannot be done. */
export function keepOffFirstCore(pids: number[]): boolean {
  return LAST_CORE > 0 && confine(pids, `1-${LAST_CORE}`);
}

/** `near` get the first core and `far` the others. Returns the function that frees `near`, or undefined if it cannot be done. */
export function divideCores(near: number[], far: number[]) {
  const restoreCores = () => void confine(near, `0-${LAST_CORE}`);
  if (keepOffFirstCore(far) && confine(near, '0')) return restoreCores;
  restoreCores();
  return undefined;
}

/** Gives the session of `pid` nine times the usual CPU weight. Throws unless Linux divides its cores among sessions. */
export function raiseCpuWeight(pid: number) {
  if (readFileSync('/proc/sys/kernel/sched_autogroup_enabled', 'utf8').trim() !== '1')
    throw new Error('--cpu-weight needs kernel.sched_autogroup_enabled');
  writeFileSync(`/proc/${pid}/autogroup`, '-10');
}
