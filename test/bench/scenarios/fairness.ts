import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { availableParallelism } from 'node:os';
import { setTimeout as delay } from 'node:timers/promises';
import { HttpClient, successOf } from '../http-client.js';
import { targetNames } from '../peer.js';
import { openPgfan } from '../peers/pgfan.js';
import type { Scenario } from '../scenario.js';
import { median, quantile, worst } from '../statistics.js';
import { readRows } from '../workloads.js';

const INTERVAL_MS = 10;
const CLIENTS = 100;
const REPLY_BYTES = 4096;

export const fairness: Scenario = {
  name: 'fairness',
  title: `\`select 1\` on one target every ${INTERVAL_MS} ms, while 50 connections return many rows`,
  async run(stage, report) {
    const workload = await readRows(stage, stage.size(10_000, 1000));
    const pgfan = await openPgfan(stage, workload);
    const [probed] = targetNames(workload);
    const prober = await openProber(pgfan.service.port, probed);

    async function besideLargeResult() {
      const times = await prober.during(pgfan.fanOut());
      pgfan.check();
      return times;
    }
    const backends = await openSpareBackends(pgfan.service.port);
    await besideLargeResult();
    const alone = await prober.during(delay(stage.size(1000, 200)));
    async function sample() {
      const times: number[] = [];
      while (times.length < stage.size(500, 30)) times.push(...(await besideLargeResult()));
      return times;
    }
    const trials = new Map([[`beside ${workload.label}`, await sample()]]);
    if (leaveOneCoreFree(backends, probed))
      trials.set('the same, with the other 49 kept off one core', await sample());
    prober.close();
    await pgfan.close();

    report.table(
      ['small query', 'samples', 'median ms', 'p99 ms', 'worst ms'],
      [['alone', alone] as const, ...trials].map(([label, times]) => [
        label,
        times.length,
        median(times),
        quantile(times, 0.99),
        worst(times),
      ]),
    );
    for (const [label, times] of trials)
      report.goal({ what: `Its p99, ${label}`, value: quantile(times, 0.99), unit: ' ms', atMost: 50 });
  },
};

/**
 * Tells waiting for pgfan's loop from waiting for a core behind 50 busy backends, by keeping all but one
 * target's backends off the first core, as if they were on other machines. False without `taskset`.
 */
function leaveOneCoreFree(backends: Backend[], spared: string) {
  const cores = `1-${availableParallelism() - 1}`;
  const confine = ({ pid }: Backend) => spawnSync('taskset', ['-cp', cores, String(pid)]).status === 0;
  return backends.filter(({ target }) => target !== spared).every(confine);
}

interface Backend {
  target: string;
  pid: number;
}

/** Two for each target, so that no small query waits for a login. */
async function openSpareBackends(port: number): Promise<Backend[]> {
  async function occupyAll() {
    const client = await HttpClient.open(port);
    const answer = await client.text('POST', '/v1/query', { targets: '*', sql: 'select pg_sleep(0.5)' });
    client.close();
    return JSON.parse(answer).results;
  }
  return (await Promise.all([occupyAll(), occupyAll()])).flat();
}

async function openProber(port: number, target: string) {
  const idle = await Promise.all(Array.from({ length: CLIENTS }, () => HttpClient.open(port, REPLY_BYTES)));
  const request = idle[0].prepare('POST', '/v1/query', { targets: target, sql: 'select 1' });

  async function probe() {
    const client = idle.pop() ?? (await HttpClient.open(port, REPLY_BYTES));
    const start = performance.now();
    const reply = await client.send(request);
    const ms = performance.now() - start;
    assert.deepEqual(JSON.parse(successOf(reply).toString()).results[0].rows, [[1]]);
    idle.push(client);
    return ms;
  }
  return {
    /** Sends by the clock. Waiting for each answer would take few samples of just the slow moments. */
    async during(work: Promise<unknown>): Promise<number[]> {
      const probes = [probe()];
      const timer = setInterval(() => probes.push(probe()), INTERVAL_MS);
      await work.finally(() => clearInterval(timer));
      return Promise.all(probes);
    },
    close: () => idle.forEach((client) => client.close()),
  };
}
