import { setTimeout as delay } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { takeLines } from './log-file.js';
import type { Peer } from './peer.js';
import type { Stage } from './stage.js';
import { cpuMs, peakRssMb } from './usage.js';
import type { Workload } from './workloads.js';

setFlagsFromString('--expose-gc');
const collectGarbage: () => void = runInNewContext('gc');

export interface Pace {
  warmUp: number;
  rounds: number;
  /** Lets what a fan-out leaves behind, such as resets, end before the next one. */
  pauseMs: number;
}

/** By how long a fan-out takes. */
export const PACES = {
  milliseconds: { warmUp: 100, rounds: 201, pauseMs: 3 },
  tensOfMilliseconds: { warmUp: 5, rounds: 21, pauseMs: 25 },
  seconds: { warmUp: 1, rounds: 7, pauseMs: 50 },
} satisfies Record<string, Pace>;

export interface Entrant {
  peer: Peer;
  workload: Workload;
  /** Runs only in every so many rounds, to save time. */
  every?: number;
}

interface Lap {
  answerMs: number;
  /** Until the answer has arrived and every notice is in the log. */
  writtenMs: number;
  /** Including what it did after answering. */
  cpuMs: number;
  logBytesPerNotice: number;
}

export interface Timing {
  name: string;
  peakRssMb: number;
  laps(measure: keyof Lap): number[];
}

/** Times the peers in turn, so that a slow spell of the machine falls on all of them, and closes them. */
export async function race(stage: Stage, entrants: Entrant[], pace: Pace): Promise<Timing[]> {
  const warmUp = stage.size(pace.warmUp, Math.ceil(pace.warmUp / 10));
  const rounds = stage.options.rounds ?? stage.size(pace.rounds, Math.ceil(pace.rounds / 8));
  const laps = entrants.map((): Lap[] => []);
  for (let round = -warmUp; round < rounds; round++) {
    for (const [index, entrant] of entrants.entries()) {
      if (round < 0) await runLap(entrant, pace);
      else if (round % (entrant.every ?? 1) === 0) laps[index].push(await runLap(entrant, pace));
    }
  }
  const timings = entrants.map(({ peer }, index): Timing => ({
    name: peer.name,
    peakRssMb: peakRssMb(peer.pid),
    laps: (measure) => laps[index].map((lap) => lap[measure]),
  }));
  await Promise.all(entrants.map(({ peer }) => peer.close()));
  return timings;
}

async function runLap({ peer, workload }: Entrant, { pauseMs }: Pace): Promise<Lap> {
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
  if (pauseMs >= PACES.tensOfMilliseconds.pauseMs) collectGarbage();
  await delay(pauseMs);
  return {
    answerMs: answeredAt - start,
    writtenMs: (log?.writtenAt ?? answeredAt) - start,
    cpuMs: cpuMs(peer.pid) - cpuBefore,
    logBytesPerNotice: log?.bytesPerNotice ?? NaN,
  };
}
