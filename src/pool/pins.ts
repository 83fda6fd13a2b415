// Counts the backends that pooler clients keep until they leave, so that a caller who waited in vain is told of them.
import type { PoolSettings } from '../config/types.js';
import type { StateKind } from '../sql/session-state.js';
import type { Pool } from './pool.js';
import type { Server } from './server.js';

const pinsByServer = new WeakMap<Server, Set<{ pool: Pool; reason: StateKind }>>();

/** Returns the function that ends the pin. */
export function countPin(pool: Pool, reason: StateKind): () => void {
  const pins = pinsByServer.get(pool.server) ?? new Set();
  const pin = { pool, reason };
  pinsByServer.set(pool.server, pins.add(pin));
  return () => void pins.delete(pin);
}

/** Describes the pins that hold backends of this pool, or of its server's budget if that is used up. */
export function pinsInTheWay(
  pool: Pool,
  { settings }: PoolSettings,
): { cause: string; hint: string } | undefined {
  const counts = new Map<StateKind, number>();
  for (const pin of pinsByServer.get(pool.server) ?? [])
    if (pin.pool === pool || !pool.server.slots.hasRoom)
      counts.set(pin.reason, (counts.get(pin.reason) ?? 0) + 1);
  if (counts.size === 0) return undefined;
  const reasons = [...counts].map(([reason, count]) => `${count} for ${reason}`).join(', ');
  const followHelps = settings === 'pin' && (counts.has('set') || counts.has('set_config'));
  return {
    cause: `pinned clients hold backends (${reasons}) under pool.settings: ${settings}`,
    hint: followHelps
      ? 'With pool.settings: follow, SET and set_config do not pin.'
      : 'Leave room for pinned clients in pool.max.',
  };
}
