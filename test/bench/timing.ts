import { setTimeout as delay } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { takeLines } from './log-file.js';
import type { BenchPeer } from './peer.js';
import type { BenchContext } from './context.js';
import { cpuMs, cpuMsOnceIdle, peakRssMb } from './usage.js';
import type { Workload } from './workloads.js';

setFlagsFromString('--expose-gc');
export const collectGarbage: () => void = runInNewContext('gc');

interface Turns {
  warmUp: number;
  rounds: number;
}

/** In each round, a peer runs one block of fan-outs with no pause, as a busy caller does. */
interface BlockSchedule extends Turns {
  /** The fan-outs that warm the caches before the timed ones. */
  leadIn: number;
  timed: number;
}

export interface RoundSchedule extends Turns {
  /** The pause lets a fan-out's remaining work, such as resets, end before the next fan-out. */
  pauseMs: number;
  blocks?: BlockSchedule;
}

/** Schedules by how long one fan-out takes. */
export const SCHEDULES = {
  milliseconds: { warmUp: 100, rounds: 201, pauseMs: 3 },
  tensOfMilliseconds: { warmUp: 5, rounds: 21, pauseMs: 25 },
  seconds: { warmUp: 1, rounds: 7, pauseMs: 50 },
} satisfies Record<string, RoundSchedule>;

/** Schedules that also time the peers back to back. All the answers of a block must fit in the client's buffer. */
export const BOTH_WAYS = {
  milliseconds: { ...SCHEDULES.milliseconds, blocks: { warmUp: 2, rounds: 15, leadIn: 20, timed: 100 } },
  seconds: { ...SCHEDULES.seconds, blocks: { warmUp: 1, rounds: 7, leadIn: 1, timed: 3 } },
} satisfies Record<string, RoundSchedule>;

export interface TimedPeer {
  peer: BenchPeer;
  workload: Workload;
  /** The peer runs only in every nth round, to save time. */
  every?: number;
}

interface RoundMeasurement {
  answerMs: number;
  /** The time until the answer has arrived and every notice is in the log. */
  writtenMs: number;
  /** The peer's CPU time, including its work after the answer. */
  cpuMs: number;
  logBytesPerNotice: number;
}

/** A block's means for one fan-out. */
interface BlockMeasurement {
  backToBackMs: number;
  backToBackCpuMs: number;
}

type Measurements = RoundMeasurement & BlockMeasurement;

export interface PeerTiming {
  name: string;
  peakRssMb: number;
  measurements(measure: keyof Measurements): number[];
}

/** Times the peers between pauses, then back to back if the schedule has blocks, and closes them. */
export async function timePeers(
  context: BenchContext,
  timedPeers: TimedPeer[],
  schedule: RoundSchedule,
): Promise<PeerTiming[]> {
  const every = (peer: TimedPeer) => peer.every ?? 1;
  const rounds = await takeTurns(
    context,
    timedPeers,
    schedule,
    (peer) => measureRound(peer, schedule),
    every,
  );
  const { blocks: plan } = schedule;
  const blocks =
    plan &&
    (await takeTurns(context, timedPeers, plan, ({ peer }) => measureBlock(context, peer, plan), every));
  const timings = timedPeers.map(({ peer }, index): PeerTiming => ({
    name: peer.name,
    peakRssMb: peakRssMb(peer.pid),
    measurements: (measure) =>
      [...rounds[index], ...(blocks?.[index] ?? [])].flatMap(
        (taken: Partial<Measurements>) => taken[measure] ?? [],
      ),
  }));
  await Promise.all(timedPeers.map(({ peer }) => peer.close()));
  return timings;
}

/** The peers take turns, so that a slow spell of the machine falls on all of them. */
export async function takeTurns<Peer, Measurement>(
  context: BenchContext,
  peers: Peer[],
  turns: Turns,
  measure: (peer: Peer) => Promise<Measurement>,
  every: (peer: Peer) => number = () => 1,
): Promise<Measurement[][]> {
  const warmUp = context.size(turns.warmUp, Math.ceil(turns.warmUp / 10));
  const rounds = context.options.rounds ?? context.size(turns.rounds, Math.ceil(turns.rounds / 8));
  const measurements = peers.map((): Measurement[] => []);
  for (let round = -warmUp; round < rounds; round++) {
    for (const [index, peer] of peers.entries()) {
      if (round < 0) await measure(peer);
      else if (round % every(peer) === 0) measurements[index].push(await measure(peer));
    }
  }
  return measurements;
}

async function measureRound(
  { peer, workload }: TimedPeer,
  { pauseMs }: RoundSchedule,
): Promise<RoundMeasurement> {
  const { notices, connections } = workload;
  const cpuBefore = cpuMs(peer.pid);
  const start = performance.now();
  await peer.fanOut();
  const answeredAt = performance.now();
  const log =
    notices && peer.logFile
      ? await takeLines(peer.logFile, notices.message, notices.count * connections)
      : undefined;

  peer.check();
  // Checking a large answer leaves garbage, whose collection must not fall into the next peer's time.
  if (pauseMs >= SCHEDULES.tensOfMilliseconds.pauseMs) collectGarbage();
  await delay(pauseMs);
  return {
    answerMs: answeredAt - start,
    writtenMs: (log?.writtenAt ?? answeredAt) - start,
    cpuMs: cpuMs(peer.pid) - cpuBefore,
    logBytesPerNotice: log?.bytesPerNotice ?? NaN,
  };
}

/**
 * The clock starts after the lead-in, whose remaining work, such as resets, it includes in place of the last
 * fan-out's. The turn ends only when the peer is idle, so that none of that work falls on the next peer.
 */
async function measureBlock(
  context: BenchContext,
  peer: BenchPeer,
  plan: BlockSchedule,
): Promise<BlockMeasurement> {
  const [leadIn, timed] = [plan.leadIn, plan.timed].map((count) =>
    context.size(count, Math.ceil(count / 10)),
  );
  const cpuBefore = cpuMs(peer.pid);
  for (let left = leadIn; left > 0; left--) await peer.fanOut(true);
  const start = performance.now();
  for (let left = timed; left > 0; left--) await peer.fanOut(left > 1);
  const backToBackMs = (performance.now() - start) / timed;

  const cpuAfter = await cpuMsOnceIdle(peer.pid);
  peer.check();
  collectGarbage();
  return { backToBackMs, backToBackCpuMs: (cpuAfter - cpuBefore) / (leadIn + timed) };
}
