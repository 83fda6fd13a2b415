// Connections and targets, with their pools.
import type { ReactNode } from 'react';
import { Badge, type Tone } from '../ui/badge.js';
import { Button } from '../ui/button.js';
import { countOf, formatCount } from '../ui/format.js';
import { Segmented } from '../ui/layout.js';
import { Link, setParams, useRoute } from '../ui/router.js';
import { SearchBox } from '../ui/search-box.js';
import { Empty } from '../ui/states.js';
import type { MapTarget } from '../ui/status-map.js';
import { ShareBar } from '../ui/summaries.js';
import { Table, type TableColumn } from '../ui/table.js';
import type { Actions } from './actions.js';
import {
  connectionNameOf,
  stateOf,
  targetsPath,
  type Fleet,
  type Member,
  type MemberState,
} from './fleet.js';
import { FleetMap } from './fleet-map.js';

const STATE_TONES: Record<MemberState, Tone> = {
  down: 'danger',
  failing: 'danger',
  paused: 'warn',
  waiting: 'info',
  busy: 'info',
  idle: 'neutral',
};

const FILTERS = {
  all: () => true,
  busy: ({ use }) => use.open > use.idle || use.waiting > 0,
  paused: ({ paused }) => paused === true,
  down: ({ server }) => server?.down === true,
} satisfies Record<string, (target: Member) => boolean>;
type Filter = keyof typeof FILTERS;
const FILTER_LABELS: Record<Filter, string> = {
  all: 'All',
  busy: 'Pool in use',
  paused: 'Paused',
  down: 'Down',
};

export function TargetsPage({ fleet, actions }: { fleet: Fleet; actions: Actions | undefined }): ReactNode {
  const { params } = useRoute();
  const search = params.get('q') ?? '';
  const [server, connection] = [params.get('server'), params.get('connection')];
  const filters = Object.keys(FILTERS) as Filter[];
  const filter = filters.find((each) => each === params.get('state')) ?? 'all';
  const text = search.trim().toLowerCase();
  const matching = fleet.targets.filter(
    (target) =>
      (server === null || target.server?.name === server) &&
      (connection === null || connectionNameOf(target) === connection) &&
      [target.name, ...target.groups].some((name) => name.toLowerCase().includes(text)),
  );
  const shown = matching.filter(FILTERS[filter]);
  const scope = server ?? connection;
  return (
    <>
      <div className="toolbar">
        <SearchBox label="Find a target or group" className="fleet-input" />
        <Segmented
          label="State"
          value={filter}
          choices={filters.map((id) => ({
            id,
            label: FILTER_LABELS[id],
            count: matching.filter(FILTERS[id]).length,
          }))}
          onChange={(id) => setParams({ state: id === 'all' ? undefined : id })}
        />
        {scope !== null && (
          <Button
            icon="close"
            title="Show all targets"
            onClick={() => setParams({ server: undefined, connection: undefined })}
          >
            On {scope}
          </Button>
        )}
      </div>
      <FleetMap targets={fleet.targets.map(squareOf)} />
      <section className="panel">
        {shown.length > 0 ? (
          <MemberTable label="Targets" members={shown} actions={actions} />
        ) : (
          <Empty icon="search" title="No target matches" />
        )}
      </section>
    </>
  );
}

interface MemberTableProps {
  label: 'Targets' | 'Connections';
  members: Member[];
  actions: Actions | undefined;
  pageSize?: number;
}

export function MemberTable({ label, members, actions, pageSize }: MemberTableProps): ReactNode {
  const columns: TableColumn<Member>[] = [
    { header: label === 'Targets' ? 'Target' : 'Connection', cell: nameCell },
    { header: 'State', width: '10%', cell: stateCell },
    {
      header: 'Backends in the pool',
      width: '27%',
      cell: ({ use: { open, idle, max }, schema }) => (
        <Backends busy={open - idle} idle={idle} max={max} isShared={schema !== undefined} />
      ),
    },
    { header: 'Waiting', width: '7%', numeric: true, cell: ({ use }) => <Waiting count={use.waiting} /> },
    { header: 'Notices', width: actions ? '14%' : '28%', cell: (member) => noticesCell(member, actions) },
  ];
  if (actions)
    columns.push({
      header: 'Actions',
      width: '14%',
      numeric: true,
      cell: (member) => actionsCell(member, actions),
    });
  return (
    <Table label={label} columns={columns} rows={members} keyOf={({ name }) => name} pageSize={pageSize} />
  );
}

