import type { HttpApi } from '../../gateway/api.js';
import type { Metrics } from '../../telemetry/metrics.js';
import type { Api } from '../api.js';

export function statusRoutes(app: Api, gateway: HttpApi, metrics: Metrics): void {
  app.get('/healthz', { config: { open: true } }, () => ({ status: 'ok' }));

  app.get('/readyz', { config: { open: true } }, () => {
    gateway.refuseUnlessReady();
    return { status: 'ready' };
  });

  app.get('/metrics', async (_request, reply) => reply.type(metrics.contentType).send(await metrics.text()));
}
