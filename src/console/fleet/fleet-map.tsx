import type { ReactNode } from 'react';
import { setParams, useRoute } from '../ui/router.js';
import { MAX_NAMED, StatusCounts, StatusMap, type MapTarget } from '../ui/status-map.js';

/** A square for each target, where there are too many to read in a table. Choosing one searches for it. */
export function FleetMap({ targets }: { targets: MapTarget[] }): ReactNode {
  const selected = useRoute().params.get('q') ?? undefined;
  if (targets.length <= MAX_NAMED) return null;
  return (
    <section className="panel panel-body fleet-map" aria-label="Map">
      <StatusMap
        targets={targets}
        selected={selected}
        onSelect={(name) => setParams({ q: name, state: undefined })}
      />
      <StatusCounts targets={targets} />
    </section>
  );
}
