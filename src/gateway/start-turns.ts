// Large fan-outs start a slice of their targets in each turn of the event loop, one fan-out at a time.
// Answers are then read between slices, so a crowd of callers reuses a few warm backends instead of waking
// every one that the pools allow, and a huge fan-out holds up no one.
import { newClaim, type Claim } from '../pool/claim.js';
import { Slots } from '../pool/slots.js';

const STARTS_PER_TURN = 64;

/** A fan-out this small is not worth a wait. */
const FEW_TARGETS = 8;

/** The event loop is one for all gateways of a process, and so is this. */
const turn = new Slots(1);

export async function startInTurns(
  runs: readonly { start(): Promise<void> }[],
  owner: object,
  standing: Partial<Pick<Claim, 'priority' | 'background'>>,
): Promise<void> {
  for (let first = 0; first < runs.length; first += STARTS_PER_TURN) {
    if (runs.length > FEW_TARGETS)
      setImmediate(turn.hasRoom ? turn.take() : await turn.acquire(newClaim(owner, standing)));
    for (const run of runs.slice(first, first + STARTS_PER_TURN)) void run.start();
  }
}
