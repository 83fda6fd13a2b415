import type { AddressInfo } from 'node:net';
import Fastify, { type FastifyError, type FastifyInstance, type HTTPMethods } from 'fastify';
import type { Logger } from 'pino';
import { messageOf, Refusal, SetupError } from '../errors.js';
import type { Gateway } from '../gateway/gateway.js';
import type { Metrics } from '../telemetry/metrics.js';
import { readBodiesAsJson } from './body.js';
import { sendProblem, toRefusal } from './problem.js';
import { queryRoute } from './routes/query.js';
import { statusRoutes } from './routes/status.js';
import { AJV_OPTIONS, explainComplaint } from './validation.js';

/** How long a caller may take to send its request. Answers have no such limit. */
const REQUEST_TIMEOUT_MS = 120_000;

/** Finds a caller that vanished without closing its socket, so that its query is canceled. */
const KEEPALIVE_MS = 30_000;

const METHODS: HTTPMethods[] = ['GET', 'POST', 'PUT', 'PATCH', 'DELETE'];

export interface HttpServer {
  url: string;
  /** Stops listening, gives answers under way `graceMs` to be read, and cuts the rest. */
  close(graceMs: number): Promise<void>;
}

export async function startHttpServer(gateway: Gateway, metrics: Metrics, log: Logger): Promise<HttpServer> {
  const { http, limits } = gateway.config;
  const app = Fastify({
    bodyLimit: limits.requestBytes,
    requestTimeout: REQUEST_TIMEOUT_MS,
    http: { keepAlive: true, keepAliveInitialDelay: KEEPALIVE_MS },
    ajv: { customOptions: AJV_OPTIONS },
    schemaErrorFormatter: explainComplaint,
    frameworkErrors: (error, _request, reply) => sendProblem(reply, toRefusal(error, limits, log)),
    routerOptions: { maxParamLength: 1024 },
    return503OnClosing: false,
  });
  app.setErrorHandler<FastifyError>((error, _request, reply) =>
    sendProblem(reply, toRefusal(error, limits, log)),
  );
  refuseUnknownRoutes(app);
  readBodiesAsJson(app);
  queryRoute(app, gateway);
  statusRoutes(app, metrics);

  try {
    await app.listen({ host: http.host, port: http.port, backlog: http.backlog });
  } catch (error) {
    const inUse = (error as NodeJS.ErrnoException).code === 'EADDRINUSE';
    const cause = inUse ? 'the port is in use; choose another with --port or http.port' : messageOf(error);
    throw new SetupError(`cannot listen on ${http.host}:${http.port}: ${cause}`);
  }
  const { port } = app.server.address() as AddressInfo;
  return {
    url: `http://${http.host.includes(':') ? `[${http.host}]` : http.host}:${port}`,
    close: (graceMs) => close(app, graceMs),
  };
}

function refuseUnknownRoutes(app: FastifyInstance): void {
  app.setNotFoundHandler((request, reply) => {
    const path = request.url.split('?')[0]!;
    const allowed = METHODS.filter((method) => app.findRoute({ method, url: path })).join(', ');
    if (!allowed) return sendProblem(reply, new Refusal('not_found', `there is no route ${path}`));
    const refusal = new Refusal('method_not_allowed', `${path} takes ${allowed}, not ${request.method}`);
    sendProblem(reply.header('allow', allowed), refusal);
  });
}

async function close(app: FastifyInstance, graceMs: number): Promise<void> {
  // A kept-alive socket that falls idle after close() began would otherwise hold it up.
  const sweep = setInterval(() => app.server.closeIdleConnections(), 50);
  const cut = setTimeout(() => app.server.closeAllConnections(), graceMs);
  await app.close();
  clearInterval(sweep);
  clearTimeout(cut);
}
