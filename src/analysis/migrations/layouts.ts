// What a file of a migration folder is, by its name, in the layouts of the tools that write such folders.

export interface MigrationRole {
  version: string;
  name: string;
  isFlyway: boolean;
}

/** A migration's version and name; a fault, in words that follow the file's path; or nothing, for a file that never runs. */
export type FileRole = MigrationRole | { fault: string } | undefined;

const FLYWAY = /^V(\d+(?:[._]\d+)*)(?:__(.*))?$/s;
const FLYWAY_REPEATABLE = /^R__(.+)$/s;
const FLYWAY_UNDO = /^U\d+(?:[._]\d+)*(?:__|$)/;
const FLYWAY_BASELINE = /^B\d+(?:[._]\d+)*(?:__|$)/;
const FLYWAY_CALLBACK =
  /^(?:(?:before|after)(?:Each)?(?:Migrate|Repeatables|Versioned|Validate|Connect|CreateSchema)|createSchema)[A-Za-z]*(?:__|$)/;
/** These belong to commands other than Flyway's migrate. */
const FLYWAY_IDLE_CALLBACK = /^(?:before|after)(?:Each)?(?:Undo|Clean|Info|Repair|Baseline)[A-Za-z]*(?:__|$)/;
const NUMBERED = /^(\d+(?:\.\d+)*)(?:[_. -](.*))?$/s;
const PRISMA_FOLDER = /^(\d+)(?:[_-](.*))?$/s;

const MIGRATION_START = /^(?:\d+[_.-]|V\d+(?:[._]\d+)*__|R__)/;
/** Notes, data, tools' own records, editors' copies and Go's tests. */
const NEVER_RUN =
  /(?:\.(?:md|rst|adoc|pdf|png|svg|json|toml|csv|tsv|log|sum|bak|old|orig|rej|swp|tmp|disabled)|(?<!\.sql)\.txt|~|_test\.go|:Zone\.Identifier)$/i;

const LAYOUTS = '3_name.sql, 3_name.up.sql, V3__name.sql, R__name.sql or 3_name/migration.sql';

export function isSqlFile(name: string): boolean {
  return /\.sql$/i.test(name);
}

export function isPrismaFolder(name: string): boolean {
  return PRISMA_FOLDER.test(name);
}

/** `path` is the file's path within the migration folder, split into its names. */
export function roleOf(path: readonly string[]): FileRole {
  const file = path.at(-1)!;
  const folders = path.slice(0, -1);
  if (!isSqlFile(file)) {
    if (!MIGRATION_START.test(file) || NEVER_RUN.test(file)) return undefined;
    return { fault: 'is named like a migration, but pgfan runs only .sql files: rewrite it, or move it out' };
  }
  const stem = file.slice(0, -'.sql'.length);
  const prisma = PRISMA_FOLDER.exec(folders.at(-1) ?? '');
  if (/\.down$/i.test(stem) || (prisma && /^down$/i.test(stem))) return undefined;
  if (FLYWAY_UNDO.test(stem) || FLYWAY_IDLE_CALLBACK.test(stem)) return undefined;
  if (FLYWAY_CALLBACK.test(stem))
    return {
      fault: 'is a Flyway callback, which pgfan does not run: make it an R__name.sql, or move it out',
    };
  if (FLYWAY_BASELINE.test(stem))
    return {
      fault:
        'is a Flyway baseline, which pgfan does not run: move it out, or rename it to V... in place of the files that it sums up',
    };

  const repeatable = FLYWAY_REPEATABLE.exec(stem);
  if (repeatable) return { version: stem, name: repeatable[1]!, isFlyway: true };
  const flyway = FLYWAY.exec(stem);
  if (flyway) return { version: flyway[1]!, name: flyway[2] ?? '', isFlyway: true };

  const isPrisma = prisma !== null && /^migration$/i.test(stem);
  const numbered = isPrisma ? prisma : NUMBERED.exec(stem.replace(/\.up$/i, ''));
  if (!numbered) return { fault: `fits no layout: name it like ${LAYOUTS}, or move it out` };
  // Only Flyway looks into subfolders. For the other tools they hold seeds or retired files, which must not run.
  if (folders.length > (isPrisma ? 1 : 0))
    return {
      fault: "is in a subfolder, where only Flyway's files run: give that folder itself, or move it out",
    };
  return { version: numbered[1]!, name: numbered[2] ?? '', isFlyway: false };
}
