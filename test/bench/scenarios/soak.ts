import { Soak } from '../../support/soak/soak.js';
import type { Scenario } from '../scenario.js';
import { figure } from '../statistics.js';
import { peakRssMb } from '../usage.js';

const MAX_PROBLEMS_SHOWN = 20;

export const soak: Scenario = {
  name: 'soak',
  title: 'mixed loads and faults, with every write checked against the databases',
  async run(context, report) {
    const { seed, rounds = context.size(4, 1) } = context.options;
    const durationMs = context.size(30_000, 5000);
    const table = [];
    for (let round = 0; round < rounds; round++) {
      const trial = await Soak.start(context.remote, seed + round);
      await trial.run(durationMs);
      const problems = await trial.problems();
      const peak = trial.pgfan.isAlive() ? peakRssMb(trial.pgfan.pid) : NaN;
      await trial.close();

      const { committed, notCommitted, unknown } = trial.ledger.counts();
      table.push([
        String(seed + round),
        trial.actions,
        committed,
        notCommitted,
        unknown,
        peak,
        problems.length,
      ]);
      for (const problem of problems.slice(0, MAX_PROBLEMS_SHOWN)) report.note(problem);
      report.check(
        `Seed ${seed + round}, after ${figure(durationMs / 1000)} s, every status is true and every gauge is at rest`,
        problems.length === 0 && committed > 0,
      );
    }
    report.table(
      ['seed', 'actions', 'committed', 'not committed', 'unknown', 'peak RSS MB', 'problems'],
      table,
    );
  },
};
