import type { Caller } from '../gateway/caller.js';
import type { Target } from '../gateway/targets/target.js';
import type { Claim } from '../pool/claim.js';

/** Who a logged-in client is, and as whom its SQL runs. */
export interface Identity {
  /** Its caller's name, which owns its notices. */
  readonly name: string;
  /** Throws once a reload has removed the user. */
  readonly caller: Caller;
  /** Rejects unless the client may use these targets' servers. Only passthrough has anything to check. */
  admit: (targets: readonly Target[], claim: Claim) => Promise<void> | undefined;
  /** The target whose pool serves this client. It must have been admitted. */
  own: (target: Target) => Target;
}
