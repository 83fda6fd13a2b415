// What the routes of connections take and answer.
/* eslint @typescript-eslint/no-empty-object-type: ['error', { allowInterfaces: 'with-single-extends' }] */
import Type, { type Static } from 'typebox';
import { NOTICE_LEVELS, VERBOSITIES } from '../config/types.js';
import { targetError } from './query-answer.js';
import { named, names, noticeLevels, oneOf, strict } from './schema.js';

const { Optional, Integer, Null, Union, Array: List, String: Text } = Type;

/** Milliseconds, or such as `"30s"`. */
export type Duration = number | string;

const duration = Optional(
  Type.Unsafe<Duration>({
    type: ['integer', 'string'],
    description: 'Milliseconds, or such as "30s".',
  }),
);

const reset = oneOf(['discard', 'none']);
const pooler = oneOf(['none', 'transaction']);

/** Only the shape is checked here. The gateway then checks the entry as it checks one in the settings. */
export const connectionRequest = strict({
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
      reset: Optional(reset),
    }),
  ),
  pooler: Optional(pooler),
  discover: Optional(strict({ sql: Type.String({ maxLength: 100_000 }), everyMs: duration })),
});
export type ConnectionBody = Static<typeof connectionRequest>;

export const connection = named('Connection', {
  name: Text(),
  groups: names,
  notices: strict({ log: oneOf(NOTICE_LEVELS), client: oneOf(NOTICE_LEVELS), verbosity: oneOf(VERBOSITIES) }),
  pool: strict({
    max: Integer(),
    idleMs: Integer(),
    connectTimeoutMs: Integer(),
    reset,
    open: Integer(),
    idle: Integer(),
    waiting: Integer(),
  }),
  pooler,
  /** The `discover` connection that found it. */
  discoveredBy: Optional(Text({ description: 'The `discover` connection that found it.' })),
  /** Of a `discover` connection itself. */
  discover: Optional(
    strict(
      {
        targets: Union([Integer(), Null()]),
        refreshedAt: Union([Text(), Null()]),
        error: Optional(targetError),
      },
      "A `discover` connection's last good list, and why the latest refresh failed, if it did.",
    ),
  ),
});
export interface Connection extends Static<typeof connection> {}

export const connectionList = named('ConnectionList', {
  connections: List(connection),
  discovery: List(connection),
});
export interface ConnectionList extends Static<typeof connectionList> {}
