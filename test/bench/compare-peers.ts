import {
  FAN_OUT_NAMES,
  PeerMissing,
  type FanOutName,
  type OpenPeer,
  type BenchPeer,
  type PeerName,
} from './peer.js';
import { openDblink } from './peers/dblink.js';
import { openFloor, openGateway } from './peers/node-programs.js';
import { openPgfan } from './peers/pgfan.js';
import { openPlproxy } from './peers/plproxy.js';
import { SCHEDULES, timePeers, type TimedPeer, type RoundSchedule, type PeerTiming } from './timing.js';
import type { BenchReport } from './report.js';
import type { BenchContext } from './context.js';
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

export type TimeMetric = 'answerMs' | 'writtenMs';

/** Opens a peer, or returns undefined if it was not asked for or is not installed. */
export async function tryPeer<Opened = BenchPeer>(
  context: BenchContext,
  report: BenchReport,
  name: PeerName,
  open: () => Promise<Opened>,
) {
  if (!context.options.peers.includes(name)) return undefined;
  try {
    return await open();
  } catch (error) {
    if (!(error instanceof PeerMissing)) throw error;
    report.note(`${name} is skipped, since it is not installed: ${error.message}`);
    return undefined;
  }
}

/** Times the peers on one workload, and reports a table of them. pgfan's timing is the first. */
export async function comparePeers(
  context: BenchContext,
  report: BenchReport,
  workload: Workload,
  schedule: RoundSchedule,
  names: readonly FanOutName[] = FAN_OUT_NAMES,
): Promise<PeerTiming[]> {
  const timedPeers: TimedPeer[] = [];
  for (const name of names) {
    const peer = await tryPeer(context, report, name, () => OPENERS[name](context, workload));
    // In the long comparisons, the other peers run only every third round: they take most of the time, and no goal
    // needs them.
    const every = schedule === SCHEDULES.seconds && name !== 'pgfan' && name !== 'dblink' ? 3 : 1;
    if (peer) timedPeers.push({ peer, workload, every });
  }
  const timings = await timePeers(context, timedPeers, schedule);
  reportTimings(report, workload, timings);
  return timings;
}

/** Returns one peer's median time over another's, or NaN if either did not run. */
export function timeRatio(
  timings: PeerTiming[],
  name: string,
  over: string,
  measure: TimeMetric = 'answerMs',
) {
  const medianOf = (wanted: string) =>
    median(timings.find(({ name }) => name === wanted)?.measurements(measure) ?? []);
  return medianOf(name) / medianOf(over);
}

export function spread(values: number[]): string {
  return `${figure(quantile(values, 0.25))} to ${figure(quantile(values, 0.75))}`;
}

function reportTimings(report: BenchReport, { label, notices }: Workload, timings: PeerTiming[]) {
  const overDblink =
    (measure: TimeMetric) =>
    ({ name }: PeerTiming) =>
      timeRatio(timings, name, 'dblink', measure);
  const columns: [string, (timing: PeerTiming) => string | number, shown?: boolean][] = [
    [label, ({ name }) => name],
    ['rounds', ({ measurements }) => measurements('answerMs').length],
    ['median ms', ({ measurements }) => median(measurements('answerMs'))],
    ['middle half', ({ measurements }) => spread(measurements('answerMs'))],
    ['× dblink', overDblink('answerMs'), timings.some(({ name }) => name === 'dblink')],
    ['all written, ms', ({ measurements }) => median(measurements('writtenMs')), notices !== undefined],
    ['its middle half', ({ measurements }) => spread(measurements('writtenMs')), notices !== undefined],
    ['written × dblink', overDblink('writtenMs'), notices !== undefined],
    [
      'CPU ms',
      ({ measurements }) =>
        measurements('cpuMs').reduce((sum, ms) => sum + ms) / measurements('cpuMs').length,
    ],
    ['peak RSS MB', ({ peakRssMb }) => peakRssMb],
  ];
  const shown = columns.filter(([, , shown = true]) => shown);
  report.table(
    shown.map(([head]) => head),
    timings.map((timing) => shown.map(([, cell]) => cell(timing))),
  );
}
