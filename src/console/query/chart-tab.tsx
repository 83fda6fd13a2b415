import { useLayoutEffect, useMemo, useRef, useState, type ReactNode } from 'react';
import UPlot from 'uplot';
import { isNumeric, isTime, titleOf, type GridColumn, type GridTable } from '../ui/grid/table.js';
import { Segmented } from '../ui/layout.js';
import { themedAxis } from '../ui/plot.js';
import { Empty } from '../ui/states.js';
import { useStore } from '../ui/store.js';
import { colorOf, theme } from '../ui/theme.js';
import { useSize } from '../ui/use-size.js';
import { barsOf, defaultAxes, linesOf, type Bars, type ChartAxes, type Lines } from './chart-data.js';

/** Two lines, since values with all their digits are long. */
const LEGEND_HEIGHT = 54;
const TICK = new Intl.NumberFormat('en-US', { maximumSignificantDigits: 15 });

const isOrdered = (column: GridColumn): boolean => isNumeric(column) || isTime(column);

export default function ChartTab({ table }: { table: GridTable }): ReactNode {
  const { columns } = table;
  const [axes, setAxes] = useState(() => defaultAxes(table));
  const chart = useMemo(
    () => axes && (axes.kind === 'bars' ? barsOf(table, axes) : linesOf(table, axes)),
    [table, axes],
  );
  if (!axes) return <Empty title="A chart needs a column of numbers" />;

  const chooseKind = (kind: ChartAxes['kind']): void =>
    setAxes({
      ...axes,
      kind,
      x: kind === 'bars' || isOrdered(columns[axes.x]!) ? axes.x : columns.findIndex(isOrdered),
    });
  const columnSelect = (axis: 'x' | 'y', fits: (column: GridColumn) => boolean): ReactNode => (
    <select value={axes[axis]} onChange={(event) => setAxes({ ...axes, [axis]: Number(event.target.value) })}>
      {columns.map(
        (column, index) =>
          fits(column) && (
            <option key={index} value={index}>
              {titleOf(column)}
            </option>
          ),
      )}
    </select>
  );
  return (
    <>
      <div className="toolbar chart-controls">
        <Segmented
          label="Kind of chart"
          choices={[
            { id: 'bars', label: 'Bars' },
            { id: 'lines', label: 'Lines' },
          ]}
          value={axes.kind}
          onChange={chooseKind}
        />
        <label>Show {columnSelect('y', isNumeric)}</label>
        <label>by {columnSelect('x', axes.kind === 'bars' ? () => true : isOrdered)}</label>
        <span className="spacer" />
        <span className="muted small">{chart?.note}</span>
      </div>
      {!chart ? (
        <Empty title={`Several rows have the same ${columns[axes.x]!.name}`}>
          A line needs one row for each. Group by that column, or choose bars.
        </Empty>
      ) : 'bars' in chart ? (
        <BarChart chart={chart} />
      ) : (
        <LineChart chart={chart} xColumn={columns[axes.x]!} />
      )}
    </>
  );
}

function BarChart({ chart: { bars } }: { chart: Bars }): ReactNode {
  const values = bars.map(({ value }) => value);
  const [least, most] = [Math.min(0, ...values), Math.max(0, ...values)];
  const percent = (value: number): string => `${(100 * value) / (most - least || 1)}%`;
  return (
    <ul className="bars" aria-label="Bar chart" tabIndex={0}>
      {bars.map(({ label, target, value, text }, index) => (
        <li key={index}>
          <span className="truncate muted">{target}</span>
          <span className="truncate">{label}</span>
          <span className="track">
            <span
              style={{ marginLeft: percent(Math.min(0, value) - least), width: percent(Math.abs(value)) }}
            />
          </span>
          <span className="mono numeric truncate" title={text}>
            {text}
          </span>
        </li>
      ))}
    </ul>
  );
}

function LineChart({
  chart: { xs, xTexts, lines },
  xColumn,
}: {
  chart: Lines;
  xColumn: GridColumn;
}): ReactNode {
  const host = useRef<HTMLDivElement>(null);
  const { width, height } = useSize(host);
  const currentTheme = useStore(theme);
  useLayoutEffect(() => {
    if (width === 0) return;
    const axis = themedAxis();
    const values = (_plot: UPlot, ticks: number[]): string[] => ticks.map((tick) => TICK.format(tick));
    // The legend gives the values as Postgres printed them, since the plotted doubles may lack digits.
    const legendOf =
      (texts: (string | undefined)[]): UPlot.Series.Value =>
      (_plot, _value, _series, index) =>
        texts[index ?? -1] ?? '–';
    const plot = new UPlot(
      {
        width,
        height: Math.max(120, height - LEGEND_HEIGHT),
        scales: { x: { time: isTime(xColumn) } },
        tzDate: (seconds) => UPlot.tzDate(new Date(seconds * 1000), 'Etc/UTC'),
        axes: [
          isTime(xColumn)
            ? {
                ...axis,
                ...(xColumn.type === 'timestamptz' && { label: 'UTC', labelFont: axis.font, labelSize: 14 }),
              }
            : { ...axis, values, space: 90 },
          {
            ...axis,
            values,
            size: (_plot, labels) =>
              24 + 7 * Math.max(3, ...(labels ?? []).map((label) => label?.length ?? 0)),
          },
        ],
        series: [
          { label: xColumn.name, value: legendOf(xTexts) },
          ...lines.map(({ label, texts }, index) => ({
            label,
            value: legendOf(texts),
            stroke: colorOf(`--series-${index + 1}`),
            width: 1.5,
            spanGaps: true,
            points: { size: 4, fill: colorOf(`--series-${index + 1}`) },
          })),
        ],
      },
      [xs, ...lines.map(({ ys }) => ys)],
      host.current!,
    );
    return () => plot.destroy();
  }, [xs, xTexts, lines, xColumn, width, height, currentTheme]);
  return <div ref={host} className="line-chart" role="img" aria-label="Line chart" />;
}
