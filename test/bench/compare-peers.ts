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
import {
  BOTH_WAYS,
  SCHEDULES,
  timePeers,
  type TimedPeer,
  type RoundSchedule,
  type PeerTiming,
} from './timing.js';
import type { BenchReport } from './report.js';
import type { BenchContext } from './context.js';
import { figure, mean, median, noiseOfMedian, quantile } from './statistics.js';
import type { Workload } from './workloads.js';

const OPENERS: Record<FanOutName, OpenPeer> = {
  pgfan: openPgfan,
  dblink: openDblink,
  plproxy: openPlproxy,
  pg: openGateway('pg'),
  postgres: openGateway('postgres'),
  floor: openFloor,
};

export type TimeMetric = 'answerMs' | 'writtenMs' | 'backToBackMs';

const MEASURE_LABELS: Record<TimeMetric, string> = {
  answerMs: 'between pauses',
  writtenMs: 'until all is written',
  backToBackMs: 'back to back',
};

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
    const long = schedule === SCHEDULES.seconds || schedule === BOTH_WAYS.seconds;
    const every = long && name !== 'pgfan' && name !== 'dblink' ? 3 : 1;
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
  return median(timesOf(timings, name, measure)) / median(timesOf(timings, over, measure));
}

function timesOf(timings: PeerTiming[], peer: string, measure: TimeMetric) {
  return timings.find(({ name }) => name === peer)?.measurements(measure) ?? [];
}

/** Judges pgfan's time over a peer's. With `withinNoise`, the ratio may pass the bound by this run's noise. */
export function reportTimeGoal(
  report: BenchReport,
  timings: PeerTiming[],
  measure: TimeMetric,
  {
    atMost,
    over = 'dblink',
    withinNoise = false,
  }: { atMost: number; over?: FanOutName; withinNoise?: boolean },
) {
  const own = timesOf(timings, 'pgfan', measure);
  const roundRatios = timesOf(timings, over, measure).map((ms, round) => own[round] / ms);
  report.goal({
    what: `pgfan's time over ${over}'s, ${MEASURE_LABELS[measure]}`,
    value: timeRatio(timings, 'pgfan', over, measure),
    atMost,
    noise: withinNoise ? noiseOfMedian(roundRatios) : undefined,
  });
}

/** Keeps every peer's ratio for the chart, by whichever of the measures flatters pgfan least. */
export function keepRatios(
  report: BenchReport,
  label: string,
  timings: PeerTiming[],
  measures: TimeMetric[],
) {
  if (!timings.some(({ name }) => name === 'dblink')) return;
  const ratioOf = (name: string, measure: TimeMetric) => timeRatio(timings, name, 'dblink', measure);
  const [measure] = measures.toSorted((a, b) => ratioOf('pgfan', b) - ratioOf('pgfan', a));
  report.ratios.push({
    workload: `${label}, ${MEASURE_LABELS[measure]}`,
    peers: timings.map(({ name }) => ({ name, ratio: ratioOf(name, measure) })),
  });
}

export function spread(values: number[]): string {
  return `${figure(quantile(values, 0.25))} to ${figure(quantile(values, 0.75))}`;
}

type Column = [head: string, cell: (timing: PeerTiming) => string | number];

function reportTimings(report: BenchReport, { label, notices }: Workload, timings: PeerTiming[]) {
  const timeColumns = (head: string, measure: TimeMetric): Column[] => [
    [head, ({ measurements }) => median(measurements(measure))],
    ['middle half', ({ measurements }) => spread(measurements(measure))],
    ...timings
      .filter(({ name }) => name === 'dblink')
      .map((): Column => ['× dblink', ({ name }) => timeRatio(timings, name, 'dblink', measure)]),
  ];
  const bothWays = timings[0].measurements('backToBackMs').length > 0;
  const backToBack: Column[] = [
    ['blocks', ({ measurements }) => measurements('backToBackMs').length],
    ...timeColumns('back to back, ms', 'backToBackMs'),
    ['CPU ms', ({ measurements }) => mean(measurements('backToBackCpuMs'))],
  ];
  const columns: Column[] = [
    [label, ({ name }) => name],
    ['rounds', ({ measurements }) => measurements('answerMs').length],
    ...timeColumns(bothWays ? 'between pauses, ms' : 'median ms', 'answerMs'),
    ...(notices ? timeColumns('all written, ms', 'writtenMs') : []),
    ['CPU ms', ({ measurements }) => mean(measurements('cpuMs'))],
    ...(bothWays ? backToBack : []),
    ['peak RSS MB', ({ peakRssMb }) => peakRssMb],
  ];
  report.table(
    columns.map(([head]) => head),
    timings.map((timing) => columns.map(([, cell]) => cell(timing))),
  );
}
