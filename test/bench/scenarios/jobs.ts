import assert from 'node:assert/strict';
import type { BenchContext } from '../context.js';
import { HttpClient, successOf } from '../http-client.js';
import { INSPECTOR_FLAGS, liveMemory } from '../live-memory.js';
import { targetNames } from '../peer.js';
import { openPgfan } from '../peers/pgfan.js';
import type { Scenario } from '../scenario.js';
import type { ServerProcess } from '../server-process.js';
import { figure, median, quantile, worst } from '../statistics.js';
import { until } from '../until.js';
import { MB, peakRssMb } from '../usage.js';
import { selectOne } from '../workloads.js';

const SUBMITTERS = 8;
/** The sleep gives the waiter time to arrive. */
const TIMED_JOB = 'select pg_sleep(0.01); select extract(epoch from clock_timestamp())::float8 * 1000';

export const wake: Scenario = {
  name: 'wake',
  title: "from a job's last statement, by the database's clock, until its waiter has the answer",
  async run(context, report) {
    const pgfan = await openPgfan(context, { ...selectOne, settings: {} });
    const times = await timeWakeUps(context, pgfan.service.client);
    await pgfan.close();

    report.table(
      ['route', 'jobs', 'median ms', 'p99 ms', 'worst ms'],
      [['POST /v1/jobs/wait', times.length, median(times), quantile(times, 0.99), worst(times)]],
    );
    report.goal({ what: 'The median wake-up', value: median(times), unit: ' ms', atMost: 5 });
  },
};

/** Jobs are submitted through `client`, and waited for through `waiter`. */
export async function timeWakeUps(context: BenchContext, client: HttpClient, waiter = client) {
  const warmUp = context.size(50, 5);
  const delays: number[] = [];
  while (delays.length < warmUp + context.size(201, 21)) delays.push(await timeWakeUp(client, waiter));
  return delays.slice(warmUp);
}

async function timeWakeUp(client: HttpClient, waiter: HttpClient) {
  const epochMs = wallClockOffset();
  const { id } = await client.json('POST', '/v1/jobs', { targets: 'shard1', sql: TIMED_JOB });
  const reply = await waiter.send(waiter.prepare('POST', '/v1/jobs/wait', { ids: [id] }));
  const arrivedAt = epochMs + performance.now();
  assert.deepEqual(JSON.parse(successOf(reply).toString()).done, [id]);
  const { results } = await client.json('GET', `/v1/jobs/${id}/results`);
  return arrivedAt - results[0].rows[0][0];
}

/** Date.now() has only whole milliseconds, so this catches it as it turns. */
function wallClockOffset() {
  const next = Date.now() + 1;
  while (Date.now() < next);
  return Date.now() - performance.now();
}

export const jobs: Scenario = {
  name: 'jobs',
  title: 'many short jobs over 50 connections, and the memory that they leave',
  async run(context, report) {
    const count = context.size(10_000, 500);
    const keepMs = context.size(12_000, 5000);
    await context.query('create table job_runs (job int)');
    const settings = { defaults: { pool: { max: 1 } }, jobs: { keepMs } };
    const pgfan = await openPgfan(context, { ...selectOne, settings }, { nodeFlags: INSPECTOR_FLAGS });
    const { service } = pgfan;
    const kept = async () => (await service.client.json('GET', '/v1/jobs?limit=1')).total;

    // A warm-up puts compiled code and open backends into the baseline.
    for (const id of await runJobs(service, count / 5)) await service.client.text('DELETE', `/v1/jobs/${id}`);
    await context.query('truncate job_runs');
    const before = await liveMemory(service);

    const start = performance.now();
    await runJobs(service, count);
    const seconds = (performance.now() - start) / 1000;
    const peak = await liveMemory(service);
    const keptAtPeak = await kept();
    const forgotten = await until(async () => (await kept()) === 0, keepMs + 30_000);
    const after = await liveMemory(service);

    const moments = { before, [`with ${figure(keptAtPeak)} jobs kept`]: peak, 'after keepMs': after };
    report.table(
      ['memory', 'heap MB', 'buffers MB', 'RSS MB'],
      Object.entries(moments).map(([moment, { heapMb, buffersMb, rssMb }]) => [
        moment,
        heapMb,
        buffersMb,
        rssMb,
      ]),
    );
    report.note("Each is read after a garbage collection forced through Node's inspector");
    report.note(
      `Heap and buffers are the main thread's; the peak RSS was ${figure(peakRssMb(pgfan.pid))} MB`,
    );
    report.note(`${figure(count)} jobs took ${figure(seconds)} s, from ${SUBMITTERS} callers`);
    await pgfan.close();

    const [[runs, distinct]] = await context.query(
      'select count(*)::int, count(distinct job)::int from job_runs',
    );
    report.check(
      `The database counts ${figure(runs)} runs of ${figure(distinct)} different jobs`,
      runs === count && distinct === count,
    );
    report.check('No job is listed after keepMs', forgotten);
    const value = (after.heapMb + after.buffersMb) / (before.heapMb + before.buffersMb);
    report.goal({ what: 'Heap and buffers after keepMs, over those before', value, atMost: 1.1 });
  },
};

/** Submits all the jobs, each of which inserts its number into `job_runs`, and then waits for all. */
export async function runJobs(service: ServerProcess, count: number, targets = targetNames(selectOne)) {
  const ids: string[] = [];
  let next = 0;
  async function submit() {
    const client = await HttpClient.open(service.port, MB);
    for (let job = next++; job < count; job = next++) {
      const body = {
        targets: targets[job % targets.length],
        sql: 'insert into job_runs values ($1)',
        params: [job],
      };
      ids.push((await client.json('POST', '/v1/jobs', body)).id);
    }
    client.close();
  }
  await Promise.all(Array.from({ length: SUBMITTERS }, submit));
  const waitForAll = () => service.client.json('POST', '/v1/jobs/wait', { ids, mode: 'all' });
  assert(await until(async () => (await waitForAll()).pending.length === 0), 'the jobs do not finish');
  return ids;
}
