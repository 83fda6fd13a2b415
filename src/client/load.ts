import type { ApiCall } from './request-sender.js';
import type { LoadFile, LoadRequest, Selectors } from './requests.js';

export function loadCall({ waves, ...rest }: LoadRequest, file: LoadFile): ApiCall {
  const isIterable = typeof file === 'object' && file !== null && Symbol.asyncIterator in file;
  if (typeof file !== 'string' && !(file instanceof Uint8Array) && !isIterable)
    throw new TypeError('the file must be its text, its bytes, or a stream of them');
  return { method: 'POST', path: '/v1/load', query: { ...rest, waves: waves?.map(waveText) }, file };
}

/** The plus after a list's last selector keeps one such as `10` from being a count. */
function waveText(wave: number | Selectors): string {
  if (typeof wave === 'number' || (typeof wave === 'string' && wave.endsWith('%'))) return String(wave);
  return `${[wave].flat().join('+')}+`;
}
