import { setTimeout as delay } from 'node:timers/promises';
import { messageOf } from '../../../src/errors.js';
import { startServiceProcess, tokenOf, type ServiceProcess } from '../../support/service-process.js';
import { startObserver } from '../child.js';
import type { BenchContext } from '../context.js';
import { raiseCpuWeight } from '../cores.js';
import { profilerFlags } from '../peers/pgfan.js';
import { peakRssMb } from '../usage.js';
import type { IsolationInput, Trial } from './input.js';

const BYSTANDER_TARGET = 'bystander';
/** That of a server with Postgres's default `max_connections`. */
const DEFAULT_BUDGET = 50;
const INPUT_TIMEOUT_MS = 600_000;
/** Work that follows an answer, such as freeing its memory, counts too. */
const AFTERMATH_MS = 300;

/** Linux may divide its cores among sessions. In the benchmark's own, a process would share one part with the heavy caller. */
const OWN_SESSION = { ownSession: true };

/** What one kind of the bystander's calls met. */
export interface ProbeFindings {
  calls: number;
  failures: number;
  firstFailure?: string;
  slowestMs: number;
}

type BystanderFindings = Record<'query' | 'pooler', ProbeFindings>;

export interface Measurement extends BystanderFindings {
  health: ProbeFindings;
  seconds: number;
  peakRssMb: number;
  /** The process's last words, if it died. */
  death?: string;
  wrongOutcome?: string;
  detail?: string;
}

/** Runs one input on a process of its own. A failure of pgfan is part of the measurement, and is not thrown. */
export async function measureInput(context: BenchContext, input: IsolationInput): Promise<Measurement> {
  const trial = await input.prepare(context);
  let pgfan: ServiceProcess | undefined;
  try {
    pgfan = await startServiceProcess(settingsOf(context, trial), {
      nodeFlags: ['--max-old-space-size=512', ...profilerFlags(context)],
      openFiles: trial.openFiles,
      ...OWN_SESSION,
    });
    if (context.options.cpuWeight) raiseCpuWeight(pgfan.pid);
    return await observe(pgfan, trial);
  } catch (error) {
    const none = { calls: 0, failures: 0, slowestMs: NaN };
    return { seconds: NaN, peakRssMb: NaN, health: none, query: none, pooler: none, death: messageOf(error) };
  } finally {
    await trial.close?.();
    await pgfan?.stop(context.options.cpuProf ? 60_000 : 0);
    // A backend outlives its client until its statement ends, and would slow the next input.
    await context.query(
      `select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'pgfan'`,
    );
  }
}

export function bystanderConnection({ dsn }: BenchContext) {
  return { name: BYSTANDER_TARGET, dsn };
}

function settingsOf(context: BenchContext, { connections, budget = DEFAULT_BUDGET, settings }: Trial) {
  const { host, port } = context.remote;
  return {
    connections: [bystanderConnection(context), ...connections],
    servers: [{ host, port, maxConnections: budget }],
    jobs: { keepBytes: '128MB' },
    ...settings,
  };
}

async function observe(pgfan: ServiceProcess, trial: Trial): Promise<Measurement> {
  const bystander = await startObserver<BystanderFindings>(
    'bystander',
    {
      url: pgfan.url,
      token: tokenOf('other'),
      target: BYSTANDER_TARGET,
      poolerDsn: pgfan.listenerDsn(BYSTANDER_TARGET),
    },
    OWN_SESSION,
  );
  const healthCheck = await startObserver<ProbeFindings>(
    'health-check',
    { port: Number(new URL(pgfan.url).port) },
    OWN_SESSION,
  );
  // The peak is read as the input runs, since a dead process has none.
  let peak = NaN;
  const readPeak = () => void (pgfan.isAlive() && (peak = peakRssMb(pgfan.pid) || peak));
  const sampling = setInterval(readPeak, 100);
  const start = performance.now();
  const outcome = await Promise.race([
    trial.run(pgfan).then(
      (detail) => ({ detail: detail ?? undefined }),
      (error) => ({ wrongOutcome: messageOf(error) }),
    ),
    delay(INPUT_TIMEOUT_MS, { wrongOutcome: 'it did not end in time' }, { ref: false }),
  ]);
  const seconds = (performance.now() - start) / 1000;
  await delay(AFTERMATH_MS);
  clearInterval(sampling);
  const [findings, health] = await Promise.all([bystander.finish(), healthCheck.finish()]);
  readPeak();
  const lastWords = () => /^FATAL.*/m.exec(pgfan.strayOutput())?.[0] ?? pgfan.strayOutput();
  return {
    ...findings,
    ...outcome,
    health,
    seconds,
    peakRssMb: peak,
    death: pgfan.isAlive() ? undefined : lastWords(),
  };
}
