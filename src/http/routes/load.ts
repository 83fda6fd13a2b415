import { loadQuery, type LoadQuery } from '../../api/load.js';
import { answer, streamEvent } from '../../api/query-answer.js';
import { MAX_WAVES, type Wave } from '../../api/query-request.js';
import { Refusal } from '../../errors.js';
import type { HttpApi } from '../../gateway/api.js';
import { checkLoad, loadSubmission } from '../../gateway/load/load.js';
import { matchGlobsAhead } from '../../gateway/plan/long-fields.js';
import type { QueryRequest } from '../../gateway/request.js';
import { NDJSON_TYPE, negotiate } from '../respond.js';
import type { FastifyApp } from '../route.js';
import { HANDLER_BY_TYPE } from './queries.js';

export function loadRoute(app: FastifyApp, gateway: HttpApi): void {
  app.route({
    method: 'POST',
    url: '/v1/load',
    schema: {
      operationId: 'load',
      summary: 'Load a CSV file into a table of many databases',
      querystring: loadQuery,
      fileBody: 'A CSV file with a header, under any Content-Type.',
      responses: {
        200: {
          description: 'The fan-out ran, well or not. By Accept: one answer, or one event a line.',
          content: { 'application/json': { schema: answer }, [NDJSON_TYPE]: { schema: streamEvent } },
        },
      },
      problems: ['forbidden', 'unknown_target', 'journal_unavailable', 'shutting_down'],
    },
    async handler({ caller, query, headers, raw }, reply) {
      const request = requestOf(query);
      await matchGlobsAhead(request, gateway.targetsOf(caller), caller);
      checkLoad(gateway, caller, request, query);
      const upload = await gateway.uploads.receive(raw, Number(headers['content-length'] ?? 0), query);
      try {
        await matchGlobsAhead(request, gateway.targetsOf(caller), caller);
        const format = negotiate(headers.accept, ['application/json', NDJSON_TYPE]);
        await HANDLER_BY_TYPE[format](gateway, loadSubmission(caller, request, query, upload), reply);
      } finally {
        await upload.close();
      }
    },
  });
}

function requestOf(query: LoadQuery): QueryRequest {
  const { once, dryRun, label, concurrency, priority, onError, timeoutMs, targetTimeoutMs, progress } = query;
  const waves = query.waves === undefined ? undefined : itemsOf(query.waves, 'waves').map(waveOf);
  if (waves && waves.length > MAX_WAVES)
    throw new Refusal('invalid_request', `waves: may be at most ${MAX_WAVES}`);
  return {
    targets: itemsOf(query.targets, 'targets'),
    exclude: query.exclude === undefined ? undefined : itemsOf(query.exclude, 'exclude'),
    atomic: query.atomic,
    ...{ waves, once, dryRun, label, concurrency, priority, onError, timeoutMs, targetTimeoutMs, progress },
  };
}

function itemsOf(lists: string | string[], parameter: string): string[] {
  const items = [lists].flat().flatMap((list) => list.split(',').map((item) => item.trim()));
  if (items.includes('')) throw new Refusal('invalid_request', `${parameter}: an item of the list is empty`);
  return items;
}

/** A plus that the caller has not encoded arrives as a space. */
function waveOf(text: string): Wave {
  if (/^[1-9]\d{0,8}$/.test(text)) return Number(text);
  return text.endsWith('%') ? text : text.split(/[+ ]/).filter(Boolean);
}
