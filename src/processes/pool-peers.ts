// One process's side of what the pools of a service tell each other.
import type { Gateway } from '../gateway/gateway.js';
import { ANYONE } from '../gateway/caller.js';
import type { PeerEvent, Peers } from '../pool/registry.js';
import type { BudgetSharing } from '../pool/server.js';
import { BudgetParts, type BudgetReport } from './budgets.js';

interface PeerTransport extends Pick<Peers, 'makeRoom'> {
  /** Resolves when the other processes have acted on the event. Never rejects. */
  publish(event: PeerEvent): Promise<unknown>;
  reportBudget(report: BudgetReport): void;
}

export class PoolPeers extends BudgetParts implements Peers, BudgetSharing {
  unconfirmed: Promise<void> | undefined;
  readonly makeRoom: Peers['makeRoom'];

  constructor(private readonly transport: PeerTransport) {
    super((report) => transport.reportBudget(report));
    this.makeRoom = (refusal) => transport.makeRoom(refusal);
  }

  publish(event: PeerEvent): void {
    const all: Promise<void> = Promise.all([this.unconfirmed, this.transport.publish(event)]).then(() => {
      if (this.unconfirmed === all) this.unconfirmed = undefined;
    });
    this.unconfirmed = all;
  }
}

/** Acts on an event that another process has published. */
export function applyPeerEvent(gateway: Gateway, event: PeerEvent): void {
  if (event.kind === 'typesRenamed') gateway.targetsOf(ANYONE).find(event.target)?.types.forget();
  else gateway.servers.registry.apply(event);
}
