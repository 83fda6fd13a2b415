import assert from 'node:assert/strict';
import { setTimeout as delay } from 'node:timers/promises';
import pg from 'pg';
import { HttpClient, successOf } from '../http-client.js';
import { POOL_SIZE } from '../listener/endpoints.js';
import { targetNames } from '../peer.js';
import { openPgfan } from '../peers/pgfan.js';
import { divideCores } from '../cores.js';
import type { Scenario } from '../scenario.js';
import { median, quantile, worst } from '../statistics.js';
import { MB } from '../usage.js';
import { readRows } from '../workloads.js';

const INTERVAL_MS = 10;
const CLIENTS = 100;
const REPLY_BYTES = 4096;

const ALONE = 'alone';
const SHARED = 'sharing the cores with 50 busy backends';
const DIRECT = 'the same, sent straight to Postgres';
const APART = 'with 49 of them on other cores than pgfan';

export const fairness: Scenario = {
  name: 'fairness',
  title: `\`select 1\` on one target every ${INTERVAL_MS} ms, while 50 connections return many rows`,
  async run(context, report) {
    const workload = await readRows(context, context.size(10_000, 1000));
    const pgfan = await openPgfan(context, workload);
    const [probed] = targetNames(workload);
    const prober = await openProber(pgfan.service.port, probed);
    const direct = await openDirectProber(context.dsn);

    async function besideLargeResult({ probe }: Prober) {
      const times = await sampleDuring(pgfan.fanOut(), probe);
      pgfan.check();
      return times;
    }
    async function sample(by: Prober) {
      const times: number[] = [];
      while (times.length < context.size(1000, 30)) times.push(...(await besideLargeResult(by)));
      return times;
    }
    const backends = await openBackends(pgfan.service.port, probed);
    await besideLargeResult(prober);
    const trials = new Map([
      [ALONE, await sampleDuring(delay(context.size(1000, 200)), prober.probe)],
      [SHARED, await sample(prober)],
      [DIRECT, await sample(direct)],
    ]);
    const pidsOf = (wanted: boolean) =>
      backends.filter(({ target }) => (target === probed) === wanted).map(({ pid }) => pid);
    const restoreCores = divideCores([process.pid, pgfan.pid, ...pidsOf(true)], pidsOf(false));
    if (restoreCores) trials.set(APART, await sample(prober).finally(restoreCores));
    else report.note(`Skipped, for want of \`taskset\` or a second core: ${APART}`);
    await Promise.all([prober.close(), direct.close()]);
    await pgfan.close();

    report.table(
      ['small query', 'samples', 'median ms', 'p99 ms', 'worst ms'],
      [...trials].map(([label, times]) => [
        label,
        times.length,
        median(times),
        quantile(times, 0.99),
        worst(times),
      ]),
    );
    for (const [label, times] of trials) {
      if (label !== SHARED && label !== APART) continue;
      report.goal({ what: `Its p99, ${label}`, value: quantile(times, 0.99), unit: ' ms', atMost: 50 });
    }
  },
};

interface TargetBackend {
  target: string;
  pid: number;
}

/** Opens a backend for each target and a full pool for the probed one, so that no login happens during a trial. */
async function openBackends(port: number, probed: string): Promise<TargetBackend[]> {
  async function occupy(targets: string) {
    const client = await HttpClient.open(port, MB);
    const answer = await client.text('POST', '/v1/query', { targets, sql: 'select pg_sleep(0.5)' });
    client.close();
    return JSON.parse(answer).results;
  }
  return (await Promise.all(['*', ...Array(POOL_SIZE - 1).fill(probed)].map(occupy))).flat();
}

interface Prober {
  /** Gives the milliseconds that one small query took. */
  probe(this: void): Promise<number>;
  close(): Promise<void> | void;
}

/** Probes at a fixed interval. Waiting for each answer would take few samples of precisely the slow moments. */
async function sampleDuring(work: Promise<unknown>, probe: Prober['probe']): Promise<number[]> {
  const probes = [probe()];
  const timer = setInterval(() => probes.push(probe()), INTERVAL_MS);
  await work.finally(() => clearInterval(timer));
  return Promise.all(probes);
}

async function openProber(port: number, target: string): Promise<Prober> {
  const idle = await Promise.all(Array.from({ length: CLIENTS }, () => HttpClient.open(port, REPLY_BYTES)));
  const request = idle[0].prepare('POST', '/v1/query', { targets: target, sql: 'select 1' });
  return {
    async probe() {
      const client = idle.pop() ?? (await HttpClient.open(port, REPLY_BYTES));
      const start = performance.now();
      const reply = await client.send(request);
      const ms = performance.now() - start;
      assert.deepEqual(JSON.parse(successOf(reply).toString()).results[0].rows, [[1]]);
      idle.push(client);
      return ms;
    },
    close: () => idle.forEach((client) => client.close()),
  };
}

/** Probes Postgres directly, to show what the same load does to a small query without pgfan. */
async function openDirectProber(dsn: string): Promise<Prober> {
  const pool = new pg.Pool({ connectionString: dsn, max: POOL_SIZE, idleTimeoutMillis: 0 });
  await Promise.all(Array.from({ length: POOL_SIZE }, () => pool.query('select pg_sleep(0.1)')));
  return {
    async probe() {
      const start = performance.now();
      const { rows } = await pool.query({ text: 'select 1', rowMode: 'array' });
      assert.deepEqual(rows, [[1]]);
      return performance.now() - start;
    },
    close: () => pool.end(),
  };
}
