import { setTimeout as delay } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { takeLines } from './log-file.js';
import type { BenchPeer } from './peer.js';
import type { BenchContext } from './context.js';
import { cpuMs, peakRssMb } from './usage.js';
import type { Workload } from './workloads.js';

setFlagsFromString('--expose-gc');
const collectGarbage: () => void = runInNewContext('gc');

export interface RoundSchedule {
  warmUp: number;
  rounds: number;
  /** The pause lets a fan-out's remaining work, such as resets, end before the next fan-out. */
  pauseMs: number;
}

/** Schedules by how long one fan-out takes. */
export const SCHEDULES = {
  milliseconds: { warmUp: 100, rounds: 201, pauseMs: 3 },
  tensOfMilliseconds: { warmUp: 5, rounds: 21, pauseMs: 25 },
  seconds: { warmUp: 1, rounds: 7, pauseMs: 50 },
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

export interface PeerTiming {
  name: string;
  peakRssMb: number;
  measurements(measure: keyof RoundMeasurement): number[];
}

/** Times the peers in turn, so that a slow spell of the machine falls on all of them, and closes them. */
export async function timePeers(
  context: BenchContext,
  timedPeers: TimedPeer[],
  schedule: RoundSchedule,
): Promise<PeerTiming[]> {
  const warmUp = context.size(schedule.warmUp, Math.ceil(schedule.warmUp / 10));
  const rounds = context.options.rounds ?? context.size(schedule.rounds, Math.ceil(schedule.rounds / 8));
  const measurements = timedPeers.map((): RoundMeasurement[] => []);
  for (let round = -warmUp; round < rounds; round++) {
    for (const [index, timedPeer] of timedPeers.entries()) {
      if (round < 0) await measureRound(timedPeer, schedule);
      else if (round % (timedPeer.every ?? 1) === 0)
        measurements[index].push(await measureRound(timedPeer, schedule));
    }
  }
  const timings = timedPeers.map(({ peer }, index): PeerTiming => ({
    name: peer.name,
    peakRssMb: peakRssMb(peer.pid),
    measurements: (measure) => measurements[index].map((measurement) => measurement[measure]),
  }));
  await Promise.all(timedPeers.map(({ peer }) => peer.close()));
  return timings;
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
