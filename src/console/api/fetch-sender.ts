// Sends the typed client's requests with a browser's fetch.
import { PgfanError } from '../../client/error.js';
import { RequestSender, type ApiCall } from '../../client/request-sender.js';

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

    let reader: ReadableStreamDefaultReader<Uint8Array> | undefined;
    try {
      const response = await fetch(this.settings.url + head.path, {
        method: head.method,
        headers: { ...head.headers, ...(token !== undefined && { authorization: `Bearer ${token}` }) },
        body: json,
        cache: 'no-store',
        redirect: 'error',
        signal,
      }).catch(miss);
      reader = response.body?.getReader();
      const chunks = chunksOf(reader, lose);
      const { status, statusText, headers } = response;
      await this.checkAnswer(
        head,
        { status, statusText, header: (name) => headers.get(name) ?? undefined },
        chunks,
        false,
      );
      this.settings.onOutcome();
      onOpen?.();
      yield* chunks as AsyncIterable<Buffer>;
    } catch (error) {
      if (error instanceof PgfanError && token === this.settings.token()) this.settings.onOutcome(error);
      throw error;
    } finally {
      reader?.cancel().catch(() => undefined);
    }
  }
}

async function* chunksOf(
  reader: ReadableStreamDefaultReader<Uint8Array> | undefined,
  fail: () => never,
): AsyncGenerator<Uint8Array> {
  while (reader) {
    const { done, value } = await reader.read().catch(fail);
    if (done) return;
    yield value;
  }
}
