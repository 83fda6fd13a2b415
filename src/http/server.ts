import Fastify, {
  type FastifyError,
  type FastifyInstance,
  type FastifyReply,
  type HTTPMethods,
} from 'fastify';
import { createServer as createHttpServer, type RequestListener, type Server } from 'node:http';
import { createServer as createHttpsServer, Server as HttpsServer } from 'node:https';
import type { AddressInfo, Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { readCredentials, type Credentials } from '../config/credentials.js';
import type { AuthConfig, Config } from '../config/types.js';
import { cannotListen, Refusal } from '../errors.js';
import type { HttpApi } from '../gateway/api.js';
import { TOO_MANY_CLIENTS, type ClientLimit } from '../pool/descriptor-monitor.js';
import type { Metrics } from '../telemetry/metrics.js';
import { AccessControl } from './access-control.js';
import { readBodiesAsJson } from './body.js';
import { openApiRoute } from './openapi.js';
import { refuseUnreadable, sendProblem, toRefusal } from './problem.js';
import { measureProblems, measureRequests } from './request-metrics.js';
import type { SchemaTypes } from './route.js';
import { activityRoutes } from './routes/activity.js';
import { connectionRoutes } from './routes/connections.js';
import { consoleRoutes, redirectBrowsers } from './routes/console.js';
import { identityRoute } from './routes/identity.js';
import { jobRoutes } from './routes/jobs.js';
import { loadRoute } from './routes/load.js';
import { noticeRoute } from './routes/notices.js';
import { queryRoutes } from './routes/queries.js';
import { scheduleRoutes } from './routes/schedules.js';
import { sessionRoutes } from './routes/sessions.js';
import { statusRoutes } from './routes/status.js';
import { transactionRoutes } from './routes/transactions.js';
import {
  explainValidationError,
  normalizeBeforeValidation,
  parseQueryString,
  schemaController,
} from './validation.js';

const SERVER_OPTIONS = {
  /** How long a caller may take to send its request. Files and answers have no such limit. */
  requestTimeout: 120_000,
  /** This is longer than the timeout of common load balancers, so that they close an idle socket first. */
  keepAliveTimeout: 75_000,
  /** Finds a caller that vanished without closing its socket, so that its query is canceled. */
  keepAlive: true,
  keepAliveInitialDelay: 30_000,
  noDelay: true,
};

const SWEEP_MS = 50;

const METHODS: HTTPMethods[] = ['GET', 'POST', 'PUT', 'PATCH', 'DELETE'];

export interface HttpServer {
  /** The URL is empty if the server does not listen. */
  url: string;
  /** Serves a connection that did not come through the port. */
  accept: (socket: Duplex) => void;
  /** Takes on new tokens, and a renewed certificate. */
  reconfigure(auth: AuthConfig, credentials: Credentials | undefined): void;
  /** Stops listening, gives answers under way `graceMs` to be read, and cuts the rest. */
  close(graceMs: number): Promise<void>;
}

export async function startHttpServer(
  { http, limits, auth, journal, console: hasConsole }: Config,
  gateway: HttpApi,
  metrics: Metrics,
  clientLimit: ClientLimit,
  listen: boolean,
): Promise<HttpServer> {
  const credentials = http.tls && readCredentials(http.tls, 'http.tls');
  const countProblem = measureProblems(metrics);
  const refuse = (reply: FastifyReply, refusal: Refusal): void => {
    countProblem(refusal.code);
    sendProblem(reply, refusal, limits, countAnswer);
  };
  const onError = (error: FastifyError, _request: unknown, reply: FastifyReply): void =>
    refuse(reply, toRefusal(error, gateway.log));
  const uploading = new WeakSet<Socket>();
  const app = Fastify({
    serverFactory: (listener) => createServer(listener, credentials),
    schemaController: schemaController(listen),
    schemaErrorFormatter: explainValidationError,
    frameworkErrors: onError,
    clientErrorHandler(error, socket) {
      if (error.code !== 'ERR_HTTP_REQUEST_TIMEOUT' || !uploading.has(socket))
        refuseUnreadable(error, socket, limits);
    },
    routerOptions: { maxParamLength: 1024, querystringParser: parseQueryString },
    return503OnClosing: false,
  }).withTypeProvider<SchemaTypes>();

  const close = closerOf(app);
  const accessControl = new AccessControl(http, auth);
  app.setErrorHandler(onError);
  refuseSurplusClients(app, clientLimit);
  if (hasConsole) redirectBrowsers(app);
  accessControl.protect(app);
  const countAnswer = measureRequests(app, metrics);
  readBodiesAsJson(app, gateway);
  trackUploads(app, uploading);
  normalizeBeforeValidation(app);
  refuseUnknownRoutes(app, refuse);
  if (hasConsole) consoleRoutes(app);
  openApiRoute(app);
  identityRoute(app, journal !== undefined);
  queryRoutes(app, gateway);
  loadRoute(app, gateway);
  jobRoutes(app, gateway);
  scheduleRoutes(app, gateway);
  transactionRoutes(app, gateway);
  activityRoutes(app, gateway);
  sessionRoutes(app, gateway);
  connectionRoutes(app, gateway);
  const recheckFollowers = noticeRoute(app, gateway, accessControl);
  statusRoutes(app, gateway, metrics);

  try {
    if (listen) await app.listen({ host: http.host, port: http.port, backlog: http.backlog });
    else await app.ready();
  } catch (error) {
    throw cannotListen(`${http.host}:${http.port}`, '--port or http.port', error);
  }
  const origin = `${credentials ? 'https' : 'http'}://${http.host.includes(':') ? `[${http.host}]` : http.host}`;
  return {
    url: listen ? `${origin}:${(app.server.address() as AddressInfo).port}` : '',
    accept: (socket) => void app.server.emit('connection', socket),
    reconfigure(newAuth, renewed) {
      accessControl.configure(newAuth);
      recheckFollowers();
      if (renewed && app.server instanceof HttpsServer) app.server.setSecureContext(renewed);
    },
    close,
  };
}

function createServer(listener: RequestListener, credentials: Credentials | undefined): Server {
  return credentials
    ? createHttpsServer({ ...SERVER_OPTIONS, ...credentials }, listener)
    : createHttpServer(SERVER_OPTIONS, listener);
}

/** Keeps the sockets on which a known caller's file is arriving. A file may take any time, and fails only if it stalls. */
function trackUploads(app: FastifyInstance, uploading: WeakSet<Socket>): void {
  app.addHook('onRoute', (route) => {
    if (!route.schema?.fileBody) return;
    route.onRequest = ({ raw, socket }, _reply, done) => {
      uploading.add(socket);
      raw.once('end', () => uploading.delete(socket));
      done();
    };
  });
}

/** A client beyond the descriptor budget gets one answer: a status page, or else a 429. */
function refuseSurplusClients(app: FastifyInstance, clientLimit: ClientLimit): void {
  app.addHook('onRequest', (request, reply, done) => {
    if (!clientLimit.turnsAway(request.socket)) return done();
    void reply.header('connection', 'close');
    if (['/healthz', '/readyz', '/metrics'].includes(request.routeOptions.url ?? '')) return done();
    clientLimit.countRefusal();
    done(new Refusal('queue_full', TOO_MANY_CLIENTS));
  });
}

function refuseUnknownRoutes(
  app: FastifyInstance,
  refuse: (reply: FastifyReply, refusal: Refusal) => void,
): void {
  app.setNotFoundHandler((request, reply) => {
    const path = request.url.split('?')[0]!;
    const allowed = METHODS.filter((method) => app.findRoute({ method, url: path })).join(', ');
    if (!allowed) return refuse(reply, new Refusal('not_found', `there is no route ${path}`));
    const refusal = new Refusal('method_not_allowed', `${path} takes ${allowed}, not ${request.method}`);
    refuse(reply.header('allow', allowed), refusal);
  });
}

function closerOf(app: FastifyInstance): HttpServer['close'] {
  // Node's own list lacks sockets in a TLS handshake, and counts one that never spoke as busy.
  const sockets = new Set<Socket>();
  app.server.on('connection', (socket) => {
    sockets.add(socket);
    socket.once('close', () => sockets.delete(socket));
  });
  return async (graceMs) => {
    const cutAt = performance.now() + graceMs;
    // The sweep repeats, since a kept-alive socket may fall idle at any time.
    const sweep = setInterval(() => {
      app.server.closeIdleConnections();
      for (const socket of sockets) if (socket.bytesRead === 0 || performance.now() > cutAt) socket.destroy();
    }, SWEEP_MS);
    await app.close();
    clearInterval(sweep);
  };
}
