import type { FastifyReply } from 'fastify';
import { idParams, oneOf, selectors, strict, waitMs } from '../../api/common.js';
import * as api from '../../api/jobs.js';
import { array, integer, object, optional, string } from '../../api/json-schema.js';
import { queryRequest } from '../../api/query-request.js';
import { JOB_STATUSES } from '../../api/statuses.js';
import type { HttpApi } from '../../gateway/api.js';
import { pushArray, type JsonParts } from '../../gateway/output/json.js';
import { hangUpSignal, sendJsonParts } from '../respond.js';
import { createdResponse, jsonResponse, type FastifyApp } from '../route.js';
import { FAN_OUT_PROBLEMS, submissionOf } from './queries.js';

/** The default of the routes whose purpose is to wait. It is under the idle timeout of common proxies. */
const DEFAULT_WAIT_MS = 25_000;

const DEFAULT_LIST_LIMIT = 1000;

const JOB_LOOKUP_PROBLEMS = ['unknown_job', 'job_evicted'] as const;

const pageQuery = strict({
  after: optional(
    integer({ minimum: 0, maximum: Number.MAX_SAFE_INTEGER, description: 'The `next` of the last page.' }),
  ),
  waitMs: optional(waitMs),
});

export function jobRoutes(app: FastifyApp, { jobs }: HttpApi): void {
  app.route({
    method: 'POST',
    url: '/v1/jobs',
    schema: {
      operationId: 'submitJob',
      summary: 'Run SQL on many databases, in the background',
      headers: object({
        'idempotency-key': optional(
          string({ minLength: 1, maxLength: 255, description: 'A repeat gives the same job.' }),
        ),
      }),
      body: queryRequest,
      responses: { 202: createdResponse('The job.', api.jobReceipt) },
      problems: [...FAN_OUT_PROBLEMS, 'idempotency_mismatch'],
    },
    handler: (request, reply) =>
      sendReceipt(reply, jobs.submit(submissionOf(request), request.headers['idempotency-key'])),
  });

  app.route({
    method: 'GET',
    url: '/v1/jobs',
    schema: {
      operationId: 'listJobs',
      summary: "List the caller's jobs",
      querystring: strict({
        status: optional(oneOf(JOB_STATUSES)),
        limit: optional(integer({ minimum: 1, description: 'The most jobs to list, the newest first.' })),
      }),
      responses: { 200: jsonResponse('The newest first.', api.jobList) },
    },
    handler({ caller, query }): api.JobList {
      const matching = jobs.list(caller).filter((job) => !query.status || job.status === query.status);
      return {
        jobs: matching.slice(0, query.limit ?? DEFAULT_LIST_LIMIT).map((job) => job.view()),
        total: matching.length,
      };
    },
  });

  app.route({
    method: 'GET',
    url: '/v1/jobs/:id',
    schema: {
      operationId: 'getJob',
      summary: "Show a job's progress",
      params: idParams,
      responses: { 200: jsonResponse('The job.', api.job) },
      problems: JOB_LOOKUP_PROBLEMS,
    },
    handler: ({ caller, params }): api.Job => jobs.get(caller, params.id).view(),
  });

  app.route({
    method: 'GET',
    url: '/v1/jobs/:id/results',
    schema: {
      operationId: 'getJobResults',
      summary: "Read a job's results",
      params: idParams,
      querystring: pageQuery,
      responses: { 200: jsonResponse('Finished targets, in finishing order.', api.jobResultPage) },
      problems: [...JOB_LOOKUP_PROBLEMS, 'results_evicted'],
    },
    async handler(request, reply) {
      const { after = 0, waitMs = DEFAULT_WAIT_MS } = request.query;
      const job = jobs.get(request.caller, request.params.id);
      const page = await job.results(after, { waitMs, signal: hangUpSignal(reply) });
      const parts: JsonParts = [`{"id":"${job.id}","status":"${page.status}","results":`];
      pushArray(parts, page.results);
      sendJsonParts(reply, parts.concat(page.extras, `,"next":${page.next}}\n`));
    },
  });

  app.route({
    method: 'GET',
    url: '/v1/jobs/:id/notices',
    schema: {
      operationId: 'getJobNotices',
      summary: "Read a job's notices",
      params: idParams,
      querystring: pageQuery,
      responses: { 200: jsonResponse('The newest notices.', api.jobNoticePage) },
      problems: [...JOB_LOOKUP_PROBLEMS, 'results_evicted'],
    },
    async handler(request, reply) {
      const { after = 0, waitMs = 0 } = request.query;
      const job = jobs.get(request.caller, request.params.id);
      const { json, next, omitted } = await job.noticesAfter(after, { waitMs, signal: hangUpSignal(reply) });
      sendJsonParts(reply, [
        '{"notices":[',
        json,
        `],"next":${next},"omitted":${omitted},"status":"${job.status}"}\n`,
      ]);
    },
  });

  app.route({
    method: 'POST',
    url: '/v1/jobs/wait',
    schema: {
      operationId: 'waitForJobs',
      summary: 'Wait for any or all of some jobs',
      body: strict({
        ids: array(string({ maxLength: 256 }), { minItems: 1, maxItems: 100_000 }),
        mode: optional(oneOf(['any', 'all'])),
        waitMs: optional(waitMs),
      }),
      responses: { 200: jsonResponse('The ids, by state.', api.waitResult) },
    },
    handler({ caller, body }, reply): Promise<api.WaitResult> {
      const { ids, mode = 'any', waitMs = DEFAULT_WAIT_MS } = body;
      return jobs.wait(caller, ids, mode, { waitMs, signal: hangUpSignal(reply) });
    },
  });

  app.route({
    method: 'POST',
    url: '/v1/jobs/:id/cancel',
    schema: {
      operationId: 'cancelJob',
      summary: 'Cancel a job',
      params: idParams,
      responses: { 200: jsonResponse("The job, with each target's outcome.", api.job) },
      problems: JOB_LOOKUP_PROBLEMS,
    },
    async handler({ caller, params }): Promise<api.Job> {
      const job = jobs.get(caller, params.id);
      await job.cancel('the job was canceled');
      return job.view();
    },
  });

  app.route({
    method: 'DELETE',
    url: '/v1/jobs/:id',
    schema: {
      operationId: 'deleteJob',
      summary: 'Cancel a job and forget it',
      params: idParams,
      responses: { 204: { description: 'Nothing of it runs any more.' } },
      problems: JOB_LOOKUP_PROBLEMS,
    },
    async handler({ caller, params }, reply) {
      await jobs.delete(caller, params.id);
      return reply.code(204).send();
    },
  });

  app.route({
    method: 'POST',
    url: '/v1/jobs/:id/retry',
    schema: {
      operationId: 'retryJob',
      summary: "Run a job's failed targets again",
      params: idParams,
      body: strict({
        targets: optional(selectors("Which of the job's targets to run again, safe or not.", 1)),
      }),
      bodyIsOptional: true,
      responses: { 202: createdResponse('The new job.', api.jobReceipt) },
      problems: [...JOB_LOOKUP_PROBLEMS, ...FAN_OUT_PROBLEMS, 'job_running', 'nothing_to_retry'],
    },
    handler: ({ caller, params, body }, reply) =>
      sendReceipt(reply, jobs.retry(caller, params.id, body.targets)),
  });
}

function sendReceipt(reply: FastifyReply, { id, status }: api.JobReceipt): FastifyReply {
  return reply.code(202).header('location', `/v1/jobs/${id}`).send({ id, status });
}
