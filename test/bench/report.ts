import type { Timing } from './race.js';
import type { Goal } from './scenario.js';

const COLUMNS = { median: 0.5, min: 0, p25: 0.25, p75: 0.75, max: 1 };

export function quantile(sorted: number[], fraction: number): number {
  const position = (sorted.length - 1) * fraction;
  const below = sorted[Math.floor(position)];
  return below + (sorted[Math.ceil(position)] - below) * (position % 1);
}

export function printTimings(timings: Timing[]) {
  const printRow = (label: string, cells: string[]) =>
    console.log(`  ${label.padEnd(16)}${cells.map((cell) => cell.padStart(9)).join('')}`);

  printRow('ms per fan-out', Object.keys(COLUMNS));
  for (const { name, sortedMs } of timings) {
    const cells = Object.values(COLUMNS).map((fraction) => quantile(sortedMs, fraction).toFixed(1));
    printRow(name, cells);
  }
}

export function ratioGoal(ours: Timing, theirs: Timing, atMost: number): Goal {
  const ratio = quantile(ours.sortedMs, 0.5) / quantile(theirs.sortedMs, 0.5);
  return {
    claim: `${ours.name}'s median is ${ratio.toFixed(2)} times ${theirs.name}'s (goal: at most ${atMost.toFixed(2)})`,
    met: ratio <= atMost,
  };
}
