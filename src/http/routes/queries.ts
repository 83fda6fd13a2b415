import type { FastifyReply, FastifyRequest } from 'fastify';
import { idParams } from '../../api/common.js';
import { answer, streamEvent } from '../../api/query-answer.js';
import { queryRequest, type QueryBody } from '../../api/query-request.js';
import type { RefusalCode } from '../../errors.js';
import type { HttpApi, RunningQuery } from '../../gateway/api.js';
import type { Submission } from '../../gateway/dispatcher.js';
import type { AnswerBudget } from '../../gateway/output/answer-budget.js';
import { CollectedOutput } from '../../gateway/output/collected.js';
import { CsvTable, tableRequestOf, type CsvDestination } from '../../gateway/output/csv-table.js';
import { EventStream } from '../../gateway/output/event-stream.js';
import { lazyArray, pushArray, type JsonPart, type JsonParts } from '../../gateway/output/json.js';
import type { Coverage } from '../../gateway/output/output.js';
import {
  beginStream,
  CSV_TYPE,
  NDJSON_TYPE,
  negotiate,
  onDelivered,
  onHangUp,
  sendJsonParts,
} from '../respond.js';
import { INTEGER, TEXT, type FastifyApp } from '../route.js';

/** The codes with which the gateway may refuse to start a fan-out, be it a query or a job. */
export const FAN_OUT_PROBLEMS: readonly RefusalCode[] = [
  'forbidden',
  'unknown_target',
  'unknown_session',
  'session_expired',
  'session_busy',
  'journal_unavailable',
  'shutting_down',
];

export const COVERAGE_HEADERS = {
  'Pgfan-Missing-Targets': {
    description: 'For the CSV of a reduce: targets without rows in it.',
    ...INTEGER,
  },
  'Pgfan-Truncated-Targets': { description: 'The same for targets with only some.', ...INTEGER },
};

/** An estimate of what a finished run holds. */
const RUN_BYTES = 1024;

/** Listing the parts of more results would take too long for one turn of the event loop. */
const MAX_LISTED_RESULTS = 2000;

export const HANDLER_BY_TYPE = {
  'application/json': answerWithJson,
  [NDJSON_TYPE]: answerWithEvents,
  [CSV_TYPE]: answerWithCsv,
};

export function queryRoutes(app: FastifyApp, gateway: HttpApi): void {
  app.route({
    method: 'POST',
    url: '/v1/query',
    schema: {
      operationId: 'query',
      summary: 'Run SQL on many databases',
      body: queryRequest,
      responses: {
        200: {
          description: 'The fan-out ran, well or not. By Accept: one answer, one event a line, or one table.',
          headers: COVERAGE_HEADERS,
          content: {
            'application/json': { schema: answer },
            [NDJSON_TYPE]: { schema: streamEvent },
            [CSV_TYPE]: TEXT,
          },
        },
      },
      problems: [...FAN_OUT_PROBLEMS, 'incomplete_table'],
    },
    handler(request, reply) {
      const format = negotiate(request.headers.accept, ['application/json', NDJSON_TYPE, CSV_TYPE]);
      return HANDLER_BY_TYPE[format](gateway, submissionOf(request), reply);
    },
  });

  app.route({
    method: 'POST',
    url: '/v1/queries/:id/cancel',
    schema: {
      operationId: 'cancelQuery',
      summary: "Cancel a stream's query on its servers",
      params: idParams,
      responses: { 204: { description: "The stream goes on to tell each target's outcome." } },
      problems: ['unknown_query'],
    },
    async handler({ caller, params }, reply) {
      // The outcome is not awaited, because it comes on the stream, whose reader may be this same caller.
      await gateway.cancelQuery(caller, params.id);
      return reply.code(204).send();
    },
  });
}

export function submissionOf({
  caller,
  body,
  bodyBytes,
  targetFields,
}: Pick<FastifyRequest, 'caller' | 'bodyBytes' | 'targetFields'> & { body: QueryBody }): Submission {
  return { caller, request: body, requestBytes: bodyBytes, targetFields };
}

async function answerWithJson(gateway: HttpApi, submission: Submission, reply: FastifyReply): Promise<void> {
  const output = new CollectedOutput(submission.request, gateway.answerBudget());
  const fanOut = gateway.query(submission, output);
  await untilDone(fanOut, output.budget, reply);
  const head = `{"id":"${fanOut.id}","status":"${fanOut.status}","durationMs":${fanOut.durationMs},"results":`;
  if (output.results.length > MAX_LISTED_RESULTS)
    return sendJsonParts(reply, lazyAnswer(head, output), output.budget);
  const parts: JsonParts = [head];
  pushArray(
    parts,
    output.results.map(({ json }) => json),
  );
  sendJsonParts(reply, parts.concat(output.extras, '}\n'), output.budget);
}

function* lazyAnswer(head: string, { results, extras }: CollectedOutput): Generator<JsonPart> {
  yield head;
  yield* lazyArray(results, ({ json }) => json);
  yield* extras;
  yield '}\n';
}

async function answerWithEvents(
  gateway: HttpApi,
  submission: Submission,
  reply: FastifyReply,
): Promise<void> {
  const budget = gateway.streamBudget();
  const stream = new EventStream(submission.request, budget, () => beginStream(reply, NDJSON_TYPE));
  const fanOut = gateway.query(submission, stream);
  await untilDone(fanOut, budget, reply);
  stream.end(fanOut.status, fanOut.durationMs!);
}

async function answerWithCsv(gateway: HttpApi, submission: Submission, reply: FastifyReply): Promise<void> {
  const budget = gateway.streamBudget();
  const table = new CsvTable(tableRequestOf(submission.request), budget, csvDestination(reply));
  await untilDone(gateway.query(submission, table), budget, reply);
  const failure = table.end();
  if (failure && !reply.raw.headersSent) throw failure;
}

export function csvDestination(reply: FastifyReply): CsvDestination {
  return {
    open: (coverage) =>
      beginStream(reply, `${CSV_TYPE}; charset=utf-8`, coverage && coverageHeaders(coverage)),
    cut: () => reply.raw.destroy(),
  };
}

/** The headers give counts, since thousands of names would not fit a header. */
function coverageHeaders({ missingTargets, truncatedTargets }: Coverage): Record<string, number> {
  return {
    'pgfan-missing-targets': missingTargets.length,
    'pgfan-truncated-targets': truncatedTargets.length,
  };
}

async function untilDone(fanOut: RunningQuery, budget: AnswerBudget, reply: FastifyReply): Promise<void> {
  onHangUp(reply, () => fanOut.cancel('the caller hung up'));
  await fanOut.done;
  // The request and its runs stay in memory for as long as the answer waits for its reader.
  budget.addOverhead(reply.request.bodyBytes + fanOut.runs.length * RUN_BYTES);
  onDelivered(reply, () => budget.close());
}
