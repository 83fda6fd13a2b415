import { isUtf8 } from 'node:buffer';
import type { FastifyInstance } from 'fastify';
import { Refusal } from '../errors.js';
import { parseJson } from '../values/json-text.js';

export const MAX_JSON_DEPTH = 128;

/** Reads every body as JSON, whatever its Content-Type, since `curl -d` calls it a form. */
export function readBodiesAsJson(app: FastifyInstance): void {
  app.addHook('onRequest', (request, _reply, done) => {
    if (request.headers['content-type'] !== undefined) request.headers['content-type'] = 'application/json';
    done();
  });
  app.removeAllContentTypeParsers();
  app.addContentTypeParser<Buffer>('*', { parseAs: 'buffer' }, (_request, bytes, done) => {
    let body: unknown;
    try {
      body = parseBody(bytes);
    } catch (error) {
      return done(error as Error);
    }
    done(null, body);
  });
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
