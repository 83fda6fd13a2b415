import { openEndpoints, type Endpoint, type EndpointSetup } from '../listener/endpoints.js';
import { startGenerator, type LoginGenerator } from '../listener/login-generator.js';
import { reportRateGoal, reportRates, alternateRounds, type RateSample } from '../listener/rates.js';
import { createRole, newPassword, SCRAM_HBA, type BenchRole } from '../listener/roles.js';
import type { BenchReport } from '../report.js';
import type { Scenario } from '../scenario.js';
import type { BenchContext } from '../context.js';
import { figure } from '../statistics.js';

const LOADS = [
  { clients: 64, rounds: 5, forMs: 700 },
  { clients: 1024, rounds: 3, forMs: 1200 },
];
/** The JIT compiles the path of a login only after some thousands of them. */
const WARM_UP = { clients: 64, forMs: 1500 };
const MOST_IN_A_ROUND = 20_000;
const GOAL = 0.8;

interface LoginTrial {
  label: string;
  setup: EndpointSetup;
  /** The roles that log in, in turn, during the next round. */
  nextRoles(): Promise<BenchRole[]>;
  /** The credentials that every endpoint must refuse once the rounds are over. */
  refusedRole(): BenchRole;
  refusedLabel: string;
}

export const logins: Scenario = {
  name: 'logins',
  title: 'whole logins without TLS, each closed with RST, to the listener, to PgBouncer and directly',
  // Direct logins overlap with the backends of earlier ones, which are still exiting.
  cluster: () => ({ hba: SCRAM_HBA, settings: { max_connections: '2200' } }),
  async run(context, report) {
    const generator = startGenerator();
    await runTrial(context, report, generator, await oneVerifier(context));
    report.note(
      'SCRAM: both proxies hold the same verifier as the server, and no one derives a key per login',
    );

    await runTrial(context, report, generator, await alternatingPasswords(context));
    report.note(
      'Alternating: two roles with different passwords log in by turns. Just before each round, ' +
        'ALTER ROLE gives one of them a new password, of which the running proxies are not told',
    );
    report.note(
      'There pgfan has `auth: passthrough`: it gets the password in clear, and tries it on the server when ' +
        'it is new and then once a second. PgBouncer has no such mode: it does SCRAM, and fetches each ' +
        "login's verifier with `auth_query`. So the two do different work for the same end",
    );
    await generator.stop();
  },
};

async function oneVerifier(context: BenchContext): Promise<LoginTrial> {
  const role = await createRole(context, 'app');
  return {
    label: 'SCRAM',
    setup: { role },
    nextRoles: async () => [role],
    refusedRole: () => ({ ...role, password: 'wrong' }),
    refusedLabel: 'a wrong password',
  };
}

async function alternatingPasswords(context: BenchContext): Promise<LoginTrial> {
  const steady = await createRole(context, 'steady');
  let rotating = await createRole(context, 'rotating');
  let retired = rotating;
  return {
    label: 'alternating',
    setup: {},
    async nextRoles() {
      [retired, rotating] = [rotating, await newPassword(context, rotating.user)];
      return [steady, rotating];
    },
    refusedRole: () => retired,
    refusedLabel: 'a password that was replaced',
  };
}

async function runTrial(
  context: BenchContext,
  report: BenchReport,
  generator: LoginGenerator,
  trial: LoginTrial,
) {
  const endpoints = await openEndpoints(context, report, trial.setup);
  const [pgfan] = endpoints;
  const countBefore = await pgfan.loginCount();
  let generated = 0;

  async function runRound(endpoint: Endpoint, { clients, forMs }: typeof WARM_UP): Promise<RateSample> {
    const roles = await trial.nextRoles();
    const cpuBefore = endpoint.cpuMs();
    const { logins, ms, failure } = await generator.run({
      port: endpoint.port,
      roles,
      atOnce: clients,
      most: MOST_IN_A_ROUND,
      forMs: context.size(forMs, forMs / 5),
    });
    if (failure) throw new Error(`a login to ${endpoint.name} failed, after ${logins} good ones: ${failure}`);
    if (endpoint === pgfan) generated += logins;
    return {
      perSecond: (logins * 1000) / ms,
      cpuMicroseconds: ((endpoint.cpuMs() - cpuBefore) * 1000) / logins,
    };
  }

  /** Two rounds come first, so that a replaced password is one that this endpoint has just accepted. */
  async function refusesBadLogin(endpoint: Endpoint) {
    await runRound(endpoint, { clients: 2, forMs: 0 });
    await runRound(endpoint, { clients: 2, forMs: 0 });
    const batch = { port: endpoint.port, roles: [trial.refusedRole()], atOnce: 1, most: 1, forMs: 0 };
    return /authentication failed/.test((await generator.run(batch)).failure ?? '');
  }

  for (const endpoint of endpoints) if (endpoint.name !== 'direct') await runRound(endpoint, WARM_UP);
  for (const load of LOADS) {
    const rates = await alternateRounds(context, endpoints, load, (endpoint) => runRound(endpoint, load));
    const label = `${trial.label}, ${figure(load.clients)} at once`;
    reportRates(report, label, 'login', rates);
    reportRateGoal(report, label, rates, GOAL);
  }
  for (const endpoint of endpoints) {
    report.check(`${endpoint.name} refuses ${trial.refusedLabel}`, await refusesBadLogin(endpoint));
  }
  const counted = (await pgfan.loginCount()) - countBefore;
  report.check(
    `pgfan_login_duration_seconds_count rose by ${figure(counted)}, for the generator's ${figure(generated)}`,
    counted === generated,
  );
  await Promise.all(endpoints.map((endpoint) => endpoint.close()));
}
