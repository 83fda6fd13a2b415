import type { HttpApi } from '../../gateway/api.js';
import type { Api } from '../api.js';
import { nameParams as params, patchBody, putBody } from '../schemas/connections.js';

export function connectionRoutes(app: Api, { connections }: HttpApi): void {
  app.get('/v1/connections', ({ caller }) => connections.list(caller));

  app.get('/v1/connections/:name', { schema: { params } }, ({ caller, params }) =>
    connections.get(caller, params.name),
  );

  app.patch('/v1/connections/:name', { schema: { params, body: patchBody } }, ({ caller, params, body }) =>
    connections.setNotices(caller, params.name, body.notices),
  );

  app.put(
    '/v1/connections/:name',
    { schema: { params, body: putBody } },
    ({ caller, params, body }, reply) => {
      const { isNew, view } = connections.put(caller, params.name, body);
      return reply.code(isNew ? 201 : 200).send(view);
    },
  );

  app.delete('/v1/connections/:name', { schema: { params } }, ({ caller, params }, reply) => {
    connections.remove(caller, params.name);
    return reply.code(204).send();
  });
}
