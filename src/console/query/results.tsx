// A run's status, its findings, and the tabs that show its answer.
import { lazy, Suspense, useMemo, useState, type ReactNode } from 'react';
import { Badge, StatusBadge } from '../ui/badge.js';
import { Button } from '../ui/button.js';
import { countOf, formatCount, formatDuration, listOf } from '../ui/format.js';
import type { MergedTable } from '../ui/grid/merge.js';
import { ResultGrid } from '../ui/grid/result-grid.js';
import { layoutOf, TARGET_COLUMN } from '../ui/grid/table.js';
import { Tabs, type Choice } from '../ui/layout.js';
import { Link } from '../ui/router.js';
import { Banner, Empty, Loading } from '../ui/states.js';
import { StatusCounts, StatusMap, type MapTarget } from '../ui/status-map.js';
import { useStore } from '../ui/store.js';
import { jobPath } from '../work/common.js';
import { Download } from './download.js';
import { ErrorsTab } from './errors-tab.js';
import { groupErrors } from './errors.js';
import { findingsOf, isWhole, safeToRetry, statusOf, type Finding } from './findings.js';
import { GroupsTab } from './groups-tab.js';
import { NoticesTab, TargetsTab } from './log-tabs.js';
import { commits, type Draft } from './request.js';
import type { QueryRun, RunState } from './run.js';
import { edit } from './workspace.js';

const ChartTab = lazy(() => import('./chart-tab.js'));

type Tab = 'groups' | 'rows' | 'chart' | 'errors' | 'notices' | 'targets';

interface ResultsProps {
  run: QueryRun;
  draft: Draft;
  /** Offers the same SQL as a write. Undefined for a token that may only read. */
  onWrite: (() => void) | undefined;
}

