// A job's targets over time: how long each queued, connected and ran.
import { useVirtualizer } from '@tanstack/react-virtual';
import { useRef, useState, type ReactNode } from 'react';
import { STATUS_TONES, StatusBadge } from '../ui/badge.js';
import { formatDuration } from '../ui/format.js';
import { Icon } from '../ui/icon.js';
import { setParams, useRoute } from '../ui/router.js';
import type { JobTarget } from './job-targets.js';
import { TargetDialog } from './target-dialog.js';
import { isBlocked } from './waits.js';

const ROW_HEIGHT = 28;
const MAX_TICKS = 6;
const TICK_STEPS_MS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[1, 2, 5, 10, 15, 30].map((seconds) => seconds * 1000),
  ...[1, 2, 5, 10, 15, 30, 60, 120, 360, 720].map((minutes) => minutes * 60_000),
];

const startOf = ({ timing }: JobTarget): number =>
  timing ? timing.queueMs + timing.connectMs : Number.MAX_VALUE;

const ORDERS = {
  start: (one, other) => startOf(one) - startOf(other),
  name: () => 0,
  duration: (one, other) => (other.timing?.runMs ?? -1) - (one.timing?.runMs ?? -1),
} satisfies Record<string, (one: JobTarget, other: JobTarget) => number>;
type Order = keyof typeof ORDERS;

export function Timeline({ targets, spanMs }: { targets: JobTarget[]; spanMs: number }): ReactNode {
  const asked = useRoute().params.get('sort');
  const order: Order = asked === 'name' || asked === 'duration' ? asked : 'start';
  const rows = targets.toSorted(ORDERS[order]);
  const [openName, setOpenName] = useState<string>();
  const open = targets.find(({ target }) => target === openName);
  const scroller = useRef<HTMLDivElement>(null);
  const virtualizer = useVirtualizer({
    count: rows.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => ROW_HEIGHT,
    overscan: 12,
  });
  const percent = (ms: number): string => `${spanMs > 0 ? (100 * ms) / spanMs : 0}%`;
  const ticks = ticksOf(spanMs);
  const sorter = (id: Order, label: string): ReactNode => (
    <button
      type="button"
      aria-pressed={id === order}
      title={`Sort by ${id}`}
      onClick={() => setParams({ sort: id === 'start' ? undefined : id })}
    >
      {label}
      {id === order && <Icon name="down" />}
    </button>
  );

  return (
    <div className="timeline">
      <div className="timeline-row timeline-head">
        {sorter('name', 'Target')}
        <span>Status</span>
        <div className="timeline-track">
          {sorter('start', 'Start')}
          {ticks.map((ms) => (
            <span key={ms} className="timeline-tick" style={{ left: percent(ms) }}>
              {formatTick(ms)}
            </span>
          ))}
        </div>
        {sorter('duration', 'Ran for')}
      </div>
      <div ref={scroller} className="timeline-body">
        <ul aria-label="Timeline" style={{ height: virtualizer.getTotalSize() }}>
          {virtualizer.getVirtualItems().map(({ index, start }) => {
            const { target, status, timing, running } = rows[index]!;
            const tone = running && isBlocked(running) ? 'warn' : STATUS_TONES[status];
            const hasRun = timing !== undefined && timing.runMs > 0;
            return (
              <li key={target} aria-posinset={index + 1} aria-setsize={rows.length} style={{ top: start }}>
                <button type="button" className="timeline-row" onClick={() => setOpenName(target)}>
                  <span className="truncate" title={target}>
                    {target}
                  </span>
                  <span>
                    <StatusBadge status={status} />
                  </span>
                  <span className={`timeline-track tone-${tone}`} title={timing && describe(timing)}>
                    {ticks.map((ms) => (
                      <i key={ms} className="timeline-line" style={{ left: percent(ms) }} />
                    ))}
                    {timing && <i className="timeline-queue" style={{ width: percent(timing.queueMs) }} />}
                    {timing && (
                      <i className="timeline-connect" style={{ width: percent(timing.connectMs) }} />
                    )}
                    {hasRun && <i className="timeline-run" style={{ width: percent(timing.runMs) }} />}
                  </span>
                  <span className="numeric muted">{hasRun ? formatDuration(timing.runMs) : '–'}</span>
                </button>
              </li>
            );
          })}
        </ul>
      </div>
      <footer className="timeline-legend tone-neutral">
        <i className="timeline-queue" /> queued
        <i className="timeline-connect" /> connecting
        <i className="timeline-run" /> running
      </footer>
      {open && <TargetDialog {...open} onClose={() => setOpenName(undefined)} />}
    </div>
  );
}

function describe({ queueMs, connectMs, runMs }: NonNullable<JobTarget['timing']>): string {
  return `Queued for ${formatDuration(queueMs)}, connected in ${formatDuration(connectMs)}, ran for ${formatDuration(runMs)}`;
}

/** Round times, apart from those so near an end that their labels would not fit. */
function ticksOf(spanMs: number): number[] {
  const step =
    TICK_STEPS_MS.find((ms) => spanMs / ms <= MAX_TICKS) ??
    Math.ceil(spanMs / MAX_TICKS / 86_400_000) * 86_400_000;
  return Array.from({ length: Math.floor((spanMs * 0.97) / step) }, (_, index) => (index + 1) * step);
}

function formatTick(ms: number): string {
  return formatDuration(ms).replace(/\.0(?= )| 0 (?:s|min|h)$/, '');
}
