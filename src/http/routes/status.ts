import { Refusal } from '../../errors.js';
import type { Gateway } from '../../gateway/gateway.js';
import type { Metrics } from '../../telemetry/metrics.js';
import type { Api } from '../api.js';

export function statusRoutes(app: Api, { dispatcher, fleet }: Gateway, metrics: Metrics): void {
  app.get('/healthz', { config: { open: true } }, () => ({ status: 'ok' }));

  app.get('/readyz', { config: { open: true } }, () => {
    dispatcher.refuseIfClosing();
    if (!fleet.ready) throw new Refusal('not_ready', 'discovery has not finished its first attempt');
    return { status: 'ready' };
  });

  app.get('/metrics', async (_request, reply) => reply.type(metrics.contentType).send(await metrics.text()));
}
