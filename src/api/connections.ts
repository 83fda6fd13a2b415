// What the routes of connections take and answer.
import { literal, array, custom, integer, nullable, optional, string, type Infer } from './json-schema.js';
/* eslint @typescript-eslint/no-empty-object-type: ['error', { allowInterfaces: 'with-single-extends' }] */
import { NOTICE_LEVELS, VERBOSITIES } from '../config/types.js';
import { named, names, noticeLevels, oneOf, strict } from './common.js';
import { targetError } from './query-answer.js';

/** Milliseconds, or such as `"30s"`. */
export type Duration = number | string;

const duration = optional(
  custom<Duration>({
    type: ['integer', 'string'],
    description: 'Milliseconds, or such as "30s".',
  }),
);

const reset = oneOf(['discard', 'none']);
const poolSettings = oneOf(['pin', 'follow']);
const pooler = oneOf(['none', 'transaction']);

/** Only the shape is checked here. The gateway then checks the entry as it checks one in the settings. */
export const connectionRequest = strict({
  dsn: string({
    maxLength: 10_000,
    description: 'It gets no ambient credentials, and may name no local file.',
  }),
  groups: optional(array(string({ maxLength: 256 }), { maxItems: 100 })),
  notices: optional(strict(noticeLevels)),
  pool: optional(
    strict({
      max: optional(integer()),
      idleMs: duration,
      maxLifetimeMs: duration,
      connectTimeoutMs: duration,
      reset: optional(reset),
      settings: optional(poolSettings),
    }),
  ),
  pooler: optional(pooler),
  discover: optional(
    strict({
      kind: optional(oneOf(['databases', 'schemas'])),
      sql: string({ maxLength: 100_000 }),
      everyMs: duration,
      searchPath: optional(array(string({ maxLength: 256 }), { maxItems: 100 })),
    }),
  ),
});
export type ConnectionBody = Infer<typeof connectionRequest>;

export const connection = named('Connection', {
  name: string(),
  groups: names,
  notices: strict({ log: oneOf(NOTICE_LEVELS), client: oneOf(NOTICE_LEVELS), verbosity: oneOf(VERBOSITIES) }),
  pool: strict({
    max: integer(),
    idleMs: integer(),
    maxLifetimeMs: integer(),
    connectTimeoutMs: integer(),
    reset,
    settings: poolSettings,
    open: integer(),
    idle: integer(),
    waiting: integer(),
  }),
  pooler,
  paused: optional(literal(true)),
  /** The `discover` connection that found it. */
  discoveredBy: optional(string({ description: 'The `discover` connection that found it.' })),
  /** Set on a schema target, whose `pool` is the one that its connection's schemas share. */
  schema: optional(
    string({
      description: "Set on a schema target, whose `pool` is the one that its connection's schemas share.",
    }),
  ),
  /** Of a `discover` connection itself. */
  discover: optional(
    strict(
      {
        targets: nullable(integer()),
        refreshedAt: nullable(string()),
        error: optional(targetError),
      },
      "A `discover` connection's last good list, and why the latest refresh failed, if it did.",
    ),
  ),
});
export interface Connection extends Infer<typeof connection> {}

export const connectionList = named('ConnectionList', {
  connections: array(connection),
  discovery: array(connection),
});
export interface ConnectionList extends Infer<typeof connectionList> {}
