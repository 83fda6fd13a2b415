import { setFlagsFromString } from 'node:v8';

/**
 * V8 counts new buffers against the heap's next full collection. With a small heap it may set that limit so low that every
 * few large answers cause one. This fixes the heap's growth at the factor that V8 itself chooses when it is busy.
 */
export function tuneHeapGrowth(): void {
  setFlagsFromString('--heap-growing-percent=300');
}
