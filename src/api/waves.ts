import type { Wave } from './query-request.js';

/** Parses `1,10%,eu+us`: a number of targets, a share of them all, or selectors joined by a plus. Throws a RangeError. */
export function parseWaves(text: string): Wave[] {
  return text.split(',').map((item): Wave => {
    const wave = item.trim();
    if (/^[1-9]\d{0,8}$/.test(wave)) return Number(wave);
    if (/^\d+(\.\d+)?%$/.test(wave)) return wave;
    const selectors = wave.split('+').map((selector) => selector.trim());
    if (selectors.some((selector) => /^-?[\d.]*%?$/.test(selector)))
      throw new RangeError('Each wave must be a count above 0, a share or a selector, as in 1,10%,eu.');
    return selectors;
  });
}
