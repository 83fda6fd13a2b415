// Gets a client a backend that has the client's settings.
import { SqlError } from '../../errors.js';
import { messageLevelOf, type Target } from '../../gateway/targets/target.js';
import { newAcquireContext, type AcquireContext } from '../../pool/acquire-context.js';
import { inheritedNothing, type Lease } from '../../pool/pool.js';
import type { Visit } from '../visit.js';
import { planFor, settingsToSet } from './login-settings.js';
import { dress, isDressed } from './residue.js';

/** Looked up for every transaction, since a reload may have replaced it or taken it from the user. */
export function targetOf({ gateway, identity, database }: Visit): Target {
  const target = gateway.targetsOf(identity.caller).find(database);
  if (!target || target.behindPooler)
    throw new SqlError('3D000', `database "${database}" is no longer served`);
  if (target.unavailable) throw target.unavailable;
  return identity.own(target);
}

export function leaseAtOnce({ settings }: Visit, target: Target): Lease | undefined {
  const level = messageLevelOf(target.notices);
  const plan = planFor(settings, target.pool);
  return target.pool.tryAcquire({
    sharesSession: true,
    loginSettings: plan.atLogin,
    accepts: (pooled) => inheritedNothing(pooled) && isDressed(pooled, settingsToSet(pooled, plan), level),
  });
}

/** Is told exactly once how its wait ended, and never before the wait's constructor has returned. */
export interface Lessee {
  readonly visit: Visit;
  leased(lease: Lease, target: Target): void;
  notLeased(reason: unknown): void;
}

/** A client's wait for a backend that has its settings, bounded by `wire.waitTimeoutMs`. */
export class LeaseWait {
  private readonly context: AcquireContext;
  private readonly timer: NodeJS.Timeout;

  constructor(
    private readonly lessee: Lessee,
    private readonly target: Target,
  ) {
    const { pool, config } = target;
    const plan = planFor(lessee.visit.settings, pool);
    const prepare = ({ pooled }: Lease): Promise<void> | undefined => {
      const [settings, level] = [settingsToSet(pooled, plan), messageLevelOf(target.notices)];
      return isDressed(pooled, settings, level)
        ? undefined
        : dress(pooled, settings, level, config.pool.connectTimeoutMs);
    };
    this.context = newAcquireContext(lessee);
    this.timer = setTimeout(() => this.timeOut(), lessee.visit.waitTimeoutMs);
    pool
      .acquire(this.context, { queue: 'fifo', sharesSession: true, loginSettings: plan.atLogin, prepare })
      .then(
        (lease) => this.succeed(lease),
        (error: unknown) => this.fail(error),
      );
  }

  abort(reason: Error): void {
    this.context.interrupt.trigger(reason);
  }

  private timeOut(): void {
    const limit = `wire.waitTimeoutMs (${this.lessee.visit.waitTimeoutMs} ms)`;
    this.abort(new SqlError('53300', `no backend of ${this.target.name} was free within ${limit}`));
  }

  private succeed(lease: Lease): void {
    const { reason } = this.context.interrupt;
    if (reason) {
      lease.release({ reset: 'skip' });
      return this.fail(reason);
    }
    clearTimeout(this.timer);
    this.lessee.leased(lease, this.target);
  }

  private fail(reason: unknown): void {
    clearTimeout(this.timer);
    this.lessee.notLeased(reason);
  }
}
