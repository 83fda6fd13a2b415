import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';
import { SetupError } from '../../../src/errors.js';
import { killOnExit } from '../child.js';
import { tryPeer } from '../compare-peers.js';
import { DATABASE, openBarePooler, openEndpoints, POOL_SIZE, type Endpoint } from '../listener/endpoints.js';
import { reportRateGoal, reportRates, alternateRounds, type RateSample } from '../listener/rates.js';
import { createRole, SCRAM_HBA, type BenchRole } from '../listener/roles.js';
import type { Scenario } from '../scenario.js';
import type { BenchContext } from '../context.js';
import { figure } from '../statistics.js';
import { newIdentity, tlsCluster } from '../tls.js';

/** pgbench derives a key for each connection, before its clock starts. Few iterations shorten that wait. */
const ITERATIONS = 16;
const TIMEOUT_MS = 180_000;
const POLL_MS = 2;

/** Rounds are sized by transactions, since the time to connect would come out of a duration. */
const SIZES = [
  { clients: 1, each: 3000, rounds: 5 },
  { clients: 10, each: 1000, rounds: 9, goal: 0.85 },
  { clients: 1000, each: 20, rounds: 5, goal: 0.8 },
];
const WARM_UP = { clients: 10, each: 1500 };

interface PgbenchLoad {
  clients: number;
  /** Transactions of each client. */
  each: number;
  tls: boolean;
}

export const pgbench: Scenario = {
  name: 'pgbench',
  title: `\`pgbench -S\` through the listener and PgBouncer, with pools of ${POOL_SIZE}, and directly`,
  cluster: () => tlsCluster(SCRAM_HBA),
  async run(context, report) {
    const role = await createRole(context, 'app', ITERATIONS);
    await context.query(`grant create on schema public to ${role.user}`);
    await startPgbench(context, role, context.remote.port, false, ['--initialize', '--quiet']).output;
    const setup = { role, tls: newIdentity() };
    const endpoints = await openEndpoints(context, report, setup);
    const floor = await tryPeer(context, report, 'floor', () => openBarePooler(context, setup));
    if (floor) endpoints.push(floor);
    const shrink = (each: number) => context.size(each, each / 10);

    for (const tls of [false, true]) {
      for (const endpoint of endpoints) {
        await runRound(context, role, endpoint, { ...WARM_UP, each: shrink(WARM_UP.each), tls });
      }
      for (const { clients, each, rounds, goal } of SIZES) {
        const rates = await alternateRounds(context, endpoints, { clients, rounds }, (endpoint) =>
          runRound(context, role, endpoint, { clients, each: shrink(each), tls }),
        );
        const label = `${figure(clients)} ${clients === 1 ? 'client' : 'clients'}, ${tls ? 'TLS' : 'no TLS'}`;
        reportRates(report, label, 'transaction', rates);
        if (goal) reportRateGoal(report, label, rates, goal);
      }
    }
    await Promise.all(endpoints.map((endpoint) => endpoint.close()));
    report.note('Scale 1, the simple protocol, one pgbench thread; TLS is on the side of the client only');
    report.note('The floor is a pooler on Node that checks no login and reads no SQL');
    report.note(
      `The others check one SCRAM verifier, of ${ITERATIONS} iterations so that pgbench connects sooner`,
    );
    report.note('Rates and CPU times start once all clients are connected, and include their leaving');
    report.note(
      'At 1,000 clients the rounds are short and the backends of direct connections start cold, ' +
        'so a long run would give direct connections a higher rate',
    );
  },
};

async function runRound(
  context: BenchContext,
  role: BenchRole,
  endpoint: Endpoint,
  load: PgbenchLoad,
): Promise<RateSample> {
  const { clients, each, tls } = load;
  const args = ['--select-only', '--no-vacuum', `--client=${clients}`, `--transactions=${each}`];
  const { child, output } = startPgbench(context, role, endpoint.port, tls, args);
  async function cpuOnceConnected() {
    while (child.exitCode === null && child.signalCode === null && !hasSockets(child.pid!, clients)) {
      await delay(POLL_MS);
    }
    return endpoint.cpuMs();
  }
  const [printed, cpuBefore] = await Promise.all([output, cpuOnceConnected()]);
  const cpuMs = endpoint.cpuMs() - cpuBefore;

  const total = clients * each;
  const tps = /^tps = ([\d.]+) \((?:without initial connection|excluding connections)/m.exec(printed);
  if (!tps || !printed.includes(`actually processed: ${total}/${total}\n`)) {
    throw new Error(`pgbench did not complete ${total} transactions on ${endpoint.name}:\n${printed}`);
  }
  return { perSecond: Number(tps[1]), cpuMicroseconds: (cpuMs * 1000) / total };
}

/** pgbench does not say when it has connected. It does so one client at a time, on rising descriptors. */
function hasSockets(pid: number, count: number) {
  const STANDARD_STREAMS = 3;
  try {
    return readlinkSync(`/proc/${pid}/fd/${STANDARD_STREAMS + count - 1}`).startsWith('socket:');
  } catch {
    return false;
  }
}

function startPgbench({ remote }: BenchContext, role: BenchRole, port: number, tls: boolean, args: string[]) {
  const program = join(remote.binDir, 'pgbench');
  if (!existsSync(program)) throw new SetupError(`${remote.binDir} has no "pgbench" program`);
  const child = spawn(program, [...args, DATABASE], {
    env: {
      ...process.env,
      LC_ALL: 'C',
      PGHOST: '127.0.0.1',
      PGPORT: String(port),
      PGUSER: role.user,
      PGPASSWORD: role.password,
      PGSSLMODE: tls ? 'require' : 'disable',
      PGGSSENCMODE: 'disable',
    },
    stdio: ['ignore', 'pipe', 'pipe'],
    timeout: TIMEOUT_MS,
  });
  killOnExit(child);
  const output = Promise.all([text(child.stdout), text(child.stderr), once(child, 'exit')]).then(
    ([stdout, stderr, [code, signal]]) => {
      if (code === 0) return stdout;
      throw new Error(`pgbench ${args.join(' ')} ended with ${code ?? signal}:\n${stderr.slice(0, 2000)}`);
    },
  );
  return { child, output };
}
