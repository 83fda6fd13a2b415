export const STOP_SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;
export type StopSignal = (typeof STOP_SIGNALS)[number];

/** npm and npx pass on a Ctrl-C that the terminal has already sent, so there one key press arrives twice. */
const DUPLICATE_SIGNAL_MS = process.env.npm_lifecycle_script?.includes('pgfan') ? 200 : 0;

/** Returns a function that gives the signals back their default action. */
export function onInterrupts(first: (signal: StopSignal) => void, second: () => void): () => void {
  let firstAt: number | undefined;
  const listener = (signal: StopSignal): void => {
    if (firstAt === undefined) {
      firstAt = performance.now();
      first(signal);
    } else if (performance.now() - firstAt >= DUPLICATE_SIGNAL_MS) second();
  };
  for (const signal of STOP_SIGNALS) process.on(signal, listener);
  return () => STOP_SIGNALS.forEach((signal) => process.off(signal, listener));
}
