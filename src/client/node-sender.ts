// Sends requests with node:http.
import { STATUS_CODES, type ClientRequest, type IncomingMessage } from 'node:http';
import type { PgfanError } from './error.js';
import { RequestSender, type ApiCall, type RequestHead, type ResponseHead } from './request-sender.js';
import type { LoadFile } from './types.js';

/** Opens requests to the service, over the network or through memory. */
export interface ClientTransport {
  /** The service's name in error messages. */
  name: string;
  request(head: RequestHead): {
    request: ClientRequest;
    /** Returns what to throw for `error`, if it is certain that nothing was sent. */
    unsent?: (error: Error) => PgfanError | undefined;
  };
}

/** A body under this size leaves in one write, and a failure cannot tell how much of it arrived. */
const LARGE_BODY_BYTES = 64 * 1024;

export class NodeSender extends RequestSender {
  constructor(private readonly transport: ClientTransport) {
    super(transport.name);
  }

  async *bytes(
    call: ApiCall,
    accept: string,
    signal?: AbortSignal,
    onOpen?: () => void,
  ): AsyncGenerator<Buffer> {
    signal?.throwIfAborted();
    const { head, json } = this.encode(call, accept);
    const body = json === undefined ? undefined : Buffer.from(json);
    const { request, unsent } = this.transport.request(head);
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
      await this.checkAnswer(head, headOf(response), chunks, isIncomplete());
      onOpen?.();
      yield* chunks;
      signal?.throwIfAborted();
    } finally {
      signal?.removeEventListener('abort', hangUp);
      // After a whole answer this does nothing, and the socket serves the next call.
      hangUp();
    }
  }
}

function headOf({ statusCode: status = 0, headers }: IncomingMessage): ResponseHead {
  return { status, statusText: STATUS_CODES[status] ?? '', header: (name) => headers[name]?.toString() };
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
