// Gets a session's backends: all of them or none, and without deadlock between two sessions.
import { command } from '../../connection/command.js';
import { messageOf, Refusal } from '../../errors.js';
import { interruptible, type Claim } from '../../pool/claim.js';
import type { BackendUse, Lease } from '../../pool/pool.js';
import type { Server } from '../../pool/server.js';
import type { Target } from '../targets/target.js';
import { Pin } from './pin.js';

/** Gives pins in the order of `targets`, or throws a Refusal and holds nothing. */
export async function pinAll(targets: Target[], guarded: boolean, claim: Claim): Promise<Pin[]> {
  for (const target of targets) {
    if (target.behindPooler) {
      throw new Refusal(
        'invalid_request',
        `targets: ${target.name} is behind a transaction pooler, which cannot keep a session`,
      );
    }
    if (!target.pool.server.limitIsKnown) (await lease(target, claim)).release();
  }
  promisePlaces(targets);

  // Every session takes its backends in the same order, so none waits for one that waits for it.
  const ordered = targets.toSorted((a, b) => (a.name < b.name ? -1 : 1));
  const pins = new Map<Target, Pin>();
  try {
    for (const target of ordered) {
      const pin = new Pin(target, await leaseForSession(target, claim), guarded);
      pin.pooled.pinned = true;
      pins.set(target, pin);
      void pin.released.then(() => target.pool.server.promisedToSessions--);
      await pin.prepare().catch((error: unknown) => Promise.reject(unavailable(target, error)));
    }
    claim.interrupt.throwIfTriggered();
    return targets.map((target) => pins.get(target)!);
  } catch (error) {
    for (const target of targets) if (!pins.has(target)) target.pool.server.promisedToSessions--;
    await Promise.all([...pins.values()].map((pin) => pin.release()));
    throw error instanceof Refusal
      ? error
      : new Refusal('target_unavailable', `no session was opened: ${messageOf(error)}`);
  }
}

/** Order does not help where two sessions each hold half of a server's share, so that is promised whole or not at all. */
function promisePlaces(targets: Target[]): void {
  const needs = new Map<Server, number>();
  for (const { pool } of targets) needs.set(pool.server, (needs.get(pool.server) ?? 0) + 1);
  for (const [{ address, promisedToSessions, backgroundSlots }, need] of needs) {
    if (promisedToSessions + need <= backgroundSlots.limit) continue;
    const state = `sessions may hold ${backgroundSlots.limit} backends there and hold ${promisedToSessions}`;
    throw new Refusal(
      'queue_full',
      `the session needs ${need} at ${address}, but ${state}; see servers[].maxConnections`,
    );
  }
  for (const [server, need] of needs) server.promisedToSessions += need;
}

/** A session may set temp_buffers, which a backend refuses once even a function has used a temporary table on it. */
async function leaseForSession(target: Target, claim: Claim): Promise<Lease> {
  const first = await lease(target, claim);
  const { pooled } = first;
  const { reset, connectTimeoutMs } = target.config.pool;
  if (pooled.leases === 1 || reset === 'none') return first;
  const asked = pooled.within(
    connectTimeoutMs,
    command(pooled.backend, 'SELECT pg_catalog.pg_my_temp_schema()'),
  );
  const [row] = await interruptible(claim, asked).catch(() => []);
  if (row?.[0] === '0') return first;
  first.destroy();
  return lease(target, claim, { accepts: ({ leases }) => leases === 0 });
}

async function lease(target: Target, claim: Claim, use?: BackendUse): Promise<Lease> {
  try {
    if (target.unavailable) throw target.unavailable;
    return await target.pool.acquire(claim, use);
  } catch (error) {
    throw unavailable(target, error);
  }
}

function unavailable(target: Target, error: unknown): Refusal {
  return new Refusal(
    'target_unavailable',
    `no session was opened, because of ${target.name}: ${messageOf(error)}`,
  );
}
