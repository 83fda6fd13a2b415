import { Deployment } from '../../support/fault-run/deployment.js';
import { runUnderFaults } from '../../support/fault-run/fault-run.js';
import {
  JOURNAL_FAULTS,
  LONG_FREEZES,
  LONG_OUTAGES,
  REPLICA_FAULTS,
  TARGET_FAULTS,
  type Fault,
} from '../../support/fault-run/faults.js';
import { BANK_SERVER_SETTINGS, Transfers } from '../../support/fault-run/transfers.js';
import type { Scenario } from '../scenario.js';
import { until } from '../until.js';

const MAX_PROBLEMS_SHOWN = 20;
/** A fault waits for at most this share of the run's transfers. */
const MAX_GAP = 0.05;
const MAX_GAP_MS = 20_000;
const OUTCOMES = ['committed', 'rolledBack', 'inDoubt'];

/** The faults of replicas come twice, since they are what leaves transactions to recovery. */
const FAULTS = [
  ...REPLICA_FAULTS,
  ...REPLICA_FAULTS,
  ...JOURNAL_FAULTS,
  ...TARGET_FAULTS,
  ...LONG_FREEZES,
  ...LONG_OUTAGES,
];

export const bank: Scenario = {
  name: 'bank',
  title: 'atomic transfers while replicas and servers are killed, frozen and restarted',
  async run(context, report) {
    const { seed: firstSeed, rounds = 1 } = context.options;
    const goal = context.size(10_000, 100);
    const table = [];
    for (let seed = firstSeed; seed < firstSeed + rounds; seed++) {
      const deployment = await Deployment.start(context.remote, { targetSettings: BANK_SERVER_SETTINGS });
      const workload = await Transfers.create(deployment);
      const { transfers } = workload;
      // A request that is refused, or that never reaches a replica, shows nothing of the protocol.
      const begun = () => transfers.filter(({ answer }) => answer.id !== undefined).length;
      const { injected, problems } = await runUnderFaults(deployment, workload, {
        seed,
        faults: FAULTS.map((fault) => paced(fault, begun, goal)),
        count: Infinity,
        until: () => begun() >= goal,
      });
      const recovered = workload.recovered();
      await deployment.close();

      const outcomes = OUTCOMES.map((outcome) => workload.count(outcome));
      const unheard = outcomes.reduce((left, count) => left - count, begun());
      table.push([String(seed), injected, begun(), ...outcomes, unheard, recovered, problems.length]);
      for (const problem of problems.slice(0, MAX_PROBLEMS_SHOWN)) report.note(problem);
      report.check(
        `Seed ${seed}, the total is unchanged, no answer is contradicted, and nothing stays prepared`,
        problems.length === 0 && outcomes[0] > 0 && recovered > 0,
      );
    }
    report.table(['seed', 'faults', 'transfers', ...OUTCOMES, 'cut off', 'recovered', 'problems'], table);
  },
};

/** Half the faults wait for some transfers, or the bank would seldom be open. The others come on the heels of the last. */
function paced(fault: Fault, transfers: () => number, goal: number): Fault {
  return {
    ...fault,
    async inject(subject, random) {
      const dueAt = transfers() + (random.oneIn(2) ? 0 : random.between(1, goal * MAX_GAP));
      await until(async () => transfers() >= Math.min(dueAt, goal), MAX_GAP_MS);
      return fault.inject(subject, random);
    },
  };
}
