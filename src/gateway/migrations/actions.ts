// What up, status, adopt and repair each do on one target.
import type { MIGRATE_ACTIONS } from '../../api/migrations.js';
import { SqlError, SqlState } from '../../errors.js';
import { compareKeys, isRepeatable, keyOf, labelOf } from '../../sql/migration-versions.js';
import { quoteLiteral } from '../../sql/quote.js';
import { scanOptionsOf } from '../plan/text-settings.js';
import { FileRunner } from './file-runner.js';
import type { MigrationFile } from './files.js';
import { FOREIGN_TABLES, readForeignHistories } from './foreign-history.js';
import { checksumSql, deleteSql, HISTORY_TABLE, insertSql } from './history-table.js';
import { findInvalidIndex, invalidIndexError } from './indexes.js';
import type { Migrator } from './migrator.js';
import { isEdited, shortened } from './standing.js';

type Action = (migrator: Migrator) => Promise<void>;

export const ACTIONS: Record<(typeof MIGRATE_ACTIONS)[number], Action> = { up, status, adopt, repair };

const USE_AT = 'name the last applied version with --at';

async function up(migrator: Migrator): Promise<void> {
  const { report, work } = migrator;
  const due = (isRunning: boolean): MigrationFile[] =>
    dueOf(migrator.assess(isRunning).pending, work.options.to);
  // Most runs find nothing to do, which takes no lock.
  let files = due(true);
  if (files.length > 0 || hasStartedFile(migrator)) {
    await migrator.lock();
    files = due(false);
  }
  await migrator.checkForeignHistory();
  refuseProblems(report.problems);
  if (files.length === 0) return;
  try {
    await new FileRunner(migrator).run(files);
  } finally {
    migrator.assess();
  }
}

/** Repeatable files may depend on any version, so they wait until none is pending. */
function dueOf(pending: MigrationFile[], to: string | undefined): MigrationFile[] {
  if (to === undefined) return pending;
  const last = keyOf(to)!;
  const firstBeyond = pending.findIndex(({ key }) => !isRepeatable(key) && compareKeys(key, last) > 0);
  return firstBeyond < 0 ? pending : pending.slice(0, firstBeyond);
}

function hasStartedFile({ history }: Migrator): boolean {
  return [...history.values()].some(({ state }) => state === 'started');
}

async function status(migrator: Migrator): Promise<void> {
  let isRunning = false;
  if (hasStartedFile(migrator) && !(isRunning = await migrator.isLockedByAnother())) {
    // The runner may have finished the file since the history was read.
    await migrator.read();
    isRunning = hasStartedFile(migrator) && (await migrator.isLockedByAnother());
  }
  // A standby does not show the primary's advisory locks.
  const isUnclear = hasStartedFile(migrator) && !isRunning && (await migrator.isStandby());
  migrator.assess(isRunning || isUnclear);
  for (const row of isUnclear ? migrator.history.values() : []) {
    if (row.state !== 'started') continue;
    migrator.report.problems.push(
      `${labelOf(row)} is either running or half-applied, which a standby cannot tell: ask the primary`,
    );
  }
  await migrator.checkForeignHistory();
}

async function adopt(migrator: Migrator): Promise<void> {
  await migrator.lock();
  migrator.assess();
  const { history, home, work, context } = migrator;
  const { at } = work.options;
  const files =
    at === undefined
      ? (await appliedByOtherTool(migrator)).filter(({ key }) => !history.has(key))
      : filesUpTo(migrator, keyOf(at)!).filter(
          ({ key }) => (history.get(key)?.state ?? 'started') === 'started',
        );
  if (files.length === 0) return;
  const marks = files.flatMap(({ key }) => history.get(key) ?? []);
  await refuseInvalidIndexes(
    migrator,
    files.filter(({ key }) => history.has(key)),
  );
  if (at !== undefined && history.size === 0 && !(await hasTables(migrator)))
    migrator.warn(
      `pgfan: the schema "${home.schema}" has no tables, yet the files up to ${at} are recorded as applied`,
    );
  const insert = insertSql(home.schema, files, { state: 'adopted', queryId: context.queryId });
  await change(migrator, files, marks.length > 0 ? [deleteSql(home.schema, marks), insert] : [insert]);
}

