import { oneOf, strict } from '../../api/common.js';
import { custom, optional } from '../../api/json-schema.js';
import { logLine } from '../../api/notice-log.js';
import { NOTICE_LEVELS } from '../../config/types.js';
import { Refusal } from '../../errors.js';
import type { HttpApi } from '../../gateway/api.js';
import type { Caller } from '../../gateway/caller.js';
import type { TargetIndex } from '../../gateway/targets/selection.js';
import type { NoticePipeline } from '../../notices/pipeline.js';
import type { AccessControl } from '../access-control.js';
import { beginStream, NDJSON_TYPE, onHangUp } from '../respond.js';
import type { FastifyApp } from '../route.js';

/** Each follower costs a copy of its lines into a socket. The limit is per token, so that none shuts out another. */
const MAX_FOLLOWERS = 32;

export type NoticeTail = Pick<NoticePipeline, 'follow'>;

/** Serves the live notice log. Returns a function that checks every follower's token again. */
export function noticeRoute(
  app: FastifyApp,
  gateway: HttpApi,
  tail: NoticeTail,
  accessControl: AccessControl,
): () => void {
  const followers = new Set<{ owner: string; recheck(): void; end(): void }>();

  app.route({
    method: 'GET',
    url: '/v1/notices',
    exposeHeadRoute: false,
    schema: {
      operationId: 'followNotices',
      summary: 'Follow the notice log',
      querystring: strict({
        targets: optional(
          custom<string | string[]>({
            type: ['string', 'array'],
            items: { type: 'string' },
            description: 'Names, groups or globs, with commas between them.',
          }),
        ),
        min: optional(oneOf(NOTICE_LEVELS, 'The least severity to follow.')),
      }),
      responses: {
        200: {
          description: 'One notice a line, from now on.',
          content: { [NDJSON_TYPE]: { schema: logLine } },
        },
      },
      problems: ['unknown_target'],
    },
    async handler(request, reply) {
      let caller: Caller = request.caller;
      const named = [request.query.targets ?? []]
        .flat()
        .flatMap((list) => list.split(','))
        .filter(Boolean);
      await gateway.targetsOf(caller).matchAhead([named], caller);
      if ([...followers].filter(({ owner }) => owner === caller.name).length >= MAX_FOLLOWERS)
        throw new Refusal('queue_full', `this caller already follows the log ${MAX_FOLLOWERS} times`);
      const selectors = named.length > 0 ? named : ['*'];
      if (named.length > 0) gateway.targetsOf(caller).select(named, 'targets');

      // The targets are selected again whenever the fleet changes, so that targets found later are followed too.
      let chosen: { from: TargetIndex; index: TargetIndex } | undefined;
      const accepts = (target: string, owner: string | undefined): boolean => {
        if (caller.access !== 'admin' && owner !== caller.name) return false;
        const from = gateway.targetsOf(caller);
        if (chosen?.from !== from) chosen = { from, index: from.within(selectors) };
        return chosen.index.find(target) !== undefined;
      };

      const response = beginStream(reply, NDJSON_TYPE);
      response.flushHeaders();
      const unfollow = tail.follow({ accepts, min: request.query.min ?? 'debug' }, response);
      const follower = {
        owner: caller.name,
        recheck(): void {
          const now = accessControl.identify(request.headers);
          if (now instanceof Refusal) follower.end();
          else caller = now;
        },
        end(): void {
          if (!followers.delete(follower)) return;
          // A follower that does not take its last lines is cut, so that its stream does not look complete.
          void unfollow().then((isComplete) => (isComplete ? response.end() : response.destroy()));
        },
      };
      followers.add(follower);
      onHangUp(reply, () => follower.end());
      // The tokens may have changed while the globs were matched.
      follower.recheck();
    },
  });

  app.addHook('preClose', (done) => {
    for (const follower of followers) follower.end();
    done();
  });
  return () => followers.forEach((follower) => follower.recheck());
}
