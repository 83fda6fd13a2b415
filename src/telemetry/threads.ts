import { createRequire } from 'node:module';

/** The path of a compiled file in workers/. */
export function workerFile(name: string): string {
  return createRequire(import.meta.url).resolve(`#workers/${name}`);
}

const blockedChecks = new Set<() => boolean>();
let isEmbedded = false;

/** Records that the process belongs to another program, so pgfan must never end it. */
export function markAsEmbedded(): void {
  isEmbedded = true;
}

/** Describes, for the log, what a thread that is blocked in the kernel means for the exit. */
export function describeBlockedExit(): string {
  return isEmbedded
    ? 'the process cannot exit until that call returns'
    : 'pgfan will end itself with SIGKILL';
}

/**
 * Node joins every thread on its way out, so a thread that waits in the kernel for a stalled disk would hang the
 * exit. Only a signal gets past that, so the process sends itself SIGKILL if `isBlocked` returns true at exit.
 * Returns the function that removes the check.
 */
export function killAtExitIf(isBlocked: () => boolean): () => void {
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
