import { allQuery } from './jobs.js';
import type { RequestSender } from './request-sender.js';
import type { Schedules } from './types.js';

export function schedulesOver(sender: RequestSender): Schedules {
  const path = '/v1/schedules';
  return {
    list: (options) => sender.json({ method: 'GET', path, query: allQuery(options) }, options),
    run: (name, options) =>
      sender.json(
        { method: 'POST', path: `${path}/${encodeURIComponent(name)}/run`, query: allQuery(options) },
        options,
      ),
  };
}
