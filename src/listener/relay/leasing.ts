// Gets a client a backend that has the client's settings.
import { SqlError } from '../../errors.js';
import { messageLevelOf, type Target } from '../../gateway/targets/target.js';
import { newClaim, type Claim } from '../../pool/claim.js';
import type { Link } from '../../pool/linked-list.js';
import type { Guest } from '../../pool/lobby.js';
import type { Lease } from '../../pool/pool.js';
import type { Release } from '../../pool/slots.js';
import type { Visit } from '../visit.js';
import { planFor, settingsToSet } from './login-settings.js';
import { dress, isDressed, WIRE_USE } from './residue.js';

/** Looked up for every transaction, since a reload may have replaced it or taken it from the user. */
export function targetOf({ gateway, identity, database }: Visit): Target {
  const target = gateway.fleet.visibleTo(identity.caller).find(database);
  if (!target || target.behindPooler)
    throw new SqlError('3D000', `database "${database}" is no longer served`);
  if (target.unavailable) throw target.unavailable;
  return identity.own(target);
}

export function leaseAtOnce({ settings }: Visit, target: Target, slot?: Release): Lease | undefined {
  const level = messageLevelOf(target.notices);
  const plan = planFor(settings, target.pool);
  return target.pool.tryAcquire(
    (pooled) => pooled.loggedInWith(plan.atLogin) && isDressed(pooled, settingsToSet(pooled, plan), level),
    slot,
  );
}

/** Is told exactly once how its wait ended, and never before the wait's constructor has returned. */
export interface Lessee {
  readonly visit: Visit;
  leased(lease: Lease, target: Target): void;
  notLeased(reason: unknown): void;
}

/** A client's wait for a slot in the pool's lobby, and then for a login or its settings if it needs them. */
export class LeaseWait implements Guest {
  private readonly place: Link<Guest>;
  private readonly timer: NodeJS.Timeout;
  /** Set if it has a slot and must wait on. */
  private claim: Claim | undefined;
  private readonly since = performance.now();

  constructor(
    private readonly lessee: Lessee,
    private readonly target: Target,
  ) {
    this.place = target.pool.lobby.enter(this);
    this.timer = setTimeout(() => this.timeOut(), lessee.visit.waitTimeoutMs);
  }

  admitted(slot: Release): void {
    const lease = leaseAtOnce(this.lessee.visit, this.target, slot);
    if (lease) return this.succeed(lease);
    const claim = (this.claim = newClaim(this.lessee, {}, this.since));
    this.prepare(claim, slot).then(
      (lease) => {
        if (!claim.interrupt.reason) return this.succeed(lease);
        lease.putBack();
        this.fail(claim.interrupt.reason);
      },
      (error: unknown) => this.fail(error),
    );
  }

  /** For a wait that has not ended. */
  abort(reason: Error): void {
    if (this.claim) return this.claim.interrupt.trigger(reason);
    this.target.pool.lobby.leave(this.place);
    this.fail(reason);
  }

  private async prepare(claim: Claim, slot: Release): Promise<Lease> {
    const { pool, notices, config } = this.target;
    const plan = planFor(this.lessee.visit.settings, pool);
    const lease = await pool.acquireWith(slot, claim, { ...WIRE_USE, loginSettings: plan.atLogin });
    try {
      const settings = settingsToSet(lease.pooled, plan);
      await dress(lease.pooled, settings, messageLevelOf(notices), config.pool.connectTimeoutMs);
      return lease;
    } catch (error) {
      lease.putBack();
      throw error;
    }
  }

  private timeOut(): void {
    const limit = `wire.waitTimeoutMs (${this.lessee.visit.waitTimeoutMs} ms)`;
    this.abort(new SqlError('53300', `no backend of ${this.target.name} was free within ${limit}`));
  }

  private succeed(lease: Lease): void {
    clearTimeout(this.timer);
    this.lessee.leased(lease, this.target);
  }

  private fail(reason: unknown): void {
    clearTimeout(this.timer);
    this.lessee.notLeased(reason);
  }
}
