// The migrations of a request, and what each target reports of them.
/* eslint @typescript-eslint/no-empty-object-type: ['error', { allowInterfaces: 'with-single-extends' }] */
import { milliseconds, named, names, oneOf } from './common.js';
import { array, boolean, integer, nullable, number, optional, string, type Infer } from './json-schema.js';

export const MIGRATE_ACTIONS = ['up', 'status', 'adopt', 'repair'] as const;

const version = string({
  minLength: 1,
  maxLength: 256,
  description:
    "As in the file's name, and ordered by its numbers. R__name runs last, and again when it changes.",
});

export const migration = named('Migration', {
  version,
  name: string({ maxLength: 1000 }),
  sql: string({ description: "The file's whole text. The down half of a dbmate or goose file never runs." }),
  /** Left out, it follows from the SQL. */
  transaction: optional(boolean({ description: 'Left out, it follows from the SQL.' })),
});
export interface Migration extends Infer<typeof migration> {}

export const migrateOptions = named('MigrateOptions', {
  action: optional(oneOf(MIGRATE_ACTIONS, 'What to do with the migrations. The default is up.')),
  to: optional({ ...version, description: 'For up: the last version to apply.' }),
  at: optional({ ...version, description: 'For adopt: record every version up to this one.' }),
  outOfOrder: optional(boolean({ description: 'Apply pending files that are older than applied ones.' })),
  ignoreMissing: optional(
    boolean({ description: 'For status: an applied version without a file is no problem.' }),
  ),
  lockTimeoutMs: optional(milliseconds('How long a statement may wait for a lock (2000). 0 is for ever.', 0)),
  lockRetries: optional(integer({ minimum: 0, maximum: 1000, description: 'After a lock timeout (5).' })),
});
export interface MigrateOptions extends Infer<typeof migrateOptions> {}

export const migrationReport = named('MigrationReport', {
  version: nullable(string(), { description: 'The newest version that the target has now.' }),
  applied: array(named('AppliedMigration', { version: string(), name: string(), durationMs: number() }), {
    description: 'What this request applied, adopted or repaired, or in a dry run rolled back.',
  }),
  pending: { ...names, description: 'The versions that the target still lacks.' },
  problems: { ...names, description: 'What keeps the target from being migrated.' },
  failed: optional(
    named('FailedMigration', { version: string(), name: string(), line: optional(integer()) }),
  ),
  stoppedBefore: optional(
    named(
      'UntriedMigration',
      { version: string(), name: string(), reason: string() },
      'The file before which a dry run stopped.',
    ),
  ),
});
export interface MigrationReport extends Infer<typeof migrationReport> {}
