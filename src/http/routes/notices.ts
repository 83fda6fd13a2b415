import { Refusal } from '../../errors.js';
import type { HttpApi } from '../../gateway/api.js';
import type { Caller } from '../../gateway/caller.js';
import type { TargetIndex } from '../../gateway/targets/selection.js';
import type { Api } from '../api.js';
import type { Guard } from '../guard.js';
import { beginStream, NDJSON_TYPE, onHangUp } from '../respond.js';
import { tailQuery } from '../schemas/connections.js';

/** Of one token, so that none can shut out another. Each has a buffer of its own, and its lines are formatted on the gathering thread. */
const MAX_FOLLOWERS = 32;

/** The live tail. Returns a function that checks every follower's token again. */
export function noticeRoute(app: Api, gateway: HttpApi, guard: Guard): () => void {
  const followers = new Set<{ owner: string; recheck(): void; end(): void }>();

  app.get('/v1/notices', { schema: { querystring: tailQuery }, exposeHeadRoute: false }, (request, reply) => {
    let caller: Caller = request.caller;
    if ([...followers].filter(({ owner }) => owner === caller.name).length >= MAX_FOLLOWERS)
      throw new Refusal('queue_full', `this caller already follows the log ${MAX_FOLLOWERS} times`);
    const named = [request.query.targets ?? []]
      .flat()
      .flatMap((list) => list.split(','))
      .filter(Boolean);
    const selectors = named.length > 0 ? named : ['*'];
    if (named.length > 0) gateway.targetsOf(caller).select(named, 'targets');

    // Chosen again whenever the fleet changes, so that targets found later are followed too.
    let chosen: { from: TargetIndex; index: TargetIndex } | undefined;
    const accepts = (target: string, owner: string | undefined): boolean => {
      if (caller.access !== 'admin' && owner !== caller.name) return false;
      const from = gateway.targetsOf(caller);
      if (chosen?.from !== from) chosen = { from, index: from.within(selectors) };
      return chosen.index.find(target) !== undefined;
    };

    const response = beginStream(reply, NDJSON_TYPE);
    response.flushHeaders();
    const unfollow = gateway.followNotices({ accepts, min: request.query.min ?? 'debug' }, response);
    const follower = {
      owner: caller.name,
      recheck(): void {
        const now = guard.identify(request.headers);
        if (now instanceof Refusal) follower.end();
        else caller = now;
      },
      end(): void {
        if (!followers.delete(follower)) return;
        unfollow();
        // A follower that is not reading must not hold up a shutdown.
        if (response.writableNeedDrain) response.destroy();
        else response.end();
      },
    };
    followers.add(follower);
    onHangUp(reply, () => follower.end());
  });

  app.addHook('preClose', (done) => {
    for (const follower of followers) follower.end();
    done();
  });
  return () => followers.forEach((follower) => follower.recheck());
}
