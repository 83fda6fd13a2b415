import { oneOf, strict } from '../../api/common.js';
import { boolean, object, optional } from '../../api/json-schema.js';
import type { HttpApi } from '../../gateway/api.js';
import type { Metrics } from '../../telemetry/metrics.js';
import { jsonResponse, TEXT, type FastifyApp } from '../route.js';

export function statusRoutes(app: FastifyApp, gateway: HttpApi, metrics: Metrics): void {
  app.route({
    method: 'GET',
    url: '/healthz',
    config: { needsNoToken: true },
    schema: {
      operationId: 'health',
      summary: 'Say whether pgfan is alive',
      responses: { 200: jsonResponse('It is.', strict({ status: oneOf(['ok']) })) },
    },
    handler: () => ({ status: 'ok' }),
  });

  app.route({
    method: 'GET',
    url: '/readyz',
    config: { needsNoToken: true },
    schema: {
      operationId: 'readiness',
      summary: 'Say whether pgfan takes work',
      querystring: object({
        journal: optional(boolean({ description: 'Also ask that this replica reaches its journal.' })),
      }),
      responses: { 200: jsonResponse('It does.', strict({ status: oneOf(['ready']) })) },
      problems: ['not_ready', 'shutting_down', 'journal_unavailable'],
    },
    async handler(request) {
      gateway.refuseUnlessReady();
      if (request.query.journal) await gateway.refuseUnlessJournalIsUp();
      return { status: 'ready' };
    },
  });

  app.route({
    method: 'GET',
    url: '/metrics',
    schema: {
      operationId: 'metrics',
      summary: 'Read the metrics',
      querystring: object({
        peek: optional(
          boolean({
            description: "Leave out the event loop's delay, whose period each other read starts anew.",
          }),
        ),
      }),
      responses: { 200: { description: "In Prometheus's format.", content: { 'text/plain': TEXT } } },
    },
    handler: async ({ query }, reply) =>
      reply.type(metrics.contentType).send(await metrics.text(query.peek ?? false)),
  });
}
