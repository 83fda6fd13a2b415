// The four workloads on which pgfan promises a time against dblink's.
import { comparePeers, timeRatio, type TimeMetric } from '../compare-peers.js';
import { SCHEDULES, type PeerTiming } from '../timing.js';
import type { BenchReport } from '../report.js';
import type { Scenario } from '../scenario.js';
import { worst } from '../statistics.js';
import { noticeStorm, raiseNotices, readRows, selectOne } from '../workloads.js';

const MOMENTS = { answerMs: 'until the answer', writtenMs: 'until all is written' };

export const storm: Scenario = {
  name: 'storm',
  title: '50 connections, each raising large notices that are logged to a file',
  async run(context, report) {
    const workload = await noticeStorm(context);
    const timings = await comparePeers(context, report, workload, SCHEDULES.tensOfMilliseconds);
    const floor = timeRatio(timings, 'floor', 'dblink');
    reportGoal(report, timings, 'answerMs', { atMost: 0.7, aim: Number.isNaN(floor) ? 0.6 : floor });
    reportGoal(report, timings, 'writtenMs', { atMost: 0.9 });
    const extraBytes = worst(timings[0].measurements('logBytesPerNotice')) - workload.notices!.message.length;
    report.goal({ what: 'A log line beside its message', value: extraBytes, unit: ' B', atMost: 160 });
    keepRatios(report, workload.label, timings, 'answerMs');
  },
};

export const chatter: Scenario = {
  name: 'chatter',
  title: '50 connections, each raising many small notices that are logged to a file',
  async run(context, report) {
    const workload = await raiseNotices(context, context.size(2000, 100), 50);
    const timings = await comparePeers(context, report, workload, SCHEDULES.seconds);
    reportGoal(report, timings, 'writtenMs', { atMost: 0.65, aim: 0.5 });
    keepRatios(report, `${workload.label}, ${MOMENTS.writtenMs}`, timings, 'writtenMs');
  },
};

export const rows: Scenario = {
  name: 'rows',
  title: '50 connections, each returning many rows',
  async run(context, report) {
    const workload = await readRows(context, context.size(10_000, 500));
    const timings = await comparePeers(context, report, workload, SCHEDULES.seconds);
    report.note(
      'The gateways deliver every row as JSON; dblink and plproxy only count them, in their server',
    );
    reportGoal(report, timings, 'answerMs', { atMost: 0.7, aim: 0.5 });
    keepRatios(report, workload.label, timings, 'answerMs');
  },
};

export const tiny: Scenario = {
  name: 'tiny',
  title: '50 connections, each answering at once, with `reset: none`',
  async run(context, report) {
    const timings = await comparePeers(context, report, selectOne, SCHEDULES.milliseconds);
    reportGoal(report, timings, 'answerMs', { atMost: 1.3, aim: 1 });
    keepRatios(report, selectOne.label, timings, 'answerMs');
  },
};

function reportGoal(
  report: BenchReport,
  timings: PeerTiming[],
  measure: TimeMetric,
  goal: { atMost: number; aim?: number },
) {
  const value = timeRatio(timings, 'pgfan', 'dblink', measure);
  report.goal({ what: `pgfan's time over dblink's, ${MOMENTS[measure]}`, value, ...goal });
}

function keepRatios(report: BenchReport, workload: string, timings: PeerTiming[], measure: TimeMetric) {
  if (!timings.some(({ name }) => name === 'dblink')) return;
  const peers = timings.map(({ name }) => ({ name, ratio: timeRatio(timings, name, 'dblink', measure) }));
  report.ratios.push({ workload, peers });
}