export function Results({ run, draft, onWrite }: ResultsProps): ReactNode {
  const state = useStore(run.state);
  const { targets, reduced, tables, phase } = state;
  const [chosenTab, setTab] = useState<Tab>();
  const [chosenColumns, setColumns] = useState<MergedTable['columns']>();
  /** The tabs show only this target. */
  const [only, setOnly] = useState<string>();

  const mapTargets = useMemo(
    () =>
      targets.map(({ name, status, outcome }): MapTarget => ({
        name,
        status,
        note: outcome?.sent ? formatDuration(outcome.timing.runMs) : undefined,
      })),
    [targets],
  );
  const shownTargets = useMemo(
    () => (only === undefined ? targets : targets.filter(({ name }) => name === only)),
    [targets, only],
  );
  const errors = useMemo(
    () => groupErrors({ targets: shownTargets, reduced: only === undefined ? reduced : undefined }),
    [shownTargets, reduced, only],
  );
  const shownTables = useMemo(() => tablesOf(tables, only), [tables, only]);
  const table =
    shownTables.find(({ columns }) => columns === chosenColumns) ??
    shownTables.find(({ statement }) => statement === shownTables.at(-1)!.statement);
  const otherLayouts = shownTables.filter((other) => other !== table && other.statement === table?.statement);
  const isComplete = isWhole(state) && otherLayouts.length === 0 && only === undefined;
  const findings = findingsOf(run.request, state);

  const tabs: Choice<Tab>[] = [
    ...(run.request.compare ? [{ id: 'groups' as const, label: 'Groups', count: state.groups?.length }] : []),
    { id: 'rows', label: reduced ? 'Totals' : 'Rows', count: table?.rows.length },
    { id: 'chart', label: 'Chart' },
    {
      id: 'errors',
      label: 'Errors',
      count: errors.reduce((sum, { targets }) => sum + targets.length, 0) || undefined,
    },
    { id: 'notices', label: 'Notices', count: state.noticeCount || undefined },
    { id: 'targets', label: 'Targets' },
  ];
  const tab =
    chosenTab ??
    firstTab(
      state,
      run.request.compare === true && only === undefined,
      table !== undefined,
      errors.length > 0,
    );
  const showsTable = (tab === 'rows' || tab === 'chart') && table;

  const offerOf = ({ offer }: Finding): ReactNode => {
    if (offer === 'write' && onWrite)
      return (
        <Button small onClick={onWrite}>
          Run it as a write…
        </Button>
      );
    if (offer !== 'selectSafe') return undefined;
    const names = safeToRetry(state);
    return (
      <Button small onClick={() => edit({ selection: { targets: names, exclude: [] } })}>
        Select the {formatCount(names.length)} safe to retry
      </Button>
    );
  };

  return (
    <>
      <div className="run-status">
        <div className="toolbar">
          <span role="status" aria-label="Status of the query">
            <StatusBadge status={statusOf(run.request, state)} />
          </span>
          <StatusCounts targets={mapTargets} />
          <span className="spacer" />
          {commits(run.request) && state.id && <Link to={jobPath(state.id)}>Show the job</Link>}
          <span className="muted numeric">
            {phase !== 'done' && state.rowsReceived > 0 && `${countOf(state.rowsReceived, 'row')} so far · `}
            {formatDuration(state.elapsedMs)}
          </span>
        </div>
        {targets.length > 0 && (
          <StatusMap
            targets={mapTargets}
            selected={only}
            onSelect={(name) => {
              setOnly(name);
              setTab(undefined);
            }}
          />
        )}
      </div>
      {findings.map((finding) => (
        <Banner key={finding.title} tone={finding.tone} action={offerOf(finding)}>
          <strong>{finding.title}</strong> {finding.text}
        </Banner>
      ))}
      {targets.length > 0 && (
        <>
          <div className="toolbar tab-bar">
            <Tabs label="Parts of the answer" choices={tabs} value={tab} onChange={setTab} />
            <div className="toolbar table-actions">
              {only !== undefined && (
                <Button
                  small
                  className="only"
                  icon="close"
                  title="Show all targets"
                  onClick={() => setOnly(undefined)}
                >
                  <span className="truncate">Only {only}</span>
                </Button>
              )}
              {showsTable && shownTables.length > 1 && (
                <select
                  aria-label="Table"
                  value={shownTables.indexOf(table)}
                  onChange={(event) => setColumns(shownTables[Number(event.target.value)]!.columns)}
                >
                  {shownTables.map(({ statement, targets, rows }, index) => (
                    <option key={index} value={index}>
                      Statement {statement + 1}: {countOf(rows.length, 'row')} of{' '}
                      {countOf(targets.length, 'target')}
                    </option>
                  ))}
                </select>
              )}
              {showsTable && !isComplete && only === undefined && (
                <Badge tone={phase === 'done' ? 'warn' : 'info'}>
                  {phase === 'done' ? 'incomplete' : 'still arriving'}
                </Badge>
              )}
              {showsTable && phase === 'done' && (
                <Download
                  table={table}
                  isComplete={isComplete}
                  request={state.isCut ? run.request : undefined}
                />
              )}
            </div>
          </div>
          {showsTable && otherLayouts.length > 0 && (
            <Banner tone="warn">
              <strong>The columns differ.</strong> This table lacks{' '}
              {listOf(otherLayouts.flatMap(({ targets }) => targets))}, whose rows are in a table of their
              own.
            </Banner>
          )}
          <div className="tab-panel" role="tabpanel">
            {tab === 'groups' && <GroupsTab run={run} state={state} />}
            {tab === 'rows' &&
              (table && (phase === 'done' || table.rows.length > 0) ? (
                <ResultGrid label="Rows" table={table} />
              ) : (
                <NoTable state={state} />
              ))}
            {tab === 'chart' && (
              <Suspense fallback={<Loading />}>
                {table ? <ChartTab key={layoutOf(table.columns)} table={table} /> : <NoTable state={state} />}
              </Suspense>
            )}
            {tab === 'errors' && <ErrorsTab groups={errors} draft={draft} />}
            {tab === 'notices' && <NoticesTab state={state} only={only} />}
            {tab === 'targets' && <TargetsTab targets={shownTargets} />}
          </div>
        </>
      )}
    </>
  );
}

/** A reduce's table belongs to no one target. */
function tablesOf(tables: MergedTable[], only: string | undefined): MergedTable[] {
  if (only === undefined) return tables;
  return tables
    .filter(({ columns, targets }) => columns[0] === TARGET_COLUMN && targets.includes(only))
    .map((table) => ({ ...table, targets: [only], rows: table.rows.filter(([target]) => target === only) }));
}

/** The tab that has most to say, until the user chooses one. */
function firstTab(
  { phase, noticeCount, groups }: RunState,
  compares: boolean,
  hasTable: boolean,
  hasErrors: boolean,
): Tab {
  if (compares && groups?.length !== 0) return 'groups';
  if (hasTable) return 'rows';
  if (phase === 'done' && hasErrors) return 'errors';
  if (noticeCount > 0) return 'notices';
  return phase === 'done' ? 'targets' : 'rows';
}

function NoTable({ state: { phase } }: { state: RunState }): ReactNode {
  return phase === 'done' ? (
    <Empty title="There is no table of rows" />
  ) : (
    <Loading>A target's rows show once it has finished.</Loading>
  );
}
