// Other ways to use pgfan, reported beside the headline figures.
import { comparePeers, reportTimeGoal, timeRatio } from '../compare-peers.js';
import { BOTH_WAYS, SCHEDULES } from '../timing.js';
import type { Scenario } from '../scenario.js';
import { figure, median } from '../statistics.js';
import { tlsCluster } from '../tls.js';
import { lookUpRow, noticeStorm, readRows, selectOne } from '../workloads.js';

const PAIR = ['pgfan', 'dblink'] as const;

export const defaults: Scenario = {
  name: 'defaults',
  title: 'default settings: notices are also returned to the caller, and backends are reset',
  async run(context, report) {
    const storm = await noticeStorm(context);
    const returned = { ...storm, notices: { ...storm.notices!, returned: true } };
    await comparePeers(context, report, returned, SCHEDULES.tensOfMilliseconds, PAIR);
    const longerPause = { ...BOTH_WAYS.milliseconds, pauseMs: 8 };
    const timings = await comparePeers(context, report, { ...selectOne, settings: {} }, longerPause, PAIR);
    report.note(
      'Resets follow the answer, so a pause lets them end, while back to back they delay the next fan-out',
    );
    reportTimeGoal(report, timings, 'backToBackMs', { atMost: 1.8 });
  },
};

export const params: Scenario = {
  name: 'params',
  title: '50 connections, a query with a parameter, with `reset: none`',
  async run(context, report) {
    const lookup = await lookUpRow(context);
    const measures = ['answerMs', 'backToBackMs'] as const;
    const prepared = { ...lookup, label: `${lookup.label}, with prepare`, prepare: true };
    const timings = await comparePeers(context, report, prepared, BOTH_WAYS.milliseconds);
    report.note('pg and postgres keep a prepared statement; dblink has the value written into its SQL');
    for (const measure of measures) reportTimeGoal(report, timings, measure, { over: 'pg', atMost: 0.9 });

    const plain = await comparePeers(context, report, lookup, BOTH_WAYS.milliseconds, ['pgfan', 'pg']);
    const [cold, warm] = measures.map((measure) => figure(timeRatio(plain, 'pgfan', 'pg', measure)));
    report.note(
      `Without prepare, pgfan's time over pg's is ${cold} between pauses, and ${warm} back to back`,
    );
  },
};

export const tls: Scenario = {
  name: 'tls',
  title: '50 connections with `sslmode=require`',
  cluster: () => tlsCluster(TLS_ONLY),
  async run(context, report) {
    await comparePeers(context, report, await noticeStorm(context), SCHEDULES.tensOfMilliseconds, PAIR);
    const rows = await readRows(context, context.size(10_000, 500));
    await comparePeers(context, report, rows, { ...SCHEDULES.seconds, rounds: 5 }, PAIR);
    await comparePeers(context, report, selectOne, SCHEDULES.milliseconds, PAIR);
  },
};

/**
 * The server refuses TCP without TLS, so that no peer can skip TLS unnoticed. The benchmark's own queries use
 * the socket.
 */
const TLS_ONLY = 'local all all trust\nhostssl all all 127.0.0.1/32 trust\n';

export const callers: Scenario = {
  name: 'callers',
  title: '64 callers at once, each fanning out to 50 pools of 10, with `reset: none`',
  async run(context, report) {
    const concurrent = { callers: 64, requestsEach: context.size(4, 2) };
    const requests = concurrent.callers * concurrent.requestsEach;
    const workload = {
      ...selectOne,
      label: `${requests} × select 1`,
      connections: context.size(50, 5),
      concurrent,
    };
    const schedule = { ...SCHEDULES.seconds, warmUp: 2 };
    const timings = await comparePeers(context, report, workload, schedule, ['pgfan', 'pg']);
    const rates = timings.map(
      ({ name, measurements }) => `${name} ${figure((requests * 1000) / median(measurements('answerMs')))}`,
    );
    report.note(`Requests a second: ${rates.join(', ')}`);
    report.goal({
      what: "pgfan's requests over pg's",
      value: timeRatio(timings, 'pg', 'pgfan'),
      atLeast: 1.6,
    });
  },
};
