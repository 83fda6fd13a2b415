// Every refusal becomes an RFC 9457 problem here, and nowhere else.
import type { ConnectionError, FastifyError, FastifyReply } from 'fastify';
import { maxHeaderSize, STATUS_CODES, type OutgoingHttpHeaders, type ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { Readable } from 'node:stream';
import type { Logger } from 'pino';
import { named, oneOf } from '../api/common.js';
import { integer, string } from '../api/json-schema.js';
import type { Limits } from '../config/types.js';
import { Refusal, type RefusalCode } from '../errors.js';

export const STATUS_BY_CODE: Record<RefusalCode, number> = {
  invalid_json: 400,
  invalid_request: 400,
  unauthorized: 401,
  forbidden: 403,
  foreign_origin: 403,
  not_found: 404,
  unknown_target: 404,
  unknown_query: 404,
  unknown_job: 404,
  job_evicted: 404,
  results_evicted: 404,
  unknown_schedule: 404,
  unknown_session: 404,
  session_expired: 404,
  unknown_transaction: 404,
  method_not_allowed: 405,
  session_busy: 409,
  transaction_undecided: 409,
  job_running: 409,
  connection_busy: 409,
  connection_paused: 409,
  nothing_to_retry: 409,
  name_taken: 409,
  request_too_large: 413,
  idempotency_mismatch: 422,
  queue_full: 429,
  internal_error: 500,
  incomplete_table: 502,
  target_unavailable: 503,
  journal_unavailable: 503,
  not_ready: 503,
  shutting_down: 503,
};

const RETRY_AFTER_SECONDS = 1;

const DISCARD_BYTES = 256 * 1024 * 1024;
const DISCARD_MS = 30_000;

export const PROBLEM_TYPE = 'application/problem+json';

export const problem = named(
  'Problem',
  {
    type: string(),
    title: string(),
    status: integer(),
    code: oneOf(Object.keys(STATUS_BY_CODE) as RefusalCode[], 'Stable, for programs.'),
    detail: string({ description: 'The cause, for people.' }),
  },
  'As in RFC 9457.',
);

/** Calls `onAbandoned` if the caller takes the answer and leaves before it has sent its whole request. */
export function sendProblem(
  reply: FastifyReply,
  refusal: Refusal,
  limits: Limits,
  onAbandoned: (reply: FastifyReply) => void,
): void {
  const status = STATUS_BY_CODE[refusal.code];
  void reply.code(status).headers(headersOf(status));
  const body = problemOf(refusal);
  const request = reply.request.raw;
  if (request.complete || request.destroyed) return void reply.send(body);

  // The answer is written at once, but ended only after the request, since ending it may close the socket.
  const headers = reply.header('content-length', body.length).getHeaders() as OutgoingHttpHeaders;
  const response = reply.hijack().raw;
  response.writeHead(status, headers).write(body);
  request.once('end', () => response.end());
  response.once('close', () => response.writableEnded || onAbandoned(reply));
  // Only a caller that is known may send a whole file in vain.
  discardRest(request, limits, Boolean(reply.request.routeOptions.schema?.fileBody && reply.request.caller));
}

/** Writes a whole problem where there is no reply object. The caller ends the response. */
export function writeProblem(response: ServerResponse, refusal: Refusal): void {
  const [status, body] = [STATUS_BY_CODE[refusal.code], problemOf(refusal)];
  response.writeHead(status, { ...headersOf(status), 'content-length': body.length }).write(body);
}

/** Refuses bytes that Node could not parse as a request. There is no reply object, so it writes to the socket. */
export function refuseUnreadable(error: ConnectionError, socket: Socket, limits: Limits): void {
  const headIsTooLarge = error.code === 'HPE_HEADER_OVERFLOW';
  // Node repeats the error for each chunk that is being discarded.
  if (headIsTooLarge && socket.writableEnded) return;
  const refusal = new Refusal('invalid_request', causeOfUnreadable(error));
  // The problem must not be written into the middle of an answer, and only this private field shows one.
  const answer = (socket as { _httpMessage?: ServerResponse })._httpMessage;
  if (socket.writable && !answer?.headersSent) {
    const body = problemOf(refusal);
    const headers = `content-type: ${PROBLEM_TYPE}\r\ncontent-length: ${body.length}\r\nconnection: close`;
    socket.write(`HTTP/1.1 400 Bad Request\r\n${headers}\r\n\r\n${body.toString()}`);
    if (headIsTooLarge && !answer) return discardRest(socket.end(), limits);
  }
  socket.destroy();
}

/**
 * Reads a refused request to its end, because closing a socket with unread bytes resets it, and a caller that is still
 * sending then loses the answer. Past the bounds it destroys `input`, and so the socket.
 */
export function discardRest(
  input: Readable,
  { requestBytes, loadBytes }: Limits,
  isFile: boolean = false,
): void {
  let bytesLeft = Math.max(DISCARD_BYTES, 2 * (isFile ? loadBytes : requestBytes));
  const timer = setTimeout(() => input.destroy(), DISCARD_MS).unref();
  input.once('close', () => clearTimeout(timer));
  input.on('data', (chunk: Buffer) => {
    if (isFile) timer.refresh();
    bytesLeft -= chunk.length;
    if (bytesLeft < 0) input.destroy();
  });
  input.resume();
}

function causeOfUnreadable({ code, message }: ConnectionError): string {
  if (code === 'HPE_HEADER_OVERFLOW')
    return `the URL and the headers are over ${maxHeaderSize} bytes together`;
  if (code === 'ERR_HTTP_REQUEST_TIMEOUT') return 'the request took too long to arrive';
  return `the request is not valid HTTP: ${message}`;
}

function headersOf(status: number): Record<string, string | number> {
  return {
    ...((status === 429 || status === 503) && { 'retry-after': RETRY_AFTER_SECONDS }),
    ...(status === 401 && { 'www-authenticate': 'Bearer' }),
    'content-type': PROBLEM_TYPE,
  };
}

function problemOf({ code, message }: Refusal): Buffer {
  const status = STATUS_BY_CODE[code];
  return Buffer.from(
    JSON.stringify({ type: 'about:blank', title: STATUS_CODES[status], status, code, detail: message }),
  );
}

export function toRefusal(error: FastifyError, log: Logger): Refusal {
  if (error instanceof Refusal) return error;
  if (error.statusCode !== undefined && error.statusCode < 500)
    return new Refusal('invalid_request', error.message);
  log.error({ err: error }, 'a request failed inside pgfan');
  return new Refusal('internal_error', 'pgfan failed to handle the request; its log has the cause');
}
