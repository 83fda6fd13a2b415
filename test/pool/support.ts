import { onTestFinished, vi } from 'vitest';
import { ConnectionLimits } from '../../src/pool/connection-limits.js';

const FACTOR = 100;

/**
 * Gives pool settings under which a login waits `waitMs` at a connection limit, for the current test.
 * connectTimeoutMs also limits the logins themselves, so it stays long, and only the wait is scaled down.
 */
export function shortLimitWait(waitMs: number) {
  const { logIn } = ConnectionLimits.prototype;
  const spy = vi.spyOn(ConnectionLimits.prototype, 'logIn').mockImplementation(function (
    this: ConnectionLimits,
    request,
  ) {
    return logIn.call(this, { ...request, timeoutMs: request.timeoutMs / FACTOR });
  });
  onTestFinished(() => spy.mockRestore());
  return { connectTimeoutMs: waitMs * FACTOR };
}
