import type { ReactNode } from 'react';
import type { Poll } from '../api/use-poll.js';
import { Badge } from '../ui/badge.js';
import { countOf } from '../ui/format.js';
import { Panel } from '../ui/layout.js';
import { Link } from '../ui/router.js';
import { Empty } from '../ui/states.js';
import { Table, type TableColumn } from '../ui/table.js';
import type { Actions } from './actions.js';
import { Attention } from './attention.js';
import { Backends, MemberTable, Waiting } from './connections.js';
import { targetsPath, type Fleet, type FleetServer } from './fleet.js';
import type { Sample } from './metrics.js';
import { Plots } from './plots.js';

const ROWS = 20;

const SERVER_COLUMNS: TableColumn<FleetServer>[] = [
  { header: 'Server', cell: ({ name }) => <strong className="fleet-name">{name}</strong> },
  { header: 'State', width: '10%', cell: serverBadge },
  {
    header: 'Backends in the budget',
    width: '27%',
    cell: ({ busy, open, maxConnections }) => (
      <Backends busy={busy} idle={Math.max(0, open - busy)} max={maxConnections} />
    ),
  },
  { header: 'Waiting', width: '7%', numeric: true, cell: ({ waiting }) => <Waiting count={waiting} /> },
  {
    header: 'Targets',
    width: '28%',
    cell: ({ name, targets }) => <Link to={targetsPath({ server: name })}>{countOf(targets, 'target')}</Link>,
  },
];

/** pgfan sends no probes, so it knows that a server is up only while it has a backend there. */
function serverBadge({ down, full, open }: FleetServer): ReactNode {
  if (down) return <Badge tone="danger">down</Badge>;
  if (full) return <Badge tone="warn">full</Badge>;
  return open > 0 ? (
    <Badge tone="ok">up</Badge>
  ) : (
    <Badge title="pgfan has no backend there now">not in use</Badge>
  );
}

interface OverviewProps {
  fleet: Fleet;
  samples: Poll<Sample[]>;
  actions: Actions | undefined;
  isStale: boolean;
}

export function Overview(props: OverviewProps): ReactNode {
  const { fleet, samples, actions } = props;
  const servers = fleet.servers.toSorted((one, other) => Number(other.down) - Number(one.down));
  return (
    <>
      <Attention {...props} />
      {samples.data && <Plots samples={samples.data} />}
      {fleet.connections.length === 0 ? (
        <Empty icon="database" title="There are no targets">
          Add connections to the settings, or use a token that may reach some.
        </Empty>
      ) : (
        <>
          <Panel title="Servers">
            <Table
              label="Servers"
              columns={SERVER_COLUMNS}
              rows={servers}
              keyOf={({ name }) => name}
              pageSize={ROWS}
            />
          </Panel>
          <Panel title="Connections" actions={<Link to="fleet/targets">All targets</Link>}>
            <MemberTable label="Connections" members={fleet.connections} actions={actions} pageSize={ROWS} />
          </Panel>
        </>
      )}
    </>
  );
}
