import assert from 'node:assert/strict';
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
    const prober = await openProber(pgfan.service.port, targetNames(workload));

    async function besideLargeResult() {
      const times = await prober.during(pgfan.fanOut());
      pgfan.check();
      return times;
    }
    await openSpareBackends(pgfan.service.port);
    await besideLargeResult();
    const alone = await prober.during(delay(stage.size(1000, 200)));
    const beside: number[] = [];
    while (beside.length < stage.size(500, 30)) beside.push(...(await besideLargeResult()));
    prober.close();
    await pgfan.close();

    report.table(
      ['small query', 'samples', 'median ms', 'p99 ms', 'worst ms'],
      Object.entries({ alone, [`beside ${workload.label}`]: beside }).map(([label, times]) => [
        label,
        times.length,
        median(times),
        quantile(times, 0.99),
        worst(times),
      ]),
    );
    report.goal({
      what: 'Its p99 beside the large result',
      value: quantile(beside, 0.99),
      unit: ' ms',
      atMost: 50,
    });
  },
};

/** Two for each target, so that no small query waits for a login. */
async function openSpareBackends(port: number) {
  async function occupyAll() {
    const client = await HttpClient.open(port);
    await client.text('POST', '/v1/query', { targets: '*', sql: 'select pg_sleep(0.5)' });
    client.close();
  }
  await Promise.all([occupyAll(), occupyAll()]);
}

async function openProber(port: number, targets: string[]) {
  const idle = await Promise.all(Array.from({ length: CLIENTS }, () => HttpClient.open(port, REPLY_BYTES)));
  const requests = targets.map((target) =>
    idle[0].prepare('POST', '/v1/query', { targets: target, sql: 'select 1' }),
  );
  let sent = 0;

  async function probe() {
    const client = idle.pop() ?? (await HttpClient.open(port, REPLY_BYTES));
    const start = performance.now();
    const reply = await client.send(requests[sent++ % requests.length]);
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
