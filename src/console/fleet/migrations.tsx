// Which target is at which migration: by their histories alone, or against a folder.
import { useEffect, useEffectEvent, useMemo, useRef, useState, type ReactNode } from 'react';
import { groupByStanding, type StandingGroup } from '../../analysis/migrations/standings.js';
import { keyOf } from '../../sql/migration-versions.js';
import { client, type TargetOutcome } from '../api/client.js';
import { Badge, type Tone } from '../ui/badge.js';
import { Button } from '../ui/button.js';
import { countOf, formatCount, listOf } from '../ui/format.js';
import { Panel } from '../ui/layout.js';
import { Banner, Empty } from '../ui/states.js';
import { TargetMessages, errorsOf, NameList, ShareBar } from '../ui/summaries.js';
import { Table, type TableColumn } from '../ui/table.js';
import type { Fleet } from './fleet.js';
import { FleetMap } from './fleet-map.js';
import { readFolder, type Folder } from './migration-folder.js';
import { SurveyPage, TARGET_TIMEOUT_MS, useSurvey, type SurveyContext } from './survey.js';

interface Report {
  folder: Folder | undefined;
  outcomes: TargetOutcome[];
}

interface Row extends StandingGroup {
  tone: Tone;
  names: string[];
}

const TONES: Record<string, Tone> = {
  'up to date': 'ok',
  newest: 'ok',
  behind: 'warn',
  'no history': 'neutral',
};

async function readStandings(
  files: File[] | undefined,
  { targets, exclude, signal, count }: SurveyContext,
): Promise<Report> {
  const folder = files && (await readFolder(files));
  const events = client.stream(
    {
      targets,
      exclude,
      label: 'pgfan migrate status',
      migrations: folder?.migrations ?? [],
      migrate: { action: 'status', ignoreMissing: !folder },
      targetTimeoutMs: TARGET_TIMEOUT_MS,
      notices: { client: 'off' },
    },
    { signal },
  );
  const outcomes = new Map<string, TargetOutcome>();
  let order: string[] = [];
  for await (const event of events) {
    count(event);
    if (event.type === 'start') order = event.targets;
    else if (event.type === 'result') outcomes.set(event.target, event);
  }
  return { folder, outcomes: order.map((target) => outcomes.get(target)!) };
}

export function MigrationsPage({ fleet }: { fleet: Fleet }): ReactNode {
  const survey = useSurvey<Report>(fleet);
  const [files, setFiles] = useState<File[]>();
  const picker = useRef<HTMLInputElement>(null);
  const start = (): void => survey.start((context) => readStandings(files, context));
  const startLatest = useEffectEvent(start);
  useEffect(() => startLatest(), [files]);

  const options = (
    <>
      <Button onClick={() => picker.current!.click()}>Compare with a folder…</Button>
      {files && (
        <Button icon="close" title="Stop comparing with this folder" onClick={() => setFiles(undefined)}>
          {files[0]?.webkitRelativePath.split('/')[0] ?? 'Empty folder'}
        </Button>
      )}
      <input
        ref={picker}
        type="file"
        hidden
        {...{ webkitdirectory: '' }}
        onChange={({ target }) => {
          setFiles([...target.files!]);
          target.value = '';
        }}
      />
    </>
  );
  const intro = <Empty icon="database" title="No histories have been read" />;
  return (
    <SurveyPage survey={survey} verb="Check" onStart={start} options={options} intro={intro}>
      {(report, narrow) => <Standings {...report} narrow={narrow} />}
    </SurveyPage>
  );
}

function Standings({
  folder,
  outcomes,
  narrow,
}: Report & { narrow: (names: string[]) => string[] }): ReactNode {
  const groups = useMemo(() => groupByStanding({ action: 'status' }, outcomes), [outcomes]);
  const rows = groups.map((group): Row => {
    const state = folder ? group.state : stateAmong(group, groups[0]!.version);
    return {
      ...group,
      state,
      tone: TONES[state] ?? 'danger',
      names: narrow(group.outcomes.map(({ target }) => target)),
    };
  });
  if (rows.every(({ state }) => state === 'no history'))
    return (
      <Empty icon="database" title="No target has a history of migrations">
        Versions show here after <code>pgfan migrate up</code> or <code>pgfan migrate adopt</code>.
      </Empty>
    );

  const columns: TableColumn<Row>[] = [
    { header: 'Version', width: '14%', cell: ({ version }) => <strong className="mono">{version}</strong> },
    { header: 'State', width: '11%', cell: ({ state, tone }) => <Badge tone={tone}>{state}</Badge> },
    {
      header: 'Count',
      width: '15%',
      cell: ({ tone, outcomes: { length } }) => (
        <span className="status-shares">
          <ShareBar shares={[{ tone, count: length }]} total={outcomes.length} />
          {formatCount(length)}
        </span>
      ),
    },
    ...(folder ? [{ header: 'Pending', width: '14%', cell: ({ pending }: Row) => listOf(pending, 4) }] : []),
    { header: 'Targets', cell: ({ names }) => <NameList names={names} most={6} /> },
  ];
  const matching = rows.filter(({ names }) => names.length > 0);
  const current = rows.reduce((sum, row) => sum + (row.tone === 'ok' ? row.outcomes.length : 0), 0);
  const problems = outcomes.flatMap(({ target, status, migration }) =>
    status === 'ok'
      ? (migration?.problems ?? []).map((text) => ({ tone: 'danger' as const, text, target }))
      : [],
  );
  const squares = new Map(
    rows.flatMap(({ outcomes: members, state, tone, version }) =>
      members.map(({ target }) => [target, { name: target, status: state, tone, note: `(${version})` }]),
    ),
  );
  const failures = errorsOf(outcomes);
  return (
    <>
      <Banner tone={current === outcomes.length ? 'ok' : 'warn'}>
        {!folder && rows.every(({ version }) => version === 'none' || version === '?') ? (
          'No history of migrations was found, but some targets could not be read.'
        ) : (
          <>
            <strong>
              {formatCount(current)} of {countOf(outcomes.length, 'target')}
            </strong>{' '}
            {current === 1 ? 'is' : 'are'}{' '}
            {folder
              ? `up to date with the ${countOf(folder.migrations.length, 'file')} of ${folder.name}.`
              : 'at the newest version that any of them has. Compare with a folder to find pending and edited files.'}
          </>
        )}
      </Banner>
      <FleetMap targets={outcomes.map(({ target }) => squares.get(target)!)} />
      <Panel title="Versions">
        {matching.length > 0 ? (
          <Table
            label="Versions"
            columns={columns}
            rows={matching}
            keyOf={(row) => row.outcomes[0]!.target}
          />
        ) : (
          <Empty icon="search" title="No target matches" />
        )}
      </Panel>
      {problems.length > 0 && (
        <Panel title="Problems">
          <TargetMessages messages={problems} />
        </Panel>
      )}
      {failures.length > 0 && (
        <Panel title="Not read">
          <TargetMessages messages={failures} />
        </Panel>
      )}
    </>
  );
}

/** Without files nothing is pending, so a target is measured against the newest. */
function stateAmong({ state, version }: StandingGroup, newest: string): string {
  if (state !== 'up to date') return state;
  if (version === 'none') return 'no history';
  return keyOf(version) === keyOf(newest) ? 'newest' : 'behind';
}
