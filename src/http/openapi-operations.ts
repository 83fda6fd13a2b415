// What a route's own definition does not say: its name, its purpose and its answers.
import { answer, streamEvent } from './schemas/answers-query.js';
import * as answers from './schemas/answers.js';
import { oneOf, strict } from './schemas/common.js';

export interface Response {
  description: string;
  headers?: Record<string, { description: string; schema: object }>;
  content?: Record<string, { schema: object }>;
}

interface Operation {
  operationId: string;
  summary: string;
  responses: Record<number, Response>;
}

const TEXT = { schema: { type: 'string' } };
const COUNT = { schema: { type: 'integer' } };

function json(description: string, schema: object): Response {
  return { description, content: { 'application/json': { schema } } };
}

function created(description: string, schema: object): Response {
  return { ...json(description, schema), headers: { Location: { description: 'Its path.', ...TEXT } } };
}

function operation(operationId: string, summary: string, responses: Operation['responses']): Operation {
  return { operationId, summary, responses };
}

export const OPERATIONS: Record<string, Operation> = {
  'POST /v1/query': operation('query', 'Run SQL on many databases', {
    200: {
      description: 'The fan-out ran, well or not. By Accept: one answer, one event a line, or one table.',
      headers: {
        'Pgfan-Missing-Targets': {
          description: 'For the CSV of a reduce: targets without rows in it.',
          ...COUNT,
        },
        'Pgfan-Truncated-Targets': { description: 'The same for targets with only some.', ...COUNT },
      },
      content: {
        'application/json': { schema: answer },
        'application/x-ndjson': { schema: streamEvent },
        'text/csv': TEXT,
      },
    },
  }),
  'POST /v1/queries/:id/cancel': operation('cancelQuery', "Cancel a stream's query on its servers", {
    204: { description: "The stream goes on to tell each target's outcome." },
  }),

  'POST /v1/jobs': operation('submitJob', 'Run SQL on many databases, in the background', {
    202: created('The job.', answers.jobReceipt),
  }),
  'GET /v1/jobs': operation('listJobs', "List the caller's jobs", {
    200: json('The newest first.', answers.jobList),
  }),
  'GET /v1/jobs/:id': operation('getJob', "Show a job's progress", { 200: json('The job.', answers.job) }),
  'GET /v1/jobs/:id/results': operation('getJobResults', "Read a job's results", {
    200: json('Finished targets, in finishing order.', answers.jobResultPage),
  }),
  'GET /v1/jobs/:id/notices': operation('getJobNotices', "Read a job's notices", {
    200: json('The newest notices.', answers.jobNoticePage),
  }),
  'POST /v1/jobs/wait': operation('waitForJobs', 'Wait for any or all of some jobs', {
    200: json('The ids, by state.', answers.waitResult),
  }),
  'POST /v1/jobs/:id/cancel': operation('cancelJob', 'Cancel a job', {
    200: json("The job, with each target's outcome.", answers.job),
  }),
  'DELETE /v1/jobs/:id': operation('deleteJob', 'Cancel a job and forget it', {
    204: { description: 'Nothing of it runs any more.' },
  }),
  'POST /v1/jobs/:id/retry': operation('retryJob', "Run a job's failed targets again", {
    202: created('The new job.', answers.jobReceipt),
  }),

  'POST /v1/sessions': operation('openSession', 'Pin a backend on each target', {
    201: created('The session.', answers.session),
  }),
  'GET /v1/sessions': operation('listSessions', "List the caller's sessions", {
    200: json('The open sessions.', answers.sessionList),
  }),
  'GET /v1/sessions/:id': operation('getSession', 'Show a session', {
    200: json('The session.', answers.session),
  }),
  'GET /v1/sessions/:id/notifications': operation('takeNotifications', "Take a session's notifications", {
    200: json('Each is handed out once.', answers.notificationPage),
  }),
  'DELETE /v1/sessions/:id': operation('closeSession', 'Roll a session back and close it', {
    204: { description: 'Its backends are released.' },
  }),

  'GET /v1/connections': operation('listConnections', 'List the targets', {
    200: json('Those that the caller may use.', answers.connectionList),
  }),
  'GET /v1/connections/:name': operation('getConnection', 'Show a target', {
    200: json('The target.', answers.connection),
  }),
  'PATCH /v1/connections/:name': operation('setNotices', "Change a target's notice levels", {
    200: json('The target.', answers.connection),
  }),
  'PUT /v1/connections/:name': operation('putConnection', 'Add or replace a connection until restart', {
    200: json('It was replaced.', answers.connection),
    201: json('It was added.', answers.connection),
  }),
  'DELETE /v1/connections/:name': operation('deleteConnection', 'Drop a connection until restart', {
    204: { description: 'Work already accepted still runs.' },
  }),

  'GET /v1/notices': operation('followNotices', 'Follow the notice log', {
    200: {
      description: 'One notice a line, from now on.',
      content: { 'application/x-ndjson': { schema: answers.logLine } },
    },
  }),

  'GET /healthz': operation('health', 'Say whether pgfan is alive', {
    200: json('It is.', strict({ status: oneOf(['ok']) })),
  }),
  'GET /readyz': operation('readiness', 'Say whether pgfan takes work', {
    200: json('It does.', strict({ status: oneOf(['ready']) })),
  }),
  'GET /metrics': operation('metrics', 'Read the metrics', {
    200: { description: "In Prometheus's format.", content: { 'text/plain': TEXT } },
  }),
  'GET /openapi.json': operation('openApi', 'Describe this API', {
    200: json('This document.', { type: 'object' }),
  }),
};
