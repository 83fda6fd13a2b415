// In a service of several processes, a child answers plain queries and loads itself, and passes every other request to the primary.
import type { FastifyInstance, preValidationHookHandler } from 'fastify';
import { Agent, request as httpRequest, type IncomingMessage, type ServerResponse } from 'node:http';
import { queryRequest } from '../api/query-request.js';
import type { Limits } from '../config/types.js';
import type { QueryRequest } from '../gateway/request.js';
import { discardRest, STATUS_BY_CODE } from './problem.js';
import { parseQueryString } from './validation.js';

declare module 'fastify' {
  interface FastifyRequest {
    /** The primary answers this request, and counts it. */
    isForwarded?: boolean;
  }
}

/** These headers are about one connection, and not about the request or its answer. */
const CONNECTION_HEADERS = ['connection', 'keep-alive', 'expect', 'upgrade'];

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
    const toPrimary = httpRequest({
      socketPath,
      agent,
      method,
      path,
      headers: withoutConnectionHeaders(request),
    });
    const cut = (): void => void socket.destroy();
    const hangUp = (): void => void toPrimary.destroy();
    socket.setMaxListeners(0).once('close', hangUp);
    response.once('finish', () => socket.off('close', hangUp));
    toPrimary.on('error', cut).once('response', (answer) => {
      const headers = withoutConnectionHeaders(answer);
      delete headers['transfer-encoding'];
      response.writeHead(answer.statusCode!, headers);
      // A stream's headers leave at once, since its first event may be long in coming.
      if (headers['content-length'] === undefined) response.flushHeaders();
      answer.on('error', () => response.write('', cut));
      answer.pipe(response, { end: false });
      answer.once('end', () => {
        if (toPrimary.writableFinished) return void response.end();
        // The primary has refused the request before all of it came. Ending the answer may close the socket, so that waits.
        toPrimary
          .off('error', cut)
          .on('error', () => undefined)
          .destroy();
        if (request.readableEnded) return void response.end();
        request.unpipe().once('end', () => response.end());
        discardRest(
          request,
          this.limits,
          isLoad(request) && answer.statusCode !== STATUS_BY_CODE.unauthorized,
        );
      });
    });
    if (body) toPrimary.end(body);
    else request.pipe(toPrimary);
  }
}

function withoutConnectionHeaders({ headers }: IncomingMessage): IncomingMessage['headers'] {
  const kept = { ...headers };
  for (const name of CONNECTION_HEADERS) delete kept[name];
  return kept;
}
