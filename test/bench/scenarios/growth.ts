// Ten times the work may cost at most twelve times the time.
import { openPgfan } from '../peers/pgfan.js';
import { PACES, race, type Pace } from '../race.js';
import type { Report } from '../report.js';
import type { Scenario } from '../scenario.js';
import type { Stage } from '../stage.js';
import { median } from '../statistics.js';
import { NO_RESET, raiseNotices, readRows, selectOne, type Workload } from '../workloads.js';

interface Dimension {
  what: string;
  smaller: number;
  workloadOf(size: number): Workload | Promise<Workload>;
  pace: Pace;
}

export const targets: Scenario = {
  name: 'targets',
  title: '`select 1` on ten times the targets, with `reset: none`',
  cluster: () => ({ settings: { max_connections: '4100' } }),
  run(stage, report) {
    const smaller = stage.size(200, 20);
    const { host, port } = stage.remote;
    const maxConnections = smaller / 4;
    const settings = { ...NO_RESET, servers: [{ host, port, maxConnections }] };
    return measureGrowth(stage, report, [
      {
        what: 'targets, each with an open backend',
        smaller,
        workloadOf: (connections) => ({ ...selectOne, connections }),
        pace: PACES.tensOfMilliseconds,
      },
      {
        what: `targets, logging in within a budget of ${maxConnections}`,
        smaller,
        workloadOf: (connections) => ({ ...selectOne, connections, settings }),
        pace: { ...PACES.seconds, rounds: 3 },
      },
    ]);
  },
};

export const growth: Scenario = {
  name: 'growth',
  title: 'ten times the rows, notices and callers, on 50 connections',
  run(stage, report) {
    const pace = { ...PACES.seconds, rounds: 5 };
    return measureGrowth(stage, report, [
      {
        what: 'rows each',
        smaller: stage.size(1000, 50),
        workloadOf: (count) => readRows(stage, count),
        pace,
      },
      {
        what: 'notices each, until all is written',
        smaller: stage.size(200, 20),
        workloadOf: (count) => raiseNotices(stage, count, 50),
        pace,
      },
      {
        what: 'callers of 4 requests each',
        smaller: stage.size(10, 1),
        workloadOf: (callers) => ({ ...selectOne, crowd: { callers, requestsEach: 4 } }),
        pace,
      },
    ]);
  },
};

async function measureGrowth(stage: Stage, report: Report, dimensions: Dimension[]) {
  const found = [];
  for (const { what, smaller, workloadOf, pace } of dimensions) {
    const entrants = [];
    for (const size of [smaller, smaller * 10]) {
      const workload = await workloadOf(size);
      entrants.push({ peer: await openPgfan(stage, workload), workload });
    }
    const timings = await race(stage, entrants, pace);
    const [smallMs, largeMs] = timings.map(({ laps }) => median(laps('writtenMs')));
    found.push({
      what,
      ratio: largeMs / smallMs,
      cells: [smaller, smallMs, smaller * 10, largeMs, timings[1].peakRssMb],
    });
  }
  report.table(
    ['growing', 'from', 'median ms', 'to', 'median ms', 'peak RSS MB'],
    found.map(({ what, cells }) => [what, ...cells]),
  );
  for (const { what, ratio } of found) {
    report.goal({ what: `Ten times the ${what}, time as a multiple`, value: ratio, atMost: 12 });
  }
}
