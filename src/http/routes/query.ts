import type { FastifyReply } from 'fastify';
import type { HttpApi, RunningQuery } from '../../gateway/api.js';
import type { Submission } from '../../gateway/dispatcher.js';
import type { AnswerBudget } from '../../gateway/output/answer-budget.js';
import { CollectedOutput } from '../../gateway/output/collected.js';
import { CsvTable } from '../../gateway/output/csv-table.js';
import { EventStream } from '../../gateway/output/event-stream.js';
import { pushArray, type JsonParts } from '../../gateway/output/json.js';
import type { Coverage } from '../../gateway/output/output.js';
import { submissionOf, type Api } from '../api.js';
import {
  beginStream,
  CSV_TYPE,
  NDJSON_TYPE,
  negotiate,
  onDelivered,
  onHangUp,
  sendJsonParts,
} from '../respond.js';
import { queryBody } from '../schemas/query.js';

const ANSWERS = {
  'application/json': answerWithJson,
  [NDJSON_TYPE]: answerWithEvents,
  [CSV_TYPE]: answerWithCsv,
};

export function queryRoute(app: Api, gateway: HttpApi): void {
  app.post('/v1/query', { schema: { body: queryBody } }, (request, reply) => {
    const format = negotiate(request.headers.accept, ['application/json', NDJSON_TYPE, CSV_TYPE]);
    return ANSWERS[format](gateway, submissionOf(request), reply);
  });
}

async function answerWithJson(gateway: HttpApi, submission: Submission, reply: FastifyReply): Promise<void> {
  const output = new CollectedOutput(submission.request, gateway.answerBudget());
  const fanOut = gateway.query(submission, output);
  await untilDone(fanOut, output.budget, reply);
  const parts: JsonParts = [
    `{"id":"${fanOut.id}","status":"${fanOut.status}","durationMs":${fanOut.durationMs},"results":`,
  ];
  pushArray(
    parts,
    output.results.map(({ json }) => json),
  );
  sendJsonParts(reply, parts.concat(output.extras, '}\n'));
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
  const table = new CsvTable(submission.request, budget, {
    open: (coverage) =>
      beginStream(reply, `${CSV_TYPE}; charset=utf-8`, coverage && coverageHeaders(coverage)),
    cut: () => reply.raw.destroy(),
  });
  await untilDone(gateway.query(submission, table), budget, reply);
  const failure = table.end();
  if (failure && !reply.raw.headersSent) throw failure;
}

/** Counts, since thousands of names would not fit a header. */
function coverageHeaders({ missingTargets, truncatedTargets }: Coverage): Record<string, number> {
  return {
    'pgfan-missing-targets': missingTargets.length,
    'pgfan-truncated-targets': truncatedTargets.length,
  };
}

async function untilDone(fanOut: RunningQuery, budget: AnswerBudget, reply: FastifyReply): Promise<void> {
  onHangUp(reply, () => fanOut.cancel('the caller hung up'));
  await fanOut.done;
  onDelivered(reply, () => budget.close());
}
