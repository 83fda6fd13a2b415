// Runs a fan-out's targets in stages, each only if all before it succeeded.
import type { Wave } from '../../api/query-request.js';
import { Refusal, SqlError, SqlState } from '../../errors.js';
import type { FanOut, Phase } from '../fan-out.js';
import { Stop } from '../outcome.js';
import { isGlob, MAX_GLOBS, type TargetIndex } from '../targets/selection.js';
import type { Target } from '../targets/target.js';

const SHARE = /^(\d{1,3}(?:\.\d{1,4})?)%$/;

/** Shares are counted in these parts of a percent, so that rounding up is exact. */
const PARTS_OF_PERCENT = 10_000;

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

/**
 * Throws a Refusal for a wave that cannot be formed. A wave whose selectors match none of `targets` would let the next
 * one go first, so only a retry, which has some of the first job's targets, may have one.
 */
export function formWaves(
  asked: readonly Wave[],
  targets: readonly Target[],
  index: TargetIndex,
  isRetry: boolean,
): number[][] {
  const waves: number[][] = [];
  if (asked.flat().filter((item) => typeof item === 'string' && isGlob(item)).length > MAX_GLOBS)
    throw new Refusal('invalid_request', `waves: may hold at most ${MAX_GLOBS} globs`);
  let left = targets.map((_, place) => place);
  const take = (isInWave: (place: number, position: number) => boolean): void => {
    const wave = left.filter(isInWave);
    left = left.filter((place, position) => !isInWave(place, position));
    if (wave.length > 0) waves.push(wave);
  };
  asked.forEach((wave, number) => {
    const field = `waves.${number}`;
    if (typeof wave === 'number' || (typeof wave === 'string' && wave.endsWith('%'))) {
      const size = typeof wave === 'number' ? wave : shareOf(targets.length, wave, field);
      return take((_, position) => position < size);
    }
    const matched = new Set(isRetry ? index.within([wave].flat()).all : index.select(wave, field));
    if (!isRetry && !targets.some((target) => matched.has(target)))
      throw new Refusal('unknown_target', `${field}: it matches none of the request's targets`);
    take((place) => matched.has(targets[place]!));
  });
  take(() => true);
  return waves;
}

function shareOf(total: number, share: string, field: string): number {
  const percent = Number(SHARE.exec(share)?.[1]);
  if (!(percent > 0 && percent <= 100))
    throw new Refusal(
      'invalid_request',
      `${field}: a share must be above 0% and at most 100%, such as "10%"`,
    );
  return Math.ceil((total * Math.round(percent * PARTS_OF_PERCENT)) / (100 * PARTS_OF_PERCENT));
}
