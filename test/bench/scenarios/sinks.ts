import { setTimeout as delay } from 'node:timers/promises';
import { timelineChart, type TimelineSample } from '../charts/timeline.js';
import { tryPeer } from '../compare-peers.js';
import { openFifo, PAUSE_PERIOD_MS, READING_PACES, type LogFifo, type ReadingPace } from '../fifo.js';
import type { BenchPeer } from '../peer.js';
import { openDblink } from '../peers/dblink.js';
import { noticeCounts, openPgfan, type PgfanPeer } from '../peers/pgfan.js';
import type { BenchReport } from '../report.js';
import type { Scenario } from '../scenario.js';
import { figure, median, worst } from '../statistics.js';
import { until } from '../until.js';
import { GB, peakRssMb } from '../usage.js';
import { noticeStorm, raiseNotices, type Workload } from '../workloads.js';

/**
 * The warm-up raises more notices than the default buffer holds, so that the buffer is full before the clock
 * starts.
 */
const WARM_UP_FAN_OUTS = 12;
const PAUSE_MS = 25;
/** How far into a period a turn may begin, so that one can follow another at once. */
const LATEST_START_MS = 300;

interface SinkTrial<Kind extends BenchPeer = BenchPeer> {
  peer: Kind;
  pace: ReadingPace;
  fifo: LogFifo;
  /** The peer's fan-outs in each of its turns. */
  turns: TimelineSample[][];
}

export const sinks: Scenario = {
  name: 'sinks',
  title: 'the notice storm, again and again, into a FIFO whose reader cannot keep up',
  async run(context, report) {
    const workload = await noticeStorm(context);
    const ours: SinkTrial<PgfanPeer>[] = [];
    for (const pace of Object.keys(READING_PACES) as ReadingPace[]) {
      const fifo = await openFifo(context, pace);
      ours.push({ peer: await openPgfan(context, workload, { logFile: fifo.path }), pace, fifo, turns: [] });
    }
    const fifo = await openFifo(context, 'pausing');
    const dblink = await tryPeer(context, report, 'dblink', () => openDblink(context, workload, fifo.path));
    const trials: SinkTrial[] = dblink ? [...ours, { peer: dblink, pace: 'pausing', fifo, turns: [] }] : ours;

    for (const { peer } of trials) {
      for (let left = WARM_UP_FAN_OUTS; left > 0; left--) await timeFanOut(peer).then(() => delay(PAUSE_MS));
    }
    // Turns are whole periods of the pausing reader. The first is long enough to draw.
    const turnsMs = context.size([3, 1], [1]).map((periods) => periods * PAUSE_PERIOD_MS);
    for (const turnMs of turnsMs) {
      for (const trial of trials) trial.turns.push(await takeTurn(trial.peer, turnMs));
    }

    await reportTrials(report, trials, ours);
    for (const trial of ours) {
      const fanOuts = WARM_UP_FAN_OUTS + timesOf(trial).length;
      await checkNoticeCounts(report, trial, fanOuts * noticesPerFanOut(workload));
    }
    const pausing = trials.filter(({ pace }) => pace === 'pausing');
    const series = pausing.map(({ peer, turns }) => ({ name: peer.name, samples: turns[0] }));
    report.charts.set('pausing-log.svg', timelineChart(series, turnsMs[0]));

    await fifo.release();
    await Promise.all(trials.map(({ peer }) => peer.close()));
    await Promise.all([fifo, ...ours.map(({ fifo }) => fifo)].map(({ close }) => close()));
  },
};

