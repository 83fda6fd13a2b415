// What the routes of schedules answer.
import { named, oneOf, strict } from './common.js';
import { jobReceipt } from './jobs.js';
import { array, optional, string, type Infer } from './json-schema.js';
/* eslint @typescript-eslint/no-empty-object-type: ['error', { allowInterfaces: 'with-single-extends' }] */

const time = string({ description: 'In ISO 8601.' });

export const scheduleMiss = named(
  'ScheduleMiss',
  {
    time,
    reason: oneOf(['skipped', 'refused'], 'skipped: the last job was still running.'),
    /** Of a refusal: the problem code that a caller would have got. */
    code: optional(string({ description: 'Of a refusal: the problem code that a caller would have got.' })),
    detail: string({ description: 'The cause, for people.' }),
  },
  'The latest time that came and started no job.',
);
export interface ScheduleMiss extends Infer<typeof scheduleMiss> {}

export const schedule = named('Schedule', {
  name: string(),
  cron: string(),
  timezone: string(),
  /** The name of the token whose rights it runs with. */
  as: optional(string({ description: 'The name of the token whose rights it runs with.' })),
  nextAt: optional(time),
  lastJob: optional(strict({ ...jobReceipt.properties, createdAt: time })),
  /** The latest time that came and started no job. */
  lastMiss: optional(scheduleMiss),
});
export interface Schedule extends Infer<typeof schedule> {}

export const scheduleList = named('ScheduleList', { schedules: array(schedule) });
export interface ScheduleList extends Infer<typeof scheduleList> {}
