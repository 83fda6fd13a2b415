// Gets a session's backends: all of them or none, and without deadlock between two sessions.
import { command } from '../../connection/command.js';
import { messageOf, Refusal } from '../../errors.js';
import { interruptible, type AcquireContext } from '../../pool/acquire-context.js';
import type { AcquireOptions, Lease, Pool } from '../../pool/pool.js';
import { Semaphore, type Release } from '../../pool/semaphore.js';
import type { Server } from '../../pool/server.js';
import type { Target } from '../targets/target.js';
import { SessionBackend } from './session-backend.js';

/** Two sessions could each take half of a pool that schemas share, so one at a time takes its backends there. */
const turns = new WeakMap<Pool, Semaphore>();

/** Gives backends in the order of `targets`, or throws a Refusal and holds nothing. */
export async function acquireAll(
  targets: Target[],
  readOnly: boolean,
  context: AcquireContext,
): Promise<SessionBackend[]> {
  refuseOverPoolMax(targets);
  for (const target of targets) {
    if (target.behindPooler) {
      throw new Refusal(
        'invalid_request',
        `targets: ${target.name} is behind a transaction pooler, which cannot keep a session`,
      );
    }
    if (!target.pool.server.limitIsKnown) (await lease(target, context)).release();
  }
  reserveSlots(targets);

  // Every session takes its backends in the same order, so none waits for one that waits for it.
  const ordered = targets.toSorted((a, b) =>
    (a.pool === b.pool ? a.name < b.name : a.poolOwner.name < b.poolOwner.name) ? -1 : 1,
  );
  const backends = new Map<Target, SessionBackend>();
  let endTurn: Release | undefined;
  try {
    for (const [index, target] of ordered.entries()) {
      const needsMore = ordered[index + 1]?.pool === target.pool;
      if (needsMore) endTurn ??= await turnAt(target.pool).acquire(context);
      const backend = new SessionBackend(target, await leaseForSession(target, context), readOnly);
      backends.set(target, backend);
      void backend.closed.then(() => target.pool.server.reservedForSessions--);
      await backend.prepare().catch((error: unknown) => Promise.reject(unavailable(target, error)));
      if (needsMore) continue;
      endTurn?.();
      endTurn = undefined;
    }
    context.interrupt.throwIfTriggered();
    return targets.map((target) => backends.get(target)!);
  } catch (error) {
    endTurn?.();
    for (const target of targets) if (!backends.has(target)) target.pool.server.reservedForSessions--;
    await Promise.all([...backends.values()].map((backend) => backend.close()));
    throw error instanceof Refusal
      ? error
      : new Refusal('target_unavailable', `no session was opened: ${messageOf(error)}`);
  }
}

function turnAt(pool: Pool): Semaphore {
  if (!turns.has(pool)) turns.set(pool, new Semaphore(1));
  return turns.get(pool)!;
}

function refuseOverPoolMax(targets: Target[]): void {
  const needs = new Map<Target, number>();
  for (const { poolOwner } of targets) needs.set(poolOwner, (needs.get(poolOwner) ?? 0) + 1);
  for (const [{ name, config }, need] of needs) {
    if (need <= config.pool.max) continue;
    throw new Refusal(
      'invalid_request',
      `targets: a session holds a backend for each schema, but ${need} schemas of ${name} share a pool.max of ${config.pool.max}; choose fewer, or raise it`,
    );
  }
}

/** Order does not help where two sessions each hold half of a server's share, so that is reserved whole or not at all. */
function reserveSlots(targets: Target[]): void {
  const needs = new Map<Server, number>();
  for (const { pool } of targets) needs.set(pool.server, (needs.get(pool.server) ?? 0) + 1);
  for (const [{ address, reservedForSessions, backgroundSlots }, need] of needs) {
    if (reservedForSessions + need <= backgroundSlots.limit) continue;
    const state = `sessions may hold ${backgroundSlots.limit} backends there and hold ${reservedForSessions}`;
    throw new Refusal(
      'queue_full',
      `the session needs ${need} at ${address}, but ${state}; see servers[].maxConnections`,
    );
  }
  for (const [server, need] of needs) server.reservedForSessions += need;
}

/** A session may set temp_buffers, which a backend refuses once even a function has used a temporary table on it. */
async function leaseForSession(target: Target, context: AcquireContext): Promise<Lease> {
  const first = await lease(target, context);
  const { pooled } = first;
  const { reset, connectTimeoutMs } = target.config.pool;
  if (pooled.leases === 1 || reset === 'none') return first;
  const asked = pooled.within(
    connectTimeoutMs,
    command(pooled.backend, 'SELECT pg_catalog.pg_my_temp_schema()'),
  );
  const [row] = await interruptible(context, asked).catch(() => []);
  if (row?.[0] === '0') return first;
  first.release({ reset: 'close' });
  return lease(target, context, { accepts: ({ leases }) => leases === 0 });
}

async function lease(target: Target, context: AcquireContext, options?: AcquireOptions): Promise<Lease> {
  try {
    if (target.unavailable) throw target.unavailable;
    return await target.acquire(context, options);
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
