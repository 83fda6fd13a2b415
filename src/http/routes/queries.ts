import { Refusal } from '../../errors.js';
import type { Gateway } from '../../gateway/gateway.js';
import type { Api } from '../api.js';
import { idParams as params } from '../schemas/common.js';

export function cancelRoute(app: Api, { dispatcher }: Gateway): void {
  // It does not wait for the outcome: that comes on the stream, whose reader may be the one waiting here.
  app.post('/v1/queries/:id/cancel', { schema: { params } }, ({ caller, params }, reply) => {
    const fanOut = [...dispatcher.running].find(({ id }) => id === params.id);
    if (fanOut?.caller.name !== caller.name)
      throw new Refusal(
        'unknown_query',
        `no query ${JSON.stringify(params.id)} is running; it may have finished`,
      );
    fanOut.cancel('the query was canceled');
    return reply.code(204).send();
  });
}
