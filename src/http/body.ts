import { isUtf8 } from 'node:buffer';
import { parse as parseQueryString } from 'node:querystring';
import type { FastifyInstance, FastifyRequest } from 'fastify';
import type { Limits } from '../config/types.js';
import { Refusal } from '../errors.js';
import { parseJson } from '../values/json-text.js';

declare module 'fastify' {
  interface FastifyRequest {
    bodyBytes: number;
  }
}

const MAX_JSON_DEPTH = 128;

/** A body up to this size is read however many others are arriving. */
const SMALL_BODY_BYTES = 64 * 1024;

const NUMERIC_QUERY_KEYS = ['after', 'waitMs', 'limit'];

/** Reads every body as JSON, whatever its Content-Type, since `curl -d` calls it a form. */
export function readBodiesAsJson(app: FastifyInstance, limits: Limits): void {
  let arrivingBytes = 0;
  app.decorateRequest('bodyBytes', 0);
  app.addHook('onRequest', (request, _reply, done) => {
    const { headers, raw } = request;
    if (headers['content-type'] !== undefined) headers['content-type'] = 'application/json';
    const bytes = announcedBytes(request, limits);
    if (bytes <= SMALL_BODY_BYTES || bytes > limits.requestBytes) return done();
    if (arrivingBytes > 0 && arrivingBytes + bytes > limits.totalRequestBytes) {
      return done(
        new Refusal('queue_full', 'the bodies now arriving are over limits.totalRequestBytes together'),
      );
    }
    arrivingBytes += bytes;
    raw.once('close', () => (arrivingBytes -= bytes));
    done();
  });

  app.removeAllContentTypeParsers();
  app.addContentTypeParser<Buffer>('*', { parseAs: 'buffer' }, (request, bytes, done) => {
    request.bodyBytes = bytes.length;
    let body: unknown;
    try {
      body = parseBody(bytes);
    } catch (error) {
      return done(error as Error);
    }
    done(null, body);
  });
}

/** Numbers are made here, because the validator must coerce nothing in bodies. */
export function parseQuery(text: string): Record<string, unknown> {
  const query: Record<string, unknown> = text ? { ...parseQueryString(text) } : {};
  for (const key of NUMERIC_QUERY_KEYS) {
    if (typeof query[key] === 'string' && /^-?\d+$/.test(query[key])) query[key] = Number(query[key]);
  }
  if (typeof query.min === 'string') query.min = query.min.toLowerCase();
  return query;
}

/** A chunked body does not say, and is far more often small than large. */
function announcedBytes({ headers }: FastifyRequest, limits: Limits): number {
  return headers['transfer-encoding']
    ? Math.min(limits.requestBytes, 1024 * 1024)
    : Number(headers['content-length'] ?? 0);
}

function parseBody(bytes: Buffer): unknown {
  if (bytes.length === 0) return undefined;
  if (!isUtf8(bytes)) throw new Refusal('invalid_json', 'the body is not UTF-8');
  const body = parseJson(bytes.toString(), { maxDepth: MAX_JSON_DEPTH });
  lowerCaseLevels(body);
  return body;
}

/** Names of levels are case-insensitive, which a schema's `enum` cannot say. */
function lowerCaseLevels(body: unknown): void {
  const notices = (body as { notices?: Record<string, unknown> } | null)?.notices;
  for (const key of ['log', 'client', 'verbosity']) {
    if (typeof notices?.[key] === 'string') notices[key] = notices[key].toLowerCase();
  }
}
