import { setTimeout as delay } from 'node:timers/promises';

/** Calls `send` until `isOver`, and resolves to what the calls met. */
export async function repeat(send, pauseMs, isOver) {
  const findings = { calls: 0, failures: 0, slowestMs: 0 };
  while (!isOver()) {
    const start = performance.now();
    await send().catch((error) => {
      findings.failures++;
      findings.firstFailure ??= error.message;
    });
    findings.calls++;
    findings.slowestMs = Math.max(findings.slowestMs, performance.now() - start);
    await delay(pauseMs);
  }
  return findings;
}
