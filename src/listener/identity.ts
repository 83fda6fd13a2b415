import type { Caller } from '../gateway/caller.js';
import type { Target } from '../gateway/targets/target.js';
import type { AcquireContext } from '../pool/acquire-context.js';
import type { Pass } from './login/pass.js';
import { notListed, type Users } from './login/users.js';

/** Who a client is, and as whom its SQL runs. */
export class Identity {
  /** Its caller's name, which owns its notices. */
  readonly name: string;

  /** Throws for a user who is not listed. Only passthrough has a `pass`. */
  constructor(
    readonly user: string,
    private readonly users: Users,
    private readonly pass: Pass | undefined,
  ) {
    this.name = this.caller.name;
  }

  /** Throws once a reload has removed the user. */
  get caller(): Caller {
    const caller = this.users.callerOf(this.user);
    if (!caller) throw notListed(this.user);
    return caller;
  }

  /** Rejects unless the client may use these targets' servers. */
  admit(targets: readonly Target[], claim: AcquireContext): Promise<void> | undefined {
    return this.pass?.admit(targets, claim);
  }

  /** The target whose pool serves this client. It must have been admitted. */
  own(target: Target): Target {
    return this.pass ? this.pass.own(target) : target;
  }
}
