import type { FastifyReply, onRequestHookHandler } from 'fastify';
import { idParams, oneOf, selectors, strict, waitMs } from '../../api/common.js';
import * as api from '../../api/jobs.js';
import { array, boolean, integer, object, optional, string } from '../../api/json-schema.js';
import { queryRequest } from '../../api/query-request.js';
import { JOB_STATUSES } from '../../api/statuses.js';
import { Refusal } from '../../errors.js';
import { excerptOf } from '../../gateway/activity/activity.js';
import type { HttpApi } from '../../gateway/api.js';
import { viewsJson, type JobView } from '../../gateway/jobs/job-view.js';
import type { AnswerBudget } from '../../gateway/output/answer-budget.js';
import { pushArray, type JsonParts } from '../../gateway/output/json.js';
import { writeRecordedTable, type RecordedTable } from '../../gateway/output/recorded-table.js';
import { sendPage } from '../job-pages.js';
import { CSV_TYPE, hangUpSignal, negotiate, onDelivered, sendJsonParts } from '../respond.js';
import { all, allQuery, callerOf, createdResponse, jsonResponse, TEXT, type FastifyApp } from '../route.js';
import { COVERAGE_HEADERS, csvDestination, FAN_OUT_PROBLEMS, submissionOf } from './queries.js';

/** The default of the routes whose purpose is to wait. It is under the idle timeout of common proxies. */
const DEFAULT_WAIT_MS = 25_000;

const DEFAULT_LIST_LIMIT = 1000;

const STORE_PROBLEMS = ['forbidden', 'journal_unavailable'] as const;
const JOB_LOOKUP_PROBLEMS = [...STORE_PROBLEMS, 'unknown_job', 'job_evicted'] as const;

const TIME = /^(\d{4}-\d\d-\d\d)(?:T\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d))?$/;

const time = (meaning: string): ReturnType<typeof string> =>
  string({ maxLength: 64, description: `${meaning} In ISO 8601, with an offset. A bare date is in UTC.` });

const sql = optional(boolean({ description: "Give the start of each job's SQL." }));

const pageQuery = strict({
  after: optional(
    integer({ minimum: 0, maximum: Number.MAX_SAFE_INTEGER, description: 'The `next` of the last page.' }),
  ),
  waitMs: optional(waitMs),
  all,
});

