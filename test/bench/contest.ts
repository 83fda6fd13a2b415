import {
  FAN_OUT_NAMES,
  PeerMissing,
  type FanOutName,
  type OpenPeer,
  type Peer,
  type PeerName,
} from './peer.js';
import { openDblink } from './peers/dblink.js';
import { openFloor, openGateway } from './peers/node-programs.js';
import { openPgfan } from './peers/pgfan.js';
import { openPlproxy } from './peers/plproxy.js';
import { PACES, race, type Entrant, type Pace, type Timing } from './race.js';
import type { Report } from './report.js';
import type { Stage } from './stage.js';
import { figure, median, quantile } from './statistics.js';
import type { Workload } from './workloads.js';

const OPENERS: Record<FanOutName, OpenPeer> = {
  pgfan: openPgfan,
  dblink: openDblink,
  plproxy: openPlproxy,
  pg: openGateway('pg'),
  postgres: openGateway('postgres'),
  floor: openFloor,
};

export type Measure = 'answerMs' | 'writtenMs';

/** Undefined if the peer was not asked for or is not installed. */
export async function tryPeer<Opened = Peer>(
  stage: Stage,
  report: Report,
  name: PeerName,
  open: () => Promise<Opened>,
) {
  if (!stage.options.peers.includes(name)) return undefined;
  try {
    return await open();
  } catch (error) {
    if (!(error instanceof PeerMissing)) throw error;
    report.note(`${name} is skipped, since it is not installed: ${error.message}`);
    return undefined;
  }
}

/** Races the peers on one workload, and reports a table of them. pgfan's timing is the first. */
export async function contest(
  stage: Stage,
  report: Report,
  workload: Workload,
  pace: Pace,
  names: readonly FanOutName[] = FAN_OUT_NAMES,
): Promise<Timing[]> {
  const entrants: Entrant[] = [];
  for (const name of names) {
    const peer = await tryPeer(stage, report, name, () => OPENERS[name](stage, workload));
    // The long races have no goal that depends on the others, which take most of the time.
    const every = pace === PACES.seconds && name !== 'pgfan' && name !== 'dblink' ? 3 : 1;
    if (peer) entrants.push({ peer, workload, every });
  }
  const timings = await race(stage, entrants, pace);
  reportTimings(report, workload, timings);
  return timings;
}

/** NaN if either peer did not run. */
export function timeRatio(timings: Timing[], name: string, over: string, measure: Measure = 'answerMs') {
  const medianOf = (wanted: string) =>
    median(timings.find(({ name }) => name === wanted)?.laps(measure) ?? []);
  return medianOf(name) / medianOf(over);
}

export function spread(values: number[]): string {
  return `${figure(quantile(values, 0.25))} to ${figure(quantile(values, 0.75))}`;
}

function reportTimings(report: Report, { label, notices }: Workload, timings: Timing[]) {
  const overDblink =
    (measure: Measure) =>
    ({ name }: Timing) =>
      timeRatio(timings, name, 'dblink', measure);
  const columns: [string, (timing: Timing) => string | number, shown?: boolean][] = [
    [label, ({ name }) => name],
    ['rounds', ({ laps }) => laps('answerMs').length],
    ['median ms', ({ laps }) => median(laps('answerMs'))],
    ['middle half', ({ laps }) => spread(laps('answerMs'))],
    ['× dblink', overDblink('answerMs'), timings.some(({ name }) => name === 'dblink')],
    ['all written, ms', ({ laps }) => median(laps('writtenMs')), notices !== undefined],
    ['its middle half', ({ laps }) => spread(laps('writtenMs')), notices !== undefined],
    ['written × dblink', overDblink('writtenMs'), notices !== undefined],
    ['CPU ms', ({ laps }) => laps('cpuMs').reduce((sum, ms) => sum + ms) / laps('cpuMs').length],
    ['peak RSS MB', ({ peakRssMb }) => peakRssMb],
  ];
  const shown = columns.filter(([, , shown = true]) => shown);
  report.table(
    shown.map(([head]) => head),
    timings.map((timing) => shown.map(([, cell]) => cell(timing))),
  );
}
