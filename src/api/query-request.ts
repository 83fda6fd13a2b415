// The body of a query or a job.
import Type, { type Static } from 'typebox';
import type { BindValue } from '../values/params.js';
import { mapOf, milliseconds, named, noticeLevels, oneOf, selectors, strict } from './schema.js';

const { Optional, Integer, Boolean: Flag } = Type;

export type Sql = string | (string | { sql: string; params?: BindValue[] })[];

/** Bind counts its parameters in sixteen bits. */
const MAX_PARAMS = 65_535;

const params = Type.Unsafe<BindValue[]>({
  type: 'array',
  items: {},
  maxItems: MAX_PARAMS,
  description: 'Values for $1, $2 and so on. They are never spliced into the text.',
});

const sql = Type.Unsafe<Sql>({
  type: ['string', 'array'],
  minItems: 1,
  items: { ...strict({ sql: Type.String(), params: Optional(params) }), type: ['string', 'object'] },
  description:
    'A script, or one statement if there are params, or a list of statements run as one transaction.',
});

export const queryRequest = named('QueryRequest', {
  targets: Optional(selectors('Names, groups or globs.', 1)),
  exclude: Optional(selectors('Names, groups or globs to leave out.', 0)),
  sql: Optional(sql),
  params: Optional(params),
  perTarget: Optional(
    mapOf<{ sql?: Sql; params?: BindValue[] }>(
      strict({ sql: Optional(sql), params: Optional(params) }),
      'Other SQL or values for some targets, by name.',
    ),
  ),
  /** `false` runs the statements one by one, each committing by itself. */
  transaction: Optional(
    Flag({ description: 'false runs the statements one by one, each committing by itself.' }),
  ),
  /** Server settings for this request alone. */
  settings: Optional(
    mapOf<string | number | boolean>(
      { type: ['string', 'number', 'boolean'] },
      'Server settings for this request alone.',
    ),
  ),
  /** A key that each target records with the work, so that nothing is applied twice. */
  once: Optional(
    Type.String({
      minLength: 1,
      maxLength: 500,
      pattern: '^[^\\u0000\\p{Surrogate}]*$',
      description: 'A key that each target records. One that has it runs nothing.',
    }),
  ),
  session: Optional(Type.String({ maxLength: 256, description: "Run on this session's pinned backends." })),
  /** One limit shared by all requests and jobs that give this name. */
  queue: Optional(
    strict(
      { name: Type.String({ minLength: 1, maxLength: 256 }), concurrency: Integer({ minimum: 1 }) },
      'One limit shared by all requests and jobs that give this name.',
    ),
  ),
  label: Optional(Type.String({ maxLength: 1000, description: 'Free text for job lists and log lines.' })),
  concurrency: Optional(Integer({ minimum: 1, description: 'The most targets running at once.' })),
  priority: Optional(
    Integer({ minimum: -(2 ** 31), maximum: 2 ** 31 - 1, description: 'Higher gets a free backend first.' }),
  ),
  /** For the whole fan-out, queueing included. */
  timeoutMs: Optional(milliseconds('A deadline for the whole fan-out, queueing included.')),
  /** For each target, from when it gets its backend. */
  targetTimeoutMs: Optional(milliseconds('A deadline for each target, from when it gets its backend.')),
  onError: Optional(oneOf(['continue', 'stop'], 'stop starts no more targets after a failure.')),
  readOnly: Optional(Flag({ description: 'Run in a read-only transaction that is rolled back.' })),
  dryRun: Optional(Flag({ description: 'Run in a transaction that is checked and rolled back.' })),
  maxRows: Optional(Integer({ minimum: 0, description: 'The rows kept of each statement.' })),
  /** Adds `running` and `complete` events to a stream. */
  progress: Optional(Flag({ description: 'Adds running and complete events to a stream.' })),
  rowFormat: Optional(oneOf(['array', 'object'])),
  values: Optional(oneOf(['json', 'text'], 'text gives every value as Postgres printed it.')),
  bigNumbers: Optional(
    oneOf(['string', 'number'], 'How int8 and numeric are written. Both keep every digit.'),
  ),
  notices: Optional(
    strict({
      ...noticeLevels,
      max: Optional(
        Integer({ minimum: 0, description: 'The notices of each severity that a target returns.' }),
      ),
    }),
  ),
  /** Runs `sql` on the connection `on`, over a table `results` of every gathered row. */
  reduce: Optional(
    strict(
      {
        on: Type.String({ minLength: 1, maxLength: 256, description: 'The one target that runs it.' }),
        sql: Type.String({ minLength: 1, description: 'Read-only SQL over the table `results`.' }),
        allowPartial: Optional(Flag({ description: 'Run it even if a target failed or was truncated.' })),
      },
      "SQL over all the targets' rows together.",
    ),
  ),
  /** Groups the targets by identical results. */
  compare: Optional(Flag({ description: 'Group the targets by identical columns and rows.' })),
  csv: Optional(
    strict({
      escapeFormulas: Optional(
        Flag({ description: "false leaves out the ' before text that looks like a formula." }),
      ),
    }),
  ),
});
export type QueryBody = Static<typeof queryRequest>;
