// The kinds of work whose CPU time is measured at each number of processes.
import assert from 'node:assert/strict';
import type { BenchContext } from '../context.js';
import { openListener } from '../listener/endpoints.js';
import { startGenerator } from '../listener/login-generator.js';
import { runPgbench, setUpPgbench } from '../listener/pgbench.js';
import { takeLines } from '../log-file.js';
import { targetNames } from '../peer.js';
import { openCallers } from '../peers/over-http.js';
import { pgfanExpectations, startPgfan, type PgfanService } from '../peers/pgfan.js';
import { runJobs } from '../scenarios/jobs.js';
import { noticeStorm, readRows, selectOne, type Workload } from '../workloads.js';
import { measureCost, PROCESS_COUNTS, type WorkCost } from './cpu.js';

/** Few enough that four children's full pools fit in the server's budget. */
const TARGETS = 10;

export async function costsOverHttp(context: BenchContext): Promise<WorkCost[]> {
  const tiny = { ...selectOne, connections: context.size(TARGETS, 2) };
  const services = await Promise.all(
    PROCESS_COUNTS.map((processes) => startPgfan(context, tiny, { processes })),
  );
  const fanOuts = (workload: Workload, callers: number, requestsEach: number) =>
    costOfFanOuts(context, services, {
      ...workload,
      connections: tiny.connections,
      concurrent: { callers, requestsEach: context.size(requestsEach, 1) },
    });
  // The jobs come first, since they use the connections that were opened at the start, which would time out.
  const jobs = await costOfJobs(context, services, targetNames(tiny));
  const costs = [
    await fanOuts(tiny, 32, 100),
    await fanOuts(await readRows(context, context.size(10_000, 500)), 8, 1),
    await fanOuts(await noticeStorm(context), 8, 5),
    jobs,
  ];
  await Promise.all(services.map((service) => service.stop()));
  return costs;
}

async function costOfFanOuts(context: BenchContext, services: PgfanService[], workload: Workload) {
  const { label, connections, notices, concurrent } = workload;
  const requests = concurrent!.callers * concurrent!.requestsEach;
  const callers = await Promise.all(
    services.map((service) => openCallers(service, workload, pgfanExpectations(workload))),
  );
  const loads = services.map(({ pid, logFile }, index) => ({
    pid,
    async run() {
      await callers[index].fanOut();
      if (notices) await takeLines(logFile, notices.message, notices.count * connections * requests);
      callers[index].check();
      return requests;
    },
  }));
  const cost = await measureCost(context, `${connections} × ${label}, ${concurrent!.callers} callers`, loads);
  await Promise.all(callers.map((caller) => caller.close()));
  return cost;
}

async function costOfJobs(context: BenchContext, services: PgfanService[], targets: string[]) {
  const count = context.size(500, 40);
  await context.query('create table job_runs (job int)');
  const loads = services.map((service) => ({
    pid: service.pid,
    async run() {
      await runJobs(service, count, targets);
      const [runs] = await context.query(`
        with runs as (delete from job_runs returning job)
        select count(*)::int, count(distinct job)::int from runs`);
      assert.deepEqual(runs, [count, count], 'each job must run once');
      return count;
    },
  }));
  return measureCost(context, 'a job of one INSERT', loads);
}

export async function costsOfListener(context: BenchContext): Promise<WorkCost[]> {
  const role = await setUpPgbench(context);
  const listeners = await Promise.all(
    PROCESS_COUNTS.map((processes) => openListener(context, { role }, processes)),
  );

  const pgbench = { clients: 20, each: context.size(300, 20), tls: false };
  const transactions = listeners.map((listener) => ({
    pid: listener.pid,
    run: () => runPgbench(context, role, listener, pgbench).then(() => pgbench.clients * pgbench.each),
  }));

  const generator = startGenerator();
  const batch = { roles: [role], atOnce: 64, most: context.size(3600, 100), forMs: 10_000 };
  const logins = listeners.map(({ pid, port }) => ({
    pid,
    async run() {
      const { logins, failure } = await generator.run({ ...batch, port });
      assert(!failure, `a login failed, after ${logins} good ones: ${failure}`);
      return logins;
    },
  }));

  const costs = [
    await measureCost(context, `a \`pgbench -S\` transaction, ${pgbench.clients} clients`, transactions),
    await measureCost(context, `a SCRAM login, ${batch.atOnce} at once`, logins),
  ];
  await Promise.all([generator.stop(), ...listeners.map((listener) => listener.close())]);
  return costs;
}
