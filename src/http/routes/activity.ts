import * as api from '../../api/activity.js';
import { idParams, strict } from '../../api/common.js';
import { boolean, optional, string } from '../../api/json-schema.js';
import type { HttpApi } from '../../gateway/api.js';
import { all, allQuery, callerOf, jsonResponse, type FastifyApp } from '../route.js';

export function activityRoutes(app: FastifyApp, gateway: HttpApi): void {
  app.route({
    method: 'GET',
    url: '/v1/activity',
    schema: {
      operationId: 'listActivity',
      summary: 'List the work that is running',
      querystring: strict({
        all,
        blockers: optional(boolean({ description: 'Ask the servers what each running target waits for.' })),
        id: optional(string({ maxLength: 256, description: 'List only this work.' })),
      }),
      responses: { 200: jsonResponse('The oldest first.', api.activityList) },
      problems: ['forbidden'],
    },
    handler: (request): Promise<api.ActivityList> =>
      gateway.activity.list(callerOf(request, gateway), request.query),
  });

  app.route({
    method: 'POST',
    url: '/v1/activity/:id/cancel',
    schema: {
      operationId: 'cancelActivity',
      summary: 'Stop a query, a job, a session or a client of the listener',
      params: idParams,
      querystring: allQuery,
      responses: { 204: { description: 'The cancel has been sent, and no more of its targets start.' } },
      problems: ['forbidden', 'unknown_query', 'journal_unavailable'],
    },
    async handler(request, reply) {
      await gateway.activity.cancel(callerOf(request, gateway), request.params.id);
      return reply.code(204).send();
    },
  });
}
