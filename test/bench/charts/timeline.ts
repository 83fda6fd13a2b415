import { PAUSE_PERIOD_MS } from '../fifo.js';
import { figure, median, worst } from '../statistics.js';
import { chart, colorOf, element, INK, text, WIDTH } from './svg.js';

const [LEFT, RIGHT, TOP, BOTTOM, HEIGHT] = [76, WIDTH - 16, 100, 340, 388];

export interface TimelineSample {
  /** When the fan-out was sent, by the wall clock. */
  sentAt: number;
  ms: number;
}

/** Time per fan-out over the seconds. The series ran one after another, each from the start of a period. */
export function timelineChart(
  series: { name: string; samples: TimelineSample[] }[],
  durationMs: number,
): string {
  const longest = worst(series.flatMap(({ samples }) => samples.map(({ ms }) => ms)));
  const step = [10, 25, 50, 100, 250, 500].find((each) => longest <= each * 6) ?? 1000;
  const topMs = Math.ceil(longest / step) * step;
  const x = (ms: number) => LEFT + (ms / durationMs) * (RIGHT - LEFT);
  const y = (ms: number) => BOTTOM - (ms / topMs) * (BOTTOM - TOP);
  const parts: string[] = [];

  for (let from = PAUSE_PERIOD_MS / 2; from < durationMs; from += PAUSE_PERIOD_MS) {
    const width = x(PAUSE_PERIOD_MS / 2) - LEFT;
    parts.push(element('rect', { x: x(from), y: TOP, width, height: BOTTOM - TOP, opacity: 0.14 }));
    parts.push(text(x(from) + width / 2, TOP - 6, 'log paused', { 'text-anchor': 'middle' }));
  }
  for (let ms = 0; ms <= topMs; ms += step) {
    parts.push(
      element('line', { x1: LEFT, x2: RIGHT, y1: y(ms), y2: y(ms), stroke: INK, opacity: ms ? 0.25 : 1 }),
    );
    parts.push(text(LEFT - 8, y(ms) + 4, `${figure(ms)} ms`, { 'text-anchor': 'end' }));
  }
  for (let ms = 0; ms <= durationMs; ms += 1000) {
    parts.push(text(x(ms), BOTTOM + 18, `${ms / 1000} s`, { 'text-anchor': 'middle' }));
  }
  parts.push(
    text((LEFT + RIGHT) / 2, BOTTOM + 38, 'each dash is one fan-out, from request to answer', {
      'text-anchor': 'middle',
    }),
  );

  for (const [index, { name, samples }] of series.entries()) {
    const color = colorOf(name);
    const origin = samples[0].sentAt - (samples[0].sentAt % PAUSE_PERIOD_MS);
    for (const { sentAt, ms } of samples) {
      const span = {
        x1: x(sentAt - origin),
        x2: Math.min(x(sentAt - origin + ms), RIGHT),
        y1: y(ms),
        y2: y(ms),
      };
      parts.push(element('line', { ...span, stroke: color, 'stroke-width': 4 }));
    }

    const times = samples.map(({ ms }) => ms);
    const legend = `${name}: median ${figure(median(times))} ms, worst ${figure(worst(times))} ms`;
    parts.push(text(8 + index * 360, 68, legend, { fill: color, 'font-weight': 'bold' }));
  }
  const title = 'Time per fan-out while the log pauses one second in two';
  const subtitle =
    '50 connections, 100 notices of 1 kB each. What its buffer cannot hold, pgfan drops and counts.';
  return chart(title, subtitle, HEIGHT, parts);
}
