import type { IncomingMessage } from 'node:http';
import type { FastifyInstance, FastifyRequest, preHandlerHookHandler } from 'fastify';
import { queryRequest } from '../api/query-request.js';
import type { Limits } from '../config/types.js';
import { Refusal, SqlError } from '../errors.js';
import type { HttpApi } from '../gateway/api.js';
import type { Caller } from '../gateway/caller.js';
import { compactRequest, sizeOf } from '../gateway/compact-request.js';
import { withReduceResolved } from '../gateway/phases/reduce-request.js';
import {
  matchGlobsAhead,
  unpackTargetFields,
  type PackedRequest,
  type TargetFields,
} from '../gateway/plan/long-fields.js';
import { endIdleThreads, runOnThread } from '../gateway/request-thread.js';
import type { QueryRequest } from '../gateway/request.js';
import { newAcquireContext } from '../pool/acquire-context.js';
import type { LargeBody, LargeBodyTask } from './large-body.js';
import { parseBody } from './parse-body.js';

declare module 'fastify' {
  interface FastifyRequest {
    /** The size of the body as it arrived, and for a query or a job, from its handler on, the memory that it takes. */
    bodyBytes: number;
    /** The body as it arrived, on a route that `keepsBody`. */
    rawBody: Uint8Array | undefined;
    /** The request thread's result for a large query, which stands in for `body` once validation is over. */
    largeQuery: LargeBody | undefined;
    /** The unpacked fields of a large query that has packed ones. */
    targetFields: TargetFields | undefined;
  }
}

/** A body up to this size is read however many others are arriving, and is parsed on the main thread. */
const SMALL_BODY_BYTES = 64 * 1024;

/** A query up to this size is kept as it was parsed. */
const PLAIN_QUERY_BYTES = 4096;

/** Reads every body but a file as JSON, whatever its Content-Type, since `curl -d` calls it a form. */
export function readBodiesAsJson(app: FastifyInstance, gateway: HttpApi): void {
  const reader = new BodyReader(gateway.limits);
  app.decorateRequest('bodyBytes', 0);
  app.decorateRequest('rawBody', undefined);
  app.decorateRequest('largeQuery', undefined);
  app.decorateRequest('targetFields', undefined);
  app.addHook('onRequest', ({ headers }, _reply, done) => {
    if (headers['content-type'] !== undefined) headers['content-type'] = 'application/json';
    done();
  });
  app.removeAllContentTypeParsers();
  app.addContentTypeParser('*', async (request: FastifyRequest) => {
    if (request.routeOptions.schema?.fileBody) return undefined;
    const bytes = await reader.read(request.raw);
    request.bodyBytes = bytes.length;
    if (request.routeOptions.schema?.keepsBody) request.rawBody = new Uint8Array(bytes);
    if (bytes.length <= SMALL_BODY_BYTES) return parseBody(bytes);
    return reader.counting(bytes.length, parseOnThread(request, bytes, gateway));
  });
  const matchGlobs: preHandlerHookHandler = ({ largeQuery, body, caller }, _reply, done) => {
    const matching = !largeQuery && matchGlobsAhead(body as QueryRequest, gateway.targetsOf(caller), caller);
    if (matching) matching.then(() => done(), done);
    else done();
  };
  app.addHook('onRoute', (route) => {
    if (route.schema?.body === queryRequest)
      route.preHandler = [route.preHandler ?? [], matchGlobs, holdQuery].flat();
  });
  app.addHook('onClose', endIdleThreads);
}

async function parseOnThread(request: FastifyRequest, bytes: Buffer, gateway: HttpApi): Promise<unknown> {
  const schema = request.routeOptions.schema?.body;
  const input: LargeBodyTask = {
    bytes,
    schema: JSON.stringify(schema),
    isQuery: schema === queryRequest,
    withFingerprint: hasIdempotencyKey(request),
  };
  const task = { name: 'readBody', input, bytes: bytes.length, transfer: [bytes.buffer as ArrayBuffer] };
  const large = await runOnThread<LargeBody>(task, newAcquireContext(request.caller)).catch(refuseIfTooLarge);
  const { body } = large;
  const targetFields = body?.packed && (await unpackFor(gateway, request.caller, body));
  if (!input.isQuery) return targetFields ? withSelectors(body, targetFields) : body;
  if (body && !targetFields) await matchGlobsAhead(body, gateway.targetsOf(request.caller), request.caller);
  request.targetFields = targetFields;
  // The schema does not know compact fields, and the thread has validated the query.
  request.largeQuery = large;
  return {};
}

