import Type from 'typebox';
import { NOTICE_LEVELS } from '../../config/types.js';
import { noticeLevels, oneOf, strict } from './common.js';

const { Optional } = Type;

const duration = Optional(
  Type.Unsafe<number | string>({
    type: ['integer', 'string'],
    description: 'Milliseconds, or such as "30s".',
  }),
);

export const nameParams = Type.Object({ name: Type.String() });

export const patchBody = strict({ notices: strict(noticeLevels) });

/** The settings' own checks follow these. */
export const putBody = strict({
  dsn: Type.String({
    maxLength: 10_000,
    description: 'It gets no ambient credentials, and may name no local file.',
  }),
  groups: Optional(Type.Array(Type.String({ maxLength: 256 }), { maxItems: 100 })),
  notices: Optional(strict(noticeLevels)),
  pool: Optional(
    strict({
      max: Optional(Type.Integer()),
      idleMs: duration,
      connectTimeoutMs: duration,
      reset: Optional(oneOf(['discard', 'none'])),
    }),
  ),
  pooler: Optional(oneOf(['none', 'transaction'])),
  discover: Optional(strict({ sql: Type.String({ maxLength: 100_000 }), everyMs: duration })),
});

export const tailQuery = strict({
  targets: Optional(
    Type.Unsafe<string | string[]>({
      type: ['string', 'array'],
      items: { type: 'string' },
      description: 'Names, groups or globs, with commas between them.',
    }),
  ),
  min: Optional(oneOf(NOTICE_LEVELS, 'The least severity to follow.')),
});
