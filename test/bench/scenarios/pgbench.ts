import { tryPeer } from '../compare-peers.js';
import { openBarePooler, openEndpoints, POOL_SIZE } from '../listener/endpoints.js';
import { reportRateGoal, reportRates, alternateRounds } from '../listener/rates.js';
import { functionScript, ITERATIONS, runPgbench, setUpPgbench } from '../listener/pgbench.js';
import { SCRAM_HBA } from '../listener/roles.js';
import type { Scenario } from '../scenario.js';
import { figure } from '../statistics.js';
import { newIdentity, tlsCluster } from '../tls.js';

/** Rounds are sized by transactions, since the time to connect would come out of a duration. */
const SIZES = [
  { clients: 1, each: 3000, rounds: 5 },
  { clients: 10, each: 1000, rounds: 9, goal: 0.85 },
  { clients: 1000, each: 20, rounds: 5, goal: 0.8 },
];
const WARM_UP = { clients: 10, each: 1500 };

export const pgbench: Scenario = {
  name: 'pgbench',
  title: `\`pgbench -S\` through the listener and PgBouncer, with pools of ${POOL_SIZE}, and directly`,
  cluster: () => tlsCluster(SCRAM_HBA),
  async run(context, report) {
    const role = await setUpPgbench(context);
    const setup = { role, tls: newIdentity() };
    const endpoints = await openEndpoints(context, report, setup);
    const floor = await tryPeer(context, report, 'floor', () => openBarePooler(context, setup));
    if (floor) endpoints.push(floor);
    const shrink = (each: number) => context.size(each, each / 10);

    for (const tls of [false, true]) {
      for (const endpoint of endpoints) {
        await runPgbench(context, role, endpoint, { ...WARM_UP, each: shrink(WARM_UP.each), tls });
      }
      for (const { clients, each, rounds, goal } of SIZES) {
        const rates = await alternateRounds(context, endpoints, { clients, rounds }, (endpoint) =>
          runPgbench(context, role, endpoint, { clients, each: shrink(each), tls }),
        );
        const label = `${figure(clients)} ${clients === 1 ? 'client' : 'clients'}, ${tls ? 'TLS' : 'no TLS'}`;
        reportRates(report, label, 'transaction', rates);
        if (goal) reportRateGoal(report, label, rates, goal);
      }
    }
    await Promise.all(endpoints.map((endpoint) => endpoint.close()));

    const following = await openEndpoints(context, report, { role, pool: { settings: 'follow' } });
    const scripts = { '-S': undefined, 'a function call': await functionScript(context) };
    for (const [label, script] of Object.entries(scripts)) {
      const load = { clients: 10, each: shrink(1000), tls: false, script };
      for (const endpoint of following) await runPgbench(context, role, endpoint, load);
      const rates = await alternateRounds(context, following, { clients: 10, rounds: 7 }, (endpoint) =>
        runPgbench(context, role, endpoint, load),
      );
      reportRates(report, `10 clients, follow, ${label}`, 'transaction', rates);
    }
    await Promise.all(following.map((endpoint) => endpoint.close()));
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