/** Unpacks a request's long fields for the targets among which it selects: its session's, or all of the caller's. */
function unpackFor(gateway: HttpApi, caller: Caller, request: PackedRequest): Promise<TargetFields> {
  const session = gateway.sessions.list(caller).find(({ id }) => id === request.session);
  const ofSession = session?.indexFor(caller);
  return unpackTargetFields(request, () => ofSession ?? gateway.targetsOf(caller), caller);
}

function withSelectors(body: PackedRequest, { targets, exclude }: TargetFields): object {
  delete body.packed;
  return { ...body, targets, ...(exclude && { exclude }) };
}

function refuseIfTooLarge(error: unknown): never {
  throw error instanceof SqlError ? new Refusal('request_too_large', error.message) : error;
}

/** Gives a valid query the form in which the gateway holds it, and measures that. */
const holdQuery: preHandlerHookHandler = (request, _reply, done) => {
  const { largeQuery, bodyBytes } = request;
  if (!largeQuery) request.body = withReduceResolved(request.body as QueryRequest);
  if (largeQuery) {
    request.body = largeQuery.body;
    request.bodyBytes = largeQuery.size;
  } else if (bodyBytes > PLAIN_QUERY_BYTES) {
    // The clone's strings are no slices of the body's text, which they would keep alive.
    request.body = structuredClone(
      compactRequest(request.body as QueryRequest, hasIdempotencyKey(request)).request,
    );
    request.bodyBytes = sizeOf(request.body);
  } else {
    request.bodyBytes = Math.max(bodyBytes, sizeOf(request.body));
  }
  done();
};

function hasIdempotencyKey({ headers }: FastifyRequest): boolean {
  return headers['idempotency-key'] !== undefined;
}

/** The limits count bytes received, because a chunked body announces no length and a stalled one holds no memory. */
class BodyReader {
  private arrivingBytes = 0;

  constructor(private readonly limits: Limits) {}

  read(message: IncomingMessage): Promise<Buffer> {
    if (Number(message.headers['content-length']) > this.limits.requestBytes)
      return Promise.reject(this.tooLarge());
    return new Promise((resolve, reject) => {
      const chunks: Buffer[] = [];
      let size = 0;
      const finish = (refusal?: Refusal): void => {
        message.off('data', take).off('end', finish).off('close', cut);
        this.arrivingBytes -= size;
        if (refusal) reject(refusal);
        else resolve(size > SMALL_BODY_BYTES ? joinUnpooled(chunks, size) : Buffer.concat(chunks, size));
      };
      const take = (chunk: Buffer): void => {
        chunks.push(chunk);
        size += chunk.length;
        this.arrivingBytes += chunk.length;
        const refusal = this.refusalAt(size);
        if (refusal) finish(refusal);
      };
      const cut = (): void => finish(new Refusal('invalid_request', 'the body was cut short'));
      message.on('data', take).on('end', finish).on('close', cut);
    });
  }

  /** A body counts as arriving until it has been parsed. */
  async counting<Body>(size: number, parsing: Promise<Body>): Promise<Body> {
    this.arrivingBytes += size;
    try {
      return await parsing;
    } finally {
      this.arrivingBytes -= size;
    }
  }

  private refusalAt(size: number): Refusal | undefined {
    const { requestBytes, totalRequestBytes } = this.limits;
    if (size > requestBytes) return this.tooLarge();
    const isAlone = size === this.arrivingBytes;
    if (size <= SMALL_BODY_BYTES || isAlone || this.arrivingBytes <= totalRequestBytes) return undefined;
    const limit = `limits.totalRequestBytes (${totalRequestBytes} bytes)`;
    return new Refusal('queue_full', `the bodies now arriving are over ${limit} together`);
  }

  private tooLarge(): Refusal {
    const limit = `limits.requestBytes (${this.limits.requestBytes} bytes)`;
    return new Refusal('request_too_large', `the body is over ${limit}`);
  }
}

/** A thread takes over all the memory behind a buffer, so that memory must hold nothing else. */
function joinUnpooled(chunks: Buffer[], size: number): Buffer {
  const bytes = Buffer.allocUnsafeSlow(size);
  let at = 0;
  for (const chunk of chunks.splice(0)) at += chunk.copy(bytes, at);
  return bytes;
}
