import type { FastifyInstance, FastifyReply } from 'fastify';
import { Counter, Histogram } from 'prom-client';
import type { RefusalCode } from '../errors.js';
import { LATENCY_BUCKETS } from '../telemetry/latency-histogram.js';
import type { Metrics } from '../telemetry/metrics.js';
import { STATUS_BY_CODE } from './problem.js';

/**
 * Labels requests by the route's pattern and never by the path, which keeps the number of series bounded.
 * Returns the function that counts an answer, for one that was written but never ended.
 */
export function measureRequests(app: FastifyInstance, { registry }: Metrics): (reply: FastifyReply) => void {
  const requests = new Counter({
    name: 'pgfan_http_requests_total',
    help: 'HTTP requests that were answered.',
    labelNames: ['route', 'status'],
    registers: [registry],
  });
  const durations = new Histogram({
    name: 'pgfan_http_request_duration_seconds',
    help: 'The time from a request to the end of its answer.',
    labelNames: ['route'],
    buckets: LATENCY_BUCKETS,
    registers: [registry],
  });
  const count = (reply: FastifyReply): void => {
    const { method, routeOptions, isForwarded } = reply.request;
    if (isForwarded) return;
    const { url } = routeOptions;
    const route = url === undefined ? 'unknown' : `${method} ${url}`;
    requests.inc({ route, status: reply.statusCode });
    durations.observe({ route }, reply.elapsedTime / 1000);
  };
  app.addHook('onResponse', (_request, reply, done) => {
    count(reply);
    done();
  });
  return count;
}

/** Returns the function that counts a problem. Every code starts at 0, so that an alert sees its first increase. */
export function measureProblems({ registry }: Metrics): (code: RefusalCode) => void {
  const problems = new Counter({
    name: 'pgfan_http_problems_total',
    help: 'HTTP requests that were refused or failed, by the code of the problem.',
    labelNames: ['code'],
    registers: [registry],
  });
  for (const code of Object.keys(STATUS_BY_CODE)) problems.inc({ code }, 0);
  return (code) => problems.inc({ code });
}
