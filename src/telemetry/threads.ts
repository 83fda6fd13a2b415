import { createRequire } from 'node:module';

/** The path of a compiled file in workers/. */
export function workerFile(name: string): string {
  return createRequire(import.meta.url).resolve(`#workers/${name}`);
}

const blockedChecks = new Set<() => boolean>();

/**
 * Node joins every thread on its way out, so one that waits in the kernel for a stalled disk would hang the exit.
 * Only a signal gets past that. It is sent if `isBlocked` says so when the process exits.
 */
export function exitDespite(isBlocked: () => boolean): void {
  if (blockedChecks.size === 0) process.on('exit', killIfBlocked);
  blockedChecks.add(isBlocked);
}

function killIfBlocked(): void {
  // Every check runs, since the service log's also gives it time to write its last lines.
  const blocked = [...blockedChecks].filter((isBlocked) => isBlocked());
  if (blocked.length > 0) process.kill(process.pid, 'SIGKILL');
}
