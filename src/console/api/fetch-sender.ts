// Sends the typed client's requests with a browser's fetch.
import { PgfanError } from '../../client/error.js';
import { NDJSON_TYPE, RequestSender, type ApiCall } from '../../client/request-sender.js';
import { Slices } from '../ui/slices.js';
import { decodeInSlices } from './decode-in-slices.js';
import { noteServiceDate } from './service-clock.js';

/** A line of a stream is held whole, and a larger one could crash the tab. */
const MAX_LINE_MB = 64;

const LINE_FEED = 0x0a;

/** A body is handed on in pieces of this size, between which the page may draw. */
const PIECE_BYTES = 32 * 1024;

/** A connection can die without a sign. A poll that waited on it for ever would leave old data looking current. */
const GET_TIMEOUT_MS = 60_000;

export interface FetchSettings {
  url: string;
  token(): string | undefined;
  /** Called when a call gets a good answer, or fails with an error. */
  onOutcome(error?: PgfanError): void;
}

export class FetchSender extends RequestSender {
  constructor(private readonly settings: FetchSettings) {
    super('pgfan');
  }

  protected override decodeLarge(text: string): Promise<unknown> {
    return decodeInSlices(text);
  }

  /** In a browser the chunks are plain Uint8Arrays, whatever the client's types say. */
  async *bytes(
    call: ApiCall,
    accept: string,
    signal?: AbortSignal,
    onOpen?: () => void,
  ): AsyncGenerator<Buffer> {
    if (call.file !== undefined) throw new TypeError('the console sends no files');
    const { head, json } = this.encode(call, accept);
    const token = this.settings.token();
    const fail = (error: PgfanError): never => {
      signal?.throwIfAborted();
      throw error;
    };
    const lose = (): never => fail(this.lost(call, 'the connection broke'));
    // Fetch does not tell whether a request left, so only a GET is certain to have done nothing.
    const miss = (): never =>
      call.method === 'GET' ? fail(new PgfanError('unreachable', 'cannot reach pgfan')) : lose();

    const hangUp = new AbortController();
    const stop = (): void => hangUp.abort();
    signal?.throwIfAborted();
    signal?.addEventListener('abort', stop);
    const timer = call.method === 'GET' ? setTimeout(stop, GET_TIMEOUT_MS) : undefined;
    const sentAt = Date.now();
    try {
      const response = await fetch(this.settings.url + head.path, {
        method: head.method,
        headers: { ...head.headers, ...(token !== undefined && { authorization: `Bearer ${token}` }) },
        body: json,
        cache: 'no-store',
        redirect: 'error',
        signal: hangUp.signal,
      }).catch(miss);
      clearTimeout(timer);
      const chunks = chunksOf(response.body?.getReader(), lose);
      const { status, statusText, headers } = response;
      noteServiceDate(headers.get('date'), sentAt);
      await this.checkAnswer(
        head,
        { status, statusText, header: (name) => headers.get(name) ?? undefined },
        chunks,
        false,
      );
      this.settings.onOutcome();
      onOpen?.();
      yield* (accept === NDJSON_TYPE ? withBoundedLines(chunks) : chunks) as AsyncIterable<Buffer>;
    } catch (error) {
      if (error instanceof PgfanError && token === this.settings.token()) this.settings.onOutcome(error);
      throw error;
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener('abort', stop);
      stop();
    }
  }
}

async function* chunksOf(
  reader: ReadableStreamDefaultReader<Uint8Array> | undefined,
  fail: () => never,
): AsyncGenerator<Uint8Array> {
  const slices = new Slices();
  while (reader) {
    const { done, value } = await reader.read().catch(fail);
    if (done) return;
    for (let at = 0; at < value.length; at += PIECE_BYTES) {
      if (slices.isDue) await slices.pause();
      yield value.subarray(at, at + PIECE_BYTES);
    }
  }
}

async function* withBoundedLines(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  let lineBytes = 0;
  for await (const chunk of chunks) {
    const lastBreak = chunk.lastIndexOf(LINE_FEED);
    lineBytes = lastBreak < 0 ? lineBytes + chunk.length : chunk.length - lastBreak;
    if (lineBytes > MAX_LINE_MB * 1024 * 1024)
      throw new RangeError(
        `a row, or the answer of the totals, is over ${MAX_LINE_MB} MB, which the console cannot show`,
      );
    yield chunk;
  }
}
