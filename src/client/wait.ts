// A replica knows only its own jobs, so a wait is sent as one request for each instance that the ids name.
import { setMaxListeners } from 'node:events';
import { instanceOf, type Exchange } from './exchange.js';
import type { Jobs, WaitResult } from './types.js';

/** Under the idle timeout of common proxies. */
export const POLL_MS = 25_000;

type Ask = (ids: string[], waitMs: number, signal: AbortSignal | undefined) => Promise<WaitResult>;

export async function waitForJobs(
  exchange: Exchange,
  ids: string[],
  { mode, waitMs, signal }: Parameters<Jobs['wait']>[1] = {},
): Promise<WaitResult> {
  const ask: Ask = (ids, waitMs, signal) =>
    exchange.json({ method: 'POST', path: '/v1/jobs/wait', body: { ids, mode, waitMs } }, { signal });
  const endsEarly = ({ done, gone }: WaitResult): boolean =>
    gone.length > 0 || (mode !== 'all' && done.length > 0);
  const groups = byInstance(ids);

  async function askEach(): Promise<WaitResult> {
    signal?.throwIfAborted();
    const over = new AbortController();
    const end = (): void => over.abort();
    setMaxListeners(groups.length, over.signal);
    signal?.addEventListener('abort', end);
    const askOne = async (group: string[]): Promise<WaitResult> => {
      try {
        const tally = await ask(group, waitMs ?? POLL_MS, over.signal);
        if (endsEarly(tally)) end();
        return tally;
      } catch (error) {
        // If another instance ended the wait, this one's jobs must still be told as they are now.
        if (over.signal.aborted) return ask(group, 0, signal);
        end();
        throw error;
      }
    };
    try {
      return merge(ids, await Promise.all(groups.map(askOne)));
    } finally {
      signal?.removeEventListener('abort', end);
    }
  }

  for (;;) {
    const tally = await (groups.length > 1 ? askEach() : ask(ids, waitMs ?? POLL_MS, signal));
    if (endsEarly(tally) || tally.pending.length === 0 || waitMs !== undefined) return tally;
  }
}

function byInstance(ids: string[]): string[][] {
  const groups = new Map<string | undefined, string[]>();
  for (const id of ids) {
    const instance = instanceOf(id);
    const group = groups.get(instance) ?? [];
    groups.set(instance, group);
    group.push(id);
  }
  return [...groups.values()];
}

/** In the order of `ids`, as one service would answer. */
function merge(ids: string[], tallies: WaitResult[]): WaitResult {
  const listOf = (state: keyof WaitResult): string[] => {
    const members = new Set(tallies.flatMap((tally) => tally[state]));
    return [...new Set(ids)].filter((id) => members.has(id));
  };
  return { done: listOf('done'), pending: listOf('pending'), gone: listOf('gone') };
}