/** A half-applied file is not done while an index that it builds is invalid. */
async function refuseInvalidIndexes(
  { context, work, send }: Migrator,
  files: MigrationFile[],
): Promise<void> {
  for (const file of files) {
    await context.applySettings();
    const { indexes } = await work.scripts.of(file, scanOptionsOf(context.backend));
    const invalid = await findInvalidIndex(send, indexes);
    if (invalid) throw invalidIndexError(invalid);
  }
}

function filesUpTo({ work }: Migrator, last: string): MigrationFile[] {
  return [...work.files.values()].filter(({ key }) => compareKeys(key, last) <= 0);
}

async function appliedByOtherTool(migrator: Migrator): Promise<MigrationFile[]> {
  const { home, history, work, report } = migrator;
  const refuse = (problems: string[]): void => refuseProblems((report.problems = shortened(problems)));
  const found = await readForeignHistories(migrator.ask, home);
  if (found.length > 1)
    refuse([`${found.map(({ table }) => table).join(' and ')} each hold a history: ${USE_AT}`]);
  if (!found[0]) {
    if (history.size === 0 && (await hasTables(migrator)))
      refuse([`the schema "${home.schema}" has tables, but no history of another tool: ${USE_AT}`]);
    return [];
  }

  const { table, versions, baseline, repeatables, faults } = found[0];
  const keys = new Set([...versions].map(keyOf));
  const lacking = [...versions].filter((version) => !work.files.has(keyOf(version) ?? ''));
  const last = baseline === undefined ? undefined : keyOf(baseline);
  if (baseline !== undefined && last === undefined) lacking.push(baseline);
  const problems = [
    ...faults.map((fault) => `${table} ${fault}: settle that with its own tool, or ${USE_AT}`),
    ...lacking.map(
      (version) => `${table} has version ${version}, but its file is missing: restore it, or ${USE_AT}`,
    ),
  ];
  if (problems.length > 0) refuse(problems);
  return [...work.files.values()].filter(({ key, flywayChecksum }) => {
    if (!isRepeatable(key)) return keys.has(key) || (last !== undefined && compareKeys(key, last) <= 0);
    // A repeatable file that has changed since Flyway ran it stays pending.
    const checksum = repeatables?.get(key);
    return checksum === null || checksum === String(flywayChecksum);
  });
}

/** Tables of extensions and of migration tools do not count. */
async function hasTables({ ask, home }: Migrator): Promise<boolean> {
  const rows = await ask(
    `SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE nspname = ${quoteLiteral(home.schema)} AND relkind IN ('r', 'p')
    AND relname NOT IN ('${HISTORY_TABLE}', 'pgfan_applied', ${FOREIGN_TABLES.map(quoteLiteral).join(', ')})
    AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e')) LIMIT 1`,
  );
  return rows.length > 0;
}

async function repair(migrator: Migrator): Promise<void> {
  await migrator.lock();
  migrator.assess();
  const { history, home, work } = migrator;
  const repaired: { version: string; name: string }[] = [];
  const statements: string[] = [];
  for (const [key, row] of [...history].sort(([one], [other]) => compareKeys(one, other))) {
    const file = work.files.get(key);
    if (row.state === 'started' || (!file && isRepeatable(key)))
      statements.push(deleteSql(home.schema, [row]));
    else if (file && isEdited(row, file)) statements.push(checksumSql(home.schema, row, file));
    else continue;
    repaired.push(file ?? row);
  }
  if (repaired.length > 0) await change(migrator, repaired, statements);
  await migrator.checkForeignHistory();
}

async function change(
  migrator: Migrator,
  files: { version: string; name: string }[],
  statements: string[],
): Promise<void> {
  migrator.context.markSent();
  await migrator.write(statements);
  migrator.report.applied = files.map(({ version, name }) => ({ version, name, durationMs: 0 }));
  await migrator.read();
  migrator.assess();
}

function refuseProblems([first, ...more]: string[]): void {
  if (first !== undefined)
    throw new SqlError(SqlState.notStarted, first, more.length > 0 ? { detail: more.join('\n') } : {});
}
