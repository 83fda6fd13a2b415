// The live plots of throughput, latency, waits and backends.
import { useLayoutEffect, useMemo, useRef, useState, type ReactNode } from 'react';
import uPlot from 'uplot';
import { TARGET_STATUSES } from '../../api/statuses.js';
import { formatClock, formatCount, formatDuration } from '../ui/format.js';
import { themedAxis } from '../ui/plot.js';
import { useStore } from '../ui/store.js';
import { colorOf, theme } from '../ui/theme.js';
import { Step, valueOf, type Sample } from './metrics.js';

interface Line {
  label: string;
  color: string;
  read: (step: Step) => number | null;
  /** The line is left out while this metric is missing or zero. */
  needs?: string;
}

interface PlotKind {
  title: string;
  unit: string;
  format: (value: number) => string;
  /** The least that the vertical axis shows. */
  floor: number;
  lines: Line[];
}

const OUTCOMES = 'pgfan_target_outcomes_total';
const LEASES = 'pgfan_wire_leases_total';
const FAILED = TARGET_STATUSES.filter((status) => status !== 'ok');
const SHORTEST_SPAN_S = 60;
const HEIGHT = 132;

const formatRate = (rate: number): string =>
  rate < 10 ? String(+rate.toFixed(1)) : formatCount(Math.round(rate));
const TICK = new Intl.NumberFormat('en-US', { notation: 'compact', maximumFractionDigits: 2 });
const clockOf = (seconds: number): string => formatClock(seconds * 1000);

const KINDS: PlotKind[] = [
  {
    title: 'Throughput',
    unit: 'targets per second',
    format: formatRate,
    floor: 4,
    lines: [
      { label: 'ok', color: '--series-1', read: (step) => step.perSecond(OUTCOMES, ['ok']) },
      { label: 'failed', color: '--danger', read: (step) => step.perSecond(OUTCOMES, FAILED) },
      { label: 'pooler', color: '--series-3', read: (step) => step.perSecond(LEASES), needs: LEASES },
    ],
  },
  {
    title: 'Latency',
    unit: "a target's SQL, ms",
    format: formatDuration,
    floor: 4,
    lines: [{ label: 'mean', color: '--series-5', read: (step) => step.meanMs('pgfan_target_run_seconds') }],
  },
  {
    title: 'Waits',
    unit: 'for a backend, ms',
    format: formatDuration,
    floor: 4,
    lines: [{ label: 'mean', color: '--series-2', read: (step) => step.meanMs('pgfan_target_wait_seconds') }],
  },
  {
    title: 'Load',
    unit: 'backends and targets',
    format: formatCount,
    floor: 4,
    lines: [
      {
        label: 'busy',
        color: '--series-3',
        read: ({ after }) =>
          valueOf(after, 'pgfan_pool_backends') - valueOf(after, 'pgfan_pool_idle_backends'),
      },
      { label: 'queued', color: '--series-2', read: ({ after }) => valueOf(after, 'pgfan_queued_targets') },
    ],
  },
];

export function Plots({ samples }: { samples: Sample[] }): ReactNode {
  const last = samples.at(-1)!;
  return (
    <div className="fleet-plots">
      {KINDS.map((kind) => {
        const lines = kind.lines.filter(({ needs }) => !needs || valueOf(last, needs) > 0);
        return <Plot key={`${kind.title} ${lines.length}`} kind={{ ...kind, lines }} samples={samples} />;
      })}
    </div>
  );
}

