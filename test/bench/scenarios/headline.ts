// The four workloads on which pgfan promises a time against dblink's.
import { comparePeers, keepRatios, reportTimeGoal } from '../compare-peers.js';
import { BOTH_WAYS, SCHEDULES } from '../timing.js';
import type { Scenario } from '../scenario.js';
import { worst } from '../statistics.js';
import { noticeStorm, raiseNotices, readRows, selectOne } from '../workloads.js';

export const storm: Scenario = {
  name: 'storm',
  title: '50 connections, each raising large notices that are logged to a file',
  async run(context, report) {
    const workload = await noticeStorm(context);
    const timings = await comparePeers(context, report, workload, SCHEDULES.tensOfMilliseconds);
    reportTimeGoal(report, timings, 'answerMs', { atMost: 0.66, withinNoise: true });
    reportTimeGoal(report, timings, 'writtenMs', { atMost: 0.9 });
    const extraBytes = worst(timings[0].measurements('logBytesPerNotice')) - workload.notices!.message.length;
    report.goal({ what: 'A log line beside its message', value: extraBytes, unit: ' B', atMost: 160 });
    keepRatios(report, workload.label, timings, ['answerMs']);
  },
};

export const chatter: Scenario = {
  name: 'chatter',
  title: '50 connections, each raising many small notices that are logged to a file',
  async run(context, report) {
    const workload = await raiseNotices(context, context.size(2000, 100), 50);
    const timings = await comparePeers(context, report, workload, SCHEDULES.seconds);
    reportTimeGoal(report, timings, 'writtenMs', { atMost: 0.54, withinNoise: true });
    keepRatios(report, workload.label, timings, ['writtenMs']);
  },
};

export const rows: Scenario = {
  name: 'rows',
  title: '50 connections, each returning many rows',
  async run(context, report) {
    const workload = await readRows(context, context.size(10_000, 500));
    const timings = await comparePeers(context, report, workload, BOTH_WAYS.seconds);
    report.note(
      'The gateways deliver every row as JSON; dblink and plproxy only count them, in their server',
    );
    reportTimeGoal(report, timings, 'backToBackMs', { atMost: 0.55 });
    keepRatios(report, workload.label, timings, ['answerMs', 'backToBackMs']);
  },
};

export const tiny: Scenario = {
  name: 'tiny',
  title: '50 connections, each answering at once, with `reset: none`',
  async run(context, report) {
    const timings = await comparePeers(context, report, selectOne, BOTH_WAYS.milliseconds);
    reportTimeGoal(report, timings, 'backToBackMs', { atMost: 1.35 });
    keepRatios(report, selectOne.label, timings, ['answerMs', 'backToBackMs']);
  },
};
