// A browser may refuse storage, or have it full. The console then forgets, and goes on.
import { CONSOLE_URL } from './urls.js';

type Area = 'localStorage' | 'sessionStorage';

/** Several services may share a host, under different prefixes. */
const keyOf = (name: string): string => `pgfan:${CONSOLE_URL.pathname}:${name}`;

export function readStored(area: Area, name: string): unknown {
  try {
    return JSON.parse(window[area].getItem(keyOf(name)) ?? '');
  } catch {
    return undefined;
  }
}

/** Undefined removes the entry. */
export function writeStored(area: Area, name: string, value: unknown): void {
  try {
    if (value === undefined) window[area].removeItem(keyOf(name));
    else window[area].setItem(keyOf(name), JSON.stringify(value));
  } catch {
    // See the head of this file.
  }
}
