import { setImmediate as nextTurn } from 'node:timers/promises';

const SLICE_MS = 5;

/** Visits every item, and lets the event loop turn every few milliseconds. A short list is done before this returns. */
export async function forEachInSlices<Item>(
  items: Iterable<Item>,
  visit: (item: Item) => void,
): Promise<void> {
  let endsAt = performance.now() + SLICE_MS;
  for (const item of items) {
    if (performance.now() > endsAt) {
      await nextTurn();
      endsAt = performance.now() + SLICE_MS;
    }
    visit(item);
  }
}
