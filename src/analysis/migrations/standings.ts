// Where targets stand in their migrations, by their outcomes.
import type { MigrateOptions, MigrationReport, TargetOutcome } from '../../client/types.js';
import { SqlState } from '../../errors.js';
import { compareKeys, keyOf } from '../../sql/migration-versions.js';
import { groupBy } from '../group-by.js';

export type MigrateAction = NonNullable<MigrateOptions['action']>;

export interface MigrationMode {
  action: MigrateAction;
  dryRun?: boolean | undefined;
}

/** The targets that stand at one version and had one outcome. */
export interface StandingGroup {
  /** `none` for targets without a version, and `?` for those that were not read. */
  version: string;
  state: string;
  applied: string[];
  pending: string[];
  outcomes: TargetOutcome[];
}

const CHANGED: Record<MigrateAction, string> = {
  up: 'migrated',
  adopt: 'adopted',
  repair: 'repaired',
  status: 'ok',
};

/** Whether the target's history, and no statement, kept it from being migrated. */
export function isRefused({ migration, error }: TargetOutcome): boolean {
  return (
    error?.code === SqlState.notStarted && !error.hint && migration?.problems.includes(error.message) === true
  );
}

/** The target's report, unless it failed before its history was read. */
export function standingOf(outcome: TargetOutcome): MigrationReport | undefined {
  const { status, migration } = outcome;
  if (!migration || status === 'ok' || isRefused(outcome)) return migration;
  return migration.version !== null || migration.pending.length > 0 ? migration : undefined;
}

/** The outcome in a word or two. */
export function stateOf({ action, dryRun }: MigrationMode, outcome: TargetOutcome): string {
  const { status, migration } = outcome;
  if (status === 'error') return isRefused(outcome) ? 'refused' : 'failed';
  if (status !== 'ok' || !migration) return status;
  if (migration.stoppedBefore) return 'stopped early';
  if (migration.applied.length > 0) return dryRun ? 'ok' : CHANGED[action];
  if (migration.problems.length > 0) return 'blocked';
  if (migration.pending.length === 0) return 'up to date';
  return action === 'status' ? 'behind' : 'unchanged';
}

/** The newest version first, and then the largest group. */
export function groupByStanding(mode: MigrationMode, outcomes: TargetOutcome[]): StandingGroup[] {
  return [...groupBy(outcomes, (outcome) => JSON.stringify(keyFor(mode, outcome))).values()]
    .sort((one, other) => newestFirst(one[0]!, other[0]!) || other.length - one.length)
    .map((group) => ({ ...keyFor(mode, group[0]!), outcomes: group }));
}

function keyFor(mode: MigrationMode, outcome: TargetOutcome): Omit<StandingGroup, 'outcomes'> {
  const standing = standingOf(outcome);
  return {
    version: standing ? (standing.version ?? 'none') : '?',
    state: stateOf(mode, outcome),
    applied: standing?.applied.map(({ version }) => version) ?? [],
    pending: standing?.pending ?? [],
  };
}

/** Targets without a version come after the others, and those that were not read come last. */
function newestFirst(one: TargetOutcome, other: TargetOutcome): number {
  const [ones, others] = [standingOf(one), standingOf(other)];
  if (!ones || !others) return Number(!ones) - Number(!others);
  const [key, otherKey] = [keyOf(ones.version ?? ''), keyOf(others.version ?? '')];
  return key && otherKey ? compareKeys(otherKey, key) : Number(!key) - Number(!otherKey);
}
