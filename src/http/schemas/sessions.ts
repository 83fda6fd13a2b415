import Type from 'typebox';
import { milliseconds, selectors, strict, waitMs } from './common.js';
import { queryFields } from './query.js';

const { Optional } = Type;

export const sessionBody = strict({
  targets: selectors('Names, groups or globs.', 1),
  exclude: queryFields.exclude,
  idleTimeoutMs: Optional(milliseconds('Unused for this long, the session is rolled back and closed.')),
  timeoutMs: Optional(milliseconds('How long opening may wait for backends.')),
  priority: queryFields.priority,
});

export const notificationsQuery = strict({ waitMs: Optional(waitMs) });
