import { setTimeout as delay } from 'node:timers/promises';

/** Repeats a check until it finds nothing, and returns what it still finds when the time is up. */
export async function settle(check: () => Promise<string[]>, timeoutMs = 30_000): Promise<string[]> {
  for (const deadline = performance.now() + timeoutMs; ; await delay(100)) {
    const found = await check();
    if (found.length === 0 || performance.now() >= deadline) return found;
  }
}