function nameCell({ name, groups, discover }: Member): ReactNode {
  return (
    <span className="fleet-member">
      <strong className="fleet-name">{name}</strong>
      {typeof discover?.targets === 'number' && (
        <Link to={targetsPath({ connection: name })}>{countOf(discover.targets, 'target')}</Link>
      )}
      <span className="muted small">{groups.join(', ')}</span>
    </span>
  );
}

/** Trouble alone, so that it stands out while a fan-out keeps every pool busy. */
function squareOf(member: Member): MapTarget {
  const { name } = member;
  const state = stateOf(member);
  const isTrouble = state === 'down' || state === 'failing' || state === 'paused';
  return isTrouble
    ? { name, status: state, tone: STATE_TONES[state] }
    : { name, status: 'in service', tone: 'ok' };
}

/** A schema shows the state of the pool that it shares, and says so. */
function stateCell(member: Member): ReactNode {
  const state = stateOf(member);
  const isOfPool = member.schema !== undefined && state !== 'paused' && state !== 'down';
  return isOfPool ? (
    <Badge>pool {state === 'idle' ? state : 'busy'}</Badge>
  ) : (
    <Badge tone={STATE_TONES[state]}>{state}</Badge>
  );
}

function noticesCell(member: Member, actions: Actions | undefined): ReactNode {
  const { log, client, verbosity } = member.notices;
  const text = `${log === client ? log : `${log} / ${client}`}, ${verbosity}`;
  const title = `Log from ${log}, return from ${client}, verbosity ${verbosity}`;
  if (!actions)
    return (
      <span className="muted fleet-levels" title={title}>
        {text}
      </span>
    );
  return (
    <button
      type="button"
      className="link fleet-levels"
      title={title}
      aria-label={`Notices of ${member.name}: ${text}`}
      onClick={() => actions.setNotices(member)}
    >
      {text}
    </button>
  );
}

function actionsCell(member: Member, actions: Actions): ReactNode {
  const { name, paused, pausedWithConnection, discover, schema } = member;
  if (pausedWithConnection) return <span className="muted small">with {member.discoveredBy}</span>;
  const verb = paused ? 'Resume' : 'Pause';
  return (
    <span className="fleet-actions">
      {discover && !paused && (
        <Button
          small
          variant="ghost"
          icon="search"
          title={`Refresh the list of ${name}`}
          onClick={() => actions.refresh(member)}
        />
      )}
      {schema === undefined && (
        <Button
          small
          variant="ghost"
          icon="refresh"
          title={`Reconnect ${name}`}
          onClick={() => actions.reconnect(member)}
        />
      )}
      <Button
        small
        icon={paused ? 'play' : 'pause'}
        aria-label={`${verb} ${name}`}
        onClick={() => (paused ? actions.resume : actions.pause)(member)}
      >
        {verb}
      </Button>
    </span>
  );
}

interface BackendsProps {
  busy: number;
  idle: number;
  max: number | null;
  isShared?: boolean;
}

export function Backends({ busy, idle, max, isShared }: BackendsProps): ReactNode {
  return (
    <span
      className="status-shares fleet-backends"
      title={isShared ? "All of a connection's schemas share one pool" : undefined}
    >
      <ShareBar
        shares={[
          { tone: 'info', count: busy },
          { tone: 'neutral', count: idle },
        ]}
        total={max ?? 0}
      />
      <span>
        {formatCount(busy)} busy, {formatCount(idle)} idle{max !== null && ` of ${formatCount(max)}`}
        {isShared && ' shared'}
      </span>
    </span>
  );
}

export function Waiting({ count }: { count: number }): ReactNode {
  return <span className={count > 0 ? 'fleet-waiting' : 'muted'}>{formatCount(count)}</span>;
}
