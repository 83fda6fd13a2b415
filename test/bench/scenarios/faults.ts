import { Deployment } from '../../support/fault-run/deployment.js';
import { runUnderFaults } from '../../support/fault-run/fault-run.js';
import {
  JOURNAL_FAULTS,
  LONG_FREEZES,
  REPLICA_FAULTS,
  TARGET_FAULTS,
} from '../../support/fault-run/faults.js';
import { InsertJobs } from '../../support/fault-run/insert-jobs.js';
import type { Scenario } from '../scenario.js';

const MAX_PROBLEMS_SHOWN = 20;

/** The faults of replicas come twice, since they are what leads to takeovers. */
const OWN_FAULTS = [...REPLICA_FAULTS, ...REPLICA_FAULTS, ...JOURNAL_FAULTS, ...LONG_FREEZES];

const MODES = [
  {
    name: 'replicas and the journal',
    claim: 'every target is applied exactly once, and none is unknown',
    faults: OWN_FAULTS,
    targetsFail: false,
  },
  {
    name: "the targets' servers too",
    claim: 'no target is applied twice, and every status is true',
    faults: [...OWN_FAULTS, ...TARGET_FAULTS, ...TARGET_FAULTS],
    targetsFail: true,
  },
];

export const faults: Scenario = {
  name: 'faults',
  title: 'jobs in a journal while replicas and servers are killed, frozen and restarted',
  async run(context, report) {
    const { seed: firstSeed, rounds = 1 } = context.options;
    const count = context.size(200, 15);
    const table = [];
    for (let seed = firstSeed; seed < firstSeed + rounds; seed++) {
      for (const { name, claim, faults, targetsFail } of MODES) {
        const deployment = await Deployment.start(context.remote);
        const workload = await InsertJobs.create(deployment, { targetsFail });
        const { injected, takeovers, problems } = await runUnderFaults(deployment, workload, {
          seed,
          faults,
          count,
        });
        await deployment.close();

        const counts = [
          workload.count(() => true),
          workload.count(({ status }) => status === 'ok'),
          workload.count(({ rowsLost }) => rowsLost),
          workload.count(({ status }) => status === 'unknown'),
        ];
        table.push([
          name,
          String(seed),
          injected,
          workload.jobs.length,
          takeovers,
          ...counts,
          problems.length,
        ]);
        for (const problem of problems.slice(0, MAX_PROBLEMS_SHOWN)) report.note(problem);
        report.check(
          `Seed ${seed}, with faults of ${name}, ${claim}`,
          problems.length === 0 && takeovers > 0,
        );
      }
    }
    report.table(
      [
        'faults of',
        'seed',
        'faults',
        'jobs',
        'takeovers',
        'targets',
        'ok',
        'rows lost',
        'unknown',
        'problems',
      ],
      table,
    );
  },
};
