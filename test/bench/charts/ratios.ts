import type { Ratios } from '../report.js';
import { chart, colorOf, element, text, WIDTH } from './svg.js';

const [LEFT, RIGHT, ROW] = [172, WIDTH - 50, 19];
const LABELS: Record<string, string> = {
  plproxy: 'PL/Proxy',
  pg: 'gateway on pg',
  postgres: 'gateway on postgres.js',
  floor: 'only draining',
};

/** A bar for each peer on each workload, with a line through dblink's. */
export function ratiosChart(workloads: Ratios[]): string {
  const largest = Math.max(...workloads.flatMap(({ peers }) => peers.map(({ ratio }) => ratio)));
  const x = (ratio: number) => LEFT + (ratio / largest) * (RIGHT - LEFT);
  const parts: string[] = [];
  let y = 54;
  for (const { workload, peers } of workloads) {
    parts.push(text(8, y + 20, workload, { 'font-weight': 'bold' }));
    y += 28;
    const mark = { x1: x(1), x2: x(1), y1: y, y2: y + peers.length * ROW, stroke: colorOf('dblink') };
    for (const { name, ratio } of peers.toSorted((a, b) => a.ratio - b.ratio)) {
      const fill = colorOf(name);
      const style: Record<string, string> = name === 'pgfan' ? { fill, 'font-weight': 'bold' } : {};
      parts.push(text(LEFT - 8, y + 14, LABELS[name] ?? name, { ...style, 'text-anchor': 'end' }));
      parts.push(
        element('rect', { x: LEFT, y: y + 3, width: x(ratio) - LEFT, height: ROW - 6, rx: 2, fill }),
      );
      // The figure is placed past dblink's line, which would otherwise cross it when a bar ends just short of the
      // line.
      parts.push(text(x(Math.max(ratio, 1)) + 6, y + 14, ratio.toFixed(2), style));
      y += ROW;
    }
    parts.push(element('line', { ...mark, 'stroke-dasharray': '3 3' }));
  }
  const subtitle = 'Medians on 50 connections, each doing the work named. Shorter is faster.';
  return chart("Time per fan-out, as a multiple of dblink's", subtitle, y + 12, parts);
}
