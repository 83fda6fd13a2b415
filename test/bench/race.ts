import { setTimeout as delay } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import type { Peer } from './peer.js';

export const WARM_UP_ROUNDS = 5;
const PAUSE_MS = 25;

setFlagsFromString('--expose-gc');
const collectGarbage: () => void = runInNewContext('gc');

export interface Timing {
  name: string;
  /** One time for each round, in ascending order. */
  sortedMs: number[];
}

/** Times the peers in turn, so that a slow spell of the machine falls on all of them. */
export async function race(peers: Peer[], rounds: number): Promise<Timing[]> {
  const times = peers.map((): number[] => []);
  for (let round = 0; round < WARM_UP_ROUNDS + rounds; round++) {
    for (const [index, peer] of peers.entries()) times[index].push(await timeFanOut(peer));
  }
  return peers.map(({ name }, index) => ({
    name,
    sortedMs: times[index].slice(WARM_UP_ROUNDS).sort((a, b) => a - b),
  }));
}

async function timeFanOut(peer: Peer) {
  const start = performance.now();
  await peer.fanOut();
  const elapsedMs = performance.now() - start;

  // Nothing that one peer leaves behind, such as resets or our garbage from checking, may slow the next.
  await peer.settle();
  collectGarbage();
  await delay(PAUSE_MS);
  return elapsedMs;
}
