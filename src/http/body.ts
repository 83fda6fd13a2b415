import { isUtf8 } from 'node:buffer';
import type { IncomingMessage } from 'node:http';
import type { FastifyInstance, FastifyRequest } from 'fastify';
import type { Limits } from '../config/types.js';
import { Refusal } from '../errors.js';
import { parseJson } from '../values/json-parser.js';

declare module 'fastify' {
  interface FastifyRequest {
    bodyBytes: number;
  }
}

const MAX_JSON_DEPTH = 128;

/** A body up to this size is read however many others are arriving. */
const SMALL_BODY_BYTES = 64 * 1024;

/** Reads every body as JSON, whatever its Content-Type, since `curl -d` calls it a form. */
export function readBodiesAsJson(app: FastifyInstance, limits: Limits): void {
  const reader = new BodyReader(limits);
  app.decorateRequest('bodyBytes', 0);
  app.addHook('onRequest', ({ headers }, _reply, done) => {
    if (headers['content-type'] !== undefined) headers['content-type'] = 'application/json';
    done();
  });
  app.removeAllContentTypeParsers();
  app.addContentTypeParser('*', async (request: FastifyRequest) => {
    const bytes = await reader.read(request.raw);
    request.bodyBytes = bytes.length;
    return parseBody(bytes);
  });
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
        else resolve(Buffer.concat(chunks, size));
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
