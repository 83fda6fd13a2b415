import type { ClusterOptions } from '../../src/local-postgres/cluster.js';
import type { BenchReport } from './report.js';
import type { BenchContext } from './context.js';

export interface Scenario {
  name: string;
  title: string;
  /** Extra options for the scenario's Postgres cluster. */
  cluster?(): ClusterOptions;
  run(context: BenchContext, report: BenchReport): Promise<void>;
}
