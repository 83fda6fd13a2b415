// CPU time per operation at several numbers of processes, and what the primary's part of it implies for many cores.
import type { BenchContext } from '../context.js';
import type { BenchReport } from '../report.js';
import { figure, median } from '../statistics.js';
import { takeTurns } from '../timing.js';
import { cpuMsOnceIdle, cpuSplit, totalOf, type CpuSplit } from '../usage.js';

export const PROCESS_COUNTS = [1, 2, 4];
const MANY_CORES = 16;
/** Each process compiles its own code, so a service's warm-up grows with their number. */
const WARM_UP_ROUNDS_EACH = 2;
const TURNS = { warmUp: 0, rounds: 3 };

/** One kind of work on one service. */
export interface Load {
  /** The primary, or the only process. */
  pid: number;
  /** Runs one round, checks it, and returns the number of operations. */
  run(): Promise<number>;
}

export interface WorkCost {
  work: string;
  /** The CPU time of one operation, for each of `PROCESS_COUNTS`. */
  costs: CpuSplit[];
}

/** `loads` has the same work for each of `PROCESS_COUNTS`. */
export async function measureCost(context: BenchContext, work: string, loads: Load[]): Promise<WorkCost> {
  for (const [index, load] of loads.entries()) {
    for (let left = context.size(WARM_UP_ROUNDS_EACH * PROCESS_COUNTS[index], 1); left > 0; left--)
      await load.run();
    await cpuMsOnceIdle(load.pid);
  }
  const rounds = await takeTurns(context, loads, TURNS, async ({ pid, run }) => {
    const before = cpuSplit(pid);
    const operations = await run();
    await cpuMsOnceIdle(pid);
    const after = cpuSplit(pid);
    return splitOf((part) => (after[part] - before[part]) / operations);
  });
  return { work, costs: rounds.map((taken) => splitOf((part) => median(taken.map((cost) => cost[part])))) };
}

function splitOf(ms: (part: keyof CpuSplit) => number): CpuSplit {
  return { mainThread: ms('mainThread'), otherThreads: ms('otherThreads'), descendants: ms('descendants') };
}

/**
 * Returns the most that these cores could give over one process, which is as fast as its main thread. Several
 * processes are no faster than the primary's main thread, nor than all the cores together.
 */
export function mostSpeedUp(single: CpuSplit, several: CpuSplit, cores: number): number {
  return single.mainThread / Math.max(several.mainThread, totalOf(several) / cores);
}

export function reportCosts(report: BenchReport, works: WorkCost[]) {
  report.table(
    [
      'one operation',
      'processes',
      'CPU µs',
      '× one process',
      "primary's share, %",
      'its main thread, µs',
      'its other threads, µs',
    ],
    works.flatMap(({ work, costs }) =>
      costs.map((cost, index) => [
        index === 0 ? work : '',
        PROCESS_COUNTS[index],
        totalOf(cost) * 1000,
        totalOf(cost) / totalOf(costs[0]),
        (1 - cost.descendants / totalOf(cost)) * 100,
        cost.mainThread * 1000,
        cost.otherThreads * 1000,
      ]),
    ),
  );
  report.note("CPU time is summed over all of pgfan's processes. A single process is its own primary");
  report.note(
    "The primary's other threads are its sink threads, and Node's compiler, collector and file threads",
  );
  for (const { work, costs } of works) {
    const most = figure(mostSpeedUp(costs[0], costs.at(-1)!, MANY_CORES));
    report.note(`Estimate for ${MANY_CORES} cores, ${work}: at most ${most} times one process's rate`);
  }
  report.note(
    `The estimates are not measurements. They assume the costs at ${PROCESS_COUNTS.at(-1)} processes, ` +
      'enough `notices.workers`, and other cores for Postgres and the callers',
  );
}
