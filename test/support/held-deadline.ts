import { onTestFinished, vi } from 'vitest';

/** No other timer has this length. */
const MS = 54_321;

/**
 * A deadline that runs out when the test says so, however long the work before it takes. Give `ms` as the `timeoutMs` or
 * `targetTimeoutMs` of a request to a service in this process. `expire` fires the timers that have started and are not cleared.
 */
export function holdDeadline() {
  const { setTimeout } = globalThis;
  const held = new Set<NodeJS.Timeout>();
  const spy = vi.spyOn(globalThis, 'setTimeout').mockImplementation((callback, ms, ...args) => {
    if (ms !== MS) return setTimeout(callback, ms, ...args);
    const timer = setTimeout(() => (held.has(timer) ? timer.refresh() : callback(...args)), 5);
    held.add(timer);
    return timer;
  });
  onTestFinished(() => spy.mockRestore());
  return { ms: MS, expire: () => held.clear() };
}
