// Sends a request and reads its answer, in Node or in a browser. Nothing here sends a request a second time.
import { decodeJson } from './decode.js';
import { encodeBody } from './encode.js';
import { PgfanError } from './error.js';
import type { LoadFile, ProblemCode, RawOptions } from './types.js';

export interface ApiCall {
  method: 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
  path: string;
  query?: Record<string, string | number | boolean | readonly string[] | undefined>;
  headers?: Record<string, string>;
  body?: unknown;
  /** Sent as it is, in place of `body`. */
  file?: LoadFile;
}

/** A call as it goes on the wire. */
export interface RequestHead {
  method: string;
  path: string;
  headers: Record<string, string>;
}

export interface ResponseHead {
  status: number;
  statusText: string;
  header: (name: string) => string | undefined;
}

const JSON_TYPE = 'application/json';
export const NDJSON_TYPE = 'application/x-ndjson';
const PROBLEM_TYPE = 'application/problem+json';

const LARGE_CHARACTERS = 1024 * 1024;

export abstract class RequestSender {
  /** Undefined until a route of jobs has answered. */
  hasJournal: boolean | undefined;

  /** Takes the place of `decodeJson` for a large text, where one long task would freeze a page. */
  protected decodeLarge?(text: string): Promise<unknown>;

  /** `name` is the service's name in error messages. */
  constructor(protected readonly name: string) {}

  /** Resolves to undefined for an answer without a body. */
  async json<Result>(call: ApiCall, { signal, raw }: RawOptions = {}): Promise<Result> {
    const text = await this.text(call, JSON_TYPE, signal);
    return (text === '' ? undefined : await this.decode(text.trimEnd(), raw)) as Result;
  }

  text(call: ApiCall, accept: string, signal?: AbortSignal): Promise<string> {
    return textOf(this.bytes(call, accept, signal));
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
          const decoded = this.decode(text, raw);
          const line = (decoded instanceof Promise ? await decoded : decoded) as Line;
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
  abstract bytes(
    call: ApiCall,
    accept: string,
    signal?: AbortSignal,
    onOpen?: () => void,
  ): AsyncGenerator<Buffer>;

  protected encode(call: ApiCall, accept: string): { head: RequestHead; json: string | undefined } {
    const json = 'body' in call ? encodeBody(call.body) : undefined;
    const headers = {
      ...call.headers,
      ...instanceHeader(call),
      accept,
      ...(json !== undefined && { 'content-type': JSON_TYPE }),
      ...(call.file !== undefined && { 'content-type': 'text/csv' }),
    };
    return { head: { method: call.method, path: call.path + queryString(call), headers }, json };
  }

  /** Throws unless the answer is a good one. `isEarly` says that it came before the whole request had left. */
  protected async checkAnswer(
    { path, headers: { accept } }: RequestHead,
    { status, statusText, header }: ResponseHead,
    body: AsyncIterable<Uint8Array>,
    isEarly: boolean,
  ): Promise<void> {
    const type = header('content-type')?.split(';')[0];
    if (status === 204 || (status < 300 && type === accept)) {
      if (path.startsWith('/v1/jobs')) this.hasJournal = header('pgfan-journal') === 'true';
      return;
    }
    const retryAfter = /^\d+$/.test(header('retry-after') ?? '') ? Number(header('retry-after')) : undefined;
    if (type === PROBLEM_TYPE) {
      const { code, detail } = (await this.decode(await textOf(body))) as {
        code?: ProblemCode;
        detail?: string;
      };
      if (code && detail) throw new PgfanError(code, detail, status, retryAfter);
    }
    // The body stays out of the message: a proxy's error page may repeat the request's headers.
    const answer = `HTTP ${status} ${statusText}`.trimEnd();
    if (isEarly && status >= 500)
      throw this.undelivered(`something else answered, with ${answer}`, status, retryAfter);
    const detail = `something other than ${this.name} answered, with ${answer}`;
    throw new PgfanError('bad_answer', detail, status, retryAfter);
  }

  /** Text that is not JSON is refused, like any value that is not an object. */
  private decode(text: string, raw?: boolean): object | Promise<object> {
    if (this.decodeLarge && text.length > LARGE_CHARACTERS)
      return this.decodeLarge(text)
        .catch(() => undefined)
        .then((value) => this.checked(value, text, raw));
    let value: unknown;
    try {
      value = decodeJson(text);
    } catch {
      value = undefined;
    }
    return this.checked(value, text, raw);
  }

  private checked(value: unknown, text: string, raw: boolean | undefined): object {
    if (typeof value !== 'object' || value === null)
      throw new PgfanError('bad_answer', `the answer of ${this.name} is not a JSON object`);
    return raw ? Object.defineProperty(value, 'raw', { value: text }) : value;
  }

  protected undelivered(cause: string, status?: number, retryAfter?: number): PgfanError {
    const detail = `the request did not reach ${this.name} in full (${cause}), so nothing ran`;
    return new PgfanError('unreachable', detail, status, retryAfter);
  }

  protected lost({ method }: ApiCall, cause: string): PgfanError {
    const warning = method === 'GET' ? '' : '; the request may have run, and was not sent again';
    return new PgfanError('connection_lost', `the answer of ${this.name} was cut off (${cause})${warning}`);
  }
}

async function textOf(body: AsyncIterable<Uint8Array>): Promise<string> {
  const decoder = new TextDecoder();
  let text = '';
  for await (const chunk of body) text += decoder.decode(chunk, { stream: true });
  return text + decoder.decode();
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
