import { withRows } from './decode.js';
import type { Call, Exchange } from './exchange.js';
import type { CallOptions, JobResultPage, Jobs, JobStatus, PageOptions, TargetResult } from './types.js';
import { POLL_MS, waitForJobs } from './wait.js';

const pathOf = (id: string): string => `/v1/jobs/${encodeURIComponent(id)}`;
const hasEnded = (status: JobStatus): boolean => status !== 'queued' && status !== 'running';

export function jobsOver(exchange: Exchange): Jobs {
  const jobs: Jobs = {
    submit(body, { idempotencyKey, signal } = {}) {
      const headers = idempotencyKey === undefined ? undefined : { 'idempotency-key': idempotencyKey };
      return exchange.json({ method: 'POST', path: '/v1/jobs', headers, body }, { signal });
    },
    list: (query, options) => exchange.json({ method: 'GET', path: '/v1/jobs', query }, options),
    get: (id, options) => exchange.json({ method: 'GET', path: pathOf(id) }, options),
    async results<Row>(id: string, { after, waitMs, ...options }: PageOptions = {}) {
      const call: Call = { method: 'GET', path: `${pathOf(id)}/results`, query: { after, waitMs } };
      return withRows(await exchange.json<JobResultPage<Row>>(call, options));
    },
    notices: (id, { after, waitMs, ...options } = {}) =>
      exchange.json({ method: 'GET', path: `${pathOf(id)}/notices`, query: { after, waitMs } }, options),

    async *followResults<Row>(id: string, { signal }: CallOptions = {}): AsyncGenerator<TargetResult<Row>> {
      for (let after = 0; ;) {
        const { results, next, status } = await jobs.results<Row>(id, { after, waitMs: POLL_MS, signal });
        yield* results;
        if (hasEnded(status)) return;
        after = next;
      }
    },

    async *followNotices(id, { signal } = {}) {
      for (let after = 0; ;) {
        const { notices, omitted, next, status } = await jobs.notices(id, { after, waitMs: POLL_MS, signal });
        if (omitted > 0) yield { type: 'gap', omitted };
        for (const notice of notices) yield { type: 'notice', ...notice };
        if (hasEnded(status)) return;
        after = next;
      }
    },

    wait: (ids, options) => waitForJobs(exchange, [ids].flat(), options),
    cancel: (id, options) => exchange.json({ method: 'POST', path: `${pathOf(id)}/cancel` }, options),
    delete: (id, options) => exchange.json({ method: 'DELETE', path: pathOf(id) }, options),
    retry: (id, { targets, signal } = {}) =>
      exchange.json({ method: 'POST', path: `${pathOf(id)}/retry`, body: { targets } }, { signal }),
  };
  return jobs;
}
