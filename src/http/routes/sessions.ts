import type { HttpApi } from '../../gateway/api.js';
import type { Api } from '../api.js';
import { hangUpSignal } from '../respond.js';
import { idParams as params } from '../schemas/common.js';
import { notificationsQuery, sessionBody } from '../schemas/sessions.js';

export function sessionRoutes(app: Api, { sessions }: HttpApi): void {
  app.post('/v1/sessions', { schema: { body: sessionBody } }, async ({ caller, body }, reply) => {
    const session = await sessions.open(caller, body, hangUpSignal(reply));
    return reply.code(201).header('location', `/v1/sessions/${session.id}`).send(session.view());
  });

  app.get('/v1/sessions', ({ caller }) => ({
    sessions: sessions.list(caller).map((session) => session.view()),
  }));

  app.get('/v1/sessions/:id', { schema: { params } }, ({ caller, params }) =>
    sessions.get(caller, params.id).view(),
  );

  app.get(
    '/v1/sessions/:id/notifications',
    // HEAD would take the notifications and show none.
    { schema: { params, querystring: notificationsQuery }, exposeHeadRoute: false },
    async ({ caller, params, query }, reply) => {
      const session = sessions.get(caller, params.id);
      const page = await session.notifications({ waitMs: query.waitMs ?? 0, signal: hangUpSignal(reply) });
      const allowed = session.indexFor(caller);
      return { ...page, notifications: page.notifications.filter(({ target }) => allowed.find(target)) };
    },
  );

  app.delete('/v1/sessions/:id', { schema: { params } }, async ({ caller, params }, reply) => {
    await sessions.close(sessions.get(caller, params.id), 'the session was closed');
    return reply.code(204).send();
  });
}