export const flood: Scenario = {
  name: 'flood',
  title: 'gigabytes of 1 kB notices into a stuck sink',
  async run(context, report) {
    const workload = await raiseNotices(context, 500, 1000);
    const fifo = await openFifo(context, 'stuck');
    const peer = await openPgfan(context, workload, { logFile: fifo.path });
    const table = [['none', peakRssMb(peer.pid)]];
    const peaks: number[] = [];
    let raised = 0;
    for (const gigabytes of context.size([1, 10], [0.1, 0.2])) {
      for (
        ;
        raised * workload.notices!.message.length < gigabytes * GB;
        raised += noticesPerFanOut(workload)
      ) {
        await peer.fanOut();
        peer.check();
      }
      peaks.push(peakRssMb(peer.pid));
      table.push([`${gigabytes} GB`, peaks.at(-1)!]);
    }
    report.table(['messages so far', 'peak RSS MB'], table);
    report.goal({ what: 'Peak RSS after the first part', value: peaks[0], unit: ' MB', atMost: 300 });
    // A high-water mark can only rise, so "no higher" has to allow for the collector's timing.
    report.goal({ what: 'Peak RSS at the end, over that', value: peaks[1] / peaks[0], atMost: 1.05 });
    await checkNoticeCounts(report, { peer, pace: 'stuck', fifo }, raised);
    await peer.close();
    await fifo.close();
  },
};

const noticesPerFanOut = ({ connections, notices }: Workload) => connections * notices!.count;
const timesOf = ({ turns }: SinkTrial) => turns.flat().map(({ ms }) => ms);

async function timeFanOut(peer: BenchPeer) {
  const start = performance.now();
  await peer.fanOut();
  const ms = performance.now() - start;
  peer.check();
  return ms;
}

async function takeTurn(peer: BenchPeer, turnMs: number): Promise<TimelineSample[]> {
  while (Date.now() % PAUSE_PERIOD_MS > LATEST_START_MS) await delay(5);
  const end = Date.now() - (Date.now() % PAUSE_PERIOD_MS) + turnMs;
  const samples: TimelineSample[] = [];
  for (; Date.now() < end; await delay(PAUSE_MS)) {
    samples.push({ sentAt: Date.now(), ms: await timeFanOut(peer) });
  }
  return samples;
}

async function reportTrials(report: BenchReport, trials: SinkTrial[], ours: SinkTrial<PgfanPeer>[]) {
  const [healthy, ...unhealthy] = ours;
  const dropped = new Map<SinkTrial, number>();
  for (const trial of ours) dropped.set(trial, (await noticeCounts(trial.peer)).dropped);
  report.table(
    ['peer, and its log', 'fan-outs', 'median ms', 'worst ms', 'notices dropped'],
    trials.map((trial) => {
      const times = timesOf(trial);
      const label = `${trial.peer.name}, ${READING_PACES[trial.pace]}`;
      return [label, times.length, median(times), worst(times), dropped.get(trial) ?? 0];
    }),
  );
  const usual = median(timesOf(healthy));
  for (const trial of unhealthy) {
    const [sink, times] = [`Sink ${READING_PACES[trial.pace]}`, timesOf(trial)];
    report.goal({
      what: `${sink}, median over the healthy median`,
      value: median(times) / usual,
      atMost: 1.1,
    });
    report.goal({ what: `${sink}, worst over the healthy median`, value: worst(times) / usual, atMost: 5 });
    if (trial.pace !== 'pausing') report.check(`${sink}, the buffer overflowed`, dropped.get(trial)! > 0);
  }
}

/**
 * Checks that every notice is counted: first in pgfan's metrics while the sink is still slow, then in what the
 * reader gets.
 */
async function checkNoticeCounts(
  report: BenchReport,
  trial: Omit<SinkTrial<PgfanPeer>, 'turns'>,
  raised: number,
) {
  const sink = `Sink ${READING_PACES[trial.pace]}`;
  const { received, ...parts } = await noticeCounts(trial.peer);
  const sum = Object.entries(parts).map(([name, count]) => `${figure(count)} ${name}`);
  report.check(
    `${sink}, ${figure(raised)} raised = ${figure(received)} received = ${sum.join(' + ')}`,
    received === raised && Object.values(parts).reduce((total, count) => total + count) === raised,
  );

  let seen = await trial.fifo.release();
  await until(async () => {
    seen = await trial.fifo.release();
    return seen.notices + seen.inGaps >= raised;
  });
  report.check(
    `${sink}, once drained, they are ${figure(seen.notices)} lines + ${figure(seen.inGaps)} in gap lines`,
    seen.notices + seen.inGaps === raised,
  );
}
