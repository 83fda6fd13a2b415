// Every refusal becomes an RFC 9457 problem here, and nowhere else.
import { STATUS_CODES } from 'node:http';
import type { FastifyError, FastifyReply } from 'fastify';
import type { Logger } from 'pino';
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
  unknown_job: 404,
  job_evicted: 404,
  results_evicted: 404,
  unknown_session: 404,
  session_expired: 404,
  method_not_allowed: 405,
  session_busy: 409,
  job_running: 409,
  nothing_to_retry: 409,
  name_taken: 409,
  request_too_large: 413,
  idempotency_mismatch: 422,
  queue_full: 429,
  internal_error: 500,
  target_unavailable: 503,
  not_ready: 503,
  shutting_down: 503,
};

const RETRY_AFTER_SECONDS = 1;

export function sendProblem(reply: FastifyReply, { code, message }: Refusal): void {
  const status = STATUS_BY_CODE[code];
  if (status === 429 || status === 503) void reply.header('retry-after', RETRY_AFTER_SECONDS);
  if (status === 401) void reply.header('www-authenticate', 'Bearer');
  const problem = { type: 'about:blank', title: STATUS_CODES[status], status, code, detail: message };
  void reply
    .code(status)
    .type('application/problem+json')
    .send(Buffer.from(JSON.stringify(problem)));
}

export function toRefusal(error: FastifyError, limits: Limits, log: Logger): Refusal {
  if (error instanceof Refusal) return error;
  if (error.code === 'FST_ERR_CTP_BODY_TOO_LARGE') {
    return new Refusal(
      'request_too_large',
      `the body is over limits.requestBytes (${limits.requestBytes} bytes)`,
    );
  }
  if (error.statusCode !== undefined && error.statusCode < 500)
    return new Refusal('invalid_request', error.message);
  log.error({ err: error }, 'a request failed inside pgfan');
  return new Refusal('internal_error', 'pgfan failed to handle the request; its log has the cause');
}
