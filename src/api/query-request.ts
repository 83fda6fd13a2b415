// The body of a query or a job.
import type { BindValue } from '../values/params.js';
import { mapOf, milliseconds, named, noticeLevels, oneOf, selectors, strict } from './common.js';
import { array, boolean, custom, integer, optional, string, type Infer } from './json-schema.js';
import { migrateOptions, migration } from './migrations.js';

export type Sql = string | (string | { sql: string; params?: BindValue[] })[];

/** Bind counts its parameters in sixteen bits. */
const MAX_PARAMS = 65_535;

const params = custom<BindValue[]>({
  type: 'array',
  items: {},
  maxItems: MAX_PARAMS,
  description: 'Values for $1, $2 and so on. They are never spliced into the text.',
});

const sql = custom<Sql>({
  type: ['string', 'array'],
  minItems: 1,
  items: { ...strict({ sql: string(), params: optional(params) }), type: ['string', 'object'] },
  description:
    'A script, or one statement if there are params, or a list of statements run as one transaction.',
});

/** So many of the next targets, a share of them all such as "10%", or the targets that selectors match. */
export type Wave = number | string | string[];

/** Each wave costs a pass over the targets. */
export const MAX_WAVES = 100;

export const waves = array(
  custom<Wave>({
    ...selectors('', 1),
    type: ['integer', 'string', 'array'],
    minimum: 1,
    maxItems: 1000,
    description: undefined,
  }),
  {
    maxItems: MAX_WAVES,
    description:
      'Stages: a number of targets, a share such as "10%", or selectors. The rest are the last wave.',
  },
);

export const queryRequest = named('QueryRequest', {
  targets: optional(selectors('Names, groups or globs.', 1)),
  exclude: optional(selectors('Names, groups or globs to leave out.', 0)),
  sql: optional(sql),
  params: optional(params),
  perTarget: optional(
    mapOf<{ sql?: Sql; params?: BindValue[] }>(
      strict({ sql: optional(sql), params: optional(params) }),
      'Other SQL or values for some targets, by name.',
    ),
  ),
  /** In place of `sql`: each target runs those that it lacks. */
  migrations: optional(
    array(migration, {
      maxItems: 10_000,
      description: 'In place of sql: each target runs those that it lacks.',
    }),
  ),
  migrate: optional(migrateOptions),
  /** A wave starts only when every target before it is `ok`. */
  waves: optional(waves),
  /** `false` runs the statements one by one, each committing by itself. */
  transaction: optional(
    boolean({ description: 'false runs the statements one by one, each committing by itself.' }),
  ),
  /** Every target commits, or none. It needs the journal. */
  atomic: optional(boolean({ description: 'Every target commits, or none. It needs the journal.' })),
  /** Server settings for this request alone. */
  settings: optional(
    mapOf<string | number | boolean>(
      { type: ['string', 'number', 'boolean'] },
      'Server settings for this request alone.',
    ),
  ),
  /** A key that each target records with the work, so that nothing is applied twice. */
  once: optional(
    string({
      minLength: 1,
      maxLength: 500,
      pattern: '^[^\\u0000\\p{Surrogate}]*$',
      description: 'A key that each target records. One that has it runs nothing.',
    }),
  ),
  session: optional(string({ maxLength: 256, description: "Run on this session's pinned backends." })),
  /** One limit shared by all requests and jobs that give this name. */
  queue: optional(
    strict(
      { name: string({ minLength: 1, maxLength: 256 }), concurrency: integer({ minimum: 1 }) },
      'One limit shared by all requests and jobs that give this name.',
    ),
  ),
  label: optional(string({ maxLength: 1000, description: 'Free text for job lists and log lines.' })),
  concurrency: optional(integer({ minimum: 1, description: 'The most targets running at once.' })),
  priority: optional(
    integer({ minimum: -(2 ** 31), maximum: 2 ** 31 - 1, description: 'Higher gets a free backend first.' }),
  ),
  /** For the whole fan-out, queueing included. */
  timeoutMs: optional(milliseconds('A deadline for the whole fan-out, queueing included.')),
  /** For each target, from when it gets its backend. */
  targetTimeoutMs: optional(milliseconds('A deadline for each target, from when it gets its backend.')),
  onError: optional(oneOf(['continue', 'stop'], 'stop starts no more targets after a failure.')),
  readOnly: optional(boolean({ description: 'Run in a read-only transaction that is rolled back.' })),
  dryRun: optional(boolean({ description: 'Run in a transaction that is checked and rolled back.' })),
  prepare: optional(
    boolean({ description: 'Keep the statement prepared on backends that have pool.reset: none.' }),
  ),
  maxRows: optional(integer({ minimum: 0, description: 'The rows kept of each statement.' })),
  /** Adds `running` and `complete` events to a stream. */
  progress: optional(boolean({ description: 'Adds running and complete events to a stream.' })),
  rowFormat: optional(oneOf(['array', 'object'])),
  values: optional(oneOf(['json', 'text'], 'text gives every value as Postgres printed it.')),
  bigNumbers: optional(
    oneOf(['string', 'number'], 'How int8 and numeric are written. Both keep every digit.'),
  ),
  notices: optional(
    strict({
      ...noticeLevels,
      max: optional(
        integer({ minimum: 0, description: 'The notices of each severity that a target returns.' }),
      ),
    }),
  ),
  /** Runs `sql` on the target `on`, over a table `results` of every gathered row. With pgfan_each, it only has options. */
  reduce: optional(
    strict(
      {
        on: optional(
          string({
            minLength: 1,
            maxLength: 256,
            description: 'The one target that runs it. For pgfan_each, the default is the first target.',
          }),
        ),
        sql: optional(
          string({ minLength: 1, description: 'SQL over the table `results`. Leave it out for pgfan_each.' }),
        ),
        params: optional(params),
        write: optional(boolean({ description: 'Let it write on `on`, in one transaction that commits.' })),
        allowPartial: optional(boolean({ description: 'Run it even if a target failed or was truncated.' })),
        maxRows: optional(integer({ minimum: 0, description: 'The rows kept of its answer.' })),
      },
      "SQL over all the targets' rows together.",
    ),
  ),
  /** Groups the targets by identical results. */
  compare: optional(boolean({ description: 'Group the targets by identical columns and rows.' })),
  csv: optional(
    strict({
      escapeFormulas: optional(
        boolean({ description: "false leaves out the ' before text that looks like a formula." }),
      ),
      bom: optional(boolean({ description: 'Starts the table with a byte order mark, for Excel.' })),
    }),
  ),
});
export type QueryBody = Infer<typeof queryRequest>;
