// What the routes of sessions take and answer.
/* eslint @typescript-eslint/no-empty-object-type: ['error', { allowInterfaces: 'with-single-extends' }] */
import { milliseconds, named, names, selectors, strict } from './common.js';
import { array, boolean, integer, optional, string, type Infer } from './json-schema.js';
import { transactionState } from './query-answer.js';
import { queryRequest } from './query-request.js';

export const sessionRequest = strict({
  targets: selectors('Names, groups or globs.', 1),
  exclude: queryRequest.properties.exclude,
  idleTimeoutMs: optional(milliseconds('Unused for this long, the session is rolled back and closed.')),
  /** How long opening may wait for backends. */
  timeoutMs: optional(milliseconds('How long opening may wait for backends.')),
  priority: queryRequest.properties.priority,
});
export type SessionBody = Infer<typeof sessionRequest>;

export const session = named('Session', {
  id: string(),
  targets: names,
  idleTimeoutMs: integer(),
  readOnly: boolean(),
  busy: boolean(),
  backends: array(strict({ target: string(), pid: integer(), transaction: transactionState })),
});
export interface SessionState extends Infer<typeof session> {}

export const sessionList = named('SessionList', { sessions: array(session) });
export interface SessionList extends Infer<typeof sessionList> {}

export const notificationPage = named('NotificationPage', {
  notifications: array(strict({ target: string(), channel: string(), payload: string(), pid: integer() })),
  /** How many were dropped unread since the last page. */
  dropped: integer({ description: 'How many were dropped unread since the last page.' }),
  /** Targets whose backend was lost, from which no more will come. */
  lost: array(string(), { description: 'Targets whose backend was lost, from which no more will come.' }),
});
export interface NotificationPage extends Infer<typeof notificationPage> {}
