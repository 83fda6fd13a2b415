// Two processes beside one and beside two separate services, where pgfan is the bottleneck.
import { program } from '../child.js';
import { spread } from '../compare-peers.js';
import type { BenchContext } from '../context.js';
import { openCallers, type Callers } from '../peers/over-http.js';
import { pgfanExpectations, startPgfan, type PgfanService } from '../peers/pgfan.js';
import type { BenchReport } from '../report.js';
import { startServerProcess } from '../server-process.js';
import { mean, median, sum } from '../statistics.js';
import { collectGarbage, takeTurns } from '../timing.js';
import { cpuMs, cpuMsOnceIdle, peakRssMb } from '../usage.js';
import { NO_RESET, readRows, type Workload } from '../workloads.js';

const CALLERS = 8;
const TARGETS = 4;
const WARM_UP_ROUNDS = 3;
const TURNS = { warmUp: 0, rounds: 11 };
const LAYOUTS = [
  { name: 'one process', services: 1, processes: 1 },
  { name: 'processes: 2', services: 1, processes: 2 },
  { name: 'two services', services: 2, processes: 1 },
];

interface Deployment {
  services: PgfanService[];
  callers: Callers[];
}

export async function compareOnReplayedRows(context: BenchContext, report: BenchReport) {
  const rowCount = context.size(10_000, 500);
  const rows = { ...(await readRows(context, rowCount)), connections: TARGETS, settings: NO_RESET };
  const requestsEach = context.size(4, 1);
  const requests = CALLERS * requestsEach;
  const replay = await startServerProcess(context, (port) => [
    program('replay-server'),
    JSON.stringify({ port, serverPort: context.remote.port }),
  ]);
  const dsn = Object.assign(new URL(context.dsn), { port: replay.port }).href;

  const deployments: Deployment[] = [];
  for (const { services: count, processes } of LAYOUTS) {
    const workload: Workload = { ...rows, concurrent: { callers: CALLERS / count, requestsEach } };
    const services = await Promise.all(
      Array.from({ length: count }, () => startPgfan(context, workload, { dsn, processes })),
    );
    const callers = await Promise.all(
      services.map((service) => openCallers(service, workload, pgfanExpectations(workload))),
    );
    deployments.push({ services, callers });
  }

  async function measure({ services, callers }: Deployment) {
    const pids = services.map(({ pid }) => pid);
    const [pgfanBefore, replayBefore, ownBefore] = [sum(pids.map(cpuMs)), cpuMs(replay.pid), ownCpuMs()];
    const start = performance.now();
    await Promise.all(callers.map((caller) => caller.fanOut()));
    const seconds = (performance.now() - start) / 1000;
    const callersMs = ownCpuMs() - ownBefore;
    const pgfanMs = sum(await Promise.all(pids.map(cpuMsOnceIdle))) - pgfanBefore;
    const serverMs = cpuMs(replay.pid) - replayBefore;
    for (const caller of callers) caller.check();
    collectGarbage();
    return { perSecond: requests / seconds, pgfanMs, serverMs, callersMs };
  }

  for (let left = context.size(WARM_UP_ROUNDS, 1); left > 0; left--) {
    for (const deployment of deployments) await measure(deployment);
  }
  // With the table gone, a right answer can only be a replayed one.
  await context.query(`drop table payments_${rowCount}`);
  const rounds = await takeTurns(context, deployments, TURNS, measure);

  const rates = rounds.map((taken) => taken.map(({ perSecond }) => perSecond));
  const [one, two, separate] = rates.map(median);
  report.table(
    [
      'replayed rows',
      'rounds',
      'requests/s',
      'middle half',
      '× one process',
      'CPU ms: pgfan',
      'server',
      'callers',
      'peak RSS MB',
    ],
    LAYOUTS.map(({ name }, index) => [
      name,
      rates[index].length,
      median(rates[index]),
      spread(rates[index]),
      median(rates[index]) / one,
      ...(['pgfanMs', 'serverMs', 'callersMs'] as const).map(
        (part) => mean(rounds[index].map((round) => round[part])) / requests,
      ),
      sum(deployments[index].services.map(({ pid }) => peakRssMb(pid))),
    ]),
  );
  report.note(
    `${CALLERS} callers each ask ${TARGETS} targets for ${rows.label}; two services have half of the callers each`,
  );
  report.note('The server replays bytes recorded from Postgres. CPU times are for one request');
  report.goal({
    what: "Two processes' gain over one, as a share of two services' gain",
    value: two / separate,
    atLeast: 0.9,
  });

  await Promise.all(deployments.flatMap(({ callers }) => callers.map((caller) => caller.close())));
  await Promise.all(deployments.flatMap(({ services }) => services.map((service) => service.stop())));
  await replay.stop();
}

/** The callers run in this process, whose descendants are the servers. */
function ownCpuMs() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}
