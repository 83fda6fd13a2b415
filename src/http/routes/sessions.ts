import { idParams, strict, waitMs } from '../../api/common.js';
import { optional } from '../../api/json-schema.js';
import * as api from '../../api/sessions.js';
import type { HttpApi } from '../../gateway/api.js';
import { matchGlobsAhead } from '../../gateway/plan/long-fields.js';
import { hangUpSignal } from '../respond.js';
import { createdResponse, jsonResponse, type FastifyApp } from '../route.js';

const SESSION_LOOKUP_PROBLEMS = ['unknown_session', 'session_expired'] as const;

export function sessionRoutes(app: FastifyApp, gateway: HttpApi): void {
  const { sessions } = gateway;
  app.route({
    method: 'POST',
    url: '/v1/sessions',
    schema: {
      operationId: 'openSession',
      summary: 'Pin a backend on each target',
      body: api.sessionRequest,
      responses: { 201: createdResponse('The session.', api.session) },
      problems: ['unknown_target', 'target_unavailable', 'shutting_down'],
    },
    async handler({ caller, body }, reply) {
      await matchGlobsAhead(body, gateway.targetsOf(caller), caller);
      const session = await sessions.open(caller, body, hangUpSignal(reply));
      return reply.code(201).header('location', `/v1/sessions/${session.id}`).send(session.view());
    },
  });

  app.route({
    method: 'GET',
    url: '/v1/sessions',
    schema: {
      operationId: 'listSessions',
      summary: "List the caller's sessions",
      responses: { 200: jsonResponse('The open sessions.', api.sessionList) },
    },
    handler: ({ caller }): api.SessionList => ({
      sessions: sessions.list(caller).map((session) => session.view()),
    }),
  });

  app.route({
    method: 'GET',
    url: '/v1/sessions/:id',
    schema: {
      operationId: 'getSession',
      summary: 'Show a session',
      params: idParams,
      responses: { 200: jsonResponse('The session.', api.session) },
      problems: SESSION_LOOKUP_PROBLEMS,
    },
    handler: ({ caller, params }): api.SessionState => sessions.get(caller, params.id).view(),
  });

  app.route({
    method: 'GET',
    url: '/v1/sessions/:id/notifications',
    // HEAD would take the notifications and show none.
    exposeHeadRoute: false,
    schema: {
      operationId: 'takeNotifications',
      summary: "Take a session's notifications",
      params: idParams,
      querystring: strict({ waitMs: optional(waitMs) }),
      responses: { 200: jsonResponse('Each is handed out once.', api.notificationPage) },
      problems: SESSION_LOOKUP_PROBLEMS,
    },
    async handler({ caller, params, query }, reply): Promise<api.NotificationPage> {
      const session = sessions.get(caller, params.id);
      const page = await session.notifications({ waitMs: query.waitMs ?? 0, signal: hangUpSignal(reply) });
      const allowed = session.indexFor(caller);
      return { ...page, notifications: page.notifications.filter(({ target }) => allowed.find(target)) };
    },
  });

  app.route({
    method: 'DELETE',
    url: '/v1/sessions/:id',
    schema: {
      operationId: 'closeSession',
      summary: 'Roll a session back and close it',
      params: idParams,
      responses: { 204: { description: 'Its backends are released.' } },
      problems: SESSION_LOOKUP_PROBLEMS,
    },
    async handler({ caller, params }, reply) {
      await sessions.close(sessions.get(caller, params.id), 'the session was closed');
      return reply.code(204).send();
    },
  });
}
