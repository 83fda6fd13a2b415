import type { Style } from './style.js';
import { duration } from './words.js';

/** `done` includes `failed`. */
export interface Counts {
  total: number;
  done: number;
  running: number;
  failed: number;
}

const WIDEST_BAR = 24;
const NARROWEST_BAR = 6;

/** Always narrower than the terminal, since a line that wrapped could not be erased. */
export function progressLine(
  { total, done, running, failed }: Counts,
  elapsedMs: number,
  style: Style,
): string {
  const figures = `${done}/${total} done, ${running} running, ${failed} failed, ${duration(elapsedMs)}`;
  const cells = Math.min(WIDEST_BAR, style.width - figures.length - 4);
  if (cells < NARROWEST_BAR) return figures.slice(0, style.width - 1);

  const share = (targets: number): number => Math.floor((cells * targets) / Math.max(total, 1));
  const bad = failed > 0 ? Math.max(1, share(failed)) : 0;
  const good = Math.max(0, share(done) - bad);
  const busy = Math.max(0, share(done + running) - good - bad);
  const bar =
    style.green('#'.repeat(good)) +
    style.red('x'.repeat(bad)) +
    style.yellow('-'.repeat(busy)) +
    ' '.repeat(cells - good - bad - busy);
  return `[${bar}] ${figures}`;
}
