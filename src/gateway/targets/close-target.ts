import type { FindSuccessor } from '../../pool/pool.js';
import type { Target } from './target.js';

/** No one could resume a target that has left the fleet, so callers who wait at its pause go to a successor, or fail. */
export function closeTarget(target: Target, findSuccessor?: FindSuccessor): Promise<void> {
  // A successor's pool logs in as the DSN's user, so it cannot serve those who log in as themselves.
  if (target.paused) for (const pool of target.pools.slice(1)) void pool.close();
  return target.pool.close(findSuccessor);
}
