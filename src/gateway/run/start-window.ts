import { newAcquireContext } from '../../pool/acquire-context.js';
import { Semaphore, type Release } from '../../pool/semaphore.js';
import { forEachInSlices } from '../targets/slices.js';
import type { Target } from '../targets/target.js';
import type { TargetRun } from './target-run.js';

/** A fan-out of more runs than this is huge, and starts them through a window. */
export const HUGE_RUNS = 2048;

/** About this many runs of a huge fan-out wait in the queues for slots and backends. */
export const WINDOW_RUNS = 1024;

/** However many lanes share the window, each has room for this many. */
const LEAST_LANE_RUNS = 4;

/**
 * Starts the runs of a huge fan-out only as those before them get their backends. A run in a queue holds kilobytes, and
 * a cancel, a pause or a server's failure wakes a whole queue in one turn of the event loop.
 */
export class StartWindow {
  private readonly places = new Map<TargetRun, Release>();

  /** `startSlice` is given at most `sliceRuns` runs, and starts them in a turn of their own. */
  constructor(
    private readonly sliceRuns: number,
    private readonly startSlice: (runs: readonly TargetRun[]) => Promise<void>,
  ) {}

  /** Runs that wait for different things go in different lanes, so that a slow server holds up no other's targets. */
  async start(runs: readonly TargetRun[], limits: readonly Semaphore[]): Promise<void> {
    // Under a limit of the request's, all wait for that limit, and must pass it in the request's order.
    const lanes = limits.some(({ limit }) => limit < WINDOW_RUNS) ? [runs] : await lanesOf(runs);
    const size = Math.max(LEAST_LANE_RUNS, Math.floor(WINDOW_RUNS / lanes.length));
    for (const lane of lanes) void this.startLane(lane, size);
  }

  /** Call it when a run gets a backend or ends without one. */
  dequeued(run: TargetRun): void {
    this.places.get(run)?.();
    this.places.delete(run);
  }

  private async startLane(runs: readonly TargetRun[], size: number): Promise<void> {
    const room = new Semaphore(size);
    const context = newAcquireContext(this);
    const step = Math.min(this.sliceRuns, size >> 1);
    for (let first = 0; first < runs.length; first += step) {
      const slice = runs.slice(first, first + step);
      for (const run of slice)
        if (!isPausedAlone(run.target))
          this.places.set(run, room.hasRoom ? room.take() : await room.acquire(context));
      await this.startSlice(slice);
    }
  }
}

/** One lane for the targets of each `discover` connection, and one for the other targets of each server. */
async function lanesOf(runs: readonly TargetRun[]): Promise<TargetRun[][]> {
  const lanes = new Map<object, TargetRun[]>();
  await forEachInSlices(runs, (run) => {
    const { config } = run.target;
    const key = config.discover ? config : run.target.pool.server;
    if (!lanes.get(key)?.push(run)) lanes.set(key, [run]);
  });
  return [...lanes.values()];
}

/** Such a target takes no room in its lane, since those behind it could run. The schemas of a paused pool could not. */
function isPausedAlone(target: Target): boolean {
  return target.paused && (target.schema === undefined || !target.pool.paused);
}
