// What the routes of activity answer.
import { mapOf, named, oneOf } from './common.js';
import { array, integer, nullable, number, optional, string, type Infer } from './json-schema.js';
/* eslint @typescript-eslint/no-empty-object-type: ['error', { allowInterfaces: 'with-single-extends' }] */

const textOrNull = nullable(string());

const kind = oneOf(['query', 'job', 'session', 'client']);
export type WorkKind = Infer<typeof kind>;

export const blocker = named('Blocker', {
  pid: integer({ description: '0 for a prepared transaction.' }),
  user: textOrNull,
  applicationName: textOrNull,
  state: textOrNull,
  /** Only an admin gets it. */
  query: optional(nullable(string(), { description: 'Only an admin gets it.' })),
});
export interface Blocker extends Infer<typeof blocker> {}

export const runningTarget = named('RunningTarget', {
  target: string(),
  pid: integer(),
  runMs: number(),
  /** Such as `Lock:relation`, or null while the backend is not waiting. It comes with `blockers`. */
  waitEvent: optional(
    nullable(string(), { description: 'Such as "Lock:relation". It comes with `blockers`.' }),
  ),
  blockedBy: optional(array(blocker)),
  /** Why the server could not say what blocks this backend. */
  blockersError: optional(string({ description: 'Why the server could not say what blocks this backend.' })),
});
export interface RunningTarget extends Infer<typeof runningTarget> {}

export const activityEntry = named('ActivityEntry', {
  id: string(),
  kind,
  caller: string(),
  label: optional(string()),
  sql: string({ description: 'Its start, without parameters or passwords.' }),
  startedAt: string({ description: 'In ISO 8601.' }),
  /** The targets by status. For a session, its backends by the state of their transactions. */
  counts: mapOf<number>(
    integer(),
    "The targets by status. For a session, its backends by their transactions' state.",
  ),
  running: array(runningTarget),
});
export interface ActivityEntry extends Infer<typeof activityEntry> {}

export const activityList = named('ActivityList', {
  activity: array(activityEntry),
  /** Why the jobs of other replicas are missing from the list. */
  journalError: optional(
    string({ description: 'Why the jobs of other replicas are missing from the list.' }),
  ),
});
export interface ActivityList extends Infer<typeof activityList> {}
