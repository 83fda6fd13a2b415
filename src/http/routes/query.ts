import type { FastifyInstance, FastifyReply } from 'fastify';
import type { Static } from 'typebox';
import type { FanOut } from '../../gateway/fan-out.js';
import type { Gateway } from '../../gateway/gateway.js';
import { CollectedOutput } from '../../gateway/output/collected.js';
import { EventStream } from '../../gateway/output/event-stream.js';
import { pushArray, type JsonParts } from '../../gateway/output/json-parts.js';
import type { QueryRequest } from '../../gateway/request.js';
import { beginStream, NDJSON_TYPE, negotiate, onHangUp, sendJsonParts } from '../respond.js';
import { queryBody } from '../schemas/query.js';

export function queryRoute(app: FastifyInstance, gateway: Gateway): void {
  app.post<{ Body: Static<typeof queryBody> }>(
    '/v1/query',
    { schema: { body: queryBody } },
    (request, reply) => {
      const format = negotiate(request.headers.accept, ['application/json', NDJSON_TYPE]);
      return (format === NDJSON_TYPE ? answerWithEvents : answerWithJson)(gateway, request.body, reply);
    },
  );
}

async function answerWithJson(gateway: Gateway, query: QueryRequest, reply: FastifyReply): Promise<void> {
  const output = new CollectedOutput(query, gateway.config.limits.responseBytes);
  const fanOut = gateway.start(query, output);
  await untilFinished(fanOut, reply);
  const parts: JsonParts = [
    `{"id":"${fanOut.id}","status":"${fanOut.status}","durationMs":${fanOut.durationMs},"results":`,
  ];
  pushArray(
    parts,
    output.results.map(({ json }) => json),
  );
  parts.push('}\n');
  sendJsonParts(reply, parts);
}

async function answerWithEvents(gateway: Gateway, query: QueryRequest, reply: FastifyReply): Promise<void> {
  const stream = new EventStream(query, () => beginStream(reply, NDJSON_TYPE));
  const fanOut = gateway.start(query, stream);
  await untilFinished(fanOut, reply);
  stream.end(fanOut.status, fanOut.durationMs);
}

function untilFinished(fanOut: FanOut, reply: FastifyReply): Promise<void> {
  onHangUp(reply, () => fanOut.cancel('the caller hung up'));
  return fanOut.waitSet.allFinished;
}
