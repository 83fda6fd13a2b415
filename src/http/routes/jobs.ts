import type { FastifyReply } from 'fastify';
import type { HttpApi } from '../../gateway/api.js';
import type { Job } from '../../gateway/jobs/job.js';
import { pushArray, type JsonParts } from '../../gateway/output/json.js';
import { submissionOf, type Api } from '../api.js';
import { hangUpSignal, sendJsonParts } from '../respond.js';
import { idParams as params } from '../schemas/common.js';
import { listQuery, pageQuery, retryBody, submitHeaders, waitBody } from '../schemas/jobs.js';
import { queryBody } from '../schemas/query.js';

/** For the routes whose purpose is to wait. It is under the idle timeout of common proxies. */
const DEFAULT_WAIT_MS = 25_000;

const DEFAULT_LIST_LIMIT = 1000;

function accepted(reply: FastifyReply, { id, status }: Job): FastifyReply {
  return reply.code(202).header('location', `/v1/jobs/${id}`).send({ id, status });
}

export function jobRoutes(app: Api, { jobs }: HttpApi): void {
  app.post('/v1/jobs', { schema: { body: queryBody, headers: submitHeaders } }, (request, reply) =>
    accepted(reply, jobs.submit(submissionOf(request), request.headers['idempotency-key'])),
  );

  app.get('/v1/jobs', { schema: { querystring: listQuery } }, ({ caller, query }) => {
    const matching = jobs.list(caller).filter((job) => !query.status || job.status === query.status);
    return {
      jobs: matching.slice(0, query.limit ?? DEFAULT_LIST_LIMIT).map((job) => job.view()),
      total: matching.length,
    };
  });

  app.get('/v1/jobs/:id', { schema: { params } }, ({ caller, params }) => jobs.get(caller, params.id).view());

  app.get('/v1/jobs/:id/results', { schema: { params, querystring: pageQuery } }, async (request, reply) => {
    const { after = 0, waitMs = DEFAULT_WAIT_MS } = request.query;
    const job = jobs.get(request.caller, request.params.id);
    const page = await job.results(after, { waitMs, signal: hangUpSignal(reply) });
    const parts: JsonParts = [`{"id":"${job.id}","status":"${page.status}","results":`];
    pushArray(parts, page.results);
    sendJsonParts(reply, parts.concat(page.extras, `,"next":${page.next}}\n`));
  });

  app.get('/v1/jobs/:id/notices', { schema: { params, querystring: pageQuery } }, async (request, reply) => {
    const { after = 0, waitMs = 0 } = request.query;
    const job = jobs.get(request.caller, request.params.id);
    const { json, next, omitted } = await job.noticesAfter(after, { waitMs, signal: hangUpSignal(reply) });
    sendJsonParts(reply, [
      '{"notices":[',
      json,
      `],"next":${next},"omitted":${omitted},"status":"${job.status}"}\n`,
    ]);
  });

  app.post('/v1/jobs/wait', { schema: { body: waitBody } }, ({ caller, body }, reply) => {
    const { ids, mode = 'any', waitMs = DEFAULT_WAIT_MS } = body;
    return jobs.wait(caller, ids, mode, { waitMs, signal: hangUpSignal(reply) });
  });

  app.post('/v1/jobs/:id/cancel', { schema: { params } }, async ({ caller, params }) => {
    const job = jobs.get(caller, params.id);
    await job.cancel('the job was canceled');
    return job.view();
  });

  app.delete('/v1/jobs/:id', { schema: { params } }, async ({ caller, params }, reply) => {
    await jobs.delete(caller, params.id);
    return reply.code(204).send();
  });

  app.post(
    '/v1/jobs/:id/retry',
    {
      schema: { params, body: retryBody },
      preValidation: (request, _reply, done) => {
        request.body ??= {};
        done();
      },
    },
    ({ caller, params, body }, reply) => accepted(reply, jobs.retry(caller, params.id, body.targets)),
  );
}
