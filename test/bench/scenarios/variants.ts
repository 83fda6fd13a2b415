// Other ways to use pgfan, reported beside the headline figures.
import { contest, timeRatio } from '../contest.js';
import { PACES } from '../race.js';
import type { Scenario } from '../scenario.js';
import { figure, median } from '../statistics.js';
import { tlsCluster } from '../tls.js';
import { lookUpRow, noticeStorm, readRows, selectOne } from '../workloads.js';

const PAIR = ['pgfan', 'dblink'] as const;

export const defaults: Scenario = {
  name: 'defaults',
  title: 'default settings: notices are also returned to the caller, and backends are reset',
  async run(stage, report) {
    const storm = await noticeStorm(stage);
    const returned = { ...storm, notices: { ...storm.notices!, returned: true } };
    await contest(stage, report, returned, PACES.tensOfMilliseconds, PAIR);
    const longerPause = { ...PACES.milliseconds, pauseMs: 8 };
    await contest(stage, report, { ...selectOne, settings: {} }, longerPause, PAIR);
    report.note(
      'Resets follow the answer, so they show in CPU time, and a pause between rounds lets them end',
    );
  },
};

export const params: Scenario = {
  name: 'params',
  title: '50 connections, a query with a parameter, with `reset: none`',
  async run(stage, report) {
    await contest(stage, report, await lookUpRow(stage), PACES.milliseconds);
    report.note('pg and postgres keep a prepared statement; dblink has the value written into its SQL');
  },
};

export const tls: Scenario = {
  name: 'tls',
  title: '50 connections with `sslmode=require`',
  cluster: () => tlsCluster(TLS_ONLY),
  async run(stage, report) {
    await contest(stage, report, await noticeStorm(stage), PACES.tensOfMilliseconds, PAIR);
    const rows = await readRows(stage, stage.size(10_000, 500));
    await contest(stage, report, rows, { ...PACES.seconds, rounds: 5 }, PAIR);
    await contest(stage, report, selectOne, PACES.milliseconds, PAIR);
  },
};

/** So that no peer can do without TLS unnoticed. The benchmark's own queries use the socket. */
const TLS_ONLY = 'local all all trust\nhostssl all all 127.0.0.1/32 trust\n';

export const callers: Scenario = {
  name: 'callers',
  title: '64 callers at once, each fanning out to 50 pools of 10, with `reset: none`',
  async run(stage, report) {
    const crowd = { callers: 64, requestsEach: stage.size(4, 2) };
    const requests = crowd.callers * crowd.requestsEach;
    const workload = { ...selectOne, label: `${requests} × select 1`, connections: stage.size(50, 5), crowd };
    const pace = { ...PACES.seconds, warmUp: 2 };
    const timings = await contest(stage, report, workload, pace, ['pgfan', 'pg']);
    const rates = timings.map(
      ({ name, laps }) => `${name} ${figure((requests * 1000) / median(laps('answerMs')))}`,
    );
    report.note(`Requests a second: ${rates.join(', ')}`);
    report.goal({
      what: "pgfan's requests over pg's",
      value: timeRatio(timings, 'pg', 'pgfan'),
      atLeast: 1.5,
    });
  },
};
