import type { FastifyInstance } from 'fastify';
import type { Metrics } from '../../telemetry/metrics.js';

export function statusRoutes(app: FastifyInstance, metrics: Metrics): void {
  app.get('/healthz', () => ({ status: 'ok' }));

  app.get('/metrics', async (_request, reply) => reply.type(metrics.contentType).send(await metrics.text()));
}
