import type { ClientRequest } from 'node:http';

/** A smaller body leaves in one write, and a failure cannot tell how much of it arrived. */
const LARGE_BODY_BYTES = 64 * 1024;

/**
 * Sends the body, and returns a function that says whether the request is certainly incomplete, and so has not run.
 * A large body's last byte waits until the rest has left, and is never sent after an answer or a failure.
 */
export function upload(request: ClientRequest, body: Buffer | undefined): () => boolean {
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
