import { milliseconds, noticeLevels, strict } from '../../api/common.js';
import * as api from '../../api/connections.js';
import { object, optional, string } from '../../api/json-schema.js';
import { serverList, type ServerList } from '../../api/servers.js';
import type { HttpApi } from '../../gateway/api.js';
import { lazyArray, type JsonPart } from '../../gateway/output/json.js';
import { hangUpSignal, sendJsonParts } from '../respond.js';
import { jsonResponse, type FastifyApp } from '../route.js';

const ADMIN_PROBLEMS = ['forbidden', 'unknown_target'] as const;

const nameParams = object({ name: string() });

export function connectionRoutes(app: FastifyApp, { connections }: HttpApi): void {
  app.route({
    method: 'GET',
    url: '/v1/connections',
    schema: {
      operationId: 'listConnections',
      summary: 'List the targets',
      responses: { 200: jsonResponse('Those that the caller may use.', api.connectionList) },
    },
    handler: async ({ caller }, reply) => sendJsonParts(reply, listJson(await connections.list(caller))),
  });

  app.route({
    method: 'GET',
    url: '/v1/servers',
    schema: {
      operationId: 'listServers',
      summary: 'List the servers, with their budgets and states',
      responses: { 200: jsonResponse("Those of the caller's targets.", serverList) },
    },
    handler: async ({ caller }): Promise<ServerList> => ({ servers: await connections.servers(caller) }),
  });

  app.route({
    method: 'GET',
    url: '/v1/connections/:name',
    schema: {
      operationId: 'getConnection',
      summary: 'Show a target',
      params: nameParams,
      responses: { 200: jsonResponse('The target.', api.connection) },
      problems: ['unknown_target'],
    },
    handler: ({ caller, params }): Promise<api.Connection> => connections.get(caller, params.name),
  });

  app.route({
    method: 'PATCH',
    url: '/v1/connections/:name',
    schema: {
      operationId: 'setNotices',
      summary: "Change a target's notice levels",
      params: nameParams,
      body: strict({ notices: strict(noticeLevels) }),
      responses: { 200: jsonResponse('The target.', api.connection) },
      problems: ADMIN_PROBLEMS,
    },
    handler: ({ caller, params, body }): Promise<api.Connection> =>
      connections.setNotices(caller, params.name, body.notices),
  });

  app.route({
    method: 'PUT',
    url: '/v1/connections/:name',
    schema: {
      operationId: 'putConnection',
      summary: 'Add or replace a connection until restart',
      params: nameParams,
      body: api.connectionRequest,
      responses: {
        200: jsonResponse('It was replaced.', api.connection),
        201: jsonResponse('It was added.', api.connection),
      },
      problems: ['forbidden', 'name_taken'],
    },
    async handler({ caller, params, body }, reply) {
      const { isNew, view } = await connections.put(caller, params.name, body);
      return reply.code(isNew ? 201 : 200).send(view);
    },
  });

  const action = { params: nameParams, responses: { 200: jsonResponse('The target.', api.connection) } };

  app.route({
    method: 'POST',
    url: '/v1/connections/:name/refresh',
    schema: {
      ...action,
      operationId: 'refreshConnection',
      summary: "Run a connection's discovery now",
      problems: [...ADMIN_PROBLEMS, 'connection_paused', 'target_unavailable'],
    },
    handler: ({ caller, params }): Promise<api.Connection> => connections.refresh(caller, params.name),
  });

  const pauseOptions = strict({
    timeoutMs: optional(milliseconds('How long to wait for running work. By default 30 s.', 0)),
  });
  app.route({
    method: 'POST',
    url: '/v1/connections/:name/pause',
    schema: {
      ...action,
      operationId: 'pauseConnection',
      summary: 'Make new work wait, and close all backends once running work has ended',
      querystring: pauseOptions,
      body: pauseOptions,
      bodyIsOptional: true,
      problems: [...ADMIN_PROBLEMS, 'connection_busy'],
    },
    handler: ({ caller, params, query, body }, reply): Promise<api.Connection> =>
      connections.pause(caller, params.name, body.timeoutMs ?? query.timeoutMs, hangUpSignal(reply)),
  });

  app.route({
    method: 'POST',
    url: '/v1/connections/:name/resume',
    schema: { ...action, operationId: 'resumeConnection', summary: 'End a pause', problems: ADMIN_PROBLEMS },
    handler: ({ caller, params }): Promise<api.Connection> => connections.resume(caller, params.name),
  });

  app.route({
    method: 'POST',
    url: '/v1/connections/:name/reconnect',
    schema: {
      ...action,
      operationId: 'reconnectConnection',
      summary: 'Close idle backends now, and the others when they come back',
      problems: ADMIN_PROBLEMS,
    },
    handler: ({ caller, params }): Promise<api.Connection> => connections.reconnect(caller, params.name),
  });

  app.route({
    method: 'DELETE',
    url: '/v1/connections/:name',
    schema: {
      operationId: 'deleteConnection',
      summary: 'Drop a connection until restart',
      params: nameParams,
      responses: { 204: { description: 'Work already accepted still runs.' } },
      problems: ADMIN_PROBLEMS,
    },
    async handler({ caller, params }, reply) {
      await connections.remove(caller, params.name);
      return reply.code(204).send();
    },
  });
}

function* listJson(list: Record<keyof api.ConnectionList, Iterable<api.Connection>>): Generator<JsonPart> {
  const jsonOf = (view: api.Connection): string[] => [JSON.stringify(view)];
  yield '{"connections":';
  yield* lazyArray(list.connections, jsonOf);
  yield ',"discovery":';
  yield* lazyArray(list.discovery, jsonOf);
  yield '}';
}
