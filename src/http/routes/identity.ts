import { identity, type Identity } from '../../api/identity.js';
import { jsonResponse, type FastifyApp } from '../route.js';

export function identityRoute(app: FastifyApp, journal: boolean): void {
  app.route({
    method: 'GET',
    url: '/v1/whoami',
    schema: {
      operationId: 'whoami',
      summary: 'Say who the caller is',
      responses: { 200: jsonResponse('Its name and rights.', identity) },
    },
    handler: ({ caller: { name, access, targets } }): Identity => ({
      name,
      access,
      targets: [...targets],
      journal,
    }),
  });
}