export function jobRoutes(app: FastifyApp, gateway: HttpApi): void {
  const { jobs } = gateway;
  /** Tells a caller that the jobs outlive this replica, and so are worth asking for again. */
  const onRequest: onRequestHookHandler = (_request, reply, done) => {
    if (jobs.isJournal) reply.raw.setHeader('pgfan-journal', 'true');
    done();
  };

  app.route({
    method: 'POST',
    url: '/v1/jobs',
    onRequest,
    schema: {
      operationId: 'submitJob',
      summary: 'Run SQL on many databases, in the background',
      headers: object({
        'idempotency-key': optional(
          string({ minLength: 1, maxLength: 255, description: 'A repeat gives the same job.' }),
        ),
      }),
      querystring: allQuery,
      body: queryRequest,
      responses: { 202: createdResponse('The job.', api.jobReceipt) },
      problems: [...FAN_OUT_PROBLEMS, 'idempotency_mismatch'],
      keepsBody: jobs.keepsBodies,
    },
    async handler(request, reply) {
      // A new job is always the caller's own, but `all` is refused to others here as on every job route.
      callerOf(request, gateway);
      const submission = { ...submissionOf(request), body: request.rawBody };
      request.rawBody = undefined;
      return sendReceipt(reply, await jobs.submit(submission, request.headers['idempotency-key']));
    },
  });

  app.route({
    method: 'GET',
    url: '/v1/jobs',
    onRequest,
    schema: {
      operationId: 'listJobs',
      summary: "List the caller's jobs",
      querystring: strict({
        status: optional(oneOf(JOB_STATUSES)),
        label: optional(string({ maxLength: 1000, description: 'Only the jobs with exactly this label.' })),
        since: optional(time('Only the jobs created at this time or later.')),
        until: optional(time('Only the jobs created before this time.')),
        limit: optional(integer({ minimum: 1, description: 'The most jobs to list, the newest first.' })),
        summary: optional(boolean({ description: 'Give `counts` by status in place of `targets`.' })),
        sql,
        all,
      }),
      responses: { 200: jsonResponse('The newest first.', api.jobListOrSummaries) },
      problems: STORE_PROBLEMS,
    },
    async handler(request, reply): Promise<api.JobSummaryList | void> {
      const { query } = request;
      const { status, label, limit = DEFAULT_LIST_LIMIT, summary = false } = query;
      const [since, until] = [timeOf(query, 'since'), timeOf(query, 'until')];
      const filter = { status, label, since, until, limit, summary };
      const { jobs: listed, total } = await jobs.list(callerOf(request, gateway), filter);
      if (!query.summary) return sendJsonParts(reply, listJson(listed, total, query));
      return { jobs: listed.map((job) => ({ ...job.summary(), ...askedOf(job, query) })), total };
    },
  });

  app.route({
    method: 'GET',
    url: '/v1/jobs/:id',
    onRequest,
    schema: {
      operationId: 'getJob',
      summary: "Show a job's progress",
      params: idParams,
      querystring: strict({ sql, all }),
      responses: { 200: jsonResponse('The job.', api.job) },
      problems: JOB_LOOKUP_PROBLEMS,
    },
    async handler(request): Promise<api.Job> {
      const job = await jobs.get(callerOf(request, gateway), request.params.id);
      return { ...job.view(), ...askedOf(job, request.query) };
    },
  });

  app.route({
    method: 'GET',
    url: '/v1/jobs/:id/results',
    onRequest,
    schema: {
      operationId: 'getJobResults',
      summary: "Read a job's results",
      params: idParams,
      querystring: pageQuery,
      responses: {
        200: {
          description: "By Accept: finished targets in finishing order, or the finished job's one table.",
          headers: COVERAGE_HEADERS,
          content: { 'application/json': { schema: api.jobResultPage }, [CSV_TYPE]: TEXT },
        },
      },
      problems: [...JOB_LOOKUP_PROBLEMS, 'results_evicted', 'job_running', 'incomplete_table'],
    },
    async handler(request, reply) {
      const { after = 0, waitMs = DEFAULT_WAIT_MS } = request.query;
      const { id } = request.params;
      const limit = { waitMs, signal: hangUpSignal(reply) };
      if (asksForCsv(request.headers.accept)) {
        if (after > 0)
          throw new Refusal('invalid_request', 'after: CSV is one whole table, and has no pages');
        const table = await jobs.table(callerOf(request, gateway), id, limit);
        return sendTable(reply, table, gateway.streamBudget(), limit.signal);
      }
      const page = await jobs.results(callerOf(request, gateway), id, after, limit);
      const parts: JsonParts = [`{"id":${JSON.stringify(id)},"status":"${page.status}","results":`];
      pushArray(parts, page.results);
      sendPage(
        reply,
        parts.concat(page.extras, `,"next":${page.next}}\n`),
        gateway.answerBudget(),
        page.holder,
      );
    },
  });

  app.route({
    method: 'GET',
    url: '/v1/jobs/:id/notices',
    onRequest,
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
      const limit = { waitMs, signal: hangUpSignal(reply) };
      const page = await jobs.notices(callerOf(request, gateway), request.params.id, after, limit);
      const { json, next, omitted, status } = page;
      const parts = ['{"notices":[', json, `],"next":${next},"omitted":${omitted},"status":"${status}"}\n`];
      sendPage(reply, parts, gateway.answerBudget(), json);
    },
  });

  app.route({
    method: 'POST',
    url: '/v1/jobs/wait',
    onRequest,
    schema: {
      operationId: 'waitForJobs',
      summary: 'Wait for any or all of some jobs',
      querystring: allQuery,
      body: strict({
        ids: array(string({ maxLength: 256 }), { minItems: 1, maxItems: 100_000 }),
        mode: optional(oneOf(['any', 'all'])),
        waitMs: optional(waitMs),
      }),
      responses: { 200: jsonResponse('The ids, by state.', api.waitResult) },
      problems: STORE_PROBLEMS,
    },
    handler(request, reply): Promise<api.WaitResult> {
      const { ids, mode = 'any', waitMs = DEFAULT_WAIT_MS } = request.body;
      return jobs.wait(callerOf(request, gateway), ids, mode, { waitMs, signal: hangUpSignal(reply) });
    },
  });

  app.route({
    method: 'POST',
    url: '/v1/jobs/:id/cancel',
    onRequest,
    schema: {
      operationId: 'cancelJob',
      summary: 'Cancel a job',
      params: idParams,
      querystring: allQuery,
      responses: { 200: jsonResponse("The job, with each target's outcome.", api.job) },
      problems: JOB_LOOKUP_PROBLEMS,
    },
    async handler(request): Promise<api.Job> {
      const job = await jobs.cancel(callerOf(request, gateway), request.params.id);
      return job.view();
    },
  });

  app.route({
    method: 'DELETE',
    url: '/v1/jobs/:id',
    onRequest,
    schema: {
      operationId: 'deleteJob',
      summary: 'Cancel a job and forget it',
      params: idParams,
      querystring: allQuery,
      responses: { 204: { description: 'Nothing of it runs any more.' } },
      problems: [...JOB_LOOKUP_PROBLEMS, 'job_running'],
    },
    async handler(request, reply) {
      await jobs.delete(callerOf(request, gateway), request.params.id);
      return reply.code(204).send();
    },
  });

  app.route({
    method: 'POST',
    url: '/v1/jobs/:id/retry',
    onRequest,
    schema: {
      operationId: 'retryJob',
      summary: "Run a job's failed targets again",
      params: idParams,
      querystring: allQuery,
      body: strict({
        targets: optional(selectors("Which of the job's targets to run again, safe or not.", 1)),
      }),
      bodyIsOptional: true,
      responses: { 202: createdResponse('The new job.', api.jobReceipt) },
      problems: [...JOB_LOOKUP_PROBLEMS, ...FAN_OUT_PROBLEMS, 'job_running', 'nothing_to_retry'],
    },
    async handler(request, reply) {
      const { params, body } = request;
      return sendReceipt(reply, await jobs.retry(callerOf(request, gateway), params.id, body.targets));
    },
  });
}

