// A job's rows in one grid, with what is missing from them.
import { useMemo, useState, type ReactNode } from 'react';
import { groupBy } from '../../analysis/group-by.js';
import { client, type Job, type TargetResult } from '../api/client.js';
import { Badge } from '../ui/badge.js';
import { Button } from '../ui/button.js';
import { saveFile } from '../ui/download.js';
import { countOf, formatCount, listOf } from '../ui/format.js';
import { ResultGrid } from '../ui/grid/result-grid.js';
import { Banner, Empty } from '../ui/states.js';
import { NameList, ShortList } from '../ui/summaries.js';
import { hasEnded } from './common.js';
import type { JobResults } from './job-feed.js';

interface ResultsTabProps {
  job: Job;
  all: boolean;
  data: JobResults;
  /** The targets to show, or undefined for all. */
  names: Set<string> | undefined;
}

export function ResultsTab({ job, all, data, names }: ResultsTabProps): ReactNode {
  const { tables, results, reduced, groups } = data;
  const [chosen, setChosen] = useState(0);
  const [csvError, setCsvError] = useState<Error>();
  const whole = tables[chosen] ?? tables[0];
  // A reduce's rows belong to no target. The text stands in for the set, which is new at every poll.
  const filter = names && !reduced ? JSON.stringify([...names]) : undefined;
  const table = useMemo(() => {
    if (!whole || filter === undefined) return whole;
    const kept = new Set<unknown>(JSON.parse(filter) as string[]);
    return { ...whole, rows: whole.rows.filter(([target]) => kept.has(target)) };
  }, [whole, filter]);
  const gaps = gapsIn(data);
  const isArriving = !data.isFinal;
  const isWhole =
    gaps.length === 0 && (reduced !== undefined || whole?.targets.length === job.targets.length);

  const download = (): void => {
    setCsvError(undefined);
    saveFile(`job-${job.id}.csv`, client.jobs.csv(job.id, { all, waitMs: 0 })).catch(setCsvError);
  };

  return (
    <>
      {gaps.map((text) => (
        <Banner key={text} tone="warn">
          {text}
        </Banner>
      ))}
      {csvError && <Banner tone="danger">No CSV was saved: {csvError.message}</Banner>}
      {groups && (
        <ShortList
          items={groups.map(({ targets }, index) => (
            <li key={index}>
              <strong>{countOf(targets.length, 'target')} with one result:</strong>{' '}
              <NameList names={targets} />
            </li>
          ))}
        />
      )}
      {table ? <ResultGrid label="Results" table={table} /> : <NoRows job={job} results={results} />}
      {table && (
        <footer className="toolbar work-foot">
          {tables.length > 1 && (
            <select
              aria-label="Table"
              value={chosen}
              onChange={({ target }) => setChosen(Number(target.value))}
            >
              {tables.map(({ statement, targets }, index) => (
                <option key={index} value={index}>
                  Statement {statement + 1}, on {listOf(targets, 2)}
                </option>
              ))}
            </select>
          )}
          <span className="muted">
            {countOf(table.rows.length, 'row')}{' '}
            {reduced
              ? `of totals, made on ${reduced.target}`
              : `${filter === undefined ? '' : `of ${formatCount(whole!.rows.length)} `}from ${formatCount(table.targets.length)} of ${countOf(job.targets.length, 'target')}`}
          </span>
          {isArriving ? (
            <Badge tone="info">still arriving</Badge>
          ) : (
            !isWhole && <Badge tone="warn">incomplete</Badge>
          )}
          <span className="spacer" />
          {job.status === 'ok' && (
            <Button small icon="download" onClick={download}>
              CSV
            </Button>
          )}
        </footer>
      )}
    </>
  );
}

/** A sentence for each reason why rows that exist are not in the grid. */
function gapsIn({ results, reduced, cut }: JobResults): string[] {
  const shown = reduced ? [reduced] : results;
  const where = (test: (result: TargetResult) => unknown): string[] =>
    shown.filter(test).map(({ target }) => target);
  const isTruncated = (result: TargetResult): boolean =>
    !result.rowsLost &&
    !result.rowsOmitted &&
    [result, ...(result.earlier ?? [])].some(({ truncated }) => truncated);
  const gaps: [targets: string[] | undefined, text: string][] = [
    [cut, 'The result is larger than the console shows, so rows are left out'],
    [where(({ rowsLost }) => rowsLost), 'The SQL committed, but its rows were lost with a replica'],
    [where(({ rowsOmitted }) => rowsOmitted), 'The journal did not keep the rows past journal.resultBytes'],
    [where(isTruncated), 'A limit such as maxRows cut the rows'],
    [reduced?.missingTargets, 'The totals lack the rows of'],
    [reduced?.truncatedTargets, 'The totals have only some of the rows of'],
    [reduced?.error && [reduced.target], 'The query of the totals failed on'],
  ];
  return gaps.flatMap(([targets, text]) => (targets?.length ? `${text}: ${listOf(targets)}.` : []));
}

function NoRows({ job, results }: { job: Job; results: TargetResult[] }): ReactNode {
  const done = results.filter(({ command }) => command);
  const commands = [...groupBy(done, ({ command }) => command!)].map(([command, group]) => {
    const counts = group.flatMap(({ rowCount }) => rowCount ?? []);
    const rows =
      counts.length > 0
        ? ` of ${countOf(
            counts.reduce((sum, count) => sum + count),
            'row',
          )}`
        : '';
    return `${command}${rows} on ${countOf(group.length, 'target')}`;
  });
  return (
    <Empty
      icon="database"
      title={hasEnded(job.status) ? 'The job returned no rows' : 'There are no rows yet'}
    >
      {commands.length > 0 && `Its last statement: ${listOf(commands)}.`}
    </Empty>
  );
}
