// What the plots of all views share.
import type uPlot from 'uplot';
import 'uplot/dist/uPlot.min.css';
import { colorOf } from './theme.js';

/** An axis in the colors of the current theme. */
export function themedAxis(): uPlot.Axis {
  return {
    stroke: colorOf('--text-faint'),
    font: `11px ${getComputedStyle(document.body).fontFamily}`,
    grid: { stroke: colorOf('--border'), width: 1 },
    ticks: { show: false },
  };
}
