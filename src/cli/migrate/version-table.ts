// The table of a migration run: one row for all the targets that stand at one version and had one outcome.
import { groupByStanding, type MigrateAction } from '../../analysis/migrations/standings.js';
import type { TargetOutcome } from '../../client/types.js';
import { FEW_TARGETS } from '../terminal/collapse.js';
import type { TerminalStyle } from '../terminal/style.js';
import { TextTable } from '../terminal/table.js';
import { count, nameList, namesWithin, widthOf } from '../terminal/text.js';
import type { MigrationRun } from './outcomes.js';

const WIDEST_VERSIONS = 16;
const NARROWEST_NAMES = 16;
const GAP = 2;

const CHANGES: Record<MigrateAction, string | undefined> = {
  up: 'applied',
  adopt: 'recorded',
  repair: 'repaired',
  status: undefined,
};

export function versionTable(
  run: MigrationRun,
  outcomes: TargetOutcome[],
  style: TerminalStyle,
): Iterable<string> {
  const changes = run.dryRun ? 'rolled back' : CHANGES[run.action];
  const headings = ['version', 'count', 'status', ...(changes ? [changes] : []), 'pending'];
  const standings = groupByStanding(run, outcomes);
  const groups = standings.map((standing) => standing.outcomes);
  const rows = standings.map(({ version, state, applied, pending, outcomes: group }) => {
    const lists = changes ? [applied, pending] : [pending];
    return [version, String(group.length), state, ...lists.map(versionList)];
  });

  const used = headings.reduce(
    (sum, name, column) => sum + GAP + Math.max(name.length, ...rows.map((row) => widthOf(row[column]!))),
    1,
  );
  const largest = groups.toSorted((one, other) => other.length - one.length)[0];
  const namesOf = (group: TargetOutcome[]): string => {
    const names = group.map(({ target }) => target);
    if (style.isScreen) return namesWithin(names, Math.max(style.width - used, NARROWEST_NAMES));
    // In a log, a target that no row names is in the largest group.
    return nameList(names, group === largest ? FEW_TARGETS : Infinity);
  };
  const table = new TextTable(
    [...headings, 'targets'].map((name) => ({ name, numeric: name === 'count' })),
    style,
  );
  return table.lines(rows.map((row, index) => [...row, namesOf(groups[index]!)]));
}

function versionList(versions: string[]): string {
  const list = versions.join(', ');
  return versions.length > 1 && list.length > WIDEST_VERSIONS ? count(versions.length, 'file') : list;
}
