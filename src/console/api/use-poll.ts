import { useCallback, useEffect, useEffectEvent, useState } from 'react';
import { sleep } from '../../client/outages.js';

/** After a failure, the next try comes within this time. */
const RETRY_MS = 2000;

export interface Poll<Data> {
  /** The latest good answer. It stays through a failure, and is undefined before the first. */
  data: Data | undefined;
  /** Set while the latest call has failed. */
  error: Error | undefined;
  /** Loads again now, as after an action. */
  refresh: () => void;
}

/**
 * Calls `load` now, and `everyMs` after each answer while the tab is visible. With Infinity it stops at the first
 * good answer. `key` names what is loaded: when it changes, the data is dropped and loaded again.
 */
export function usePoll<Data>(
  load: (signal: AbortSignal) => Promise<Data>,
  everyMs: number,
  key: string = '',
): Poll<Data> {
  const [state, setState] = useState<{ key: string; data?: Data; error?: Error }>({ key });
  const [refreshes, setRefreshes] = useState(0);
  const loadLatest = useEffectEvent(load);

  useEffect(() => {
    const stop = new AbortController();
    const { signal } = stop;
    void (async () => {
      while (!signal.aborted) {
        let waitMs = everyMs;
        try {
          const data = await loadLatest(signal);
          if (!signal.aborted) setState({ key, data });
        } catch (error) {
          if (!signal.aborted)
            setState((last) => ({ ...(last.key === key && last), key, error: error as Error }));
          waitMs = Math.min(everyMs, RETRY_MS);
        }
        if (waitMs === Infinity) return;
        await sleep(waitMs, signal);
        await untilVisible(signal);
      }
    })();
    return () => stop.abort();
  }, [key, everyMs, refreshes]);

  const refresh = useCallback(() => setRefreshes((count) => count + 1), []);
  const { data, error } = state.key === key ? state : { data: undefined, error: undefined };
  return { data, error, refresh };
}

function untilVisible(signal: AbortSignal): Promise<unknown> | undefined {
  if (!document.hidden) return undefined;
  return new Promise((resolve) =>
    document.addEventListener('visibilitychange', resolve, { once: true, signal }),
  );
}
