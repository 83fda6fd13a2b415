import Type from 'typebox';
import { oneOf, selectors, strict, waitMs } from './common.js';

const { Optional, Integer } = Type;

export const JOB_STATUSES = ['queued', 'running', 'ok', 'partial', 'error', 'canceled'] as const;

export const submitHeaders = Type.Object({
  'idempotency-key': Optional(
    Type.String({ minLength: 1, maxLength: 255, description: 'A repeat gives the same job.' }),
  ),
});

export const listQuery = strict({
  status: Optional(oneOf(JOB_STATUSES)),
  limit: Optional(Integer({ minimum: 1, description: 'The most jobs to list, the newest first.' })),
});

export const pageQuery = strict({
  after: Optional(
    Integer({ minimum: 0, maximum: Number.MAX_SAFE_INTEGER, description: 'The `next` of the last page.' }),
  ),
  waitMs: Optional(waitMs),
});

export const waitBody = strict({
  ids: Type.Array(Type.String({ maxLength: 256 }), { minItems: 1, maxItems: 100_000 }),
  mode: Optional(oneOf(['any', 'all'])),
  waitMs: Optional(waitMs),
});

export const retryBody = strict({
  targets: Optional(selectors("Which of the job's targets to run again, safe or not.", 1)),
});
