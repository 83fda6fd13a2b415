// Ten times the work may cost at most twelve times the time.
import { openPgfan } from '../peers/pgfan.js';
import { SCHEDULES, timePeers, type RoundSchedule } from '../timing.js';
import type { BenchReport } from '../report.js';
import type { Scenario } from '../scenario.js';
import type { BenchContext } from '../context.js';
import { median } from '../statistics.js';
import { NO_RESET, raiseNotices, readRows, selectOne, type Workload } from '../workloads.js';

interface Dimension {
  what: string;
  smaller: number;
  workloadOf(size: number): Workload | Promise<Workload>;
  schedule: RoundSchedule;
}

export const targets: Scenario = {
  name: 'targets',
  title: '`select 1` on ten times the targets, with `reset: none`',
  cluster: () => ({ settings: { max_connections: '4100' } }),
  run(context, report) {
    const smaller = context.size(200, 20);
    const { host, port } = context.remote;
    const maxConnections = smaller / 4;
    const settings = { ...NO_RESET, servers: [{ host, port, maxConnections }] };
    return measureGrowth(context, report, [
      {
        what: 'targets, each with an open backend',
        smaller,
        workloadOf: (connections) => ({ ...selectOne, connections }),
        schedule: SCHEDULES.tensOfMilliseconds,
      },
      {
        what: `targets, logging in within a budget of ${maxConnections}`,
        smaller,
        workloadOf: (connections) => ({ ...selectOne, connections, settings }),
        schedule: { ...SCHEDULES.seconds, rounds: 3 },
      },
    ]);
  },
};

export const growth: Scenario = {
  name: 'growth',
  title: 'ten times the rows, notices and callers, on 50 connections',
  run(context, report) {
    const schedule = { ...SCHEDULES.seconds, rounds: 5 };
    return measureGrowth(context, report, [
      {
        what: 'rows each',
        smaller: context.size(1000, 50),
        workloadOf: (count) => readRows(context, count),
        schedule,
      },
      {
        what: 'notices each, until all is written',
        smaller: context.size(200, 20),
        workloadOf: (count) => raiseNotices(context, count, 50),
        schedule,
      },
      {
        what: 'callers of 4 requests each',
        smaller: context.size(10, 1),
        workloadOf: (callers) => ({ ...selectOne, concurrent: { callers, requestsEach: 4 } }),
        schedule,
      },
    ]);
  },
};

async function measureGrowth(context: BenchContext, report: BenchReport, dimensions: Dimension[]) {
  const found = [];
  for (const { what, smaller, workloadOf, schedule } of dimensions) {
    const timedPeers = [];
    for (const size of [smaller, smaller * 10]) {
      const workload = await workloadOf(size);
      timedPeers.push({ peer: await openPgfan(context, workload), workload });
    }
    const timings = await timePeers(context, timedPeers, schedule);
    const [smallMs, largeMs] = timings.map(({ measurements }) => median(measurements('writtenMs')));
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
