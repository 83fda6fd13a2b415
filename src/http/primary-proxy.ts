// In a service of several processes, a child answers plain queries and loads itself, and passes every other request to the primary.
import type { FastifyInstance, preValidationHookHandler } from 'fastify';
import {
  Agent,
  request as httpRequest,
  type IncomingHttpHeaders,
  type IncomingMessage,
  type ServerResponse,
} from 'node:http';
import { queryRequest } from '../api/query-request.js';
import type { Limits } from '../config/types.js';
import { Refusal } from '../errors.js';
import type { QueryRequest } from '../gateway/request.js';
import { TOO_MANY_CLIENTS } from '../pool/descriptor-monitor.js';
import { isOutOfDescriptors } from '../telemetry/open-files.js';
import { discardRest, STATUS_BY_CODE, writeProblem } from './problem.js';
import { parseQueryString } from './validation.js';

declare module 'fastify' {
  interface FastifyRequest {
    /** The primary answers this request, and counts it. */
    isForwarded?: boolean;
  }
}

/** These headers are about one connection, and not about the request or its answer. */
const CONNECTION_HEADERS = ['connection', 'keep-alive', 'expect', 'upgrade', 'transfer-encoding', 'trailer'];

/** Whether a request may be one that a child answers. A query's body has the last word. */
export function isForChild(request: IncomingMessage): boolean {
  const { method, url = '' } = request;
  if (method !== 'POST') return url === '/healthz' || url === '/readyz';
  if (url === '/v1/query') return true;
  return isLoad(request) && !('atomic' in parseQueryString(url.slice(url.indexOf('?') + 1)));
}

function isLoad({ url = '' }: IncomingMessage): boolean {
  return url.startsWith('/v1/load?');
}

/** Sessions, named queues and the journal are the primary's. */
function needsPrimary(query: QueryRequest | null | undefined): boolean {
  return query?.session !== undefined || query?.queue !== undefined || Boolean(query?.atomic);
}

export class PrimaryProxy {
  private readonly agent = new Agent({ keepAlive: true, maxFreeSockets: 16 });

  constructor(
    private readonly socketPath: string,
    private readonly limits: Limits,
  ) {}

  /** Has the route of queries pass on those that need the primary. */
  watchQueries(app: FastifyInstance): void {
    const passOn: preValidationHookHandler = (request, reply, done) => {
      const { rawBody } = request;
      request.rawBody = undefined;
      if (!needsPrimary(request.largeQuery?.body ?? (request.body as QueryRequest | undefined)))
        return done();
      request.isForwarded = true;
      request.body = request.largeQuery = undefined;
      this.forward(request.raw, reply.hijack().raw, rawBody);
      done();
    };
    app.decorateRequest('isForwarded', false);
    app.addHook('onRoute', (route) => {
      if (route.schema?.body !== queryRequest) return;
      route.schema.keepsBody = true;
      route.preValidation = [route.preValidation ?? [], passOn].flat();
    });
  }

  /** `body` is given if it has been read already. If either side is cut, so is the other. */
  forward(request: IncomingMessage, response: ServerResponse, body?: Uint8Array): void {
    const { method, url: path, socket } = request;
    if (socket.destroyed) return;
    const { socketPath, agent } = this;
    const framing = framingOf(request);
    const headers = { ...withoutConnectionHeaders(request), ...framing };
    // Node would replace an empty Host, and the primary refuses a request that has none.
    const setHost = headers.host === undefined;
    const toPrimary = httpRequest({ socketPath, agent, method, path, headers, setHost });
    const cut = (): void => void socket.destroy();
    const hangUp = (): void => void toPrimary.destroy();
    const onError = (error: NodeJS.ErrnoException): void => {
      const isShortage = isOutOfDescriptors(error) || error.code === 'EAGAIN';
      if (error.syscall !== 'connect' || !isShortage) return cut();
      writeProblem(response, new Refusal('queue_full', TOO_MANY_CLIENTS));
      this.endAfterRequest(request, response);
    };
    socket.setMaxListeners(0).once('close', hangUp);
    response.once('finish', () => socket.off('close', hangUp));
    toPrimary.on('error', onError).once('response', (answer) => {
      response.writeHead(answer.statusCode!, withoutConnectionHeaders(answer));
      // A stream's headers leave at once, since its first event may be long in coming.
      if (answer.headers['content-length'] === undefined) response.flushHeaders();
      answer.on('error', () => response.write('', cut));
      answer.pipe(response, { end: false });
      answer.once('end', () => {
        if (toPrimary.writableFinished) return void response.end();
        // The primary has refused the request before all of it came.
        toPrimary
          .off('error', onError)
          .on('error', () => undefined)
          .destroy();
        this.endAfterRequest(request, response);
      });
    });
    if (body || !framing) {
      toPrimary.end(body);
      request.resume();
    } else {
      // The primary may refuse a request by its headers, and limits the wait for its body.
      toPrimary.flushHeaders();
      request.pipe(toPrimary);
    }
  }

  /** Ending an answer may close the socket, so that waits until the rest of the request has been discarded. */
  private endAfterRequest(request: IncomingMessage, response: ServerResponse): void {
    if (request.readableEnded) return void response.end();
    request.unpipe().once('end', () => response.end());
    discardRest(request, this.limits, isLoad(request) && response.statusCode !== STATUS_BY_CODE.unauthorized);
  }
}

/** The header that tells the primary where the body ends. Without one, no body may be sent, since callers share the socket. */
function framingOf({ headers }: IncomingMessage): IncomingHttpHeaders | undefined {
  if (headers['content-length']) return { 'content-length': headers['content-length'] };
  return headers['transfer-encoding'] ? { 'transfer-encoding': 'chunked' } : undefined;
}

function withoutConnectionHeaders({ headers }: IncomingMessage): IncomingHttpHeaders {
  const kept = { ...headers };
  for (const name of CONNECTION_HEADERS) delete kept[name];
  return kept;
}