/** It keeps its first `kind`. */
function Plot(props: { kind: PlotKind; samples: Sample[] }): ReactNode {
  const { samples } = props;
  const [kind] = useState(props.kind);
  const [pointedAt, setPointedAt] = useState<number | null>(null);
  const host = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(null);
  const currentTheme = useStore(theme);
  const data = useMemo((): uPlot.AlignedData => {
    const steps = samples.slice(1).map((sample, index) => new Step(samples[index]!, sample));
    return [
      steps.map(({ after }) => after.time / 1000),
      ...kind.lines.map(({ read }) => steps.map((step) => (step.isGap ? null : read(step)))),
    ];
  }, [kind, samples]);

  useLayoutEffect(() => {
    const element = host.current!;
    const made = (plot.current = new uPlot(
      optionsOf(kind, element.clientWidth, setPointedAt),
      [[]],
      element,
    ));
    const resizes = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height: HEIGHT }));
    resizes.observe(element);
    return () => {
      resizes.disconnect();
      made.destroy();
    };
  }, [kind, currentTheme]);
  useLayoutEffect(() => {
    // A second line that never leaves zero is not drawn, since it would only color the axis.
    const [times, ...lines] = data;
    const drawn = lines.map((line, index) =>
      index === 0 || line.some(Boolean) ? line : Array.from(line, () => null),
    );
    plot.current!.setData([times, ...drawn]);
  }, [data, currentTheme]);

  const index = pointedAt ?? data[0].length - 1;
  const time = pointedAt === null ? undefined : data[0][index];
  return (
    <figure className="panel fleet-plot" aria-label={kind.title}>
      <figcaption>
        <h2>{kind.title}</h2>
        <span className="muted small truncate">{time === undefined ? kind.unit : clockOf(time)}</span>
      </figcaption>
      <dl>
        {kind.lines.map(({ label, color }, line) => {
          const value = data[line + 1]![index];
          return (
            <div key={label}>
              <dt>
                <i style={{ background: `var(${color})` }} />
                {label}
              </dt>
              <dd>{typeof value === 'number' ? kind.format(value) : '–'}</dd>
            </div>
          );
        })}
      </dl>
      <div ref={host} aria-hidden="true" />
      {!data[1]!.some((value) => value !== null) && (
        <p className="muted small">
          {samples.length < 2 ? 'Sampling…' : 'No target has finished in this time'}
        </p>
      )}
    </figure>
  );
}

function optionsOf(
  { lines, floor }: PlotKind,
  width: number,
  onPoint: (index: number | null) => void,
): uPlot.Options {
  const axis = themedAxis();
  return {
    width,
    height: HEIGHT,
    padding: [8, 32, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, setScale: false }, sync: { key: 'fleet' } },
    hooks: { setCursor: [({ cursor }) => onPoint(cursor.idx ?? null)] },
    scales: {
      x: {
        time: false,
        range: ({ data: [times] }) => {
          const end = times[times.length - 1] ?? Date.now() / 1000;
          return [Math.min(times[0] ?? end, end - SHORTEST_SPAN_S), end];
        },
      },
      y: { range: (_plot, _min, max) => [0, Math.max(floor, (max ?? 0) * 1.1)] },
    },
    axes: [
      {
        ...axis,
        size: 24,
        space: 76,
        incrs: [10, 20, 30, 60, 120, 300],
        grid: { show: false },
        values: (_plot, ticks, _axis, _space, step) =>
          ticks.map((tick) => clockOf(tick).slice(0, step < 60 ? 8 : 5)),
      },
      {
        ...axis,
        size: 40,
        space: 28,

        values: (_plot, ticks) => ticks.map((tick) => TICK.format(tick)),
      },
    ],
    series: [
      {},
      ...lines.map(({ color }): uPlot.Series => {
        const stroke = colorOf(color);
        return {
          stroke,
          fill: stroke.replace(')', ', 0.08)'),
          width: 1.5,
          points: { show: false, size: 4, fill: stroke, filter: lonePoints },
        };
      }),
    ],
  };
}

/** A value between two gaps has no line, so it gets a dot. */
function lonePoints({ data }: uPlot, series: number): number[] {
  const isSet = (index: number): boolean => typeof data[series]?.[index] === 'number';
  return Array.from(data[0], (_, index) => index).filter(
    (index) => isSet(index) && !isSet(index - 1) && !isSet(index + 1),
  );
}
