// What the routes of sessions take and answer.
/* eslint @typescript-eslint/no-empty-object-type: ['error', { allowInterfaces: 'with-single-extends' }] */
import Type, { type Static } from 'typebox';
import { transactionState } from './query-answer.js';
import { queryRequest } from './query-request.js';
import { milliseconds, named, names, selectors, strict } from './schema.js';

const { Optional, Integer, Array: List, Boolean: Flag, String: Text } = Type;

export const sessionRequest = strict({
  targets: selectors('Names, groups or globs.', 1),
  exclude: queryRequest.properties.exclude,
  idleTimeoutMs: Optional(milliseconds('Unused for this long, the session is rolled back and closed.')),
  /** How long opening may wait for backends. */
  timeoutMs: Optional(milliseconds('How long opening may wait for backends.')),
  priority: queryRequest.properties.priority,
});
export type SessionBody = Static<typeof sessionRequest>;

export const session = named('Session', {
  id: Text(),
  targets: names,
  idleTimeoutMs: Integer(),
  readOnly: Flag(),
  busy: Flag(),
  backends: List(strict({ target: Text(), pid: Integer(), transaction: transactionState })),
});
export interface SessionState extends Static<typeof session> {}

export const sessionList = named('SessionList', { sessions: List(session) });
export interface SessionList extends Static<typeof sessionList> {}

export const notificationPage = named('NotificationPage', {
  notifications: List(strict({ target: Text(), channel: Text(), payload: Text(), pid: Integer() })),
  /** How many were dropped unread since the last page. */
  dropped: Integer({ description: 'How many were dropped unread since the last page.' }),
  /** Targets whose backend was lost, from which no more will come. */
  lost: List(Text(), { description: 'Targets whose backend was lost, from which no more will come.' }),
});
export interface NotificationPage extends Static<typeof notificationPage> {}
