// A job in a journal goes on while the journal is down or a replica is lost, so those who follow it ask again.
import { PgfanError } from './error.js';
import type { FollowOptions, Jobs } from './types.js';

const RETRY_MS = 500;

/** How long a service may be out of reach: time enough for a restart, or for a balancer to choose another replica. */
const UNREACHABLE_MS = 60_000;

/** Repeats `read`, which must change nothing, for as long as the journal is down, and for a while if no replica answers. */
export async function throughOutages<Result>(
  jobs: Pick<Jobs, 'hasJournal'>,
  read: () => Promise<Result>,
  { signal, onOutage }: FollowOptions = {},
): Promise<Result> {
  for (let unreachableSince: number | undefined; ;) {
    try {
      return await read();
    } catch (error) {
      if (!(error instanceof PgfanError)) throw error;
      if (error.code === 'journal_unavailable') unreachableSince = undefined;
      else if (!jobs.hasJournal || !isReplicaLost(error)) throw error;
      else if (performance.now() - (unreachableSince ??= performance.now()) > UNREACHABLE_MS) throw error;
      onOutage?.(error);
    }
    await sleep(RETRY_MS, signal);
    signal?.throwIfAborted();
  }
}

export function isReplicaLost({ code, status = 0 }: PgfanError): boolean {
  if (code === 'bad_answer') return status >= 500;
  return ['unreachable', 'connection_lost', 'shutting_down', 'not_ready'].includes(code);
}

/** Resolves after `ms`, or as soon as the signal is aborted. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const wake = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener('abort', wake);
      resolve();
    };
    const timer = setTimeout(wake, signal?.aborted ? 0 : ms);
    signal?.addEventListener('abort', wake);
  });
}
