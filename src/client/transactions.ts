import type { RequestSender } from './request-sender.js';
import type { Transactions } from './types.js';

export function transactionsOver(sender: RequestSender): Transactions {
  const path = '/v1/transactions';
  const pathOf = (id: string): string => `${path}/${encodeURIComponent(id)}`;
  return {
    list: (options) => sender.json({ method: 'GET', path }, options),
    get: (id, options) => sender.json({ method: 'GET', path: pathOf(id) }, options),
    recover: (options) => sender.json({ method: 'POST', path: `${path}/recover` }, options),
    forget: (id, options) => sender.json({ method: 'POST', path: `${pathOf(id)}/forget` }, options),
  };
}
