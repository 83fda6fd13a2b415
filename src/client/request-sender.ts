// Sends a request and reads its answer. Nothing here sends a request a second time.
import { STATUS_CODES, type ClientRequest, type IncomingMessage } from 'node:http';
import { decodeJson } from './decode.js';
import { encodeBody } from './encode.js';
import { PgfanError } from './error.js';
import type { LoadFile, ProblemCode, RawOptions } from './types.js';

/** Opens requests to the service, over the network or through memory. */
export interface ClientTransport {
  /** The service's name in error messages. */
  name: string;
  request(head: { method: string; path: string; headers: Record<string, string> }): {
    request: ClientRequest;
    /** Returns what to throw for `error`, if it is certain that nothing was sent. */
    unsent?: (error: Error) => PgfanError | undefined;
  };
}

export interface ApiCall {
  method: 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
  path: string;
  query?: Record<string, string | number | boolean | readonly string[] | undefined>;
  headers?: Record<string, string>;
  body?: unknown;
  /** Sent as it is, in place of `body`. */
  file?: LoadFile;
}

const JSON_TYPE = 'application/json';
const NDJSON_TYPE = 'application/x-ndjson';
const PROBLEM_TYPE = 'application/problem+json';

/** A body under this size leaves in one write, and a failure cannot tell how much of it arrived. */
const LARGE_BODY_BYTES = 64 * 1024;

export class RequestSender {
  /** Undefined until a route of jobs has answered. */
  hasJournal: boolean | undefined;

  constructor(private readonly transport: ClientTransport) {}

  /** Resolves to undefined for an answer without a body. */
  async json<Result>(call: ApiCall, { signal, raw }: RawOptions = {}): Promise<Result> {
    const text = await textOf(this.bytes(call, JSON_TYPE, signal));
    return (text === '' ? undefined : this.decode(text.trimEnd(), raw)) as Result;
  }

  /** Yields each line of an NDJSON answer. `isLast` recognizes the line without which the answer is incomplete. */
  async *lines<Line>(
    call: ApiCall,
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

  /** Yields the body of a good answer, read only as fast as it is taken. Leaving it early hangs up. */
  async *bytes(
    call: ApiCall,
    accept: string,
    signal?: AbortSignal,
    onOpen?: () => void,
  ): AsyncGenerator<Buffer> {
    signal?.throwIfAborted();
    const body = 'body' in call ? Buffer.from(encodeBody(call.body)) : undefined;
    const { request, unsent } = this.transport.request({
      method: call.method,
      path: call.path + queryString(call),
      headers: {
        ...call.headers,
        ...instanceHeader(call),
        accept,
        ...(body && { 'content-type': JSON_TYPE }),
        ...(call.file !== undefined && { 'content-type': 'text/csv' }),
      },
    });
    const hangUp = (): unknown => request.destroy();
    signal?.addEventListener('abort', hangUp);
    let unreadable: { error: unknown } | undefined;
    const onUnreadable = (error: unknown): void => {
      unreadable = { error };
      hangUp();
    };
    const isIncomplete =
      call.file === undefined ? upload(request, body) : uploadFile(request, call.file, onUnreadable);
    const fail = (error: Error): never => {
      signal?.throwIfAborted();
      if (unreadable) throw unreadable.error;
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
      if (call.path.startsWith('/v1/jobs')) this.hasJournal = response.headers['pgfan-journal'] === 'true';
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
    const detail = `something other than ${this.transport.name} answered, with ${answer}`;
    throw new PgfanError('bad_answer', detail, status, retryAfter);
  }

  private decode(text: string, raw?: boolean): object {
    let value: unknown;
    try {
      value = decodeJson(text);
    } catch {
      // Text that is not JSON is refused below, like any value that is not an object.
    }
    if (typeof value !== 'object' || value === null)
      throw new PgfanError('bad_answer', `the answer of ${this.transport.name} is not a JSON object`);
    return raw ? Object.defineProperty(value, 'raw', { value: text }) : value;
  }

  private undelivered(cause: string, status?: number, retryAfter?: number): PgfanError {
    const detail = `the request did not reach ${this.transport.name} in full (${cause}), so nothing ran`;
    return new PgfanError('unreachable', detail, status, retryAfter);
  }

  private lost({ method }: ApiCall, cause: string): PgfanError {
    const warning = method === 'GET' ? '' : '; the request may have run, and was not sent again';
    return new PgfanError(
      'connection_lost',
      `the answer of ${this.transport.name} was cut off (${cause})${warning}`,
    );
  }
}

/**
 * Sends the body, and returns a function that says whether the request is certainly incomplete, and so has not run.
 * A large body's last byte waits until the rest has left, and is never sent after an answer or a failure.
 */
function upload(request: ClientRequest, body: Buffer | undefined): () => boolean {
  if (body === undefined || body.length < LARGE_BODY_BYTES) {
    request.end(body);
    return () => false;
  }
  let answered = false;
  request.once('response', () => (answered = true));
  request.setHeader('content-length', body.length).write(body.subarray(0, -1), (error) => {
    if (!error && !answered && !request.socket?.destroyed) request.end(body.subarray(-1));
  });
  return () => !request.writableEnded;
}

/** The same for a file, which is read only as fast as it leaves. Its last chunk, which is empty, is what completes it. */
function uploadFile(
  request: ClientRequest,
  file: LoadFile,
  onUnreadable: (error: unknown) => void,
): () => boolean {
  let isOver = false;
  let wake: (() => void) | undefined;
  const stop = (): void => {
    isOver = true;
    wake?.();
  };
  request.once('response', stop).once('close', stop);
  const send = async (): Promise<void> => {
    for await (const chunk of typeof file === 'string' || file instanceof Uint8Array ? [file] : file) {
      if (!isOver) await new Promise<void>((resolve) => request.write(chunk, (wake = () => resolve())));
      if (isOver || request.socket?.destroyed) return;
    }
    if (!isOver) request.end();
  };
  send().catch(onUnreadable);
  return () => !request.writableEnded;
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

/** A load balancer sees only the start of a large body, and routes by no query string, so the replica is named in a header too. */
function instanceHeader({ body, query }: ApiCall): Record<string, string> | undefined {
  const instance = instanceOf((body as { session?: unknown } | undefined)?.session ?? query?.id);
  return instance ? { 'pgfan-instance': instance } : undefined;
}

/** Returns the name of the replica that made an id. */
export function instanceOf(id: unknown): string | undefined {
  return typeof id === 'string' ? /^[a-z\d]+(?=-)/i.exec(id)?.[0] : undefined;
}

function queryString({ query = {} }: ApiCall): string {
  const pairs = Object.entries(query).flatMap(([key, values = []]) =>
    [values].flat().map((value) => `${key}=${encodeURIComponent(value)}`),
  );
  return pairs.length > 0 ? `?${pairs.join('&')}` : '';
}
