// The four workloads on which pgfan promises a time against dblink's.
import { contest, timeRatio, type Measure } from '../contest.js';
import { PACES, type Timing } from '../race.js';
import type { Report } from '../report.js';
import type { Scenario } from '../scenario.js';
import { worst } from '../statistics.js';
import { noticeStorm, raiseNotices, readRows, selectOne } from '../workloads.js';

const MOMENTS = { answerMs: 'until the answer', writtenMs: 'until all is written' };

export const storm: Scenario = {
  name: 'storm',
  title: '50 connections, each raising large notices that are logged to a file',
  async run(stage, report) {
    const workload = await noticeStorm(stage);
    const timings = await contest(stage, report, workload, PACES.tensOfMilliseconds);
    const floor = timeRatio(timings, 'floor', 'dblink');
    judge(report, timings, 'answerMs', { atMost: 0.7, aim: Number.isNaN(floor) ? 0.6 : floor });
    judge(report, timings, 'writtenMs', { atMost: 0.9 });
    const extraBytes = worst(timings[0].laps('logBytesPerNotice')) - workload.notices!.message.length;
    report.goal({ what: 'A log line beside its message', value: extraBytes, unit: ' B', atMost: 160 });
    keepRatios(report, workload.label, timings, 'answerMs');
  },
};

export const chatter: Scenario = {
  name: 'chatter',
  title: '50 connections, each raising many small notices that are logged to a file',
  async run(stage, report) {
    const workload = await raiseNotices(stage, stage.size(2000, 100), 50);
    const timings = await contest(stage, report, workload, PACES.seconds);
    judge(report, timings, 'writtenMs', { atMost: 0.65, aim: 0.5 });
    keepRatios(report, `${workload.label}, ${MOMENTS.writtenMs}`, timings, 'writtenMs');
  },
};

export const rows: Scenario = {
  name: 'rows',
  title: '50 connections, each returning many rows',
  async run(stage, report) {
    const workload = await readRows(stage, stage.size(10_000, 500));
    const timings = await contest(stage, report, workload, PACES.seconds);
    report.note(
      'The gateways deliver every row as JSON; dblink and plproxy only count them, in their server',
    );
    judge(report, timings, 'answerMs', { atMost: 0.7, aim: 0.5 });
    keepRatios(report, workload.label, timings, 'answerMs');
  },
};

export const tiny: Scenario = {
  name: 'tiny',
  title: '50 connections, each answering at once, with `reset: none`',
  async run(stage, report) {
    const timings = await contest(stage, report, selectOne, PACES.milliseconds);
    judge(report, timings, 'answerMs', { atMost: 1.3, aim: 1 });
    keepRatios(report, selectOne.label, timings, 'answerMs');
  },
};

function judge(report: Report, timings: Timing[], measure: Measure, goal: { atMost: number; aim?: number }) {
  const value = timeRatio(timings, 'pgfan', 'dblink', measure);
  report.goal({ what: `pgfan's time over dblink's, ${MOMENTS[measure]}`, value, ...goal });
}

function keepRatios(report: Report, workload: string, timings: Timing[], measure: Measure) {
  if (!timings.some(({ name }) => name === 'dblink')) return;
  const peers = timings.map(({ name }) => ({ name, ratio: timeRatio(timings, name, 'dblink', measure) }));
  report.ratios.push({ workload, peers });
}
