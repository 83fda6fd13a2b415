// The answer of `compare`: the groups of targets with identical rows, and how each differs from the largest.
import { useState, type ReactNode } from 'react';
import { usePoll } from '../api/use-poll.js';
import { Badge } from '../ui/badge.js';
import { Button } from '../ui/button.js';
import { countOf, formatCount, listOf } from '../ui/format.js';
import { ResultGrid } from '../ui/grid/result-grid.js';
import type { GridColumn, GridTable } from '../ui/grid/table.js';
import { Banner, Empty, Loading } from '../ui/states.js';
import { differenceOf } from './difference.js';
import type { QueryRun, RunState } from './run.js';
import { edit } from './workspace.js';

const PAGE_SIZE = 100;

const CHANGE_COLUMN: GridColumn = {
  name: 'difference',
  type: 'text',
  hidesType: true,
  render: (change) => <Badge tone={change === 'extra' ? 'info' : 'danger'}>{change}</Badge>,
};

export function GroupsTab({
  run,
  state: { groups, phase, targets },
}: {
  run: QueryRun;
  state: RunState;
}): ReactNode {
  const [chosen, setChosen] = useState<number>();
  const [shown, setShown] = useState(PAGE_SIZE);
  if (!groups?.length)
    return phase === 'done' ? (
      <Empty title="No target gave a whole answer to compare" />
    ) : (
      <Loading>The groups show once every target has finished.</Loading>
    );

  const index = chosen ?? Math.min(1, groups.length - 1);
  const members = groups[index]!.targets;
  const cut = new Set(targets.filter(({ isCut }) => isCut).map(({ name }) => name));
  const sampleOf = (group: number): string | undefined =>
    groups[group]!.targets.find((name) => !cut.has(name));
  const agree = groups.length === 1 && members.length === targets.length;
  return (
    <div className="compare">
      <div className="group-list" role="group" aria-label="Groups of identical answers">
        {groups.slice(0, shown).map((group, at) => (
          <button key={at} type="button" aria-pressed={at === index} onClick={() => setChosen(at)}>
            <span className="toolbar">
              <strong>{countOf(group.targets.length, 'target')}</strong>
              <span className="spacer" />
              <Badge tone={at > 0 ? 'warn' : agree ? 'ok' : 'neutral'}>
                {at > 0 ? 'differs' : agree ? 'all agree' : 'largest'}
              </Badge>
            </span>
            <span className="muted small truncate">{listOf(group.targets, 4)}</span>
          </button>
        ))}
        {groups.length > shown && (
          <Button variant="ghost" onClick={() => setShown(shown + PAGE_SIZE)}>
            Show more of {formatCount(groups.length)}
          </Button>
        )}
      </div>
      <GroupRows
        key={index}
        run={run}
        members={members}
        sample={sampleOf(index)}
        reference={index > 0 ? sampleOf(0) : undefined}
      />
    </div>
  );
}

interface GroupRowsProps {
  run: QueryRun;
  members: string[];
  /** A member whose rows are all in hand. */
  sample: string | undefined;
  /** The same of the largest group, unless this is that group. */
  reference: string | undefined;
}

function GroupRows({ run, members, sample, reference }: GroupRowsProps): ReactNode {
  const { data } = usePoll(async (signal): Promise<{ text: string; table?: GridTable }> => {
    if (sample === undefined)
      return {
        text: 'The console had no room for the rows of this group. Run the query on one of its targets.',
      };
    const table = run.lastTableOf(sample);
    const referenceTable = reference === undefined ? undefined : run.lastTableOf(reference);
    if (!table || !referenceTable) return { text: `The answer of this group, as ${sample} gave it.`, table };
    const difference = await differenceOf(referenceTable, table, signal);
    if (!difference) return { text: "This group's columns differ from the largest group's.", table };
    const { extra, missing } = difference;
    return {
      text: `Beside the largest group, it has ${countOf(extra.length, 'extra row')} and lacks ${formatCount(missing.length)}.`,
      table: {
        columns: [CHANGE_COLUMN, ...table.columns.slice(1)],
        rows: [...extra.map((row) => ['extra', ...row]), ...missing.map((row) => ['missing', ...row])],
      },
    };
  }, Infinity);
  if (!data) return <Loading />;
  const select = (
    <Button small onClick={() => edit({ selection: { targets: members, exclude: [] } })}>
      Select these
    </Button>
  );
  return (
    <div className="tab-panel">
      <Banner tone="neutral" action={select}>
        {data.text}
      </Banner>
      {data.table && <ResultGrid label="Rows of the group" table={data.table} />}
    </div>
  );
}
