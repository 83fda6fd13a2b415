import type { ReactNode } from 'react';
import { countOf, formatCount } from '../ui/format.js';
import { Panel } from '../ui/layout.js';
import { setParams } from '../ui/router.js';
import { selectorFor } from './filter.js';
import type { NoticeEntry } from './history.js';

const MOST_TARGETS = 15;

/** Which targets the shown notices come from. Choosing one follows it alone. */
export function BusiestTargets({ notices }: { notices: NoticeEntry[] }): ReactNode {
  const counts = new Map<string, { target: string; all: number; warnings: number }>();
  for (const { notice } of notices) {
    const { target, severity } = notice;
    let count = counts.get(target);
    if (!count) counts.set(target, (count = { target, all: 0, warnings: 0 }));
    count.all++;
    if (severity === 'WARNING') count.warnings++;
  }
  const busiest = [...counts.values()]
    .sort((a, b) => b.all - a.all || b.warnings - a.warnings)
    .slice(0, MOST_TARGETS);
  const widthOf = (count: number): string => `${(100 * count) / busiest[0]!.all}%`;

  return (
    <Panel title="Busiest targets">
      <div className="busiest-targets">
        {busiest.map(({ target, all, warnings }) => (
          <button
            key={target}
            type="button"
            title={`${target}: ${countOf(all, 'notice')}, with ${countOf(warnings, 'warning')}`}
            onClick={() => setParams({ targets: selectorFor(target) })}
          >
            <span className="truncate">{target}</span>
            <span className="numeric muted">{formatCount(all)}</span>
            <span className="share">
              <span className="tone-warn" style={{ width: widthOf(warnings) }} />
              <span className="tone-info" style={{ width: widthOf(all - warnings) }} />
            </span>
          </button>
        ))}
        {counts.size === 0 && <p className="muted">None yet</p>}
        {counts.size > MOST_TARGETS && (
          <p className="muted small">and {countOf(counts.size - MOST_TARGETS, 'more target')}</p>
        )}
      </div>
    </Panel>
  );
}
