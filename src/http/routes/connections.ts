import { loadConfig } from '../../config/load.js';
import { Refusal, SetupError } from '../../errors.js';
import { requireAdmin, type Caller } from '../../gateway/caller.js';
import type { Gateway } from '../../gateway/gateway.js';
import type { Target } from '../../gateway/targets/target.js';
import { viewOfTarget, type TargetView } from '../../gateway/targets/view.js';
import type { Api } from '../api.js';
import { nameParams as params, patchBody, putBody } from '../schemas/connections.js';

export function connectionRoutes(app: Api, gateway: Gateway): void {
  const { fleet, log } = gateway;
  const view = (target: Target): TargetView => viewOfTarget(target, fleet.connectionOf(target)?.discovery);
  const audit = (caller: Caller, connection: string, change: string, more?: object): void =>
    log.info({ audit: 'connection', caller: caller.name, connection, ...more }, `connection ${change}`);

  app.get('/v1/connections', ({ caller }) => ({
    connections: fleet.visibleTo(caller).all.map(view),
    discovery: fleet.discoveringFor(caller).map(view),
  }));

  app.get('/v1/connections/:name', { schema: { params } }, ({ caller, params }) =>
    view(fleet.lookUp(caller, params.name)),
  );

  app.patch('/v1/connections/:name', { schema: { params, body: patchBody } }, ({ caller, params, body }) => {
    const target = fleet.setNotices(caller, params.name, body.notices);
    audit(caller, target.name, 'verbosity changed', { notices: target.notices });
    return view(target);
  });

  app.put(
    '/v1/connections/:name',
    { schema: { params, body: putBody } },
    ({ caller, params, body }, reply) => {
      requireAdmin(caller, 'add a connection');
      const { name } = params;
      const isNew = asBadRequest(() => {
        const document = { defaults: gateway.config.defaults, connections: [{ ...body, name }] };
        const config = loadConfig({ document, env: {} }).connections[0]!;
        const added = fleet.put(caller, config);
        // Unlike a reload, it replaces levels that PATCH set.
        fleet.setNotices(caller, name, config.notices);
        return added;
      });
      audit(caller, name, isNew ? 'added' : 'replaced');
      return reply.code(isNew ? 201 : 200).send(view(fleet.lookUp(caller, name)));
    },
  );

  app.delete('/v1/connections/:name', { schema: { params } }, ({ caller, params }, reply) => {
    fleet.remove(caller, params.name);
    audit(caller, params.name, 'dropped');
    return reply.code(204).send();
  });
}

function asBadRequest<Result>(attempt: () => Result): Result {
  try {
    return attempt();
  } catch (error) {
    if (!(error instanceof SetupError)) throw error;
    throw new Refusal('invalid_request', error.message.replaceAll('connections[0].', ''));
  }
}
