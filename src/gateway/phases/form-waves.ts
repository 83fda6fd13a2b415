// Divides a fan-out's targets among the waves that its request asks for.
import type { Wave } from '../../api/query-request.js';
import { Refusal } from '../../errors.js';
import { isGlob, MAX_GLOBS } from '../../api/globs.js';
import type { TargetIndex } from '../targets/selection.js';
import type { Target } from '../targets/target.js';

const SHARE = /^(\d{1,3}(?:\.\d{1,4})?)%$/;

/** Shares are counted in these parts of a percent, so that rounding up is exact. */
const PARTS_OF_PERCENT = 10_000;

/**
 * Gives the places of each wave's targets, and no empty wave. Throws a Refusal for a wave that cannot be formed. A wave
 * whose selectors match none of `targets` would let the next one go first, so only a retry, which has some of the first
 * job's targets, may have one.
 */
export function formWaves(
  asked: readonly Wave[],
  targets: readonly Target[],
  index: TargetIndex,
  isRetry: boolean,
): number[][] {
  if (asked.flat().filter((item) => typeof item === 'string' && isGlob(item)).length > MAX_GLOBS)
    throw new Refusal('invalid_request', `waves: may hold at most ${MAX_GLOBS} globs`);
  const isTaken = new Uint8Array(targets.length);
  let next = 0;
  const takeNext = (size: number): number[] => {
    const wave: number[] = [];
    for (; next < targets.length && wave.length < size; next++) if (!isTaken[next]) wave.push(next);
    return wave;
  };

  let select: ReturnType<TargetIndex['selectorAmong']> | undefined;
  const takeMatching = (selectors: string | string[], field: string): number[] => {
    const places = (select ??= index.selectorAmong(targets))(selectors, isRetry ? undefined : field);
    if (!places && !isRetry)
      throw new Refusal('unknown_target', `${field}: it matches none of the request's targets`);
    const wave: number[] = [];
    for (const place of places ?? []) {
      if (place >= next && !isTaken[place]) wave.push(place);
      isTaken[place] = 1;
    }
    return wave.sort((a, b) => a - b);
  };

  const waves = asked.map((wave, number) => {
    const field = `waves.${number}`;
    if (typeof wave === 'number') return takeNext(wave);
    if (typeof wave === 'string' && wave.endsWith('%')) return takeNext(shareOf(targets.length, wave, field));
    return takeMatching(wave, field);
  });
  return [...waves, takeNext(Infinity)].filter((wave) => wave.length > 0);
}

/** Throws the Refusal that `formWaves` would throw for a share, whatever the targets. */
export function refuseBadShares(asked: readonly Wave[]): void {
  for (const [number, wave] of asked.entries())
    if (typeof wave === 'string' && wave.endsWith('%')) shareOf(0, wave, `waves.${number}`);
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
