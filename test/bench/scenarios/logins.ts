import { program, startNode } from '../child.js';
import { DATABASE, openEndpoints, type Endpoint, type Setup } from '../listener/endpoints.js';
import { judgeRates, reportRates, takeTurns, type Round } from '../listener/rates.js';
import { createRole, newPassword, SCRAM_HBA, type Role } from '../listener/roles.js';
import type { Report } from '../report.js';
import type { Scenario } from '../scenario.js';
import type { Stage } from '../stage.js';
import { figure } from '../statistics.js';

const CROWDS = [
  { clients: 64, rounds: 5, forMs: 700 },
  { clients: 1024, rounds: 3, forMs: 1200 },
];
/** The JIT compiles the path of a login only after some thousands of them. */
const WARM_UP = { clients: 64, forMs: 1500 };
const MOST_IN_A_ROUND = 20_000;

interface Order {
  port: number;
  roles: Role[];
  atOnce: number;
  most: number;
  forMs: number;
}

interface Outcome {
  logins: number;
  ms: number;
  failure?: string;
}

interface Trial {
  label: string;
  setup: Setup;
  /** Who logs in, in turn, during the next round. */
  nextRoles(): Promise<Role[]>;
  /** Whom every endpoint must refuse, once the rounds are over. */
  stranger(): Role;
  strangerLabel: string;
}

export const logins: Scenario = {
  name: 'logins',
  title: 'whole logins without TLS, each closed with RST, to the listener, to PgBouncer and directly',
  // Direct logins overlap with the backends of earlier ones, which are still exiting.
  cluster: () => ({ hba: SCRAM_HBA, settings: { max_connections: '2200' } }),
  async run(stage, report) {
    const generator = startGenerator();
    await runTrial(stage, report, generator, await oneVerifier(stage));
    report.note(
      'SCRAM: both proxies hold the same verifier as the server, and no one derives a key per login',
    );

    await runTrial(stage, report, generator, await alternatingPasswords(stage));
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

async function oneVerifier(stage: Stage): Promise<Trial> {
  const role = await createRole(stage, 'app');
  return {
    label: 'SCRAM',
    setup: { role },
    nextRoles: async () => [role],
    stranger: () => ({ ...role, password: 'wrong' }),
    strangerLabel: 'a wrong password',
  };
}

async function alternatingPasswords(stage: Stage): Promise<Trial> {
  const steady = await createRole(stage, 'steady');
  let rotating = await createRole(stage, 'rotating');
  let retired = rotating;
  return {
    label: 'alternating',
    setup: {},
    async nextRoles() {
      [retired, rotating] = [rotating, await newPassword(stage, rotating.user)];
      return [steady, rotating];
    },
    stranger: () => retired,
    strangerLabel: 'a password that was replaced',
  };
}

async function runTrial(stage: Stage, report: Report, generator: Generator, trial: Trial) {
  const endpoints = await openEndpoints(stage, report, trial.setup);
  const [pgfan] = endpoints;
  const countBefore = await pgfan.loginCount();
  let generated = 0;

  async function runRound(endpoint: Endpoint, { clients, forMs }: typeof WARM_UP): Promise<Round> {
    const roles = await trial.nextRoles();
    const cpuBefore = endpoint.cpuMs();
    const { logins, ms, failure } = await generator.run({
      port: endpoint.port,
      roles,
      atOnce: clients,
      most: MOST_IN_A_ROUND,
      forMs: stage.size(forMs, forMs / 5),
    });
    if (failure) throw new Error(`a login to ${endpoint.name} failed, after ${logins} good ones: ${failure}`);
    if (endpoint === pgfan) generated += logins;
    return {
      perSecond: (logins * 1000) / ms,
      cpuMicroseconds: ((endpoint.cpuMs() - cpuBefore) * 1000) / logins,
    };
  }

  /** Two rounds come first, so that a replaced password is one that this endpoint has just accepted. */
  async function refusesStranger(endpoint: Endpoint) {
    await runRound(endpoint, { clients: 2, forMs: 0 });
    await runRound(endpoint, { clients: 2, forMs: 0 });
    const order = { port: endpoint.port, roles: [trial.stranger()], atOnce: 1, most: 1, forMs: 0 };
    return /authentication failed/.test((await generator.run(order)).failure ?? '');
  }

  for (const endpoint of endpoints) if (endpoint.name !== 'direct') await runRound(endpoint, WARM_UP);
  for (const crowd of CROWDS) {
    const rates = await takeTurns(stage, endpoints, crowd, (endpoint) => runRound(endpoint, crowd));
    const label = `${trial.label}, ${figure(crowd.clients)} at once`;
    reportRates(report, label, 'login', rates);
    judgeRates(report, label, rates);
  }
  for (const endpoint of endpoints) {
    report.check(`${endpoint.name} refuses ${trial.strangerLabel}`, await refusesStranger(endpoint));
  }
  const counted = (await pgfan.loginCount()) - countBefore;
  report.check(
    `pgfan_login_duration_seconds_count rose by ${figure(counted)}, for the generator's ${figure(generated)}`,
    counted === generated,
  );
  await Promise.all(endpoints.map((endpoint) => endpoint.close()));
}

type Generator = ReturnType<typeof startGenerator>;

function startGenerator() {
  const { child, stop } = startNode([program('login-generator')], ['ignore', 'inherit', 'inherit', 'ipc']);
  let waiting: { resolve(outcome: Outcome): void; reject(error: Error): void } | undefined;
  child.on('message', (outcome: Outcome) => waiting?.resolve(outcome));
  child.on('exit', () => waiting?.reject(new Error('the login generator has exited')));
  return {
    stop,
    run: (order: Order) =>
      new Promise<Outcome>((resolve, reject) => {
        waiting = { resolve, reject };
        child.send({ ...order, database: DATABASE });
      }),
  };
}
