// Gets a client a backend that has the client's settings.
import { SqlError } from '../../errors.js';
import { messageLevelOf, type Target } from '../../gateway/targets/target.js';
import type { Claim } from '../../pool/claim.js';
import type { Lease } from '../../pool/pool.js';
import type { Visit } from '../visit.js';
import { dress, isDressed, WIRE_USE } from './residue.js';

/** Looked up for every transaction, since a reload may have replaced it or taken it from the user. */
export function targetOf({ gateway, identity, database }: Visit): Target {
  const target = gateway.fleet.visibleTo(identity.caller).find(database);
  if (!target || target.behindPooler)
    throw new SqlError('3D000', `database "${database}" is no longer served`);
  if (target.unavailable) throw target.unavailable;
  return identity.own(target);
}

export function leaseAtOnce({ settings }: Visit, target: Target): Lease | undefined {
  const level = messageLevelOf(target.notices);
  return target.pool.tryAcquire((pooled) => isDressed(pooled, settings, level));
}

/** Rejects with the claim's interrupt, or with a SqlError. */
export async function leaseWhenFree(
  { settings, waitTimeoutMs }: Visit,
  target: Target,
  claim: Claim,
): Promise<Lease> {
  const timer = setTimeout(() => {
    const cause = `no backend of ${target.name} was free within wire.waitTimeoutMs (${waitTimeoutMs} ms)`;
    claim.interrupt.trigger(new SqlError('53300', cause));
  }, waitTimeoutMs);
  let lease: Lease | undefined;
  try {
    lease = await target.pool.acquire(claim, WIRE_USE);
    const level = messageLevelOf(target.notices);
    if (!isDressed(lease.pooled, settings, level))
      await dress(lease.pooled, settings, level, target.config.pool.connectTimeoutMs);
    return lease;
  } catch (error) {
    lease?.putBack();
    throw error;
  } finally {
    clearTimeout(timer);
  }
}
