import { PgfanError } from './error.js';
import { Exchange, type Call, type Link } from './exchange.js';
import { withRows } from './decode.js';
import { jobsOver } from './jobs.js';
import { networkLink } from './network.js';
import type {
  Answer,
  Client,
  ClientOptions,
  Connections,
  Querier,
  QueryRequest,
  RawOptions,
  Session,
  Sessions,
  SessionState,
  StreamEvent,
} from './types.js';

/** A client of the service at `url`. It needs no closing: idle sockets do not keep a process alive. */
export function createClient(options: ClientOptions): Client {
  return clientOver(networkLink(options));
}

export function clientOver(link: Link): Client {
  const exchange = new Exchange(link);
  return {
    ...querierOver(exchange),
    cancel: (id, options) =>
      exchange.json({ method: 'POST', path: `/v1/queries/${encodeURIComponent(id)}/cancel` }, options),
    notices: (query, options) =>
      exchange.lines({ method: 'GET', path: '/v1/notices', query }, options, { onOpen: options?.onOpen }),
    jobs: jobsOver(exchange),
    sessions: sessionsOver(exchange),
    connections: connectionsOver(exchange),
  };
}

function querierOver(exchange: Exchange, session?: string): Querier {
  const callOf = (request: QueryRequest): Call => ({
    method: 'POST',
    path: '/v1/query',
    body: session === undefined ? request : { ...request, session },
  });
  return {
    query: <Row>(request: QueryRequest, options?: RawOptions) =>
      exchange.json<Answer<Row>>(callOf(request), options).then(withRows),
    stream: <Row>(request: QueryRequest, options?: RawOptions) =>
      exchange.lines<StreamEvent<Row>>(callOf(request), options, { isLast: ({ type }) => type === 'end' }),
    csv: (request, options) => exchange.bytes(callOf(request), 'text/csv', options?.signal),
  };
}

function sessionsOver(exchange: Exchange): Sessions {
  const path = '/v1/sessions';
  return {
    open: async (body, options) =>
      sessionOver(exchange, await exchange.json({ method: 'POST', path, body }, options)),
    list: (options) => exchange.json({ method: 'GET', path }, options),
  };
}

function sessionOver(exchange: Exchange, { id, targets }: SessionState): Session {
  const path = `/v1/sessions/${encodeURIComponent(id)}`;
  return {
    id,
    targets,
    ...querierOver(exchange, id),
    state: (options) => exchange.json({ method: 'GET', path }, options),
    notifications: ({ waitMs, signal } = {}) =>
      exchange.json({ method: 'GET', path: `${path}/notifications`, query: { waitMs } }, { signal }),
    async close(options) {
      try {
        await exchange.json({ method: 'DELETE', path }, options);
      } catch (error) {
        // It is called in `finally`, where this would hide the error that matters.
        const hasEnded =
          error instanceof PgfanError && ['unknown_session', 'session_expired'].includes(error.code);
        if (!hasEnded) throw error;
      }
    },
  };
}

function connectionsOver(exchange: Exchange): Connections {
  const pathOf = (name: string): string => `/v1/connections/${encodeURIComponent(name)}`;
  return {
    list: (options) => exchange.json({ method: 'GET', path: '/v1/connections' }, options),
    get: (name, options) => exchange.json({ method: 'GET', path: pathOf(name) }, options),
    setNotices: (name, notices, options) =>
      exchange.json({ method: 'PATCH', path: pathOf(name), body: { notices } }, options),
    put: (name, body, options) => exchange.json({ method: 'PUT', path: pathOf(name), body }, options),
    delete: (name, options) => exchange.json({ method: 'DELETE', path: pathOf(name) }, options),
  };
}
