import type { HttpApi } from '../../gateway/api.js';
import type { Api } from '../api.js';
import { idParams as params } from '../schemas/common.js';

export function cancelRoute(app: Api, gateway: HttpApi): void {
  // It does not wait for the outcome: that comes on the stream, whose reader may be the one waiting here.
  app.post('/v1/queries/:id/cancel', { schema: { params } }, ({ caller, params }, reply) => {
    gateway.cancelQuery(caller, params.id);
    return reply.code(204).send();
  });
}
