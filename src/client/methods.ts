// The client's methods, over any sender. The console runs them in a browser, so nothing that they import may need Node.
import { PgfanError } from './error.js';
import type { ApiCall, RequestSender } from './request-sender.js';
import { withRows } from './decode.js';
import { allQuery, jobsOver } from './jobs.js';
import { loadCall } from './load.js';
import { schedulesOver } from './schedules.js';
import { transactionsOver } from './transactions.js';
import type {
  Answer,
  Client,
  Connections,
  Querier,
  QueryRequest,
  RawOptions,
  Session,
  Sessions,
  SessionState,
  StreamEvent,
} from './types.js';

export function clientOver(sender: RequestSender): Client {
  return {
    ...querierOver(sender),
    load: async (request, file, options) =>
      withRows(await sender.json<Answer>(loadCall(request, file), options)),
    loadStream: (request, file, options) =>
      sender.lines<StreamEvent>(loadCall(request, file), options, { isLast: ({ type }) => type === 'end' }),
    cancel: (id, options) =>
      sender.json({ method: 'POST', path: `/v1/queries/${encodeURIComponent(id)}/cancel` }, options),
    notices: (query, options) =>
      sender.lines({ method: 'GET', path: '/v1/notices', query }, options, { onOpen: options?.onOpen }),
    whoami: (options) => sender.json({ method: 'GET', path: '/v1/whoami' }, options),
    jobs: jobsOver(sender),
    schedules: schedulesOver(sender),
    transactions: transactionsOver(sender),
    activity: {
      list: (filter, options) =>
        sender.json(
          { method: 'GET', path: '/v1/activity', query: { ...filter, ...allQuery(filter, options) } },
          options,
        ),
      cancel: (id, options) =>
        sender.json(
          { method: 'POST', path: `/v1/activity/${encodeURIComponent(id)}/cancel`, query: allQuery(options) },
          options,
        ),
    },
    sessions: sessionsOver(sender),
    connections: connectionsOver(sender),
  };
}

function querierOver(sender: RequestSender, session?: string): Querier {
  const callOf = (request: QueryRequest): ApiCall => ({
    method: 'POST',
    path: '/v1/query',
    body: session === undefined ? request : { ...request, session },
  });
  return {
    query: <Row>(request: QueryRequest, options?: RawOptions) =>
      sender.json<Answer<Row>>(callOf(request), options).then(withRows),
    stream: <Row>(request: QueryRequest, options?: RawOptions) =>
      sender.lines<StreamEvent<Row>>(callOf(request), options, { isLast: ({ type }) => type === 'end' }),
    csv: (request, options) => sender.bytes(callOf(request), 'text/csv', options?.signal),
  };
}

function sessionsOver(sender: RequestSender): Sessions {
  const path = '/v1/sessions';
  return {
    open: async (body, options) =>
      sessionOver(sender, await sender.json({ method: 'POST', path, body }, options)),
    list: (options) => sender.json({ method: 'GET', path }, options),
  };
}

function sessionOver(sender: RequestSender, { id, targets }: SessionState): Session {
  const path = `/v1/sessions/${encodeURIComponent(id)}`;
  return {
    id,
    targets,
    ...querierOver(sender, id),
    state: (options) => sender.json({ method: 'GET', path }, options),
    notifications: ({ waitMs, signal } = {}) =>
      sender.json({ method: 'GET', path: `${path}/notifications`, query: { waitMs } }, { signal }),
    async close(options) {
      try {
        await sender.json({ method: 'DELETE', path }, options);
      } catch (error) {
        // Callers close in `finally`, where throwing for an ended session would hide the error that matters.
        const hasEnded =
          error instanceof PgfanError && ['unknown_session', 'session_expired'].includes(error.code);
        if (!hasEnded) throw error;
      }
    },
  };
}

function connectionsOver(sender: RequestSender): Connections {
  const pathOf = (name: string): string => `/v1/connections/${encodeURIComponent(name)}`;
  return {
    list: (options) => sender.json({ method: 'GET', path: '/v1/connections' }, options),
    servers: (options) => sender.json({ method: 'GET', path: '/v1/servers' }, options),
    get: (name, options) => sender.json({ method: 'GET', path: pathOf(name) }, options),
    setNotices: (name, notices, options) =>
      sender.json({ method: 'PATCH', path: pathOf(name), body: { notices } }, options),
    put: (name, body, options) => sender.json({ method: 'PUT', path: pathOf(name), body }, options),
    delete: (name, options) => sender.json({ method: 'DELETE', path: pathOf(name) }, options),
    refresh: (name, options) => sender.json({ method: 'POST', path: `${pathOf(name)}/refresh` }, options),
    pause: (name, { timeoutMs, signal } = {}) =>
      sender.json({ method: 'POST', path: `${pathOf(name)}/pause`, body: { timeoutMs } }, { signal }),
    resume: (name, options) => sender.json({ method: 'POST', path: `${pathOf(name)}/resume` }, options),
    reconnect: (name, options) => sender.json({ method: 'POST', path: `${pathOf(name)}/reconnect` }, options),
  };
}
