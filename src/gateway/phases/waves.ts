// Runs a fan-out's targets in stages, each only if all before it succeeded.
import { SqlError, SqlState } from '../../errors.js';
import type { FanOut, Phase } from '../fan-out.js';
import { Stop } from '../outcome.js';

/** The phase that takes the place of `RUN_ALL_TARGETS` in a request with `waves`. */
export class WavesPhase implements Phase {
  constructor(
    /** The places of each wave's targets in the fan-out. No wave is empty. */
    readonly waves: readonly number[][],
  ) {}

  get audit(): object {
    return { waves: this.waves.map(({ length }) => length) };
  }

  async run(fanOut: FanOut): Promise<boolean> {
    let stop: Stop | undefined;
    for (const [number, places] of this.waves.entries()) {
      const runs = places.map((place) => fanOut.runs[place]!);
      if (stop) for (const run of runs) run.stop(stop);
      if ((await fanOut.runTargets(runs)) || stop) continue;
      const failed = runs.find(({ status }) => status !== 'ok' && status !== 'skipped') ?? runs[0]!;
      const why = `not started, because ${failed.target.name} did not succeed in wave ${number + 1}`;
      stop = new Stop('skipped', new SqlError(SqlState.notStarted, why));
    }
    return !stop;
  }
}
