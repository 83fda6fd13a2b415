import { withRows } from './decode.js';
import { throughOutages } from './outages.js';
import { instanceOf, type ApiCall, type RequestSender } from './request-sender.js';
import type {
  AllOptions,
  FollowOptions,
  JobFilter,
  JobNoticePage,
  JobResultPage,
  Jobs,
  JobStatus,
  PageOptions,
  TargetResult,
  WaitResult,
} from './types.js';

/** One long poll stays under the idle timeout of common proxies. */
const POLL_MS = 25_000;

/** A first poll does not wait, so that it is known whether there is a journal before a replica can be lost. */
const pollMs = ({ hasJournal }: RequestSender): number => (hasJournal === undefined ? 0 : POLL_MS);

const pathOf = (id: string): string => `/v1/jobs/${encodeURIComponent(id)}`;
export const hasEnded = (status: JobStatus): boolean => status !== 'queued' && status !== 'running';
const textOfTime = (time: JobFilter['since']): string | undefined =>
  time instanceof Date ? time.toISOString() : time;

/** `all` is sent only when it is asked for, since an older service refuses it. */
export function allQuery(...options: (AllOptions | undefined)[]): { all: true | undefined } {
  return { all: options.some((each) => each?.all) || undefined };
}

export function jobsOver(sender: RequestSender): Jobs {
  const jobs: Jobs = {
    get hasJournal() {
      return sender.hasJournal;
    },
    submit(body, { idempotencyKey, signal } = {}) {
      const headers = idempotencyKey === undefined ? undefined : { 'idempotency-key': idempotencyKey };
      return sender.json({ method: 'POST', path: '/v1/jobs', headers, body }, { signal });
    },
    async list<List>(filter?: JobFilter, options?: AllOptions) {
      const times = { since: textOfTime(filter?.since), until: textOfTime(filter?.until) };
      const query = { ...filter, ...times, ...allQuery(filter, options) };
      return sender.json<List>({ method: 'GET', path: '/v1/jobs', query }, options);
    },
    get: (id, options) =>
      sender.json(
        { method: 'GET', path: pathOf(id), query: { sql: options?.sql, ...allQuery(options) } },
        options,
      ),
    async results<Row>(id: string, { after, waitMs, ...options }: PageOptions = {}) {
      const call: ApiCall = {
        method: 'GET',
        path: `${pathOf(id)}/results`,
        query: { after, waitMs, ...allQuery(options) },
      };
      return withRows(await sender.json<JobResultPage<Row>>(call, options));
    },
    async *csv(id, { waitMs, signal, all, onOutage } = {}) {
      if (waitMs === undefined) await jobs.wait(id, { signal, all, onOutage });
      const query = { waitMs, ...allQuery({ all }) };
      yield* sender.bytes({ method: 'GET', path: `${pathOf(id)}/results`, query }, 'text/csv', signal);
    },
    notices: (id, { after, waitMs, ...options } = {}) =>
      sender.json(
        { method: 'GET', path: `${pathOf(id)}/notices`, query: { after, waitMs, ...allQuery(options) } },
        options,
      ),

    async *followResults<Row>(id: string, options: FollowOptions = {}): AsyncGenerator<TargetResult<Row>> {
      const { signal, all } = options;
      for (let after = 0; ;) {
        const read = (): Promise<JobResultPage<Row>> =>
          jobs.results<Row>(id, { after, waitMs: pollMs(sender), signal, all });
        const { results, next, status } = await throughOutages(sender, read, options);
        yield* results;
        if (hasEnded(status)) return;
        after = next;
      }
    },

    async *followNotices(id, options = {}) {
      const { signal, all } = options;
      for (let after = 0; ;) {
        const read = (): Promise<JobNoticePage> =>
          jobs.notices(id, { after, waitMs: pollMs(sender), signal, all });
        const { notices, omitted, next, status } = await throughOutages(sender, read, options);
        if (omitted > 0) yield { type: 'gap', omitted };
        for (const notice of notices) yield { type: 'notice', ...notice };
        if (hasEnded(status)) return;
        after = next;
      }
    },

    wait: (ids, options) => waitForJobs(sender, [ids].flat(), options),
    cancel: (id, options) =>
      sender.json({ method: 'POST', path: `${pathOf(id)}/cancel`, query: allQuery(options) }, options),
    delete: (id, options) =>
      sender.json({ method: 'DELETE', path: pathOf(id), query: allQuery(options) }, options),
    retry: (id, { targets, signal, all } = {}) =>
      sender.json(
        { method: 'POST', path: `${pathOf(id)}/retry`, query: allQuery({ all }), body: { targets } },
        { signal },
      ),
  };
  return jobs;
}

/** A replica knows only its own jobs, so a wait is sent as one request for each instance that the ids name. */
async function waitForJobs(
  sender: RequestSender,
  ids: string[],
  { mode, waitMs, signal, all, onOutage }: Parameters<Jobs['wait']>[1] = {},
): Promise<WaitResult> {
  const poll = (ids: string[], waitMs: number, signal: AbortSignal | undefined): Promise<WaitResult> =>
    sender.json(
      { method: 'POST', path: '/v1/jobs/wait', query: allQuery({ all }), body: { ids, mode, waitMs } },
      { signal },
    );
  const endsEarly = ({ done, gone }: WaitResult): boolean =>
    gone.length > 0 || (mode !== 'all' && done.length > 0);
  const groups = byInstance(ids);

  async function pollEachInstance(): Promise<WaitResult> {
    signal?.throwIfAborted();
    const polls = groups.map(() => new AbortController());
    const end = (): void => polls.forEach((each) => each.abort());
    signal?.addEventListener('abort', end);
    const pollInstance = async (group: string[], index: number): Promise<WaitResult> => {
      const ended = polls[index]!;
      try {
        const result = await poll(group, waitMs ?? pollMs(sender), ended.signal);
        if (endsEarly(result)) end();
        return result;
      } catch (error) {
        // If another instance ended the wait, this one's jobs must still be reported as they are now.
        if (ended.signal.aborted) return poll(group, 0, signal);
        end();
        throw error;
      }
    };
    try {
      return merge(ids, await Promise.all(groups.map(pollInstance)));
    } finally {
      signal?.removeEventListener('abort', end);
    }
  }

  const pollAll = (): Promise<WaitResult> =>
    groups.length > 1 ? pollEachInstance() : poll(ids, waitMs ?? pollMs(sender), signal);
  if (waitMs !== undefined) return pollAll();
  for (;;) {
    const result = await throughOutages(sender, pollAll, { signal, onOutage });
    if (endsEarly(result) || result.pending.length === 0) return result;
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

/** Lists the jobs in the order of `ids`, as one service would answer. */
function merge(ids: string[], results: WaitResult[]): WaitResult {
  const listOf = (state: keyof WaitResult): string[] => {
    const members = new Set(results.flatMap((result) => result[state]));
    return [...new Set(ids)].filter((id) => members.has(id));
  };
  return { done: listOf('done'), pending: listOf('pending'), gone: listOf('gone') };
}
