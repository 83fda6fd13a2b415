import { setTimeout as delay } from 'node:timers/promises';
import { timelineChart, type Sample } from '../charts/timeline.js';
import { tryPeer } from '../contest.js';
import { openFifo, PAUSE_PERIOD_MS, READING_PACES, type Fifo, type ReadingPace } from '../fifo.js';
import type { Peer } from '../peer.js';
import { openDblink } from '../peers/dblink.js';
import { noticeCounts, openPgfan, type PgfanPeer } from '../peers/pgfan.js';
import type { Report } from '../report.js';
import type { Scenario } from '../scenario.js';
import { figure, median, worst } from '../statistics.js';
import { until } from '../until.js';
import { GB, peakRssMb } from '../usage.js';
import { noticeStorm, raiseNotices, type Workload } from '../workloads.js';

/** More than the default buffer holds, so that it is full before the clock starts. */
const WARM_UP_FAN_OUTS = 12;
const PAUSE_MS = 25;
/** How far into a period a turn may begin, so that one can follow another at once. */
const LATEST_START_MS = 300;

interface Runner<Kind extends Peer = Peer> {
  peer: Kind;
  pace: ReadingPace;
  fifo: Fifo;
  /** Its fan-outs in each turn that it had. */
  turns: Sample[][];
}

export const sinks: Scenario = {
  name: 'sinks',
  title: 'the notice storm, again and again, into a FIFO whose reader cannot keep up',
  async run(stage, report) {
    const workload = await noticeStorm(stage);
    const ours: Runner<PgfanPeer>[] = [];
    for (const pace of Object.keys(READING_PACES) as ReadingPace[]) {
      const fifo = await openFifo(stage, pace);
      ours.push({ peer: await openPgfan(stage, workload, { logFile: fifo.path }), pace, fifo, turns: [] });
    }
    const fifo = await openFifo(stage, 'pausing');
    const dblink = await tryPeer(stage, report, 'dblink', () => openDblink(stage, workload, fifo.path));
    const runners: Runner[] = dblink ? [...ours, { peer: dblink, pace: 'pausing', fifo, turns: [] }] : ours;

    for (const { peer } of runners) {
      for (let left = WARM_UP_FAN_OUTS; left > 0; left--) await timeFanOut(peer).then(() => delay(PAUSE_MS));
    }
    // Turns are whole periods of the pausing reader. The first is long enough to draw.
    const turnsMs = stage.size([3, 1], [1]).map((periods) => periods * PAUSE_PERIOD_MS);
    for (const turnMs of turnsMs) {
      for (const runner of runners) runner.turns.push(await takeTurn(runner.peer, turnMs));
    }

    await reportRunners(report, runners, ours);
    for (const runner of ours) {
      const fanOuts = WARM_UP_FAN_OUTS + timesOf(runner).length;
      await checkAccounts(report, runner, fanOuts * noticesPerFanOut(workload));
    }
    const pausing = runners.filter(({ pace }) => pace === 'pausing');
    const series = pausing.map(({ peer, turns }) => ({ name: peer.name, samples: turns[0] }));
    report.charts.set('pausing-log.svg', timelineChart(series, turnsMs[0]));

    await fifo.release();
    await Promise.all(runners.map(({ peer }) => peer.close()));
    await Promise.all([fifo, ...ours.map(({ fifo }) => fifo)].map(({ close }) => close()));
  },
};

export const flood: Scenario = {
  name: 'flood',
  title: 'gigabytes of 1 kB notices into a stuck sink',
  async run(stage, report) {
    const workload = await raiseNotices(stage, 500, 1000);
    const fifo = await openFifo(stage, 'stuck');
    const peer = await openPgfan(stage, workload, { logFile: fifo.path });
    const table = [['none', peakRssMb(peer.pid)]];
    const peaks: number[] = [];
    let raised = 0;
    for (const gigabytes of stage.size([1, 10], [0.1, 0.2])) {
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
    await checkAccounts(report, { peer, pace: 'stuck', fifo }, raised);
    await peer.close();
    await fifo.close();
  },
};

const noticesPerFanOut = ({ connections, notices }: Workload) => connections * notices!.count;
const timesOf = ({ turns }: Runner) => turns.flat().map(({ ms }) => ms);

async function timeFanOut(peer: Peer) {
  const start = performance.now();
  await peer.fanOut();
  const ms = performance.now() - start;
  peer.check();
  return ms;
}

async function takeTurn(peer: Peer, turnMs: number): Promise<Sample[]> {
  while (Date.now() % PAUSE_PERIOD_MS > LATEST_START_MS) await delay(5);
  const end = Date.now() - (Date.now() % PAUSE_PERIOD_MS) + turnMs;
  const samples: Sample[] = [];
  for (; Date.now() < end; await delay(PAUSE_MS)) {
    samples.push({ sentAt: Date.now(), ms: await timeFanOut(peer) });
  }
  return samples;
}

async function reportRunners(report: Report, runners: Runner[], ours: Runner<PgfanPeer>[]) {
  const [healthy, ...troubled] = ours;
  const dropped = new Map<Runner, number>();
  for (const runner of ours) dropped.set(runner, (await noticeCounts(runner.peer)).dropped);
  report.table(
    ['peer, and its log', 'fan-outs', 'median ms', 'worst ms', 'notices dropped'],
    runners.map((runner) => {
      const times = timesOf(runner);
      const label = `${runner.peer.name}, ${READING_PACES[runner.pace]}`;
      return [label, times.length, median(times), worst(times), dropped.get(runner) ?? 0];
    }),
  );
  const usual = median(timesOf(healthy));
  for (const runner of troubled) {
    const [sink, times] = [`Sink ${READING_PACES[runner.pace]}`, timesOf(runner)];
    report.goal({
      what: `${sink}, median over the healthy median`,
      value: median(times) / usual,
      atMost: 1.1,
    });
    report.goal({ what: `${sink}, worst over the healthy median`, value: worst(times) / usual, atMost: 5 });
    if (runner.pace !== 'pausing') report.check(`${sink}, the buffer overflowed`, dropped.get(runner)! > 0);
  }
}

/** First by pgfan's own counts, while the sink is still in trouble; then by what the reader really gets. */
async function checkAccounts(report: Report, runner: Omit<Runner<PgfanPeer>, 'turns'>, raised: number) {
  const sink = `Sink ${READING_PACES[runner.pace]}`;
  const { received, ...parts } = await noticeCounts(runner.peer);
  const sum = Object.entries(parts).map(([name, count]) => `${figure(count)} ${name}`);
  report.check(
    `${sink}, ${figure(raised)} raised = ${figure(received)} received = ${sum.join(' + ')}`,
    received === raised && Object.values(parts).reduce((total, count) => total + count) === raised,
  );

  let seen = await runner.fifo.release();
  await until(async () => {
    seen = await runner.fifo.release();
    return seen.notices + seen.inGaps >= raised;
  });
  report.check(
    `${sink}, once drained, they are ${figure(seen.notices)} lines + ${figure(seen.inGaps)} in gap lines`,
    seen.notices + seen.inGaps === raised,
  );
}
