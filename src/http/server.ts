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
import { setTimeout as sleep } from 'node:timers/promises';
import type { Credentials } from '../config/credentials.js';
import type { AuthConfig, Config, HttpConfig } from '../config/types.js';
import { cannotListen, Refusal } from '../errors.js';
import type { HttpApi } from '../gateway/api.js';
import { TOO_MANY_CLIENTS, type ClientLimit } from '../pool/descriptor-monitor.js';
import type { Metrics } from '../telemetry/metrics.js';
import { AccessControl } from './access-control.js';
import { readBodiesAsJson } from './body.js';
import { openApiRoute } from './openapi.js';
import { isForChild, PrimaryProxy } from './primary-proxy.js';
import { refuseUnreadable, sendProblem, toRefusal } from './problem.js';
import { measureProblems, measureRequests } from './request-metrics.js';
import type { FastifyApp, SchemaTypes } from './route.js';
import { activityRoutes } from './routes/activity.js';
import { connectionRoutes } from './routes/connections.js';
import { consoleRoutes, redirectBrowsers } from './routes/console.js';
import { identityRoute } from './routes/identity.js';
import { jobRoutes } from './routes/jobs.js';
import { loadRoute } from './routes/load.js';
import { noticeRoute, type NoticeTail } from './routes/notices.js';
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
  /** Resolves to the port. Throws a SetupError. */
  listen(address: Pick<HttpConfig, 'host' | 'port' | 'backlog'>): Promise<number>;
  /** Listens for a primary's children. */
  listenOnSocket(path: string): Promise<void>;
  /** Serves a connection that did not come through the port. */
  accept: (socket: Duplex) => void;
  /** Takes on new tokens, and a renewed certificate. */
  reconfigure(auth: AuthConfig, credentials: Credentials | undefined): void;
  /** Stops listening, gives answers under way `graceMs` to be read, and cuts the rest. */
  close(graceMs: number): Promise<void>;
}

interface HttpParts {
  gateway: HttpApi;
  metrics: Metrics;
  clientLimit: ClientLimit;
}

/** A server with every route. One that `isLongLived` compiles its schemas before the first request. */
export function startHttpServer(
  config: Config,
  credentials: Credentials | undefined,
  parts: HttpParts & { tail: NoticeTail },
  isLongLived: boolean,
): Promise<HttpServer> {
  const { gateway, metrics, tail } = parts;
  return buildServer(config, credentials, parts, {
    isLongLived,
    addRoutes(app, accessControl) {
      if (config.console) consoleRoutes(app);
      openApiRoute(app);
      identityRoute(app, config.journal !== undefined);
      queryRoutes(app, gateway);
      loadRoute(app, gateway);
      jobRoutes(app, gateway);
      scheduleRoutes(app, gateway);
      transactionRoutes(app, gateway);
      activityRoutes(app, gateway);
      sessionRoutes(app, gateway);
      connectionRoutes(app, gateway);
      const recheckFollowers = noticeRoute(app, gateway, tail, accessControl);
      statusRoutes(app, gateway, metrics);
      return recheckFollowers;
    },
  });
}

/** A child's server, which passes all but plain queries and loads to the primary at `socketPath`. */
export function startChildHttpServer(
  config: Config,
  credentials: Credentials | undefined,
  parts: HttpParts,
  socketPath: string,
): Promise<HttpServer> {
  const { gateway, metrics } = parts;
  const proxy = new PrimaryProxy(socketPath, config.limits);
  return buildServer(config, credentials, parts, {
    isLongLived: true,
    proxy,
    addRoutes(app) {
      proxy.watchQueries(app);
      queryRoutes(app, gateway);
      loadRoute(app, gateway);
      statusRoutes(app, gateway, metrics);
    },
  });
}

interface ServerKind {
  isLongLived: boolean;
  proxy?: PrimaryProxy;
  /** It may return a function to call when the tokens have changed. */
  addRoutes(app: FastifyApp, accessControl: AccessControl): (() => void) | void;
}

async function buildServer(
  { http, limits, auth, console: hasConsole }: Config,
  credentials: Credentials | undefined,
  { gateway, metrics, clientLimit }: HttpParts,
  kind: ServerKind,
): Promise<HttpServer> {
  const { proxy } = kind;
  const countProblem = measureProblems(metrics);
  const refuse = (reply: FastifyReply, refusal: Refusal): void => {
    countProblem(refusal.code);
    sendProblem(reply, refusal, limits, countAnswer);
  };
  const onError = (error: FastifyError, _request: unknown, reply: FastifyReply): void =>
    refuse(reply, toRefusal(error, gateway.log));
  const uploading = new WeakSet<Socket>();
  const app = Fastify({
    serverFactory: (listener) =>
      createServer(proxy ? proxying(proxy, listener, clientLimit, uploading) : listener, credentials),
    schemaController: schemaController(kind.isLongLived),
    schemaErrorFormatter: explainValidationError,
    frameworkErrors: onError,
    clientErrorHandler(error, socket) {
      if (error.code !== 'ERR_HTTP_REQUEST_TIMEOUT' || !uploading.has(socket))
        refuseUnreadable(error, socket, limits);
    },
    routerOptions: { maxParamLength: 1024, querystringParser: parseQueryString },
    return503OnClosing: false,
  }).withTypeProvider<SchemaTypes>();

  const close = closerOf(app, proxy !== undefined);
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
  const onTokensChanged = kind.addRoutes(app, accessControl);
  await app.ready();
  // Node times requests, and knows which connections are idle, only from this event on.
  if (proxy) app.server.emit('listening');

  return {
    async listen({ host, port, backlog }) {
      try {
        await app.listen({ host, port, backlog });
      } catch (error) {
        throw cannotListen(`${host}:${port}`, '--port or http.port', error);
      }
      return (app.server.address() as AddressInfo).port;
    },
    async listenOnSocket(path) {
      // A child could not tell a request that crossed the closing of its connection from one that has run.
      app.server.keepAliveTimeout = 0;
      // Without that timeout, Node leaves one answer's limit on silence in force for the next request.
      app.server.prependListener('request', ({ socket }, response) =>
        response.once('finish', () => socket.setTimeout(0)),
      );
      await app.listen({ path, backlog: http.backlog });
    },
    // A socket that another process accepted lacks this option, which HTTP's own server would have set.
    accept: (socket) =>
      void app.server.emit(
        'connection',
        proxy && !credentials ? Object.assign(socket, { allowHalfOpen: true }) : socket,
      ),
    reconfigure(newAuth, renewed) {
      accessControl.configure(newAuth);
      onTokensChanged?.();
      if (renewed && app.server instanceof HttpsServer) app.server.setSecureContext(renewed);
    },
    close,
  };
}

/** A client beyond the descriptor budget is refused here, and not passed on. */
function proxying(
  proxy: PrimaryProxy,
  serve: RequestListener,
  clientLimit: ClientLimit,
  uploading: WeakSet<Socket>,
): RequestListener {
  return (request, response) => {
    const { socket, url } = request;
    if (isForChild(request) || (url?.split('?')[0] !== '/metrics' && clientLimit.turnsAway(socket)))
      return serve(request, response);
    // The primary limits how long a request may take to arrive.
    uploading.add(socket);
    request.once('end', () => uploading.delete(socket));
    proxy.forward(request, response);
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

/** Fastify waits only for the connections that came through its own port, and not for those that were `handedOver`. */
function closerOf(app: FastifyInstance, handedOver: boolean): HttpServer['close'] {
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
    while (handedOver && sockets.size > 0) await sleep(SWEEP_MS);
    clearInterval(sweep);
  };
}
