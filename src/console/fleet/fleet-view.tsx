import type { ReactNode } from 'react';
import { usePoll } from '../api/use-poll.js';
import { useRoute } from '../ui/router.js';
import { Sections } from '../ui/sections.js';
import { NoSuchPage, Polled } from '../ui/states.js';
import { useActions } from './actions.js';
import { TargetsPage } from './connections.js';
import { DriftPage } from './drift.js';
import { loadFleet, type Fleet } from './fleet.js';
import { useSamples } from './metrics.js';
import { MigrationsPage } from './migrations.js';
import { Overview } from './overview.js';
import './fleet.css';

const POLL_MS = 3000;
/** The other pages need the fleet only to know what is paused. */
const SLOW_POLL_MS = 15_000;

export default function FleetView(): ReactNode {
  const path = useRoute().segments.join('/');
  const poll = usePoll(loadFleet, path === 'fleet' || path === 'fleet/targets' ? POLL_MS : SLOW_POLL_MS);
  const samples = useSamples();
  const { actions, dialog } = useActions(poll.refresh);
  const sections = [
    { id: 'fleet', label: 'Overview' },
    { id: 'fleet/targets', label: 'Targets', count: poll.data?.targets.length },
    { id: 'fleet/migrations', label: 'Migrations' },
    { id: 'fleet/drift', label: 'Drift' },
  ];

  const pageOf = (fleet: Fleet): ReactNode => {
    switch (path) {
      case 'fleet':
        return (
          <Overview fleet={fleet} samples={samples} actions={actions} isStale={poll.error !== undefined} />
        );
      case 'fleet/targets':
        return <TargetsPage fleet={fleet} actions={actions} />;
      case 'fleet/migrations':
        return <MigrationsPage fleet={fleet} />;
      case 'fleet/drift':
        return <DriftPage fleet={fleet} />;
      default:
        return <NoSuchPage home="fleet" title="Fleet" />;
    }
  };
  return (
    <Sections title="Fleet" sections={sections} current={path}>
      <Polled poll={poll}>{pageOf}</Polled>
      {dialog}
    </Sections>
  );
}
