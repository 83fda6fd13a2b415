// One request and its answer. Nothing here sends a request a second time.
import { STATUS_CODES, type ClientRequest, type IncomingMessage } from 'node:http';
import { decodeJson } from './decode.js';
import { encodeBody } from './encode.js';
import { PgfanError } from './error.js';
import type { ProblemCode, RawOptions } from './types.js';
import { upload } from './upload.js';

/** A way to the service: the network, or memory. */
export interface Link {
  /** What messages call the service. */
  name: string;
  request(head: { method: string; path: string; headers: Record<string, string> }): {
    request: ClientRequest;
    /** What to throw for `error`, if it is certain that nothing was sent. */
    unsent?: (error: Error) => PgfanError | undefined;
  };
}

export interface Call {
  method: 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
  path: string;
  query?: Record<string, string | number | readonly string[] | undefined>;
  headers?: Record<string, string>;
  body?: unknown;
}

const JSON_TYPE = 'application/json';
const NDJSON_TYPE = 'application/x-ndjson';
const PROBLEM_TYPE = 'application/problem+json';

export class Exchange {
  constructor(private readonly link: Link) {}

  /** Undefined for an answer without a body. */
  async json<Result>(call: Call, { signal, raw }: RawOptions = {}): Promise<Result> {
    const text = await textOf(this.bytes(call, JSON_TYPE, signal));
    return (text === '' ? undefined : this.decode(text.trimEnd(), raw)) as Result;
  }

  /** NDJSON. `isLast` knows the line without which the answer is incomplete. */
  async *lines<Line>(
    call: Call,
    { signal, raw }: RawOptions = {},
    { onOpen, isLast }: { onOpen?: () => void; isLast?: (line: Line) => boolean },
  ): AsyncGenerator<Line> {
    const decoder = new TextDecoder();
    let unfinished = '';
    let complete = false;
    try {
      for await (const chunk of this.bytes(call, NDJSON_TYPE, signal, onOpen)) {
        const texts = decoder.decode(chunk, { stream: true }).split('\n');
        texts[0] = unfinished + texts[0];
        unfinished = texts.pop()!;
        for (const text of texts) {
          signal?.throwIfAborted();
          const line = this.decode(text, raw) as Line;
          complete = isLast?.(line) ?? false;
          yield line;
        }
      }
    } catch (error) {
      if (!complete) throw error;
    }
    if (isLast ? !complete : unfinished !== '') throw this.lost(call, 'the stream stopped before its end');
  }

  /** The body of a good answer, read only as fast as it is taken. Leaving it early hangs up. */
  async *bytes(
    call: Call,
    accept: string,
    signal?: AbortSignal,
    onOpen?: () => void,
  ): AsyncGenerator<Buffer> {
    signal?.throwIfAborted();
    const body = 'body' in call ? Buffer.from(encodeBody(call.body)) : undefined;
    const { request, unsent } = this.link.request({
      method: call.method,
      path: call.path + queryString(call),
      headers: {
        ...call.headers,
        ...instanceHeader(call),
        accept,
        ...(body && { 'content-type': JSON_TYPE }),
      },
    });
    const hangUp = (): unknown => request.destroy();
    signal?.addEventListener('abort', hangUp);
    const isIncomplete = upload(request, body);
    const fail = (error: Error): never => {
      signal?.throwIfAborted();
      throw (
        unsent?.(error) ?? (isIncomplete() ? this.undelivered(error.message) : this.lost(call, error.message))
      );
    };
    try {
      const response = await new Promise<IncomingMessage>((resolve, reject) => {
        request.on('response', resolve).on('error', reject);
      }).catch(fail);
      const chunks = chunksOf(response, fail);
      await this.throwUnlessGood(response, accept, chunks, isIncomplete());
      onOpen?.();
      yield* chunks;
      signal?.throwIfAborted();
    } finally {
      signal?.removeEventListener('abort', hangUp);
      // After a whole answer this does nothing, and the socket serves the next call.
      hangUp();
    }
  }

  private async throwUnlessGood(
    { statusCode: status = 0, headers }: IncomingMessage,
    accept: string,
    body: AsyncIterable<Buffer>,
    isEarly: boolean,
  ): Promise<void> {
    const type = headers['content-type']?.split(';')[0];
    if (status === 204 || (status < 300 && type === accept)) return;
    const retryAfter = /^\d+$/.test(headers['retry-after'] ?? '')
      ? Number(headers['retry-after'])
      : undefined;
    if (type === PROBLEM_TYPE) {
      const { code, detail } = this.decode(await textOf(body)) as { code?: ProblemCode; detail?: string };
      if (code && detail) throw new PgfanError(code, detail, status, retryAfter);
    }
    // The body stays out of the message: a proxy's error page may repeat the request's headers.
    const answer = `HTTP ${status} ${STATUS_CODES[status] ?? ''}`.trimEnd();
    if (isEarly && status >= 500)
      throw this.undelivered(`something else answered, with ${answer}`, status, retryAfter);
    const detail = `something other than ${this.link.name} answered, with ${answer}`;
    throw new PgfanError('bad_answer', detail, status, retryAfter);
  }

  private decode(text: string, raw?: boolean): object {
    let value: unknown;
    try {
      value = decodeJson(text);
    } catch {
      // Refused below.
    }
    if (typeof value !== 'object' || value === null)
      throw new PgfanError('bad_answer', `the answer of ${this.link.name} is not a JSON object`);
    return raw ? Object.defineProperty(value, 'raw', { value: text }) : value;
  }

  private undelivered(cause: string, status?: number, retryAfter?: number): PgfanError {
    const detail = `the request did not reach ${this.link.name} in full (${cause}), so nothing ran`;
    return new PgfanError('unreachable', detail, status, retryAfter);
  }

  private lost({ method }: Call, cause: string): PgfanError {
    const warning = method === 'GET' ? '' : '; the request may have run, and was not sent again';
    return new PgfanError(
      'connection_lost',
      `the answer of ${this.link.name} was cut off (${cause})${warning}`,
    );
  }
}

async function* chunksOf(response: IncomingMessage, fail: (error: Error) => never): AsyncGenerator<Buffer> {
  try {
    yield* response as AsyncIterable<Buffer>;
  } catch (error) {
    fail(error as Error);
  }
}

async function textOf(body: AsyncIterable<Buffer>): Promise<string> {
  const chunks: Buffer[] = [];
  for await (const chunk of body) chunks.push(chunk);
  return Buffer.concat(chunks).toString();
}

/** A load balancer sees only the start of a large body, so a session's replica is named in a header too. */
function instanceHeader({ body }: Call): Record<string, string> | undefined {
  const instance = instanceOf((body as { session?: unknown } | undefined)?.session);
  return instance ? { 'pgfan-instance': instance } : undefined;
}

/** The replica that made an id. */
export function instanceOf(id: unknown): string | undefined {
  return typeof id === 'string' ? /^[a-z\d]+(?=-)/i.exec(id)?.[0] : undefined;
}

function queryString({ query = {} }: Call): string {
  const pairs = Object.entries(query).flatMap(([key, values = []]) =>
    [values].flat().map((value) => `${key}=${encodeURIComponent(value)}`),
  );
  return pairs.length > 0 ? `?${pairs.join('&')}` : '';
}
