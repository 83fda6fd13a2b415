import { createRequire } from 'node:module';

/** The path of a compiled file in workers/. */
export function workerFile(name: string): string {
  return createRequire(import.meta.url).resolve(`#workers/${name}`);
}

const blockedChecks = new Set<() => boolean>();
let isEmbedded = false;

/** The process belongs to another program, which pgfan never ends. */
export function markAsEmbedded(): void {
  isEmbedded = true;
}

/** What a thread that is blocked in the kernel means for the exit, in words for the log. */
export function blockedExitOutcome(): string {
  return isEmbedded
    ? 'the process cannot exit until that call returns'
    : 'pgfan will end itself with SIGKILL';
}

/**
 * Node joins every thread on its way out, so one that waits in the kernel for a stalled disk would hang the exit.
 * Only a signal gets past that. The command sends it if `isBlocked` says so when the process exits.
 * Returns the function that withdraws the check.
 */
export function exitDespite(isBlocked: () => boolean): () => void {
  if (blockedChecks.size === 0) process.on('exit', killIfBlocked);
  blockedChecks.add(isBlocked);
  return () => {
    blockedChecks.delete(isBlocked);
    if (blockedChecks.size === 0) process.off('exit', killIfBlocked);
  };
}

function killIfBlocked(): void {
  // Every check runs, since the service log's also gives it time to write its last lines.
  const blocked = [...blockedChecks].filter((isBlocked) => isBlocked());
  if (blocked.length > 0 && !isEmbedded) process.kill(process.pid, 'SIGKILL');
}