function timeOf(query: { since?: string; until?: string }, name: 'since' | 'until'): number | undefined {
  // A plus sign that was not escaped in the URL arrives as a space.
  const text = query[name]?.replace(/ (?=\d\d:\d\d$)/, '+');
  if (text === undefined) return undefined;
  const ms = Date.parse(text);
  const day = TIME.exec(text)?.[1];
  // Date.parse reads the 30th of February as a day in March.
  if (day && !Number.isNaN(ms) && new Date(day).toISOString().startsWith(day)) return ms;
  throw new Refusal('invalid_request', `${name}: must be a time such as 2026-03-01T06:00:00Z, or a date`);
}

/** CSV must be named, since programs that send a range such as `text/*` expect JSON here. */
function asksForCsv(accept: string = ''): boolean {
  return (
    accept.toLowerCase().includes(CSV_TYPE) && negotiate(accept, ['application/json', CSV_TYPE]) === CSV_TYPE
  );
}

async function sendTable(
  reply: FastifyReply,
  table: RecordedTable,
  budget: AnswerBudget,
  signal: AbortSignal,
): Promise<void> {
  onDelivered(reply, () => budget.close());
  try {
    await writeRecordedTable(table, budget, csvDestination(reply), signal);
  } catch (error) {
    if (!reply.raw.headersSent || !(error instanceof Refusal)) throw error;
  }
}

export function sendReceipt(reply: FastifyReply, { id, status }: api.JobReceipt): FastifyReply {
  return reply.code(202).header('location', `/v1/jobs/${id}`).send({ id, status });
}

interface OptionalFields {
  all?: boolean;
  sql?: boolean;
}

/** The fields that a job has only on request. */
function askedOf(job: JobView, { all, sql }: OptionalFields): Pick<api.Job, 'caller' | 'sql'> {
  return { caller: all ? job.caller : undefined, sql: sql ? excerptOf(job.sqlHead) : undefined };
}

function* listJson(jobs: JobView[], total: number, query: OptionalFields): Generator<string> {
  yield '{"jobs":';
  yield* viewsJson(jobs, (job) => askedOf(job, query));
  yield `,"total":${total}}\n`;
}
