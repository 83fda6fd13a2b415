import type { RouteOptions } from 'fastify';
import type { Api } from './api.js';
import { JSON_TYPE } from './respond.js';

/** It describes the routes that are added after it, so it comes first. */
export function openApiRoute(app: Api): void {
  const routes: RouteOptions[] = [];
  app.addHook('onRoute', (route) => {
    if (route.method !== 'HEAD') routes.push(route);
  });

  // Most runs never ask, so the answers' schemas are not even loaded until then.
  let document: Promise<string> | undefined;
  app.get('/openapi.json', async (_request, reply) => {
    document ??= import('./openapi-document.js').then(({ documentOf }) => JSON.stringify(documentOf(routes)));
    return reply.type(JSON_TYPE).send(await document);
  });
}
